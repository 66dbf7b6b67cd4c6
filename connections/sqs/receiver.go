package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"sluice/connections"
	"sluice/connections/internal/deadletter"
	"sluice/message"
)

const (
	// The lease is the queue's visibility timeout, within these bounds. It is renewed, so a
	// longer one would only delay the redelivery of a crashed process's messages.
	defaultLease = 30 * time.Second
	maxLease     = time.Minute
	// A shutdown cancels a poll only after pollCancelDelay, which lets nearly every short poll finish. A cancelled
	// poll continues in SQS, which counts a receive for each message that it returns.
	shortPoll       = time.Second
	pollCancelDelay = shortPoll + 250*time.Millisecond
	// attributeCacheTTL is how long new receivers reuse the attributes that an earlier one has read.
	attributeCacheTTL = time.Minute
)

type receiver struct {
	connections.UnimplementedReceiver
	*queue
	attributes
	source connections.Source
	lease  time.Duration
	// deadLettersOf is the ARN of the queue whose dead letters this receiver reads.
	deadLettersOf string
	// foreignDeadLetters are dead letters of other queues that share the redrive queue.
	foreignDeadLetters []*lock
	// inFlightCount is this receiver's part of queue.unsettled.
	inFlightCount atomic.Int64
	// delivered is when a poll last returned a message.
	delivered time.Time
}

// OpenReceiver reads the queue's settings.
func (b *broker) OpenReceiver(ctx context.Context, source connections.Source) (connections.Receiver, error) {
	switch {
	case source.Topic != "":
		return nil, errNoTopics
	case source.Selector != "" || source.SessionID != "":
		return nil, errors.New("SQS cannot apply a selector or receive one session alone")
	}
	r := &receiver{source: source}
	var err error
	if r.queue, r.attributes, err = b.describe(ctx, source.Queue, attributeCacheTTL); err != nil {
		return nil, err
	}
	switch {
	case source.DeadLetters && r.redriveTo == "":
		return nil, fmt.Errorf("%w: %w", connections.ErrNotFound, r.errNoRedrive())
	case source.DeadLetters:
		r.deadLettersOf = r.arn
		if r.queue, r.attributes, err = b.describe(ctx, r.redriveTo, 0); err != nil {
			return nil, err
		}
	case r.redriveTo == "" && !source.ReceiveAndDelete:
		if _, hasWarned := b.warnedQueues.LoadOrStore(r.arn, true); !hasWarned {
			b.log.Warn("the queue has no redrive policy, so a message that fails stays on it and is delivered again",
				"queue", r.name)
		}
	}
	r.lease = min(cmp.Or(r.attributes.visibility, defaultLease), maxLease)
	return r, nil
}

func (r *receiver) errNoRedrive() error {
	return fmt.Errorf("queue %q has no dead-letter queue; give it a redrive policy", r.name)
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]connections.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if isFIFO(r.name) && r.fifoRetries.requiresSingleReceive(r.maxReceives) {
		limit = 1
	}
	requestedAt := time.Now()
	messages, err := r.poll(ctx, min(limit, maxEntries))
	if err != nil {
		if ctx.Err() == nil {
			r.described.Store(nil) // The next receiver must open only if the queue is reachable.
		}
		return nil, fmt.Errorf("receive from queue %q: %w", r.name, cmp.Or(ctx.Err(), err))
	}
	// The lease began at some moment of the poll, most likely its last.
	lockedAt := time.Now().Add(-min(time.Since(requestedAt), r.lease/10))
	r.foreignDeadLetters = slices.DeleteFunc(r.foreignDeadLetters, (*lock).expired)

	var deliveries []connections.Delivery
	var stale []*lock
	for i := range messages {
		in := &messages[i]
		m, envelope := decode(in)
		l := &lock{
			receiver: r, id: aws.ToString(in.MessageId), handle: in.ReceiptHandle, message: m, envelope: envelope,
			lockedAt: lockedAt, until: lockedAt.Add(r.lease),
		}
		r.addInFlight(1)
		r.delivered = lockedAt
		timeToLive := m.Broker.TimeToLive
		switch {
		case r.deadLettersOf != "" && envelope.source != "" && envelope.source != r.deadLettersOf:
			l.decrementInFlight()
			r.foreignDeadLetters = append(r.foreignDeadLetters, l)
			continue
		case r.source.DeadLetters:
			m.Broker.DeadLetterReason = cmp.Or(m.Broker.DeadLetterReason, deadletter.Exhausted)
		case timeToLive > 0 && m.Broker.DeadLetterReason == "" && time.Since(m.Broker.EnqueuedTime) > timeToLive:
			stale = append(stale, l)
			continue
		}
		delivery := connections.Delivery{Message: m, Lock: l, LockedUntil: l.until,
			Key: connections.DeliveryKey{Text: envelope.originalID}}
		if isFIFO(r.name) {
			delivery.Group = envelope.group
		}
		deliveries = append(deliveries, delivery)
	}
	// SQS has no time to live of its own. An expired message that cannot be removed now is redelivered later.
	expiry := message.Outcome{
		Action: message.DeadLetter, Reason: deadletter.Expired, Description: "The message expired.",
	}
	if r.redriveTo == "" {
		expiry = message.Outcome{}
	}
	settleAll(context.WithoutCancel(ctx), stale, expiry)
	if r.source.ReceiveAndDelete {
		return deleteAll(context.WithoutCancel(ctx), deliveries)
	}
	return deliveries, nil
}

func (r *receiver) poll(ctx context.Context, limit int) ([]types.Message, error) {
	// A cancelled poll may continue in the server. Such polls must end well within a lease, or
	// they could receive the same message repeatedly until it was dead-lettered without running.
	wait := min(max(r.lease*2/3, shortPoll), maxPollWait).Truncate(time.Second)
	// A poll may not notice that a group has become available while it waited.
	groupsBusy := isFIFO(r.name) &&
		(r.unsettled.Load() > 0 || r.fifoRetries.hasPendingRetry() || time.Since(r.delivered) < 2*time.Second)
	allowsOneReceive := r.maxReceives == 1
	if groupsBusy || allowsOneReceive {
		wait = shortPoll
	}
	if deadline, ok := ctx.Deadline(); ok {
		// A wait of zero would be omitted from the request, and select the queue's default.
		wait = min(max(time.Until(deadline), shortPoll), wait).Truncate(time.Second)
	}
	pollCtx, cancelPoll := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancelPoll()
	watcher.Go(func() {
		if allowsOneReceive {
			return // However slow its reply, only the call's own timeout ends it.
		}
		select {
		case <-time.After(pollCancelDelay):
		case <-pollCtx.Done():
		}
		select {
		case <-ctx.Done():
			cancelPoll()
		case <-pollCtx.Done():
		}
	})
	reply, err := call(pollCtx, r.broker, wait, (*sqs.Client).ReceiveMessage, &sqs.ReceiveMessageInput{
		QueueUrl: r.url, MaxNumberOfMessages: int32(limit), WaitTimeSeconds: ceilSeconds(wait),
		VisibilityTimeout:           ceilSeconds(r.lease),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return nil, err
	}
	return reply.Messages, nil
}

func (r *receiver) addInFlight(change int64) (unsettled int64) {
	r.inFlightCount.Add(change)
	return r.unsettled.Add(change)
}

func settleAll(ctx context.Context, locks []*lock, outcome message.Outcome) []error {
	errs := make([]error, len(locks))
	var settlements sync.WaitGroup
	for i, l := range locks {
		settlements.Go(func() { errs[i] = l.Settle(ctx, outcome) })
	}
	settlements.Wait()
	return errs
}

// deleteAll deletes messages before they run. One whose delete failed may be gone all
// the same, so it is delivered too.
func deleteAll(ctx context.Context, deliveries []connections.Delivery) ([]connections.Delivery, error) {
	locks := make([]*lock, len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		locks[i] = d.Lock.(*lock)
		d.Lock = nil
		d.LockedUntil = time.Time{}
	}
	return deliveries, cmp.Or(settleAll(ctx, locks, message.Outcome{})...)
}

// Drain has nothing to return, since no poll outlives its Receive.
func (r *receiver) Drain(context.Context) ([]connections.Delivery, error) { return nil, nil }

func (r *receiver) Close(ctx context.Context) error {
	r.unsettled.Add(-r.inFlightCount.Swap(0))
	foreignDeadLetters := slices.DeleteFunc(r.foreignDeadLetters, (*lock).expired)
	r.foreignDeadLetters = nil
	return cmp.Or(settleAll(ctx, foreignDeadLetters, message.Outcome{Action: message.Release})...)
}
