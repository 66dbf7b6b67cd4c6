package amqp

import (
	"context"
	"fmt"

	"github.com/Azure/go-amqp"

	"sluice/connections/internal/deadletter"
	"sluice/message"
)

// defaultDeliveryLimit is how often a RabbitMQ 4 quorum queue redelivers a message unless it has a limit of its own.
const defaultDeliveryLimit = 20

// dropLimit describes when a quorum queue without a dead-letter exchange drops a message that returns to it. A message
// can reach that limit without ever being abandoned, through crashes, lost connections and releases.
type dropLimit struct {
	// lastDelivery is the number of the delivery after which the message is dropped, or 0 if it never is.
	lastDelivery int
	isDeclared   bool
}

// findDropLimit takes RabbitMQ's description of the queue, or nil for another broker.
func (b *broker) findDropLimit(described *rabbitQueue) dropLimit {
	if described == nil || described.kind != "quorum" || described.arguments["x-dead-letter-exchange"] != nil {
		return dropLimit{}
	}
	if limit, isDeclared := described.deliveryLimit(); isDeclared {
		return dropLimit{lastDelivery: int(max(limit+1, 0)), isDeclared: true}
	}
	// A higher maxDeliveryCount stands for a policy, which Sluice cannot read.
	return dropLimit{lastDelivery: max(defaultDeliveryLimit+1, b.maxDeliveryCount)}
}

// isReachedBy reports whether the queue would drop the message if this delivery returned it.
func (d dropLimit) isReachedBy(in *amqp.Message, m *message.Message) bool {
	// Up to RabbitMQ 4.2 the limit also counts releases, which only this annotation includes.
	returnCount, _ := message.ToInt64(message.Normalize(in.Annotations["x-delivery-count"]))
	return d.lastDelivery > 0 && max(m.Broker.DeliveryCount, int(returnCount)+1) >= d.lastDelivery
}

func (d dropLimit) newOutcome() message.Outcome {
	const format = "The message was delivered %d times, after which RabbitMQ would have dropped it."
	return message.Outcome{
		Action: message.DeadLetter, Reason: deadletter.Exhausted, Description: fmt.Sprintf(format, d.lastDelivery),
	}
}

// deadLetterWithoutRun settles a message on its last delivery, where one more crash would lose it. It continues
// during a shutdown, because a release would lose it too.
func (l *lock) deadLetterWithoutRun(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return l.deadLetter(ctx, l.receiver.dropLimit.newOutcome())
}
