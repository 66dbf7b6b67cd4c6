package sqs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"sluice/connections"
	"sluice/message"
)

// SQS deletes a message when the queue's retention period has passed since it was sent, even if it is in flight. A
// failed message that stays on its queue is therefore requeued in time: it is replaced by a copy, whose retention
// period starts again.

const (
	// A copy goes to the end of its FIFO group. So that a brief fault does not reorder an old backlog, an abandoned
	// message keeps its position for maxOrderedDeliveries, unless it has less than minOrderedTimeLeft to live.
	maxOrderedDeliveries = 10
	minOrderedTimeLeft   = 3 * time.Hour
)

// originalMessage is what a copy records of the message that was first sent. Outgoing ids and the time to live depend
// on its enqueue time.
type originalMessage struct {
	ID              string `json:"id"`
	EnqueuedAtMilli int64  `json:"enqueuedAt"`
	DeliveryCount   int    `json:"deliveryCount"`
}

// redeliver makes a failed message visible again after delay, or earlier if it could otherwise expire.
func (l *lock) redeliver(ctx context.Context, action message.Action, delay time.Duration) error {
	retention := l.receiver.getRetention(ctx)
	if retention == 0 || l.envelope.sentAt.IsZero() { // An emulator may report neither.
		return l.release(ctx, delay)
	}
	expiresAt := l.envelope.sentAt.Add(retention)
	timeLeft := time.Until(expiresAt)
	if !l.isCopied && timeLeft <= l.computeRequeueThreshold(action, retention) {
		if l.expired() {
			return errVisibilityExpired
		}
		err := l.sendCopy(ctx, min(delay, retention/4, maxSendDelay))
		if err != nil && !isRejected(err) {
			return err
		}
		l.isCopied = err == nil
		l.logRequeue(expiresAt, err)
	}
	if l.isCopied {
		return l.delete(ctx, true)
	}
	return l.release(ctx, min(delay, max(timeLeft/2, time.Second)))
}

// computeRequeueThreshold returns the remaining retention at which the message is requeued.
func (l *lock) computeRequeueThreshold(action message.Action, retention time.Duration) time.Duration {
	if isFIFO(l.receiver.name) && action == message.Abandon && l.message.Broker.DeliveryCount < maxOrderedDeliveries {
		return min(retention/4, minOrderedTimeLeft)
	}
	return retention / 2
}

// getRetention returns the queue's retention period, which may have changed since the receiver was opened.
func (r *receiver) getRetention(ctx context.Context) time.Duration {
	described, err := r.readAttributes(ctx, attributeCacheTTL)
	if err != nil {
		return r.retention // The settlement must not depend on this call.
	}
	return described.retention
}

// sendCopy sends the message to its own queue.
func (l *lock) sendCopy(ctx context.Context, delay time.Duration) error {
	// SessionId remains an attribute on a FIFO queue too, because another client may have given it another group.
	out, err := encode(l.message, false, overflowAttributes{Source: l.envelope.source, Original: &originalMessage{
		ID:              l.envelope.originalID,
		EnqueuedAtMilli: l.message.Broker.EnqueuedTime.UnixMilli(),
		DeliveryCount:   l.message.Broker.DeliveryCount,
	}})
	if err == nil {
		if err = l.sendToOwnQueue(ctx, out, delay); err == nil || !message.Classify(err).Permanent {
			return err
		}
	}
	// The added attributes exceed the queue's size limit. A copy without them gets new ids, but is not lost.
	out = &encodedMessage{SendMessageBatchRequestEntry: types.SendMessageBatchRequestEntry{
		MessageBody:       aws.String(encodeBody(l.message.Body, l.envelope.bodyEncoding)),
		MessageAttributes: l.envelope.attributes,
	}}
	out.size = out.computeSize()
	return l.sendToOwnQueue(ctx, out, delay)
}

func (l *lock) sendToOwnQueue(ctx context.Context, out *encodedMessage, delay time.Duration) error {
	if l.envelope.group != "" {
		out.MessageGroupId = &l.envelope.group
	}
	if isFIFO(l.receiver.name) {
		// SQS would drop a copy with the deduplication id of the original, or of an earlier copy.
		out.MessageDeduplicationId = asFIFOID("requeue-" + l.id)
	} else {
		out.DelaySeconds = ceilSeconds(delay)
	}
	_, err := l.receiver.sends.Do(ctx, out)
	return err
}

// isRejected reports whether an immediate retry of a send would fail too.
func isRejected(err error) bool {
	return message.Classify(err).Permanent || errors.Is(err, connections.ErrUnauthorized)
}

func (l *lock) logRequeue(expiresAt time.Time, err error) {
	log := l.receiver.broker.requeueLog
	attributes := []any{"queue", l.receiver.name, "message_id", l.message.Broker.MessageID}
	if err == nil {
		log.Write(slog.LevelWarn, "requeued a failed message, so that SQS does not expire it", attributes...)
		return
	}
	text := "cannot requeue a failed message, so SQS will expire it"
	if errors.Is(err, connections.ErrUnauthorized) {
		text += "; allow sqs:SendMessage on the queue, and kms:GenerateDataKey on its KMS key if it has one"
	}
	log.Write(slog.LevelError, text, append(attributes, "expires_at", expiresAt.UTC(), "error", err)...)
}
