package flows

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"sluice/message"
	"sluice/triggers"
)

const (
	// reasonItemSettled is the failure of a batch in which a step settled the message of one item.
	reasonItemSettled = "ItemSettled"
	// maxSpanLinks limits the traces to which the span of a batch is linked.
	maxSpanLinks = 128
)

var (
	errInvalidMembers = errors.New("the batch contains invalid messages")
	errNoBatchItem    = message.Permanent(message.ReasonExpressionError,
		errors.New("this step needs one message, but the current item is not one of messages"))
)

// batch is the state of a run whose trigger has a Description.BatchSize.
type batch struct {
	members   []batchMember
	startedAt time.Time
	// hasInvalidMembers is set if the run ended before its first step.
	hasInvalidMembers bool
	// isItemSettled is set when a step settles the message inside a loop over the members.
	isItemSettled atomic.Bool

	indexOnce sync.Once
	// membersByValue finds a member by its item of messages, or by that item's body.
	membersByValue map[*message.Object]*batchMember
	identityOnce   sync.Once
	identity       [sha256.Size]byte
}

// batchMember is one message of a batch.
type batchMember struct {
	job *triggers.Job
	// output is nil if neither a step nor the trigger's track reads the message itself.
	output *message.Output
	// item is the member's element of messages.
	item *message.Object

	identityOnce sync.Once
	identity     []byte
}

// batchItem is an item of a loop that is a member of the batch.
type batchItem struct {
	member *batchMember
	// occurrence counts the earlier items of the loop that are the same member.
	occurrence int
}

// reserveInputMemory reserves the memory that the parsed bodies of the job need.
func (x *execution) reserveInputMemory(ctx context.Context) error {
	if len(x.job.Batch) <= 1 || x.Memory == nil {
		return x.root.ReserveMemoryToParse(ctx, x.job.Message.Body)
	}
	var size int64
	for _, member := range x.job.Batch {
		size += message.EstimateParsedSize(member.Message.Body)
	}
	return x.root.ReserveMemory(ctx, size)
}

// readBatch validates the job's messages, and binds them to the variable messages. A job without a Batch is a batch
// of one. An invalid message fails a batch of one as it would fail any flow. In a larger batch, it is only marked.
func (x *execution) readBatch() error {
	jobs := x.job.Batch
	if len(jobs) == 0 {
		jobs = []*triggers.Job{x.job}
	}
	b := &batch{members: make([]batchMember, len(jobs)), startedAt: x.now()}
	x.batch = b
	items := make([]any, len(jobs))
	keepsOutputs := len(jobs) == 1 || x.flow.IsTracked() || x.flow.reachesMessage()
	for index, job := range jobs {
		member := &b.members[index]
		member.job = job
		err := member.read(x.flow.reader)
		if len(jobs) == 1 {
			x.root.scope.Output = member.output
			if err != nil {
				return err
			}
		}
		if !keepsOutputs {
			// The next member then reuses the buffers.
			member.output.Release()
			member.output = nil
		}
		job.IsInvalid = err != nil
		b.hasInvalidMembers = b.hasInvalidMembers || job.IsInvalid
		items[index] = member.item
	}
	if b.hasInvalidMembers {
		return errInvalidMembers
	}
	x.root.scope.Bind(messagesVariable, items)
	return nil
}

func (m *batchMember) read(reader *triggers.OutputValidator) (err error) {
	if m.output, err = reader.Read(m.job.Message); err != nil {
		return err
	}
	body, err := m.output.Body.LazyValue()
	if err != nil {
		return err
	}
	m.item = message.ObjectOf("body", body, "output", m.output.Value())
	return nil
}

// requestSplit returns the outcome of a batch that err does not let end as a whole. See triggers.Job.Batch.
func (x *execution) requestSplit(ctx context.Context, err error) (_ message.Outcome, isRequested bool) {
	if len(x.job.Batch) <= 1 {
		return message.Outcome{}, false
	}
	outcome := message.Outcome{Action: message.Release}
	switch settled, isSettled := asSettlement(err); {
	case isSettled && !x.batch.isItemSettled.Load():
		return message.Outcome{}, false
	case isSettled:
		outcome.Failure = &message.Failure{
			Reason:    reasonItemSettled,
			Step:      x.stepName(settled.step),
			Err:       fmt.Errorf("%s applies to the message of one item", settled.step.Kind),
			Permanent: true,
		}
	case ctx.Err() == nil && !x.batch.hasInvalidMembers:
		outcome.Failure = x.toRedactedFailure(err)
		if !outcome.Failure.Permanent && x.now().Sub(x.batch.startedAt) >= x.flow.Trigger.MaxWait {
			x.job.IsMaxWaitExpired = true
		}
	}
	return outcome, true
}

// computeMaxWait returns how long a step may stay parked. The parts of a batch share one outage.maxWait.
func (x *execution) computeMaxWait() time.Duration {
	if x.job.IsMaxWaitExpired {
		return 0
	}
	return x.flow.Trigger.MaxWait
}

// findBatchItems returns the member that each item stands for, or nil if the run has no batch.
func (r *Run) findBatchItems(items []any) []batchItem {
	b := r.execution.batch
	if b == nil {
		return nil
	}
	b.indexOnce.Do(b.indexMembers)
	found := make([]batchItem, len(items))
	counts := map[*batchMember]int{}
	for index, item := range items {
		object, _ := item.(*message.Object)
		if member := b.membersByValue[object]; member != nil {
			found[index] = batchItem{member, counts[member]}
			counts[member]++
		}
	}
	return found
}

func (b *batch) indexMembers() {
	b.membersByValue = make(map[*message.Object]*batchMember, 2*len(b.members))
	for index := range b.members {
		member := &b.members[index]
		if member.item == nil {
			continue
		}
		b.membersByValue[member.item] = member
		if body, isObject := member.item.Value("body").(*message.Object); isObject {
			b.membersByValue[body] = member
		}
	}
}

// enterItem extends callPath by the item at index. A member of the batch is named by its identity, because its index
// changes when the batch is bisected or redelivered.
func (r *Run) enterItem(index int) {
	items, keys := r.batchItems, r.itemKeys
	r.batchItems, r.itemKeys = nil, nil
	switch {
	case index < len(items) && items[index].member != nil:
		item := items[index]
		r.enterMember(item.member)
		r.callPath += string(item.member.getIdentity(r.execution.boundFlow)) + strconv.Itoa(item.occurrence) + "/"
	case keys != nil:
		r.callPath += keys[index] + "/"
	default:
		r.callPath += strconv.Itoa(index) + "/"
	}
}

func (r *Run) enterMember(member *batchMember) {
	r.member = member
	r.scope.Output = member.output
}

// CheckMessage returns an error unless Message is the message that the step concerns. In a batch, that is so only
// inside a loop over messages, and in onError. See Compiler.RequireMessage.
func (r *Run) CheckMessage() error {
	if r.execution.batch != nil && r.member == nil {
		return errNoBatchItem
	}
	return nil
}

// isBatchRequest reports whether the run's requests are made for several messages together.
func (r *Run) isBatchRequest() bool {
	return len(r.execution.job.Batch) > 1 && r.member == nil
}

// appendIdentity appends the identity of the current member, or else that of the whole job.
func (r *Run) appendIdentity(buffer []byte) []byte {
	switch x := r.execution; {
	case r.member != nil:
		return append(buffer, r.member.getIdentity(x.boundFlow)...)
	case r.isBatchRequest():
		x.batch.identityOnce.Do(func() { x.batch.computeIdentity(x.boundFlow) })
		return append(buffer, x.batch.identity[:]...)
	default:
		return x.appendIdentity(buffer)
	}
}

// formatMessageKey names the run's message for a circuit breaker. A batch is named by its first message, so that
// bisecting down to one poison message does not look like the failure of many messages.
func (r *Run) formatMessageKey() string {
	x := r.execution
	if r.isBatchRequest() {
		return x.flow.Name + string(x.batch.members[0].getIdentity(x.boundFlow))
	}
	return x.flow.Name + string(r.appendIdentity(nil))
}

func (m *batchMember) getIdentity(flow *boundFlow) []byte {
	m.identityOnce.Do(func() {
		alone := execution{boundFlow: flow, job: m.job}
		m.identity = alone.appendIdentity(nil)
	})
	return m.identity
}

// computeIdentity hashes the members in sorted order, because a broker may redeliver them in another order.
func (b *batch) computeIdentity(flow *boundFlow) {
	identities := make([][]byte, len(b.members))
	for index := range b.members {
		identities[index] = b.members[index].getIdentity(flow)
	}
	slices.SortFunc(identities, bytes.Compare)
	b.identity = sha256.Sum256(bytes.Join(identities, nil))
}

// listBatchSpanOptions returns the size of a batch and the links to the traces of its messages.
func listBatchSpanOptions(jobs []*triggers.Job) []trace.SpanStartOption {
	var links []trace.Link
	for _, job := range jobs {
		link := trace.LinkFromContext(withIncomingTrace(context.Background(), job.Message))
		if link.SpanContext.IsValid() {
			links = append(links, link)
		}
		if len(links) == maxSpanLinks {
			break
		}
	}
	size := attribute.Int("messaging.batch.message_count", len(jobs))
	return []trace.SpanStartOption{trace.WithAttributes(size), trace.WithLinks(links...)}
}
