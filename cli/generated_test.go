package cli

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sluice/app"
	"sluice/app/alerts"
	"sluice/bus/busconfig"
	"sluice/connections"
	"sluice/expression"
	"sluice/flows"
	"sluice/flows/flowtest"
	"sluice/settings"
)

//go:generate go test -run TestGeneratedFilesAreFresh -update

var update = flag.Bool("update", false, "write the generated files instead of comparing them")

const generatedNote = "<!-- Written from the code by `go generate ./cli`. -->\n"

func TestGeneratedFilesAreFresh(t *testing.T) {
	files := map[string][]byte{"docs/reference.md": reference(), "docs/commands.md": commandReference()}
	for name, build := range editorSchemas(new(BuiltIn())) {
		files["schema/editor/"+name+".json"] = build()
	}
	for name, want := range files {
		path := filepath.Join("..", name)
		if *update {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		// git may check text out with CRLF on Windows.
		if got, _ := os.ReadFile(path); !bytes.Equal(bytes.ReplaceAll(got, []byte("\r\n"), []byte("\n")), want) {
			t.Errorf("%s is stale; run: go generate ./cli", name)
		}
	}
}

type page struct{ bytes.Buffer }

// add writes each part that is not empty as a paragraph.
func (p *page) add(parts ...string) {
	for _, part := range parts {
		if part = strings.TrimSpace(part); part != "" {
			p.WriteString(outsideCode.ReplaceAllStringFunc(part, escapeTag) + "\n\n")
		}
	}
}

// outsideCode matches a code span, so as to skip it, or what Markdown would take for a tag.
var outsideCode = regexp.MustCompile("`[^`]*`|<[a-zA-Z]")

func escapeTag(match string) string {
	if match[0] == '<' {
		return `\` + match
	}
	return match
}

func (p *page) finish() []byte { return append(p.Bytes(), generatedNote...) }

func reference() []byte {
	var p page
	p.add("# Reference",
		"Every field of every file in an app: [flows](#flow-files), [triggers](#trigger), "+
			"[steps](#steps), [connections](#connections), "+
			"[sluice.yaml](#sluiceyaml), [bus.yaml](#busyaml) and [tests](#tests).",
		"Paths are relative to the app directory. Durations are `500ms`, `30s`, `5m`, `50d` or ISO 8601. "+
			"Enumerated values ignore letter case. "+
			"An unknown key is an error, and an empty field counts as unset. "+
			"Any field can be bound to a property with `${{ props.a.b }}`; "+
			"a template may use the message too. `sluice schema NAME` prints the same as JSON Schema, for editors.")

	p.add("## Flow files", "One flow in each `flows/*.yaml` or `flows/*.yml`.", settings.Markdown(flows.File{}))
	p.add("## Trigger", "A trigger's `type` decides its other fields.")
	for _, kind := range BuiltIn().TriggerTypes {
		p.add("### trigger: "+kind.Names[0], settings.Markdown(kind.NewSettings()))
	}
	p.add("## Steps", "A step has one action, and may have these beside it.", settings.Markdown(flows.StepOptions{}))
	for _, kind := range BuiltIn().StepKinds {
		p.add("### "+kind.Name, kind.Doc)
		if kind.HasFields() {
			p.add(settings.Markdown(kind.New()))
		}
		if kind.Result != "" {
			p.add("Result: " + strings.TrimSuffix(kind.Result, ".") + ".")
		}
	}

	p.add("## Connections",
		"`"+connections.FileName+"` maps each connection's name to its `type` and that type's fields.")
	for _, kind := range BuiltIn().ConnectionTypes {
		p.add("### type: "+kind.Name, kind.Doc, settings.Markdown(kind.NewSettings()))
	}

	p.add("## "+expression.FunctionsFileName,
		"It maps the name of each [function](expressions.md#your-own-functions) to:",
		settings.Markdown(expression.FunctionDeclaration{}))
	p.add("## "+app.SettingsFileName, settings.Markdown(app.Settings{}), "Each pool:",
		settings.Markdown(app.PoolSettings{}), "Each alert:", settings.Markdown(alerts.Settings{}))
	p.add("## "+busconfig.FileName,
		"`queues` and `topics` map names to entities of the [embedded bus](embedded-bus.md). "+
			"A topic has `subscriptions`, and a subscription has `rules`, both by name.",
		"### Every entity", settings.Markdown(busconfig.Common{}),
		"### Queues and topics", settings.Markdown(busconfig.Sending{}),
		"### Queues and subscriptions", settings.Markdown(busconfig.Receiving{}))
	p.add("## Tests", "Each `tests/*.yaml` tests one flow.", settings.Markdown(flowtest.File{}), "Each test:",
		settings.Markdown(flowtest.Case{}),
		"### A mock", settings.Markdown(flowtest.Mock{}), "### An expected run", settings.Markdown(flowtest.Run{}),
		"### An expected message", settings.Markdown(flowtest.Sent{}),
		"### An expected request", settings.Markdown(flowtest.Request{}))
	return p.finish()
}

func commandReference() []byte {
	root := newRootCommand(new(BuiltIn()))
	var p page
	p.add("# Commands", "Exit status: 0 fine, 1 failed, 2 wrong usage. "+
		"Colour and progress appear only on a terminal, and `NO_COLOR` turns colour off. "+
		"`sluice completion bash` (or `zsh`, `fish`, `powershell`) prints a script that completes "+
		"commands, flags and an app's queues; add `--help` for how to install it.")
	index := "| Command | Does |\n|---|---|\n"
	for _, cmd := range root.Commands() {
		index += fmt.Sprintf("| [`%s`](#sluice-%[1]s) | %s |\n", cmd.Name(), cmd.Short)
	}
	p.add(index)
	for _, cmd := range root.Commands() {
		describeCommand(&p, cmd)
	}
	return p.finish()
}

func describeCommand(p *page, cmd *cobra.Command) {
	p.add("## " + cmd.CommandPath())
	if !cmd.HasSubCommands() {
		p.add("`" + cmd.UseLine() + "`")
	}
	if cmd.Long == "" {
		p.add(cmd.Short + ".")
	}
	p.WriteString(strings.NewReplacer("\n  ", "\n    ", "$", `\$`, "*", `\*`).Replace(cmd.Long))
	if cmd.Long != "" {
		p.WriteString("\n\n")
	}
	if cmd.Example != "" {
		p.add("```sh" + strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n") + "\n```")
	}
	if cmd.HasLocalFlags() {
		table := "| Flag | Default | Meaning |\n|---|---|---|\n"
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { table += flagRow(f) })
		p.add(table)
	}
	for _, child := range cmd.Commands() {
		describeCommand(p, child)
	}
}

func flagRow(f *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(f)
	fallback := "`" + f.DefValue + "`"
	switch f.DefValue {
	case "", "0", "false", "[]":
		fallback = ""
	}
	cells := strings.NewReplacer("|", `\|`, "$", `\$`)
	return fmt.Sprintf("| `%s` | %s | %s |\n", cells.Replace(strings.TrimSpace("--"+f.Name+" "+value)), fallback,
		cells.Replace(usage))
}
