// Package busconfig reads the entities of the embedded bus from bus.yaml, or from the
// Config.json of Microsoft's Service Bus emulator.
package busconfig

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sluice/bus/entity"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

// FileName is the file in an app's directory.
const FileName = "bus.yaml"

// Load reads an app's bus.yaml, which may be missing. The result is valid only if the decoder's report has no errors.
func Load(app fs.FS, d *settings.Decoder) entity.Config {
	b := builder{directory: app, report: d.Report}
	return b.build(yamlfile.Read(app, FileName, d.Report), d)
}

// LoadFile reads a file in either format. Seed paths are relative to the file's directory.
func LoadFile(path string, report *yamlfile.Report) entity.Config {
	data, err := os.ReadFile(path)
	if err != nil {
		report.Errorf(yamlfile.Source(path), "unreadable", "cannot read the file: %v", errors.Unwrap(err))
		return entity.Config{}
	}
	b := builder{directory: os.DirFS(filepath.Dir(path)), report: report}
	parse := yamlfile.Parse
	if strings.EqualFold(filepath.Ext(path), ".json") {
		parse = readEmulatorConfig
		b.addTargets = true
	}
	return b.build(parse(path, data, report), &settings.Decoder{Report: report})
}

// builder converts the decoded file into an entity.Config, and validates the constraints that span several fields.
type builder struct {
	directory fs.FS
	report    *yamlfile.Report
	config    entity.Config
	// addTargets makes a queue for a forwarding target that the file lacks, as happens in
	// a Config.json that was exported from part of a namespace.
	addTargets bool
	// targets are the names of the queues and topics.
	targets []string
	// decoderFindings are the decoder's findings, which reportErrors must not repeat.
	decoderFindings yamlfile.Findings
}

func (b *builder) build(root *yamlfile.Node, d *settings.Decoder) entity.Config {
	var f file
	d.Decode(root, &f)
	b.decoderFindings = b.report.Findings()
	queues, topics := entries(root, "queues"), entries(root, "topics")
	b.targets = b.distinctNames(queues, topics)

	for _, e := range queues {
		b.addQueue(e, f.Queues[e.Key.Text])
	}
	for _, e := range topics {
		b.config.Topics = append(b.config.Topics, b.buildTopic(e, f.Topics[e.Key.Text]))
	}
	return b.config
}

// entries returns the entries under key in file order, which the decoded maps have lost.
func entries(parent *yamlfile.Node, key string) []yamlfile.Entry {
	if node := parent.Get(key); node != nil {
		return node.Entries
	}
	return nil
}

func (b *builder) distinctNames(groups ...[]yamlfile.Entry) []string {
	var names []string
	first := map[string]*yamlfile.Node{}
	for _, group := range groups {
		for _, e := range group {
			normalized := entity.NormalizeName(e.Key.Text)
			if other := first[normalized]; other != nil {
				b.report.Errorf(e.Key, "duplicate-name", "the name %q is taken by %q on line %d", e.Key.Text,
					other.Text, other.Line).
					Fixf("rename one of them; names ignore letter case, and queues and topics share theirs")
				continue
			}
			first[normalized] = e.Key
			names = append(names, e.Key.Text)
		}
	}
	return names
}

func (b *builder) addQueue(e yamlfile.Entry, q queue) {
	described := entity.Queue{
		Name: e.Key.Text, Common: q.Common.describe(), Sending: q.Sending.describe(), Receiving: q.Receiving.describe(),
	}
	b.reportErrors(e, entity.QueueConfig{Queue: described}.Validate())
	b.checkForwarding(e, q.Receiving)
	seed := b.readSeed(e.Value.Get("seed"), q.Seed, q.RequiresSession)
	b.config.Queues = append(b.config.Queues, entity.QueueConfig{Queue: described, Seed: seed})
}

func (b *builder) buildTopic(e yamlfile.Entry, t topic) entity.TopicConfig {
	config := entity.TopicConfig{
		Name:            e.Key.Text,
		Common:          t.Common.describe(),
		Sending:         t.Sending.describe(),
		SupportOrdering: t.SupportOrdering,
		Seed:            b.readSeed(e.Value.Get("seed"), t.Seed, false),
	}
	b.reportErrors(e, config.Validate())
	subscriptions := entries(e.Value, "subscriptions")
	b.distinctNames(subscriptions)
	for _, s := range subscriptions {
		config.Subscriptions = append(config.Subscriptions, b.buildSubscription(s, t.Subscriptions[s.Key.Text]))
	}
	return config
}

func (b *builder) buildSubscription(e yamlfile.Entry, s subscription) entity.SubscriptionConfig {
	config := entity.SubscriptionConfig{
		Name: e.Key.Text, Common: s.Common.describe(), Receiving: s.Receiving.describe(),
		DropOnFilterError: !s.DeadLetterFilterErrors,
	}
	b.reportErrors(e, config.Validate())
	b.checkForwarding(e, s.Receiving)
	rules := entries(e.Value, "rules")
	b.distinctNames(rules)
	for _, r := range rules {
		config.Rules = append(config.Rules, b.buildRule(r, s.Rules[r.Key.Text]))
	}
	return config
}

func (b *builder) checkForwarding(e yamlfile.Entry, r Receiving) {
	b.checkTarget(e.Value.At("forwardTo"), r.ForwardTo)
	b.checkTarget(e.Value.At("forwardDeadLetteredMessagesTo"), r.ForwardDeadLetteredMessagesTo)
}

func (b *builder) checkTarget(at *yamlfile.Node, target string) {
	const missing = "this file has no queue or topic %q to forward to"
	switch {
	case target == "" || findName(b.targets, target) != "":
	case b.addTargets && b.addTarget(target) == nil:
		b.report.Warnf(at, "unknown-entity", missing+", so the bus adds a queue of that name", target)
	default:
		b.report.Errorf(at, "unknown-entity", missing, target).Suggest(target, b.targets)
	}
}

// addTarget adds a queue with Azure's defaults.
func (b *builder) addTarget(name string) error {
	entities := NewEntityAdder(b.config)
	err := entities.AddQueue(name, false)
	b.config = entities.Config()
	return err
}

// findName returns name as the list spells it, or "".
func findName(names []string, name string) string {
	for _, candidate := range names {
		if entity.NormalizeName(candidate) == entity.NormalizeName(name) {
			return candidate
		}
	}
	return ""
}

// reportErrors reports each validation error of an entity at the position of the setting that caused it.
func (b *builder) reportErrors(e yamlfile.Entry, err error) {
	for _, one := range flattenErrors(err) {
		at, text := e.Key, one.Error()
		if invalid, ok := errors.AsType[*entity.FieldError](one); ok && invalid.Field == "Name" {
			text = "the name " + invalid.Description
		} else if ok {
			at = e.Value.At(lowerFirst(invalid.Field))
			text = lowerFirst(text)
		}
		if !slices.ContainsFunc(b.decoderFindings, func(f yamlfile.Finding) bool {
			return !f.Warning && f.File == at.FileName() && f.Line == at.Line && f.Column == at.Column
		}) {
			b.report.Errorf(at, "invalid-value", "%s", text)
		}
	}
}

// flattenErrors undoes errors.Join.
func flattenErrors(err error) []error {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return []error{err}
	}
	var all []error
	for _, part := range joined.Unwrap() {
		all = append(all, flattenErrors(part)...)
	}
	return all
}

func lowerFirst(name string) string { return strings.ToLower(name[:1]) + name[1:] }
