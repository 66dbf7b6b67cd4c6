package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"sluice/connections"
	"sluice/connections/internal/amqplink"
)

const (
	selectorFilter = "apache.org:selector-filter:string"
	// A lock lasts as long as its link. Reporting a short lockDuration makes the pump call Renew often, so that a run
	// is cancelled soon after the link breaks.
	lockDuration = 4 * time.Second
)

type receiver struct {
	connections.UnimplementedReceiver
	broker    *broker
	conn      *conn
	link      *amqp.Receiver
	source    connections.Source
	route     deadLetterRoute
	dropLimit dropLimit
	// lacksDeliveryCount means that the queue does not count deliveries.
	lacksDeliveryCount bool
	batches            amqplink.Receiver
	broken             atomic.Bool
	// revokedTags has the delivery tags of the messages that the broker has taken back.
	revokedTags sync.Map
	// revocations counts the goroutines of handleRevocation.
	revocations sync.WaitGroup
	// copyLoggedAt is the time of the last warning about a failed copy to the dead-letter queue.
	copyLoggedAt atomic.Pointer[time.Time]
}

// OpenReceiver connects and attaches, without giving credit.
func (b *broker) OpenReceiver(ctx context.Context, source connections.Source) (connections.Receiver, error) {
	switch {
	case source.Topic != "":
		return nil, errNoTopics
	case source.SessionID != "":
		return nil, errors.New("plain AMQP cannot receive one session alone")
	}
	c, err := b.dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	r := &receiver{broker: b, conn: c, source: source}
	if err := r.attach(ctx); err != nil {
		c.close()
		return nil, fmt.Errorf("queue %q: %w", source.Queue, classify(err))
	}
	return r, nil
}

func (r *receiver) attach(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c := r.conn
	var described *rabbitQueue
	if c.isRabbitMQ {
		if described, err = c.describeQueue(ctx, r.source.Queue); err != nil {
			return err
		}
		if described.kind == "stream" {
			return errors.New("it is a stream, from which settling removes nothing; use a quorum queue")
		}
		r.lacksDeliveryCount = described.kind == "classic" && !r.source.DeadLetters
	}
	if !r.source.DeadLetters && !r.source.ReceiveAndDelete {
		r.dropLimit = r.broker.findDropLimit(described)
	}
	r.route = r.broker.findDeadLetterRoute(r.source.Queue, described)
	if r.broker.deadLetterQueue != "" && !r.source.DeadLetters && !r.source.ReceiveAndDelete {
		if err := r.broker.checkSendAddress(ctx, sendAddress{r.route.queue, queueCapability}); err != nil {
			return fmt.Errorf("deadLetterQueue: %w", err)
		}
	}
	address, addressType := c.address(r.source.Queue), r.broker.addressType
	if r.source.DeadLetters {
		addressType = queueCapability
		if address, err = c.deadLetterAddress(ctx, r.route); err != nil {
			return err
		}
	}

	options := amqp.ReceiverOptions{
		Credit:                    amqplink.ManualCredit,
		RequestedSenderSettleMode: amqp.SenderSettleModeUnsettled.Ptr(),
		SourceCapabilities:        c.capabilities(addressType),
		OnDeliveryStateChanged:    r.handleRevocation,
	}
	if r.source.Selector != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(r.source.Selector)}
	}
	open := func(mode amqp.ReceiverSettleMode) error {
		session, err := c.NewSession(ctx, nil)
		if err == nil {
			options.SettlementMode = &mode
			r.link, err = session.NewReceiver(ctx, address, &options)
			r.batches.Link = r.link
		}
		return err
	}
	// In settle mode second, the broker confirms each settlement. Not every broker supports it.
	if c.isRabbitMQ || r.source.ReceiveAndDelete {
		err = open(amqp.ReceiverSettleModeFirst)
	} else if err = open(amqp.ReceiverSettleModeSecond); err != nil && !c.hasEnded() && ctx.Err() == nil {
		err = open(amqp.ReceiverSettleModeFirst)
	}
	if err == nil && r.source.Selector != "" && r.link.LinkSourceFilterValue(selectorFilter) != r.source.Selector {
		return errors.New("the broker did not confirm the selector, and would deliver every message; " +
			"RabbitMQ cannot apply one to a queue")
	}
	return err
}

// handleRevocation is called when the broker changes the state of a delivery that the client has not settled.
//
// RabbitMQ 4.3 releases a quorum queue's message after its consumer timeout, 30 minutes by default. It then delivers
// nothing more on the link until the client settles that delivery, which RabbitMQ's own clients do by accepting it.
func (r *receiver) handleRevocation(transfer *amqp.Message, state amqp.DeliveryState) {
	if _, isReleased := state.(*amqp.StateReleased); !isReleased {
		return
	}
	r.revokedTags.Store(string(transfer.DeliveryTag), struct{}{})
	if r.conn.isRabbitMQ {
		// This callback must not block. The call fails only if the link has ended.
		r.revocations.Go(func() { _ = r.link.AcceptMessage(r.conn.socket.Context(), transfer) })
	}
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]connections.Delivery, error) {
	var deliveries []connections.Delivery
	for len(deliveries) == 0 {
		batch, err := r.batches.ReceiveBatch(ctx, limit)
		if err != nil {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			r.broken.Store(true)
			return nil, fmt.Errorf("receive from queue %q: %w", r.source.Queue, classify(err))
		}
		if deliveries, err = r.deliver(ctx, batch); err != nil {
			return deliveries, err
		}
	}
	return deliveries, nil
}

func (r *receiver) deliver(ctx context.Context, arrived []*amqp.Message) ([]connections.Delivery, error) {
	deliveries := make([]connections.Delivery, 0, len(arrived))
	until := time.Now().Add(lockDuration)
	for _, transfer := range arrived {
		in, m := amqplink.Decode(transfer)
		l := &lock{receiver: r, in: transfer, properties: in.Properties, message: m}
		if r.lacksDeliveryCount && (in.Header == nil || !in.Header.FirstAcquirer) {
			r.broker.deliveryCounter.restore(r.route.source, m)
		}
		// A declared limit can be as low as one delivery, so each of its deliveries gets a run.
		if l.isLastDelivery = r.dropLimit.isReachedBy(in, m); l.isLastDelivery && !r.dropLimit.isDeclared {
			if err := l.deadLetterWithoutRun(ctx); err != nil {
				return deliveries, err
			}
			continue
		}
		if r.source.DeadLetters {
			// Another queue's dead letter stays unsettled, and is released when the link closes.
			if source := decodeDeadLetterReason(in, m); source != "" && source != r.route.source {
				continue
			}
		}
		delivery := connections.Delivery{Message: m, Key: connections.DeliveryKey{Number: m.Broker.SequenceNumber}}
		if r.source.ReceiveAndDelete {
			// The message is accepted only now, so that one that is in transit at a shutdown stays queued.
			if err := l.handleDispositionError(r.link.AcceptMessage(context.WithoutCancel(ctx), transfer)); err != nil {
				return deliveries, err
			}
		} else {
			delivery.Lock, delivery.LockedUntil = l, until
		}
		deliveries = append(deliveries, delivery)
	}
	return deliveries, nil
}

func (r *receiver) Drain(ctx context.Context) ([]connections.Delivery, error) {
	if r.hasEnded() {
		return nil, nil
	}
	late, drainErr := r.batches.Drain(ctx)
	deliveries, err := r.deliver(ctx, late)
	return deliveries, errors.Join(drainErr, err)
}

func (r *receiver) hasEnded() bool { return r.broken.Load() || r.conn.hasEnded() }

// Close waits for the broker to detach, which shows that it has read every settlement.
func (r *receiver) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer r.revocations.Wait()
	defer r.conn.close()
	if r.hasEnded() {
		return nil
	}
	return r.link.Close(ctx)
}
