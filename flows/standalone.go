package flows

import (
	"context"
	"slices"

	"sluice/triggers"
)

// Standalone returns a copy of f, a flow without a trigger, whose Handler runs it under trigger with Job.Input as its
// input. A step that needs more than trigger can do is reported to the report of Load.
func (f *Flow) Standalone(trigger *triggers.Trigger) *Flow {
	standalone := f.copyWithTrigger(trigger)
	standalone.checkTrigger(&Trigger{Trigger: trigger, Flow: f.Name})
	return standalone
}

// WithInput is Standalone for flow tests. The flow runs as a call step with the given input would, and passes its last
// result to onResult. Its trigger neither redelivers nor parks, and every step is allowed, as some caller may allow it.
func (f *Flow) WithInput(input any, onResult func(any)) *Flow {
	caller := f.copyWithTrigger(&triggers.Trigger{Entity: f.Name, Concurrency: 1, Capabilities: triggers.SessionState})
	call := &Step{Flow: f.Name, Path: "call", Kind: "call", Branches: []Branch{{Steps: f.Steps}}}
	call.retry.Attempts = 1
	call.action = func(ctx context.Context, run *Run) (any, error) {
		run.scope.Input = input
		result, err := run.Steps(ctx, f.Steps)
		onResult(result)
		return nil, err
	}
	caller.Steps = []*Step{call}
	return caller
}

// copyWithTrigger returns a copy of f, a flow without a trigger, that has what Handler needs.
func (f *Flow) copyWithTrigger(trigger *triggers.Trigger) *Flow {
	copied := *f
	copied.Trigger = trigger
	copied.reader = triggers.NewOutputValidator(&trigger.Common, nil, nil)
	uses := &copied.Uses
	uses.Destinations = slices.Clone(uses.Destinations)
	for _, names := range uses.listNameSets() {
		*names = slices.Clone(*names)
	}
	copied.linkCalledFlows()
	uses.sortNames()
	return &copied
}
