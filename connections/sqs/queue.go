package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"sluice/internal/batch"
	"sluice/message"
)

const (
	// SQS bills each call, so an operation waits briefly for others to share its batch. A delete
	// can wait longest, because no run waits for it.
	shortLinger        = 2 * time.Millisecond
	deleteLinger       = 250 * time.Millisecond
	maxConcurrentCalls = 32
)

// queue batches the calls on one queue.
type queue struct {
	broker *broker
	name   string
	url    *string

	sends      *batch.Batcher[*encodedMessage, struct{}]
	deletes    *batch.Batcher[*string, struct{}]
	visibility *batch.Batcher[visibilityChange, struct{}]
	// unsettled counts the messages in flight whose settlement has not begun.
	unsettled   atomic.Int64
	fifoRetries fifoRetryTracker
	// described is the latest description, which saves each additional receiver a call.
	described atomic.Pointer[attributes]
}

type visibilityChange struct {
	handle   *string
	duration time.Duration
}

func isFIFO(name string) bool { return strings.HasSuffix(name, ".fifo") }

var (
	// queueAddress matches a queue's name, ARN or URL. The last two may name another account.
	queueAddress = regexp.MustCompile(
		`^(?:arn:[\w-]+:sqs:[\w-]+:(\d+):|https?://[^/]+/(\d+)/)?([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)
	queueRegion = regexp.MustCompile(`^(?:arn:[\w-]+:sqs:|https://sqs(?:-fips)?\.)([a-z]+(?:-[a-z]+)+-\d+)[:.]`)
)

func (b *broker) queue(ctx context.Context, address string) (*queue, error) {
	b.mu.Lock()
	q := b.queues[address]
	b.mu.Unlock()
	if q != nil {
		return q, nil
	}
	parts := queueAddress.FindStringSubmatch(address)
	if parts == nil {
		return nil, message.Permanent(message.ReasonSendError,
			fmt.Errorf("%.100q is not an SQS queue: expected its ARN, its URL, "+
				"or a name of up to 80 letters, digits, - and _", address))
	}
	client, err := b.getClient(ctx)
	if err != nil {
		return nil, err
	}
	// SQS would look for a queue of that name in the connection's own region.
	named, clientRegion := queueRegion.FindStringSubmatch(address), client.Options().Region
	if named != nil && named[1] != clientRegion {
		err := fmt.Errorf("queue %q is in the region %s, and the connection is to %s", parts[3], named[1], clientRegion)
		return nil, message.Permanent(message.ReasonSendError, err)
	}
	input := &sqs.GetQueueUrlInput{QueueName: &parts[3]}
	if owner := parts[1] + parts[2]; owner != "" {
		input.QueueOwnerAWSAccountId = &owner
	}
	found, err := call(ctx, b, 0, (*sqs.Client).GetQueueUrl, input)
	if err != nil {
		return nil, fmt.Errorf("queue %q: %w", parts[3], err)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, batch.ErrClosed
	}
	if q = b.queues[address]; q == nil {
		q = newQueue(b, parts[3], found.QueueUrl)
		b.queues[address] = q
	}
	return q, nil
}

func newQueue(b *broker, name string, url *string) *queue {
	q := &queue{broker: b, name: name, url: url}
	linger := deleteLinger
	if isFIFO(name) {
		linger = shortLinger // The next message of the group waits for the delete.
	}
	q.sends = batch.New(batch.Options[*encodedMessage]{
		MaxCount: maxEntries, InFlight: maxConcurrentCalls, Linger: shortLinger,
		MaxWeight: maxMessageSize, Weight: func(m *encodedMessage) int { return m.size },
	}, q.sendBatch)
	q.deletes = batch.New(batch.Options[*string]{
		MaxCount: maxEntries, InFlight: maxConcurrentCalls, Linger: linger,
	}, q.deleteBatch)
	q.visibility = batch.New(batch.Options[visibilityChange]{
		MaxCount: maxEntries, InFlight: maxConcurrentCalls, Linger: shortLinger,
	}, q.changeVisibilityBatch)
	return q
}

func (q *queue) close() {
	q.sends.Close()
	q.deletes.Close()
	q.visibility.Close()
}

// attributes are a queue's settings and counts at one moment.
type attributes struct {
	at                time.Time
	arn               string
	visibility        time.Duration
	retention         time.Duration
	messages, delayed int64
	// redriveTo is the ARN of the dead-letter queue, if there is one.
	redriveTo   string
	maxReceives int
}

// describe returns a queue's attributes, from the cache if they are newer than maxAge.
func (b *broker) describe(ctx context.Context, address string, maxAge time.Duration) (*queue, attributes, error) {
	q, err := b.queue(ctx, address)
	if err != nil {
		return nil, attributes{}, err
	}
	described, err := q.readAttributes(ctx, maxAge)
	return q, described, err
}

// readAttributes is describe for a queue that has been found.
func (q *queue) readAttributes(ctx context.Context, maxAge time.Duration) (attributes, error) {
	if known := q.described.Load(); known != nil && time.Since(known.at) < maxAge {
		return *known, nil
	}
	reply, err := call(ctx, q.broker, 0, (*sqs.Client).GetQueueAttributes, &sqs.GetQueueAttributesInput{
		QueueUrl: q.url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return attributes{}, fmt.Errorf("queue %q: %w", q.name, err)
	}
	values := reply.Attributes
	var redrive struct {
		DeadLetterTargetArn string
		MaxReceiveCount     json.Number // SQS returns it as it was set, with or without quotes.
	}
	if policy := values["RedrivePolicy"]; policy != "" {
		if err := json.Unmarshal([]byte(policy), &redrive); err != nil {
			return attributes{}, fmt.Errorf("the redrive policy of queue %q: %w", q.name, err)
		}
	}
	a := attributes{
		at:         time.Now(),
		arn:        values["QueueArn"],
		visibility: time.Duration(parseNumber(values["VisibilityTimeout"])) * time.Second,
		retention:  time.Duration(parseNumber(values["MessageRetentionPeriod"])) * time.Second,
		messages: parseNumber(values["ApproximateNumberOfMessages"]) +
			parseNumber(values["ApproximateNumberOfMessagesNotVisible"]),
		delayed:     parseNumber(values["ApproximateNumberOfMessagesDelayed"]),
		redriveTo:   redrive.DeadLetterTargetArn,
		maxReceives: int(parseNumber(redrive.MaxReceiveCount.String())),
	}
	if a.redriveTo != "" && a.maxReceives == 0 {
		a.maxReceives = 10 // SQS's default
	}
	q.described.Store(&a)
	return a, nil
}

// parseNumber returns zero for an attribute that is absent.
func parseNumber(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// ceilSeconds rounds d up, so that no message becomes visible early.
func ceilSeconds(d time.Duration) int32 { return int32((max(d, 0) + time.Second - 1) / time.Second) }

func entryID(index int) *string { return aws.String(strconv.Itoa(index)) }

func (q *queue) sendBatch(ctx context.Context, entries []*batch.Entry[*encodedMessage, struct{}]) error {
	input := &sqs.SendMessageBatchInput{QueueUrl: q.url}
	for i, entry := range entries {
		input.Entries = append(input.Entries, entry.In.SendMessageBatchRequestEntry)
		input.Entries[i].Id = entryID(i)
	}
	reply, err := call(ctx, q.broker, 0, (*sqs.Client).SendMessageBatch, input)
	if err != nil {
		return retryIndividually(ctx, entries, err, q.sendBatch)
	}
	assignResults(entries, reply.Failed, reply.Successful,
		func(e types.SendMessageBatchResultEntry) *string { return e.Id })
	return nil
}

func (q *queue) deleteBatch(ctx context.Context, entries []*batch.Entry[*string, struct{}]) error {
	input := &sqs.DeleteMessageBatchInput{QueueUrl: q.url}
	for i, entry := range entries {
		input.Entries = append(input.Entries,
			types.DeleteMessageBatchRequestEntry{Id: entryID(i), ReceiptHandle: entry.In})
	}
	reply, err := call(ctx, q.broker, 0, (*sqs.Client).DeleteMessageBatch, input)
	if err != nil {
		return retryIndividually(ctx, entries, err, q.deleteBatch)
	}
	assignResults(entries, reply.Failed, reply.Successful,
		func(e types.DeleteMessageBatchResultEntry) *string { return e.Id })
	return nil
}

func (q *queue) changeVisibilityBatch(ctx context.Context, entries []*batch.Entry[visibilityChange, struct{}]) error {
	input := &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: q.url}
	for i, entry := range entries {
		input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
			Id: entryID(i), ReceiptHandle: entry.In.handle, VisibilityTimeout: ceilSeconds(entry.In.duration),
		})
	}
	reply, err := call(ctx, q.broker, 0, (*sqs.Client).ChangeMessageVisibilityBatch, input)
	if err != nil {
		return retryIndividually(ctx, entries, err, q.changeVisibilityBatch)
	}
	assignResults(entries, reply.Failed, reply.Successful,
		func(e types.ChangeMessageVisibilityBatchResultEntry) *string { return e.Id })
	return nil
}

// retryIndividually finds the invalid entries when SQS rejects a whole batch because of its content.
func retryIndividually[In any](
	ctx context.Context, entries []*batch.Entry[In, struct{}], cause error, run batch.Func[In, struct{}],
) error {
	if len(entries) == 1 || !message.Classify(cause).Permanent {
		return cause
	}
	for i, entry := range entries {
		if err := run(ctx, entries[i:i+1]); err != nil {
			entry.Err = err
		}
	}
	return nil
}

var errMissingResult = errors.New("the reply of SQS omits this entry of the batch")

// assignResults sets each entry's own result, because a batch succeeds even when all its entries fail.
func assignResults[In, Result any](
	entries []*batch.Entry[In, struct{}], failed []types.BatchResultErrorEntry, succeeded []Result,
	id func(Result) *string,
) {
	results := make(map[string]error, len(entries))
	for _, result := range succeeded {
		results[aws.ToString(id(result))] = nil
	}
	for _, f := range failed {
		results[aws.ToString(f.Id)] = classifyCode(aws.ToString(f.Code), aws.ToString(f.Message), f.SenderFault)
	}
	for i, entry := range entries {
		err, hasResult := results[strconv.Itoa(i)]
		if !hasResult {
			err = errMissingResult
		}
		entry.Err = err
	}
}
