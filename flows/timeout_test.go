package flows_test

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"sluice/flows"
	"sluice/message"
)

// retainingClock keeps the function of each timer, as the Go runtime does for some time after the timer has stopped.
type retainingClock struct {
	flows.Clock
	functions []func()
}

func (*retainingClock) Now() time.Time { return time.Now() }

func (c *retainingClock) AfterFunc(d time.Duration, f func()) flows.Timer {
	c.functions = append(c.functions, f)
	return time.AfterFunc(d, f)
}

func TestAStoppedTimerKeepsNoDataOfItsRun(t *testing.T) {
	for name, steps := range map[string]string{
		"the run's timeout": "steps: [{id: a, custom: }, send: {queue: out}]",
		"a step's timeout":  "steps: [{id: a, custom: }, {send: {queue: out}, timeout: 5s}]",
		"onError":           "steps: [{id: a, custom: }, fail: Bad]\nonError: [send: {queue: out}]",
	} {
		var result weak.Pointer[message.Object]
		flow := loadFlow(t, steps, newCustomKind(func(context.Context, *flows.Run) (any, error) {
			object := message.ObjectOf("a", "b")
			result = weak.Make(object)
			return object, nil
		}))
		clock, flowRuntime := new(retainingClock), new(fakeConnection).runtime()
		flowRuntime.Clock = clock
		flow.Handler(flowRuntime)(t.Context(), newJob(1, "{}"))

		runtime.GC()
		if len(clock.functions) == 0 || result.Value() != nil {
			t.Errorf("%s: after the run, %d timers keep the result %v", name, len(clock.functions), result.Value())
		}
	}
}
