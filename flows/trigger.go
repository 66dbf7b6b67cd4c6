package flows

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"sluice/connections"
	"sluice/expression"
	"sluice/settings/yamlfile"
	"sluice/triggers"
)

// Trigger is a trigger whose messages can reach a step.
type Trigger struct {
	*triggers.Trigger
	Flow string
	// DefaultBroker is the connection that Description.Broker names.
	DefaultBroker Broker
}

// Require rejects the step where a trigger cannot do what it needs. A called flow is checked against the trigger
// of each of its callers. The rule returns the reason, or "".
func (c *Compiler) Require(at *yamlfile.Node, rule func(t *Trigger) (problem string)) {
	report, flowName := c.Report, c.flow.Name
	c.flow.triggerChecks = append(c.flow.triggerChecks, func(t *Trigger) {
		problem := rule(t)
		if problem != "" && t.Flow != flowName {
			problem += fmt.Sprintf(" (called from flow %q)", t.Flow)
		}
		if problem != "" {
			report.Errorf(at, "unsupported", "%s", problem)
		}
	})
}

// RequireCapability rejects the step where a trigger lacks one capability.
func (c *Compiler) RequireCapability(at *yamlfile.Node, capability triggers.Capability) {
	kind := c.current.Kind
	c.Require(at, func(t *Trigger) string {
		if t.Can(capability) {
			return ""
		}
		return cmp.Or(t.Explanations[capability],
			fmt.Sprintf("a %s trigger does not support %s", t.Type.Names[0], kind))
	})
}

// TriggerCan reports whether the trigger of the run has a capability.
func (r *Run) TriggerCan(capability triggers.Capability) bool {
	return r.execution.flow.Trigger.Can(capability)
}

// triggerCompiler implements triggers.Compiler.
type triggerCompiler struct {
	compiler *Compiler
	// name is the prefix of the properties that override the trigger's fields.
	name            string
	node            *yamlfile.Node
	hasDecodeErrors bool
	broker          Broker
}

func (t *triggerCompiler) findField(field string) *yamlfile.Node {
	return t.compiler.decoder.At(t.name, t.node, field)
}

func (t *triggerCompiler) Errorf(field, format string, args ...any) {
	t.compiler.Report.Errorf(t.findField(field), "invalid-trigger", format, args...)
}

func (t *triggerCompiler) HasDecodeErrors() bool { return t.hasDecodeErrors }

func (t *triggerCompiler) Source(field string) string {
	if node := t.node.Get(field); node != nil {
		return node.Text
	}
	return ""
}

func (t *triggerCompiler) UseConnection(field, name, typeName string) {
	t.compiler.Connection(name, t.findField(field), typeName)
}

func (t *triggerCompiler) UseBroker(field, name string) connections.Capabilities {
	t.broker = t.compiler.Broker(name, t.findField(field))
	return t.broker.Capabilities
}

// findTriggerType returns the type that a trigger's `type` field names. Without such a name it returns the first
// type, whose settings then report the field.
func (c *Compiler) findTriggerType(node *yamlfile.Node) (triggerType triggers.Type, isFound bool) {
	types := c.loader.TriggerTypes
	typeNode := node.Get("type")
	if !typeNode.IsScalar() || typeNode.IsEmpty() || expression.ContainsExpression(typeNode.Text) || len(types) == 1 {
		return types[0], true
	}
	var names []string
	for _, candidate := range types {
		for _, name := range candidate.Names {
			if strings.EqualFold(name, strings.TrimSpace(typeNode.Text)) {
				return candidate, true
			}
			names = append(names, name)
		}
	}
	c.Report.Errorf(typeNode, "invalid-trigger", "no trigger type is named %q", typeNode.Text).
		Suggest(typeNode.Text, names)
	return triggers.Type{}, false
}

func (c *Compiler) compileTrigger(node *yamlfile.Node) *Trigger {
	if node.Kind != yamlfile.Map {
		c.Report.Errorf(node, "wrong-type", "trigger must be a map, not %s", node.Kind).
			Fixf("a flow has one trigger, with type, connection and queue under it")
		return nil
	}
	triggerType, isFound := c.findTriggerType(node)
	if !isFound {
		return nil
	}
	settings := triggerType.NewSettings()
	t := &triggerCompiler{compiler: c, name: "flows." + c.flow.Name + ".trigger", node: node}
	t.hasDecodeErrors = !c.decoder.DecodeAs(t.name, node, settings)
	errorCount := c.Report.ErrorCount()
	trigger := triggers.New(triggerType, settings, t)
	c.flow.Trigger = trigger
	if trigger.UsesStore {
		c.recordStoreUse(t.findField("type"))
	}
	if problem := t.broker.checkEntity(trigger.Entity); problem != "" && c.Report.ErrorCount() == errorCount {
		t.Errorf("connection", "%s", problem)
	}

	c.flow.reader = triggers.NewOutputValidator(&trigger.Common, c.schemas, func(field string, err error) {
		t.Errorf(field, "%v", err)
	})
	c.env.Body = c.flow.reader.BodyShape()
	c.env.Variables = slices.Clip(trigger.Variables)
	c.env.Unavailable = trigger.Unavailable
	c.compileTracking(trigger.Track.Node)
	if trigger.BatchSize > 0 {
		c.declareBatch()
	}
	c.flow.idempotencyKey = c.Template(trigger.IdempotencyKey.Node)
	for _, file := range []string{trigger.BodySchema, trigger.OutputSchema} {
		if loaded, err := c.schemas.Load(file); file != "" && err == nil {
			c.useFile(file, loaded)
		}
	}
	if pool := trigger.Pool; pool != "" && !slices.Contains(c.loader.Pools, pool) {
		finding := c.Report.Errorf(t.findField("pool"), "unknown-pool", "no pool named %q", pool).
			Suggest(pool, c.loader.Pools)
		if len(c.loader.Pools) == 0 {
			finding.Fixf("add it to sluice.yaml: pools: {%s: {max: 8}}", pool)
		}
	}
	return &Trigger{Trigger: trigger, Flow: c.flow.Name, DefaultBroker: t.broker}
}

// linkCalledFlows adds the dependencies of the called flows to the Uses and the digest of f, which has a trigger.
func (f *Flow) linkCalledFlows() {
	digest := sha256.New()
	for _, reached := range f.Reachable() {
		fmt.Fprintf(digest, "%s %x\n", reached.Name, reached.digest)
		if reached == f {
			continue
		}
		uses := &f.Uses
		uses.Connections = append(uses.Connections, reached.Uses.Connections...)
		uses.Destinations = append(uses.Destinations, reached.Uses.Destinations...)
		uses.Files = append(uses.Files, reached.Uses.Files...)
		uses.Properties = append(uses.Properties, reached.Uses.Properties...)
		uses.Flows = append(uses.Flows, reached.Uses.Flows...)
	}
	digest.Sum(f.digest[:0])
	for i := range f.Uses.Destinations {
		to := &f.Uses.Destinations[i]
		to.Connection = cmp.Or(to.Connection, f.Trigger.Broker)
	}
}

// checkTrigger reports each step of f, and of the flows that it calls, that needs more than trigger can do.
func (f *Flow) checkTrigger(trigger *Trigger) {
	for _, reached := range f.Reachable() {
		for _, check := range reached.triggerChecks {
			check(trigger)
		}
	}
}
