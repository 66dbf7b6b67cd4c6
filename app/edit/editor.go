// Package edit makes the web UI's changes to connections, triggers and properties. Each change is loaded as a
// candidate and checked against the rules on secrets. It is then written to the app's own files, whose comments and
// key order it keeps. A change is applied completely or not at all.
package edit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"sluice/app"
	"sluice/appprops"
	"sluice/settings/yamlfile"
)

// ErrNotFound is returned for an unknown connection, flow or property.
var ErrNotFound = errors.New("not found")

// FieldError is a value that cannot be saved.
type FieldError struct {
	Field   string `json:"field"`
	Message string `json:"error"`
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Message }

func newFieldError(field, format string, args ...any) error {
	return &FieldError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Editor changes one app, one change at a time.
type Editor struct {
	app *app.App
	// salt prevents a revision from confirming a guess at a file that holds a password.
	salt string
	// mu serializes changes. It is shared with the result of RestrictIdentities.
	mu *sync.Mutex
	// isIdentityRestricted is set by RestrictIdentities.
	isIdentityRestricted bool
}

// New returns the editor of an app.
func New(a *app.App) *Editor { return &Editor{app: a, salt: rand.Text(), mu: new(sync.Mutex)} }

// RestrictIdentities returns an editor of the same app for a user who must not obtain the tokens of the app's
// identities. It rejects a change that uses an identity with a new host, because an Azure domain contains the resources
// of every customer.
func (e *Editor) RestrictIdentities() *Editor {
	restricted := *e
	restricted.isIdentityRestricted = true
	return &restricted
}

func (e *Editor) savedProperties() appprops.OverrideStore {
	return appprops.OverrideStore{StateDir: e.app.StateDir(), Profile: e.app.Profile()}
}

// appFile is one of the app's YAML files, before and after a change.
type appFile struct {
	name string
	// original is nil if the file did not exist.
	original, edited []byte
}

func (e *Editor) resolvePath(name string) string {
	return filepath.Join(e.app.Dir(), filepath.FromSlash(name))
}

func (e *Editor) readFile(name string) (*appFile, error) {
	data, err := os.ReadFile(e.resolvePath(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &appFile{name: name, original: data, edited: data}, nil
}

// replaceFile fails with yamlfile.ErrChanged unless the file's content is expected.
func (e *Editor) replaceFile(name string, expected, content []byte) error {
	replace := func([]byte) ([]byte, error) { return content, nil }
	err := yamlfile.Update(e.resolvePath(name), yamlfile.Hash(expected), replace)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return newFieldError(name, "the app directory is read-only; override the field on the Properties page instead")
	}
	return err
}

func (e *Editor) computeRevision(file *appFile) string {
	return yamlfile.Hash(append([]byte(e.salt), file.original...))[:20]
}

func (f *appFile) parse() (*yamlfile.Node, error) {
	var report yamlfile.Report
	root := yamlfile.ParsePrivate(f.name, f.edited, &report)
	return root, report.Err()
}

func (f *appFile) setKey(path []string, value any) error {
	return f.update(path, func(src []byte, path []string) ([]byte, error) { return yamlfile.Set(src, path, value) })
}

// update applies one of yamlfile's edit functions to the key at path.
func (f *appFile) update(path []string, edit func(src []byte, path []string) ([]byte, error)) error {
	edited, err := edit(f.edited, path)
	if err != nil {
		return newFieldError(path[len(path)-1], "%v", err)
	}
	f.edited = edited
	return nil
}
