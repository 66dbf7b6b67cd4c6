package triggers

import (
	"cmp"
	"context"
	"sync"
)

// Lifecycle implements Drain, Shutdown and Abort for a Runner that does its work in one goroutine, and keeps its State.
// The zero value is a stopped runner.
type Lifecycle struct {
	mu        sync.Mutex
	state     State
	problem   string
	isAborted bool
	// stopReceiving and cancelRuns belong to the last call of Go, which has ended when stopped is closed.
	stopReceiving, cancelRuns context.CancelFunc
	stopped                   chan struct{}
}

// Go calls work in a new goroutine, and then config.OnClose. receiveCtx ends when the runner must start no more runs,
// and runCtx when it must interrupt those that are left.
func (l *Lifecycle) Go(config Config, work func(receiveCtx, runCtx context.Context)) {
	runCtx, cancelRuns := context.WithCancel(context.Background())
	receiveCtx, stopReceiving := context.WithCancel(runCtx)
	stopped := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopReceiving, l.cancelRuns, l.stopped = stopReceiving, cancelRuns, stopped
	l.state, l.problem = Starting, ""
	if l.isAborted {
		cancelRuns()
	}
	go func() {
		defer close(stopped)
		if config.OnClose != nil {
			defer config.OnClose()
		}
		work(receiveCtx, runCtx)
	}()
}

// Drain implements Runner.
func (l *Lifecycle) Drain(ctx context.Context) {
	if l.stopped == nil {
		return
	}
	l.stopReceiving()
	l.SetState(context.Background(), Stopping, "")
	select {
	case <-l.stopped:
	case <-ctx.Done():
	}
	l.cancelRuns()
	<-l.stopped
	l.SetState(context.Background(), Stopped, "")
}

// Shutdown implements Runner.
func (l *Lifecycle) Shutdown(ctx context.Context) { l.Drain(ctx) }

// Abort implements Runner.
func (l *Lifecycle) Abort() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isAborted = true
	if l.cancelRuns != nil {
		// cancelRuns alone would end receiveCtx only after runCtx, so an interrupted run could be started again.
		l.stopReceiving()
		l.cancelRuns()
	}
}

// SetState sets the state and its cause, unless receiveCtx has ended. It therefore never overwrites Stopping.
func (l *Lifecycle) SetState(receiveCtx context.Context, state State, problem string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if receiveCtx.Err() == nil {
		l.state, l.problem = state, problem
	}
}

// State returns the values for Stats.State and Stats.Problem.
func (l *Lifecycle) State() (state State, problem string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.state, Stopped), l.problem
}
