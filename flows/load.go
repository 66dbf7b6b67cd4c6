package flows

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"sluice/appprops"
	"sluice/connections"
	"sluice/expression"
	"sluice/schema"
	"sluice/settings"
	"sluice/settings/sensitive"
	"sluice/settings/yamlfile"
	"sluice/triggers"
)

// Dir is the directory of an app that contains its flow files.
const Dir = "flows"

// Options holds the inputs of Load.
type Options struct {
	// App is the app directory.
	App   fs.FS
	Kinds []Kind
	// TriggerTypes must not be empty.
	TriggerTypes []triggers.Type
	Connections  []connections.Definition
	Properties   *appprops.Resolver
	// Pools are the names of the app's worker pools.
	Pools []string
	// StandaloneFlows names the flows without a trigger that the app itself runs, and that are thus not unused.
	StandaloneFlows []string
	Store           StoreLocation
}

// source is a flow file that has been read.
type source struct {
	file string
	// node is nil when the file does not parse.
	node    *yamlfile.Node
	schemas *schema.Loader
}

// loader compiles flows on demand, so that a called flow is ready before its caller.
type loader struct {
	Options
	report       *yamlfile.Report
	sources      map[string]*source
	compiled     map[string]*Flow
	called       map[string]bool
	kindNames    []string
	defaultRetry Retry
	inProgress   []string
	connections  map[string]connections.Definition
}

// Load compiles the files in flows/ and reports every error. The set is never nil,
// but must not be run if an error was reported.
func Load(o Options, report *yamlfile.Report) *Set {
	set := &Set{options: o, sources: readSources(o.App, report)}
	patternCount := o.Properties.Redactor().Len()
	l := set.compileAll(report)
	// A step can make a property secret, as an Authorization header does. The expressions that
	// were compiled before that step must track it too. The report drops repeated findings.
	if o.Properties.Redactor().Len() > patternCount {
		l = set.compileAll(report)
	}
	set.byName = l.compiled
	for _, flow := range set.flows {
		isUsed := flow.Trigger != nil || l.called[flow.Name] || slices.Contains(o.StandaloneFlows, flow.Name)
		if !isUsed && report.ErrorCount() == 0 {
			report.Warnf(flow.Node.Entries[0].Key, "unused-flow", "flow %q has no trigger and no flow calls it",
				flow.Name).
				Fixf("add a trigger, or run it from a call step")
		}
	}
	return set
}

func (s *Set) compileAll(report *yamlfile.Report) *loader {
	l := newLoader(s.options, s.sources, report)
	s.flows = nil
	for _, name := range slices.Sorted(maps.Keys(s.sources)) {
		s.flows = append(s.flows, l.compileFlow(name))
	}
	return l
}

// Recompile compiles the named flow again with other properties. It does not change the set.
func (s *Set) Recompile(name string, properties *appprops.Resolver, report *yamlfile.Report) *Flow {
	o := s.options
	o.Properties = properties
	return newLoader(o, s.sources, report).compileFlow(name)
}

func newLoader(o Options, sources map[string]*source, report *yamlfile.Report) *loader {
	l := &loader{
		Options: o, report: report, sources: sources,
		compiled: map[string]*Flow{}, called: map[string]bool{}, connections: map[string]connections.Definition{},
	}
	settings.Defaults(&l.defaultRetry)
	for _, kind := range o.Kinds {
		l.kindNames = append(l.kindNames, kind.Name)
	}
	for _, definition := range o.Connections {
		l.connections[definition.Name] = definition
	}
	return l
}

// ListFiles lists the YAML files in one directory of an app. A missing directory has none.
func ListFiles(app fs.FS, directory string, report *yamlfile.Report) (files []string) {
	entries, err := fs.ReadDir(app, directory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		report.Errorf(yamlfile.Source(directory), "unreadable", "cannot read the directory: %v", err)
	}
	for _, entry := range entries {
		file := path.Join(directory, entry.Name())
		extension := strings.ToLower(path.Ext(file))
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			if inner, _ := fs.Glob(app, file+"/*.y*ml"); len(inner) > 0 {
				report.Warnf(yamlfile.Source(inner[0]), "ignored-file", "files in a directory under %s/ are not loaded",
					directory).Fixf("move it to %s/", directory)
			}
		case extension == ".yaml" || extension == ".yml":
			files = append(files, file)
		case strings.HasSuffix(strings.ToLower(file), "ml.txt"), extension == ".json" && directory == Dir:
			report.Warnf(yamlfile.Source(file), "ignored-file", "only .yaml and .yml files are loaded").
				Fixf("rename it, or move it out of %s/", directory)
		}
	}
	return files
}

func readSources(app fs.FS, report *yamlfile.Report) map[string]*source {
	sources, schemas := map[string]*source{}, schema.NewLoader(app)
	for _, file := range ListFiles(app, Dir, report) {
		node := yamlfile.Read(app, file, report)
		name := strings.TrimSuffix(path.Base(file), path.Ext(file))
		var at yamlfile.Locator = yamlfile.Source(file)
		if nameNode := node.Get("name"); nameNode.IsScalar() && !nameNode.IsEmpty() {
			name, at = strings.TrimSpace(nameNode.Text), nameNode
		}
		if name == "" || expression.ContainsExpression(name) || strings.Contains(name, "/") ||
			strings.ContainsFunc(name, unicode.IsControl) {
			report.Errorf(at, "invalid-name", "a flow's name is plain text on one line, without / or an expression")
		}
		if first, isDuplicate := sources[name]; isDuplicate {
			report.Errorf(at, "duplicate-flow", "%s already has a flow named %q", first.file, name).
				Fixf("give one of them another name")
			name = file // The file is still compiled, to report its other errors.
		}
		sources[name] = &source{file: file, node: node, schemas: schemas}
	}
	return sources
}

// compileFlow returns the named flow, and compiles it on the first call.
func (l *loader) compileFlow(name string) *Flow {
	if flow, done := l.compiled[name]; done {
		return flow
	}
	source := l.sources[name]
	secrets := sensitive.NewTracker(l.Properties.Redactor())
	flow := &Flow{Name: name, File: source.file, Node: source.node, secrets: secrets}
	l.compiled[name] = flow
	l.inProgress = append(l.inProgress, name)
	defer func() { l.inProgress = l.inProgress[:len(l.inProgress)-1] }()

	switch node := source.node; {
	case node == nil:
	case node.Kind == yamlfile.Null:
		l.report.Errorf(yamlfile.Source(source.file), "missing-key", "the flow file is empty").
			Fixf("give it a trigger and steps, or delete it")
	case node.Kind != yamlfile.Map:
		l.report.Errorf(node, "wrong-type", "a flow file is a map with trigger and steps, not %s", node.Kind)
	default:
		newCompiler(l, flow, source.schemas).compileFile()
	}
	return flow
}

// hasTrigger reports whether a file was meant to have one, even if the key is misspelt.
func hasTrigger(file *yamlfile.Node) bool {
	return file != nil && slices.ContainsFunc(file.Entries, func(entry yamlfile.Entry) bool {
		_, isSimilar := yamlfile.FindClosest(entry.Key.Text, []string{"trigger"})
		return isSimilar
	})
}

func (c *Compiler) compileFile() {
	flow := c.flow
	var file File
	c.decoder.Decode(flow.Node, &file)
	flow.Description = file.Description
	c.digest.Write(flow.Node.JSON())

	var trigger *Trigger
	switch {
	case file.Trigger != nil:
		trigger = c.compileTrigger(file.Trigger)
	case flow.Node.Key("trigger") != nil:
		c.Report.Errorf(flow.Node.Key("trigger"), "missing-key", "the trigger is empty").
			Fixf("indent its type, connection and queue under it")
	case !hasTrigger(flow.Node):
		c.env.Input = true
		if key := flow.Node.Key("onError"); key != nil {
			c.Report.Errorf(key, "invalid-setting", "a flow without a trigger has no onError").
				Fixf("handle the failure in the calling flow, with onError or continueOnError")
		}
	}

	flow.Steps = c.compileSteps(file.Steps.Node, "steps", c.env.Input)
	c.leaveBatch()
	c.env.Error = true
	flow.OnError = c.compileSteps(file.OnError.Node, "onError", false)
	labelBranch(flow.OnError, "onError")
	c.env.Functions.WriteUsed(c.digest)
	c.digest.Sum(flow.digest[:0])

	if trigger != nil {
		flow.checkTrigger(trigger)
		flow.linkCalledFlows()
	}
	flow.Uses.sortNames()
}
