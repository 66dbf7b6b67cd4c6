package flows

import (
	"context"
	"log/slog"
	"time"

	"sluice/connections"
	"sluice/expression"
	"sluice/message"
	"sluice/message/memory"
)

// Run is the state of one sequence of steps that processes a message. Each branch, loop item and call has its own
// Run, which only one goroutine uses.
type Run struct {
	execution *execution
	scope     expression.Scope
	step      *Step
	// depth counts the lists of steps that are running.
	depth int
	// callPath lists the calls and item indexes that led to this Run.
	callPath string
	// hasExternalData is set once a result in scope may have come from another system. itemKeys is set while a loop
	// runs over such a result.
	hasExternalData bool
	itemKeys        []string
	// isIteration is set if the innermost loop is a repeat.
	isIteration bool
	// timeout is the innermost timeout in force, or nil.
	timeout *pausableTimeout
	// handlesFailure is set under continueOnError and in onError, where a run is never parked.
	handlesFailure bool
	// isTrial is set during a trial request of a circuit breaker.
	isTrial bool
	// memory is nil without Runtime.Memory. reservedBytes is what this Run has added to it.
	memory        *memory.Account
	reservedBytes int64
	// dryRunEffect describes the side effect that the current step skipped in a dry run.
	dryRunEffect string
	// member is the message of a batch that this Run concerns, or nil. batchItems is set while a loop runs in a batch.
	member     *batchMember
	batchItems []batchItem
	// recordCounters is nil outside a split.
	recordCounters *limitCounters
	// sentKeys collects the keys that the current record adds to Job.SentOnce. It is guarded by execution.mu, and is
	// nil without a recordProgress.
	sentKeys *[]string
	// isForecast is set if a forecast has covered all the remaining steps of the current list.
	isForecast bool
	// request is the argument of the Request in progress. requestCount counts the attempts of the step's requests.
	request      Action
	requestCount int
}

// Scope returns the variables that the step's expressions can read.
func (r *Run) Scope() *expression.Scope { return &r.scope }

// Message returns the incoming message. The caller must not change it. In a batch, it is that of the current item of a
// loop over messages, and otherwise the first.
func (r *Run) Message() *message.Message {
	if r.member != nil {
		return r.member.job.Message
	}
	return r.execution.job.Message
}

// Session returns the state of the message's locked session, or nil if it has none.
func (r *Run) Session() connections.SessionState { return r.execution.job.Session }

// Connection returns the open connection that the step compiled against.
func (r *Run) Connection(c Connection) connections.Connection {
	x := r.execution
	if x.Mocks != nil {
		return x.Mocks.Connection(r.step, x.connectionName(c.Name))
	}
	return x.Connections[x.connectionName(c.Name)]
}

// Log returns the flow's logger, which adds the message's tracked values to each line.
func (r *Run) Log() *slog.Logger { return r.addTrackedAttrs(r.execution.Log) }

// Now returns the time on the run's clock.
func (r *Run) Now() time.Time { return r.execution.now() }

// Sleep waits on the run's clock.
func (r *Run) Sleep(ctx context.Context, d time.Duration) error {
	return r.execution.Clock.Sleep(ctx, d)
}

// SuspendTimeouts stops the timeouts of the step and of the run until resume is called. A step uses it
// while it waits for a local limit, such as a connection's rateLimit.
func (r *Run) SuspendTimeouts() (resume func()) {
	timeout := r.timeout
	timeout.pause()
	return timeout.resume
}

// IsDryRun reports whether this is a dry run, in which a step evaluates its fields but
// only records the side effect that it would have.
func (r *Run) IsDryRun() bool { return r.execution.isDryRun }

// RecordDryRunEffect records the side effect that the step skips in a dry run.
func (r *Run) RecordDryRunEffect(description string) { r.dryRunEffect = description }

// Resume schedules deferred messages to run after this run has succeeded.
func (r *Run) Resume(sequenceNumbers []int64) error {
	x := r.execution
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.resume)+len(sequenceNumbers) > MaxItems {
		return newResumeLimitError()
	}
	x.resume = append(x.resume, sequenceNumbers...)
	return nil
}

// Call runs another flow's steps on the same message, and returns their last result.
func (r *Run) Call(ctx context.Context, flow *Flow, input any) (any, error) {
	if err := r.CheckMessage(); err != nil && flow.reachesMessage() {
		return nil, err
	}
	called := *r
	called.callPath += r.step.Path + ">" + flow.Name + "/"
	called.scope = expression.Scope{
		Output:  r.scope.Output,
		Now:     r.scope.Now,
		Input:   input,
		Steps:   make([]any, flow.slots),
		Secrets: r.scope.Secrets,
	}
	return called.Steps(ctx, flow.Steps)
}
