package triggers_test

import (
	"context"
	"testing"

	"sluice/triggers"
)

func TestAbortStopsReceivingBeforeItInterruptsRuns(t *testing.T) {
	const roundCount, childContextCount = 50, 1000
	for round := range roundCount {
		var lifecycle triggers.Lifecycle
		started := make(chan struct{})
		lifecycle.Go(triggers.Config{}, func(receiveCtx, runCtx context.Context) {
			// A context cancels its children in any order, so these delay the cancellation of receiveCtx.
			for range childContextCount {
				_, cancel := context.WithCancel(runCtx)
				t.Cleanup(cancel)
			}
			close(started)
			<-runCtx.Done()
			if receiveCtx.Err() == nil {
				t.Errorf("in round %d, an interrupted runner could start another run", round)
			}
		})
		<-started
		lifecycle.Abort()
		lifecycle.Shutdown(t.Context())
	}
}
