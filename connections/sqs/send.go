package sqs

import (
	"context"
	"errors"
	"fmt"

	"sluice/connections"
	"sluice/message"
)

var errNoTopics = errors.New("SQS has queues but no topics")

// Send returns once SQS has accepted the message's entry in a batch.
func (b *broker) Send(ctx context.Context, to connections.Destination, m *message.Message) error {
	if to.Topic {
		return message.Permanent(message.ReasonSendError, errNoTopics)
	}
	out, err := encode(m, isFIFO(to.Name), overflowAttributes{})
	if err != nil {
		return message.Permanent(message.ReasonSendError, err)
	}
	return b.send(ctx, to.Name, out)
}

func (b *broker) send(ctx context.Context, address string, out *encodedMessage) error {
	q, err := b.queue(ctx, address)
	if err != nil {
		return err
	}
	if _, err = q.sends.Do(ctx, out); err != nil {
		return fmt.Errorf("queue %q: %w", q.name, err)
	}
	return nil
}
