package flows

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"sluice/connections"
	"sluice/expression"
	"sluice/flows/circuit"
	"sluice/message"
	"sluice/message/memory"
	"sluice/store"
	"sluice/triggers"
)

// Runtime is what a flow runs with. Only Connections is required.
type Runtime struct {
	Connections map[string]connections.Connection
	Log         *slog.Logger
	// Store is required if a step of the flow uses it.
	Store store.Store
	// Circuits holds the circuit breakers of each connection, by name. Without it, no run is parked.
	Circuits map[string]*circuit.Group
	// Memory bounds the data that runs read and parse. Without it, there is no bound.
	Memory   *memory.Budget
	Observer Observer
	// History receives each run that has failed or whose flow has a track. It must neither block nor keep the record.
	History func(*Record)
	// Tracer makes spans. Without it, the incoming trace context is passed on unchanged.
	Tracer trace.Tracer
	Clock  Clock
	Mocks  MockProvider
}

// MockProvider replaces external systems in a flow test.
type MockProvider interface {
	// Attempt is called before each attempt at a step. An Action that it returns
	// is run instead of the step's own.
	Attempt(step *Step) Action
	// Connection is used instead of Runtime.Connections.
	Connection(step *Step, name string) connections.Connection
}

// boundFlow is a flow with its runtime.
type boundFlow struct {
	Runtime
	flow     *Flow
	now      func() time.Time
	breakers map[*Step]*circuit.Breaker
	isDryRun bool
	// stepStates maps a *Step to its Run.StepState.
	stepStates sync.Map
	// messagingSystems is nil without a Tracer.
	messagingSystems map[string]connections.MessagingSystem
}

// execution is the state that the steps of one delivery share. It embeds its parts by value, including the step
// results of a small flow, so that a run needs only one allocation.
type execution struct {
	*boundFlow
	job     *triggers.Job
	root    Run
	results [4]any
	slot    sharedSlot
	account memory.Account
	// sentEarlier is Job.SentOnce as an interrupted run of this delivery left it.
	sentEarlier map[string]triggers.SentRequest
	record      *Record
	// batch is nil unless the trigger has a BatchSize.
	batch *batch

	limitCounters
	extraWorkerCount atomic.Int64

	mu sync.Mutex
	// resume lists the deferred messages to run after this one.
	resume []int64
	// idempotencyKey is that of the job, or the value of the trigger's expression.
	idempotencyKey string
	// identity distinguishes a message that has no sequence number. See appendIdentity.
	identity string
}

// Handler returns the function that runs the trigger's messages.
func (f *Flow) Handler(rt Runtime) triggers.Handler {
	b := f.bind(rt)
	return func(ctx context.Context, job *triggers.Job) message.Outcome {
		x := &execution{boundFlow: b, job: job}
		return x.runObserved(ctx)
	}
}

// DryRun reports what a run of the message would do. It sends and writes nothing, and
// neither waits nor retries, but it does make the HTTP requests that only read.
func (f *Flow) DryRun(ctx context.Context, rt Runtime, m *message.Message) *Record {
	b := f.bind(Runtime{Connections: rt.Connections, Clock: rt.Clock, Store: &dryRunStore{Store: rt.Store}})
	b.isDryRun = true
	x := &execution{boundFlow: b, job: &triggers.Job{Message: m, Entity: f.Trigger.Entity}}
	record := &Record{keepsResults: true}
	x.runRecorded(ctx, record)
	return record
}

func (f *Flow) bind(rt Runtime) *boundFlow {
	b := &boundFlow{Runtime: rt, flow: f, messagingSystems: describeMessagingSystems(rt)}
	if b.Clock == nil {
		b.Clock = realClock{}
	}
	if b.Log == nil {
		b.Log = slog.New(slog.DiscardHandler)
	}
	b.now = b.Clock.Now
	b.Log = b.Log.With("flow", f.Name)
	b.Connections = make(map[string]connections.Connection, len(f.Uses.Connections))
	for _, name := range f.Uses.Connections {
		b.Connections[name] = rt.Connections[name]
	}
	if rt.Circuits != nil && f.Trigger.Can(triggers.Parking) {
		b.breakers = map[*Step]*circuit.Breaker{}
		for step := range f.AllSteps() {
			if step.endpoint != nil {
				b.breakers[step] = rt.Circuits[b.connectionName(step.endpoint.connection)].Breaker(step.endpoint.name)
			}
		}
	}
	return b
}

func (b *boundFlow) connectionName(name string) string {
	if name == "" {
		return b.flow.Trigger.Broker
	}
	return name
}

// run takes the message through the steps and, if they fail, through onError.
func (x *execution) run(ctx context.Context) message.Outcome {
	if ctx.Err() != nil {
		return message.Outcome{Action: message.Release}
	}
	x.slot.slot = x.job.Slot
	x.slot.deliveryCtx = ctx
	x.sentEarlier = maps.Clone(x.job.SentOnce)
	flow := x.flow
	x.root = Run{execution: x, scope: expression.Scope{Now: x.now, Secrets: flow.secrets.NewChild()}}
	if flow.slots <= len(x.results) {
		x.root.scope.Steps = x.results[:flow.slots]
	} else {
		x.root.scope.Steps = make([]any, flow.slots)
	}

	x.root.scope.Input = x.job.Input
	for name, value := range x.job.Variables.All() {
		x.root.scope.Bind(name, value)
	}

	if x.Memory != nil {
		x.account = x.Memory.NewAccount(x.flow.Name)
		x.root.memory = &x.account
		defer x.account.Close()
	}
	if x.reserveInputMemory(ctx) != nil {
		return message.Outcome{Action: message.Release}
	}

	err := x.readOutput()
	x.readTrackedValues(err == nil)
	if output := x.root.scope.Output; output != nil {
		defer output.Release()
	}
	if err == nil {
		err = x.runWithTimeout(ctx, flow.Steps)
	}
	if err == nil {
		return message.Outcome{Resume: x.resume}
	}
	if outcome, isRequested := x.requestSplit(ctx, err); isRequested {
		return outcome
	}
	if settled, ok := asSettlement(err); ok {
		return x.buildSettledOutcome(settled, nil)
	}
	if ctx.Err() != nil {
		return message.Outcome{Action: message.Release}
	}
	return x.runOnError(ctx, err)
}

func (x *execution) readOutput() (err error) {
	defer x.root.recoverPanic(&err)
	if x.flow.Trigger.BatchSize > 0 {
		err = x.readBatch()
	} else {
		x.root.scope.Output, err = x.flow.reader.Read(x.job.Message)
	}
	if err != nil {
		return err
	}
	return x.readIdempotencyKey()
}

// runWithTimeout runs steps under the trigger's timeout.
func (x *execution) runWithTimeout(ctx context.Context, steps []*Step) error {
	if limit := x.flow.Trigger.Timeout; x.flow.waits && limit > 0 && limit != message.InfiniteDuration {
		// This is not a field of x, because a stopped timer stays reachable for a while and would keep the run's data.
		timeout := new(pausableTimeout)
		ctx = timeout.start(ctx, x.Clock, &timeoutError{runSubject, limit}, limit)
		x.root.timeout = timeout
		defer timeout.stop()
	}
	_, err := x.root.Steps(ctx, steps)
	return err
}

// runOnError runs the onError steps and returns the outcome. They start with a new timeout and new limits, because
// the failure may be that one of those was exceeded.
func (x *execution) runOnError(ctx context.Context, err error) message.Outcome {
	failure := x.toRedactedFailure(err)
	if len(x.flow.OnError) == 0 || x.root.scope.Output == nil {
		return x.failureOutcome(failure)
	}
	x.stepCount.Store(0)
	x.resultBytes.Store(0)
	x.root.scope.Error = failure
	x.root.handlesFailure = true
	if x.batch != nil {
		x.root.enterMember(&x.batch.members[0])
	}
	err = x.runWithTimeout(ctx, x.flow.OnError)
	settled, isSettled := asSettlement(err)
	switch {
	case isSettled:
		return x.buildSettledOutcome(settled, failure)
	case err != nil && ctx.Err() != nil:
		return message.Outcome{Action: message.Release}
	case err != nil:
		onErrorFailure := x.toRedactedFailure(err)
		x.root.Log().ErrorContext(ctx, "onError step failed; settling the message by the original error",
			"message_id", x.job.Message.Broker.MessageID, "step", onErrorFailure.Step, "error", onErrorFailure.Error())
	}
	return x.failureOutcome(failure)
}
