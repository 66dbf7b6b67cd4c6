package edit_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sluice/app"
	"sluice/app/edit"
	"sluice/connections"
	"sluice/connections/httpapi"
	"sluice/connections/postgres"
	"sluice/connections/servicebus"
	"sluice/flows"
	"sluice/flows/steps"
	"sluice/settings/sensitive"
	"sluice/settings/yamlfile"
	"sluice/triggers"
	"sluice/triggers/queue"
)

const (
	busConnection = "# The broker.\nbus:\n  type: servicebus\n  connectionString: embedded # temporary\n"
	ordersFlow    = "# Takes orders.\ntrigger:\n  type: QueueReceiver\n  connection: bus\n" +
		"  queue: orders # the busy one\nsteps:\n  - log: hello\n"
)

// unconfirmed is the Confirmation of a first attempt.
var unconfirmed edit.Confirmation

type fixture struct {
	*edit.Editor
	t       *testing.T
	options app.Options
	app     *app.App
}

func openApp(t *testing.T, files map[string]string, environ ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, options: app.Options{
		Dir: t.TempDir(), Environ: environ, BusListen: app.AnyLoopbackPort,
		Types:    []connections.Type{servicebus.Type(), httpapi.Type(), postgres.Type()},
		Triggers: []triggers.Type{queue.Type()},
		Steps:    []flows.Kind{steps.Log(), steps.HTTP()},
	}}
	f.write("connections.yaml", busConnection)
	f.write("flows/orders.yaml", ordersFlow)
	for name, text := range files {
		f.write(name, text)
	}
	f.restart()
	return f
}

func (f *fixture) restart() {
	f.t.Helper()
	if f.app == nil {
		f.t.Cleanup(func() { f.must(f.app.Close()) })
	} else {
		f.must(f.app.Close())
	}
	a, err := app.Open(f.options)
	f.must(err)
	f.app = a
	f.Editor = edit.New(a)
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) write(name, text string) {
	path := filepath.Join(f.options.Dir, name)
	f.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o644)))
}

func (f *fixture) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(f.options.Dir, name))
	return string(data)
}

func (f *fixture) assertFile(name, want string) {
	f.t.Helper()
	if got := f.read(name); got != want {
		f.t.Errorf("%s is\n%s\nwant\n%s", name, got, want)
	}
}

func (f *fixture) findProperty(name string) edit.Property {
	f.t.Helper()
	all, err := f.Properties()
	f.must(err)
	for _, p := range all {
		if p.Name == name {
			return p
		}
	}
	return edit.Property{}
}

func newChange(object string) edit.Change {
	var change edit.Change
	if err := json.Unmarshal([]byte(object), &change.Fields); err != nil {
		panic(err)
	}
	return change
}

func newConnectionChange(name, typeName, object string) edit.ConnectionChange {
	return edit.ConnectionChange{Name: name, Type: typeName, Change: newChange(object)}
}

func assertErrorContains(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("error = %v, want one with %q", err, part)
	}
}

func TestANewConnectionKeepsItsSecretsOutOfTheFile(t *testing.T) {
	f := openApp(t, nil)
	f.must(f.AddConnection(newConnectionChange("crm-eu", "http", `{"baseUrl": "https://crm.example", `+
		`"bearer": "p #1: \"x\" ${{ y }}", "headers": {"X-Api-Key": "header-secret", "Accept": "text/plain"}}`)))

	text := f.read("connections.yaml")
	if !strings.HasPrefix(text, busConnection) || strings.Contains(text, "p #1") ||
		strings.Contains(text, "header-secret") || !strings.Contains(text, "props.secrets.connections.crm_eu.bearer") {
		t.Errorf("connections.yaml is\n%s", text)
	}
	if info, err := os.Stat(filepath.Join(f.app.StateDir(), "properties.json")); err != nil ||
		info.Mode().Perm() != 0o600 {
		t.Errorf("the stored secrets: %v, %v", info, err)
	}
	f.restart()
	crm := f.app.Current().Connection("crm-eu")
	if got := crm.Settings.(*httpapi.Settings).Bearer.Reveal(); got != `p #1: "x" ${{ y }}` {
		t.Errorf("bearer = %q", got)
	}
	form, err := f.Connection(crm)
	f.must(err)
	if shown, _ := json.Marshal(form); strings.Contains(string(shown), "header-secret") ||
		strings.Count(string(shown), `"hasSecret":true`) != 2 || !strings.Contains(string(shown), "text/plain") {
		t.Errorf("form = %s", shown)
	}
	if err := f.AddConnection(newConnectionChange("crm-eu", "http", `{}`)); !errors.Is(err, edit.ErrExists) {
		t.Errorf("adding it twice: %v", err)
	}

	f.must(f.AddConnection(newConnectionChange("crm_eu", "http",
		`{"baseUrl": "https://other.example", "bearer": "another-secret"}`)))
	crm = f.app.Current().Connection("crm-eu")
	if crm.Settings.(*httpapi.Settings).Bearer.Reveal() == "another-secret" {
		t.Error("two connections share one stored secret")
	}
	f.must(errors.Join(f.DeleteConnection("crm-eu", ""), f.DeleteConnection("crm_eu", "")))
	f.assertFile("connections.yaml", busConnection)
	if saved := f.read(".sluice/properties.json"); strings.Contains(saved, "secret") {
		t.Errorf("left behind: %s", saved)
	}
}

func TestRemovingLastFieldRemovesItsMap(t *testing.T) {
	crm := "crm:\n  type: http\n  baseUrl: https://crm.example\n"
	f := openApp(t, map[string]string{"connections.yaml": busConnection + crm + "  basic:\n    username: me\n" +
		"    password: written-secret\n"})
	f.must(f.SaveConnection(newConnectionChange("crm", "", `{"basic.username": "", "basic.password": null}`)))
	f.assertFile("connections.yaml", busConnection+crm)
}

func TestConnectionInUseCannotBeDeleted(t *testing.T) {
	f := openApp(t, map[string]string{"flows/returns.yaml": ordersFlow})
	assertErrorContains(t, f.DeleteConnection("bus", ""), "orders, returns")
	f.assertFile("connections.yaml", busConnection)
}

func TestSavingATriggerKeepsItsTrack(t *testing.T) {
	const track = "  track:\n    order: ${{ body.id }} # the key\n    parts: ['${{ body.a }}', '${{ body.b }}']\n"
	flow := strings.Replace(ordersFlow, "  queue:", track+"  queue:", 1)
	f := openApp(t, map[string]string{"flows/orders.yaml": flow})
	form, err := f.Trigger(f.app.Current().Flow("orders"))
	f.must(err)
	// A browser submits only the edited fields, but an API client may return the values that it has read.
	change := newChange(`{"queue": "other"}`)
	for _, field := range form.Fields {
		if field.Entry != "" {
			change.Fields[field.Name] = []byte(strconv.Quote(field.Value))
		}
	}
	if len(change.Fields) != 3 {
		t.Fatalf("got the fields %s, want queue and both entries of track", change.Fields)
	}
	f.must(f.SaveTrigger("orders", change))
	f.assertFile("flows/orders.yaml", strings.Replace(flow, "queue: orders", "queue: other", 1))

	// An expression can read any secret, so it is written only in the file.
	err = f.SaveTrigger("orders", newChange(`{"track.order": "${{ body.number }}"}`))
	assertRejected(t, err, "write other expressions in the file")
}

func TestBindingAndOverridingATriggerField(t *testing.T) {
	for name, encode := range map[string]func(string) string{
		"plain":        func(text string) string { return text },
		"BOM and CRLF": func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			f := openApp(t, map[string]string{"flows/orders.yaml": encode(ordersFlow)})
			queue := func() string { return f.app.Current().Flow("orders").Trigger.Entity }
			f.must(f.SaveTrigger("orders",
				newChange(`{"queue": "${{props.orders.queue}}", "concurrency": 4, "connection": "bus"}`)))
			f.assertFile("flows/orders.yaml", encode(strings.Replace(ordersFlow, "orders # the busy one\n",
				"${{ props.orders.queue }} # the busy one\n  concurrency: 4\n", 1)))
			f.assertFile("properties.yaml", "orders:\n  queue: orders\n")

			f.must(f.SetProperty("orders.queue", "007", unconfirmed))
			if p := f.findProperty("orders.queue"); queue() != "007" || !p.Saved || p.Origin.Layer != "ui" {
				t.Errorf("queue = %q, property = %+v", queue(), p)
			}
			f.must(f.ClearProperty("orders.queue", unconfirmed))
			if queue() != "orders" {
				t.Errorf("after clearing, queue = %q", queue())
			}
		})
	}
}

func TestAHigherLayerWins(t *testing.T) {
	f := openApp(t, map[string]string{"properties.yaml": "limit: 1\n"}, "SLUICE_PROP_LIMIT=3")
	f.must(f.SetProperty("limit", "2", unconfirmed))
	if p := f.findProperty("limit"); p.Value != "3" || !p.Saved || p.Origin.Layer != "environment" {
		t.Errorf("property = %+v", p)
	}
}

func TestInvalidChangesWriteNothing(t *testing.T) {
	f := openApp(t, map[string]string{"properties.yaml": "limit: 1\n"})
	for want, err := range map[string]error{
		"must be a whole number": f.SetProperty("limit", "abc", unconfirmed),
		`did you mean "limit"`:   f.SetProperty("limt", "2", unconfirmed),
		"not found":              f.ClearProperty("limit", unconfirmed),
		"concurrency":            f.SaveTrigger("orders", newChange(`{"concurrency": 0}`)),
		"no such field":          f.SaveTrigger("orders", newChange(`{"qeue": "x"}`)),
		"clashes":                f.SaveTrigger("orders", newChange(`{"queue": "${{ props.limit.x }}"}`)),
		"nowhere": f.SaveTrigger("orders",
			newChange(`{"connection": "nowhere", "queue": "${{ props.fresh }}"}`)),
		"use letters":    f.AddConnection(newConnectionChange("a.b", "http", `{}`)),
		"must be one of": f.AddConnection(newConnectionChange("a", "ftp", `{}`)),
		"baseUrl":        f.AddConnection(newConnectionChange("a", "http", `{"bearer": "never-stored"}`)),
		"add another":    f.SaveConnection(newConnectionChange("bus", "http", `{}`)),
	} {
		assertErrorContains(t, err, want)
	}
	f.assertFile("flows/orders.yaml", ordersFlow)
	f.assertFile("connections.yaml", busConnection)
	f.assertFile("properties.yaml", "limit: 1\n")
	f.assertFile(".sluice/properties.json", "")
}

func TestAnEditMadeElsewhereIsNeverOverwritten(t *testing.T) {
	f := openApp(t, nil)
	form, err := f.Trigger(f.app.Current().Flow("orders"))
	f.must(err)
	f.write("flows/orders.yaml", ordersFlow+"# by hand\n")

	change := newChange(`{"queue": "other"}`)
	change.Revision = form.Revision
	if err := f.SaveTrigger("orders", change); !errors.Is(err, yamlfile.ErrChanged) {
		t.Errorf("error = %v", err)
	}
	f.assertFile("flows/orders.yaml", ordersFlow+"# by hand\n")
}

func TestAStaleOverrideIsMaskedAndCanBeCleared(t *testing.T) {
	f := openApp(t,
		map[string]string{".sluice/properties.json": `{"version": 1, "values": {"gone": "perhaps-a-secret"}}`})
	if p := f.findProperty("gone"); !p.Stale || p.Value != sensitive.Mask {
		t.Errorf("property = %+v", p)
	}
	f.must(f.ClearProperty("gone", unconfirmed))
	if p := f.findProperty("gone"); p.Name != "" {
		t.Errorf("still listed: %+v", p)
	}
}
