package amqp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"sluice/connections"
	"sluice/connections/internal/deadletter"
	"sluice/message"
)

type lock struct {
	receiver *receiver
	// in is the transfer that go-amqp settles. properties and message are its decoded content.
	in         *amqp.Message
	properties *amqp.MessageProperties
	message    *message.Message
	// isLastDelivery means that the broker would drop the message if it returned to its queue.
	isLastDelivery bool
}

var (
	errLinkEnded = fmt.Errorf("%w: its link has ended", connections.ErrLockLost)
	errRevoked   = fmt.Errorf("%w: the broker took the message back, as RabbitMQ does after its consumer timeout",
		connections.ErrLockLost)
)

// checkLock returns an error that wraps connections.ErrLockLost if the broker may deliver the message again.
func (l *lock) checkLock() error {
	if l.receiver.hasEnded() {
		return errLinkEnded
	}
	if _, isRevoked := l.receiver.revokedTags.Load(string(l.in.DeliveryTag)); isRevoked {
		return errRevoked
	}
	return nil
}

func (l *lock) Renew(context.Context) (time.Time, error) {
	if err := l.checkLock(); err != nil {
		return time.Time{}, err
	}
	return time.Now().Add(lockDuration), nil
}

func (l *lock) Settle(ctx context.Context, outcome message.Outcome) error {
	r := l.receiver
	if err := l.checkLock(); err != nil {
		return err
	}
	if !r.source.DeadLetters {
		outcome = deadletter.IfExhausted(outcome, l.message, r.route.maxDeliveries)
	}
	if l.isLastDelivery && (outcome.Action == message.Release || outcome.Action == message.Abandon) {
		outcome = r.dropLimit.newOutcome()
	}
	if r.lacksDeliveryCount {
		r.broker.deliveryCounter.record(r.route.source, l.message, outcome.Action)
	}
	switch outcome.Action {
	case message.Complete:
		return l.sendDisposition(ctx, func(ctx context.Context) error { return r.link.AcceptMessage(ctx, l.in) })
	case message.Release:
		return l.sendDisposition(ctx, func(ctx context.Context) error { return r.link.ReleaseMessage(ctx, l.in) })
	case message.DeadLetter:
		return l.deadLetter(ctx, outcome)
	case message.Abandon:
		options := &amqp.ModifyMessageOptions{DeliveryFailed: true}
		return l.sendDisposition(ctx, func(ctx context.Context) error {
			return r.link.ModifyMessage(ctx, l.in, options)
		})
	}
	return fmt.Errorf("plain AMQP cannot %s a message", outcome.Action)
}

// sendDisposition calls send, with a timeout unless the broker is RabbitMQ, which confirms no settlement.
func (l *lock) sendDisposition(ctx context.Context, send func(context.Context) error) error {
	if c := l.receiver.conn; !c.isRabbitMQ {
		var cancel func()
		ctx, cancel = c.socket.WithProgressTimeout(ctx, callTimeout)
		defer cancel()
	}
	return l.handleDispositionError(send(ctx))
}

// handleDispositionError handles the result of a disposition, which cannot be retried. Unless only this lock was
// lost, it closes the connection, so that the message is delivered again.
func (l *lock) handleDispositionError(err error) error {
	if err == nil {
		return nil
	}
	err = classify(err)
	if errors.Is(err, connections.ErrLockLost) {
		return err
	}
	l.receiver.broken.Store(true)
	l.receiver.conn.close()
	return fmt.Errorf("%w: %w", connections.ErrLockLost, err)
}

// ReleaseBody returns false, because a settlement may have to send a copy of the message.
func (*lock) ReleaseBody() bool { return false }
