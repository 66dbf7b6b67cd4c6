package sqs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"sluice/connections"
	"sluice/connections/internal/deadletter"
	"sluice/message"
)

// undeliverableWait delays a message that has no dead-letter queue, so that it is not redelivered in a tight loop.
const undeliverableWait = 15 * time.Minute

// lock is a receipt handle. SQS may report success for an expired handle without doing anything, so the expiry is
// tracked here.
type lock struct {
	receiver        *receiver
	id              string
	handle          *string
	message         *message.Message
	envelope        envelope
	lockedAt, until time.Time
	// isSettling means that the first Settle has begun.
	isSettling bool
	// isCopied means that a copy has been sent, to the dead-letter queue or to the message's own.
	isCopied bool
}

var errVisibilityExpired = fmt.Errorf("%w: the visibility timeout expired", connections.ErrLockLost)

func (l *lock) expired() bool { return time.Now().After(l.until) }

// decrementInFlight removes the message from the in-flight counts, on its first call only. It reports whether no other
// message of the queue is unsettled.
func (l *lock) decrementInFlight() (isLast bool) {
	if l.isSettling {
		return true
	}
	l.isSettling = true
	return l.receiver.addInFlight(-1) <= 0
}

func (l *lock) Renew(ctx context.Context) (time.Time, error) {
	until := time.Now().Add(l.receiver.lease)
	err := l.changeVisibility(ctx, l.receiver.lease)
	if err == nil {
		l.until = until
	} else if errors.Is(err, connections.ErrLockLost) {
		l.decrementInFlight()
	}
	return until, err
}

func (l *lock) changeVisibility(ctx context.Context, duration time.Duration) error {
	if l.expired() {
		return errVisibilityExpired
	}
	_, err := l.receiver.queue.visibility.Do(ctx, visibilityChange{l.handle, duration})
	return wrapAsLockLost(err)
}

func wrapAsLockLost(err error) error {
	if err != nil && (message.Classify(err).Permanent || errors.Is(err, connections.ErrNotFound)) {
		return fmt.Errorf("%w: %w", connections.ErrLockLost, err)
	}
	return err
}

func (l *lock) Settle(ctx context.Context, outcome message.Outcome) error {
	r := l.receiver
	isLast := l.decrementInFlight()
	if !r.source.DeadLetters {
		// SQS would move it on its next receive, but without a reason.
		outcome = deadletter.IfExhausted(outcome, l.message, r.maxReceives)
	}
	switch outcome.Action {
	case message.Complete:
		return l.delete(ctx, isLast)
	case message.DeadLetter:
		return l.deadLetter(ctx, outcome)
	case message.Release:
		return l.release(ctx, 0)
	case message.Abandon:
		return l.redeliver(ctx, outcome.Action, outcome.After)
	}
	return fmt.Errorf("SQS cannot %s a message", outcome.Action)
}

func (l *lock) delete(ctx context.Context, flush bool) error {
	r := l.receiver
	wasExpired := l.expired()
	deleteMessage := r.deletes.Do
	if flush || r.source.ReceiveAndDelete && r.inFlightCount.Load() == 0 || time.Until(l.until) < 4*deleteLinger {
		deleteMessage = r.deletes.DoAndFlush
	}
	if _, err := deleteMessage(ctx, l.handle); err != nil {
		return wrapAsLockLost(err)
	}
	r.fifoRetries.recordDelete(l.id)
	if wasExpired {
		return errVisibilityExpired
	}
	return nil
}

func (l *lock) release(ctx context.Context, after time.Duration) error {
	after = min(after, maxVisibilityTimeout-time.Since(l.lockedAt)-time.Minute)
	if r := l.receiver; isFIFO(r.name) {
		r.fifoRetries.recordRelease(l.id, after)
	}
	return l.changeVisibility(ctx, after)
}

// deadLetter sends a copy with the reason to the redrive queue, and then deletes the message.
func (l *lock) deadLetter(ctx context.Context, outcome message.Outcome) error {
	r := l.receiver
	if r.redriveTo == "" {
		if err := l.redeliver(ctx, outcome.Action, undeliverableWait); err != nil {
			return err
		}
		return notSettledError{r.errNoRedrive()}
	}
	if !l.isCopied {
		if l.expired() {
			return errVisibilityExpired
		}
		deadLetter := *l.message
		deadLetter.Custom = map[string]any{}
		maps.Copy(deadLetter.Custom, l.message.Custom)
		maps.Copy(deadLetter.Custom, deadletter.Properties(outcome))
		out, err := encode(&deadLetter, isFIFO(r.redriveTo), overflowAttributes{Source: r.arn})
		if err != nil {
			return l.releaseWithError(ctx, err)
		}
		if out.MessageDeduplicationId != nil {
			// With the sender's id, a resubmitted message that failed again would be dropped.
			out.MessageDeduplicationId = asFIFOID(l.id)
		}
		err = r.broker.send(ctx, r.redriveTo, out)
		if err != nil && isRejected(err) {
			return l.releaseWithError(ctx, err)
		} else if err != nil {
			return err
		}
		l.isCopied = true
	}
	return l.delete(ctx, true)
}

// releaseWithError releases a message that could not be dead-lettered, and returns an error with the cause. The
// redrive policy needs no permission or extra space, and moves the message after maxReceiveCount receives.
func (l *lock) releaseWithError(ctx context.Context, cause error) error {
	if err := l.release(ctx, 0); err != nil {
		return err
	}
	return notSettledError{cause}
}

// notSettledError counts as a lost lock: the outcome was not applied, and the message will be redelivered.
type notSettledError struct{ cause error }

func (e notSettledError) Error() string {
	return "the message stays queued, because it cannot be dead-lettered: " + e.cause.Error()
}

func (e notSettledError) Unwrap() error { return connections.ErrLockLost }

// ReleaseBody returns false, because dead-lettering and requeuing send a copy of the message.
func (*lock) ReleaseBody() bool { return false }
