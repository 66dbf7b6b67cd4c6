package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"testing/fstest"

	"sluice/schema"
	"sluice/settings/yamlfile"
)

// An editor must find the schema that a file names, and report no error in a valid file.
func TestEditorHintsLeadToSchemasThatTheFilesMeet(t *testing.T) {
	hint := regexp.MustCompile(`^# yaml-language-server: \$schema=(\S+)`)
	checked := 0
	schemasByText := map[string]*schema.Schema{}
	for _, root := range []string{newShop(t).Dir, filepath.Join("..", "examples")} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			text, _ := os.ReadFile(path)
			named := hint.FindSubmatch(text)
			if err != nil || named == nil {
				return err
			}
			document, err := os.ReadFile(filepath.Join(filepath.Dir(path), string(named[1])))
			if err != nil {
				return err
			}
			rules := schemasByText[string(document)]
			if rules == nil {
				if rules, err = schema.NewLoader(fstest.MapFS{"s.json": {Data: document}}).Load("s.json"); err != nil {
					return err
				}
				schemasByText[string(document)] = rules
			}
			if checked++; rules.Validate(yamlfile.Parse(path, text, new(yamlfile.Report)).Value()) != nil {
				t.Errorf("%s does not meet %s", path, named[1])
			}
			if rules.Validate(map[string]any{"misspelt": int64(1)}) == nil {
				t.Errorf("%s accepts anything", named[1])
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if checked < 20 {
		t.Errorf("only %d files have a hint", checked)
	}
}
