package sqs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"sluice/connections"
	"sluice/connections/sqs/sqstest"
	"sluice/internal/syncbuffer"
	"sluice/message"
)

const defaultRetention = 4 * 24 * time.Hour

var (
	deadLetterOutcome = message.Outcome{Action: message.DeadLetter, Reason: "Bad"}
	abandonOutcome    = message.Outcome{Action: message.Abandon, After: 30 * time.Second}
)

// retentionFixture is one queue of an in-memory server, for a test on fake time.
type retentionFixture struct {
	*testing.T
	server    *sqstest.Server
	broker    *broker
	source    connections.Source
	retention time.Duration
	log       syncbuffer.Buffer
}

func runRetentionTest(t *testing.T, queue string, retention time.Duration, test func(*retentionFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &retentionFixture{T: t, server: sqstest.New(t), source: connections.Source{Queue: queue}}
		f.server.Create(queue, nil)
		f.setRetention(retention)
		settings := Settings{
			Region: "us-east-1", Endpoint: f.server.URL, AccessKeyID: "test", SecretAccessKey: "not-a-real-key",
		}
		f.broker = newBroker(settings, nil, slog.New(slog.NewTextHandler(&f.log, nil)))
		f.broker.transport.RegisterProtocol("http", f.server)
		defer f.broker.Close(context.Background())
		test(f)
		if waitingCount := f.server.Fail(); waitingCount > 0 {
			t.Errorf("%d faults never fired", waitingCount)
		}
	})
}

func (f *retentionFixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *retentionFixture) setRetention(retention time.Duration) {
	f.retention = retention
	f.server.SetAttribute(f.source.Queue, "MessageRetentionPeriod", fmt.Sprint(int(retention.Seconds())))
}

func (f *retentionFixture) addRedrivePolicy(maxReceiveCount int) {
	policy := fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`,
		f.server.Create("dead-"+f.source.Queue, nil), maxReceiveCount)
	f.server.SetAttribute(f.source.Queue, "RedrivePolicy", policy)
}

func (f *retentionFixture) sendBodies(bodies ...string) {
	for _, body := range bodies {
		m := &message.Message{Body: []byte(body), Broker: message.BrokerProperties{SessionID: "group"}}
		f.requireNoError(f.broker.Send(f.Context(), connections.Destination{Name: f.source.Queue}, m))
	}
}

// sendEntry sends a message as another SQS client would.
func (f *retentionFixture) sendEntry(entry types.SendMessageBatchRequestEntry) {
	f.requireNoError(f.broker.send(f.Context(), f.source.Queue, &encodedMessage{SendMessageBatchRequestEntry: entry}))
}

func (f *retentionFixture) openReceiver() connections.Receiver {
	receiver, err := f.broker.OpenReceiver(f.Context(), f.source)
	f.requireNoError(err)
	return receiver
}

// consume settles each delivery with the result of getOutcome for the given duration, and returns the deliveries.
func (f *retentionFixture) consume(
	duration time.Duration, getOutcome func(*message.Message) message.Outcome,
) (all []connections.Delivery) {
	receiver := f.openReceiver()
	for end := time.Now().Add(duration); time.Now().Before(end); {
		deliveries, err := receiver.Receive(f.Context(), 1)
		f.requireNoError(err)
		for _, delivery := range deliveries {
			err := delivery.Lock.Settle(f.Context(), getOutcome(delivery.Message))
			if _, isQueued := errors.AsType[notSettledError](err); !isQueued {
				f.requireNoError(err)
			}
		}
		all = append(all, deliveries...)
		time.Sleep(f.retention / 50) // This bounds the number of polls.
	}
	return all
}

func (f *retentionFixture) failFor(duration time.Duration, outcome message.Outcome) []connections.Delivery {
	return f.consume(duration, func(*message.Message) message.Outcome { return outcome })
}

func (f *retentionFixture) assertCounts(want connections.Counts) {
	f.Helper()
	got, err := f.broker.Count(f.Context(), f.source)
	f.requireNoError(err)
	// A copy may be waiting for its delay.
	got.Active, got.Scheduled = got.Active+got.Scheduled, 0
	if got != want {
		f.Errorf("got the counts %+v, want %+v", got, want)
	}
}

// assertSameMessage checks that a flow cannot tell the deliveries from those of one message.
func (f *retentionFixture) assertSameMessage(deliveries []connections.Delivery) {
	f.Helper()
	first := deliveries[0]
	for index, delivery := range deliveries {
		want := *first.Message
		want.Broker.DeliveryCount += index
		isSame := reflect.DeepEqual(*delivery.Message, want)
		if !isSame || delivery.Key != first.Key || delivery.Group != first.Group {
			f.Fatalf("delivery %d has the key %v, the group %q and\n%+v\nwant %v, %q and\n%+v",
				index+1, delivery.Key, delivery.Group, *delivery.Message, first.Key, first.Group, want)
		}
	}
}

func TestAFailedMessageOutlivesTheRetentionPeriod(t *testing.T) {
	outcomes := map[string]message.Outcome{
		"dead letter":  deadLetterOutcome,
		"abandon":      abandonOutcome,
		"long abandon": {Action: message.Abandon, After: 11 * time.Hour},
	}
	for _, queue := range []string{"orders", "orders.fifo"} {
		for _, retention := range []time.Duration{time.Minute, 10 * time.Minute, defaultRetention} {
			for name, outcome := range outcomes {
				t.Run(fmt.Sprint(queue, " ", retention, " ", name), func(t *testing.T) {
					runRetentionTest(t, queue, retention, func(f *retentionFixture) {
						f.requireNoError(f.broker.Send(f.Context(), connections.Destination{Name: queue},
							&message.Message{
								Body:   []byte{0, 1, 2},
								Broker: message.BrokerProperties{SessionID: "a group é", CorrelationID: "c"},
								Custom: map[string]any{"count": int64(3), "a name": true},
							}))
						f.assertSameMessage(f.failFor(3*retention, outcome))
						f.assertCounts(connections.Counts{Active: 1})
						if copyCount := f.server.Calls()["SendMessageBatch"] - 1; copyCount > 6 {
							f.Errorf("got %d copies, want at most 2 for each retention period", copyCount)
						}
					})
				})
			}
		}
	}
}

func TestACopyKeepsTheAttributesOfAnotherClient(t *testing.T) {
	attributes := map[string]types.MessageAttributeValue{
		"SessionId": {DataType: aws.String("String"), StringValue: aws.String("not the group")},
		"price":     {DataType: aws.String("Number"), StringValue: aws.String("2500.10")},
		"large":     {DataType: aws.String("Number"), StringValue: aws.String("123456789012345678901234567890")},
		"image":     {DataType: aws.String("Binary.png"), BinaryValue: []byte{1}},
	}
	for len(attributes) < maxAttributes {
		attributes[fmt.Sprint("z", len(attributes))] = attributes["price"]
	}
	runRetentionTest(t, "orders.fifo", time.Hour, func(f *retentionFixture) {
		f.sendEntry(types.SendMessageBatchRequestEntry{
			MessageBody: aws.String("a"), MessageAttributes: attributes,
			MessageGroupId: aws.String("group"), MessageDeduplicationId: aws.String("a"),
		})
		f.assertSameMessage(f.failFor(2*time.Hour, deadLetterOutcome))
		f.assertCounts(connections.Counts{Active: 1})
	})
}

func TestAMessageAtTheSizeLimitIsCopiedUnchanged(t *testing.T) {
	for _, sizeLimit := range []int{1024, maxMessageSize} {
		runRetentionTest(t, "orders", time.Hour, func(f *retentionFixture) {
			f.server.SetAttribute("orders", "MaximumMessageSize", fmt.Sprint(sizeLimit))
			body := strings.Repeat("x", sizeLimit)
			f.sendEntry(types.SendMessageBatchRequestEntry{MessageBody: &body})
			deliveries := f.failFor(80*time.Minute, deadLetterOutcome)
			f.assertCounts(connections.Counts{Active: 1})
			if last := deliveries[len(deliveries)-1].Message; string(last.Body) != body {
				f.Errorf("got a body of %d bytes, want %d", len(last.Body), sizeLimit)
			}
		})
	}
}

func TestACopyDoesNotExtendTheTimeToLive(t *testing.T) {
	runRetentionTest(t, "orders", time.Hour, func(f *retentionFixture) {
		m := &message.Message{Broker: message.BrokerProperties{TimeToLive: 2 * time.Hour}}
		f.requireNoError(f.broker.Send(f.Context(), connections.Destination{Name: "orders"}, m))
		f.failFor(115*time.Minute, abandonOutcome)
		f.assertCounts(connections.Counts{Active: 1})
		f.failFor(10*time.Minute, abandonOutcome)
		f.assertCounts(connections.Counts{})
	})
}

func TestMessagesBehindAFailedOneRunBeforeTheyExpire(t *testing.T) {
	for _, retention := range []time.Duration{time.Minute, defaultRetention} {
		for _, failure := range []message.Outcome{deadLetterOutcome, abandonOutcome} {
			runRetentionTest(t, "orders.fifo", retention, func(f *retentionFixture) {
				f.sendBodies("bad", "a", "bad", "b")
				var completed []string
				f.consume(2*retention, func(m *message.Message) message.Outcome {
					if string(m.Body) == "bad" {
						return failure
					}
					completed = append(completed, string(m.Body))
					return message.Outcome{}
				})
				if !slices.Equal(completed, []string{"a", "b"}) {
					f.Errorf("retention %v, %s: completed %q, want a and b", retention, failure.Action, completed)
				}
				f.assertCounts(connections.Counts{Active: 2})
			})
		}
	}
}

func TestATransientFailureKeepsTheOrderOfAnOldBacklog(t *testing.T) {
	runRetentionTest(t, "orders.fifo", defaultRetention, func(f *retentionFixture) {
		f.sendBodies("a", "b")
		time.Sleep(defaultRetention * 9 / 10)
		f.retention = time.Minute // For frequent polls.
		var bodies []string
		f.consume(5*time.Minute, func(m *message.Message) message.Outcome {
			if bodies = append(bodies, string(m.Body)); len(bodies) < 3 {
				return abandonOutcome
			}
			return message.Outcome{}
		})
		if want := []string{"a", "a", "a", "b"}; !slices.Equal(bodies, want) {
			f.Errorf("got the deliveries %q, want %q", bodies, want)
		}
	})
}

func TestMaxReceiveCountIncludesTheDeliveriesBeforeACopy(t *testing.T) {
	runRetentionTest(t, "orders", time.Hour, func(f *retentionFixture) {
		f.addRedrivePolicy(10)
		f.sendBodies("a")
		deliveries := f.failFor(5*time.Hour, message.Outcome{Action: message.Abandon, After: 15 * time.Minute})
		if len(deliveries) != 10 {
			f.Errorf("got %d deliveries, want 10", len(deliveries))
		}
		f.assertCounts(connections.Counts{DeadLetters: 1})
	})
}

func TestADeadLetterThatKeepsFailingIsKept(t *testing.T) {
	runRetentionTest(t, "orders", defaultRetention, func(f *retentionFixture) {
		f.addRedrivePolicy(1)
		f.sendBodies("a")
		f.failFor(5*time.Hour, message.Outcome{Action: message.Release})
		f.source.DeadLetters = true
		f.assertSameMessage(f.failFor(2*defaultRetention, deadLetterOutcome))
		f.assertCounts(connections.Counts{DeadLetters: 1})
	})
}

func TestAShorterRetentionPeriodAppliesToAnOpenReceiver(t *testing.T) {
	runRetentionTest(t, "orders", defaultRetention, func(f *retentionFixture) {
		f.sendBodies("a")
		f.consume(3*time.Hour, func(*message.Message) message.Outcome {
			f.setRetention(time.Hour)
			return deadLetterOutcome
		})
		f.assertCounts(connections.Counts{Active: 1})
	})
}

func TestADeniedCopyIsLoggedAndTriedAgain(t *testing.T) {
	for _, outcome := range []message.Outcome{deadLetterOutcome, abandonOutcome} {
		runRetentionTest(t, "orders", time.Hour, func(f *retentionFixture) {
			f.sendBodies("a")
			f.server.Fail(sqstest.Fault{
				Action: "SendMessageBatch", Code: "AccessDeniedException", Status: http.StatusForbidden,
			})
			f.assertSameMessage(f.failFor(2*time.Hour, outcome))
			f.assertCounts(connections.Counts{Active: 1})
			for _, want := range []string{"level=ERROR", "sqs:SendMessage", "queue=orders", "expires_at=2000-01-01T"} {
				if !strings.Contains(f.log.String(), want) {
					f.Errorf("the log lacks %q:\n%s", want, f.log.String())
				}
			}
		})
	}
}

func TestACopyIsSentBeforeTheDeleteAndOnce(t *testing.T) {
	runRetentionTest(t, "orders", time.Hour, func(f *retentionFixture) {
		f.sendBodies("a")
		time.Sleep(31 * time.Minute)
		f.server.Fail(sqstest.Fault{Action: "SendMessageBatch", Code: "InternalError"},
			sqstest.Fault{Action: "DeleteMessageBatch", Code: "InternalError"})
		deliveries, err := f.openReceiver().Receive(f.Context(), 1)
		f.requireNoError(err)
		for attemptIndex, messageCount := range []int64{1, 2, 1} {
			err := deliveries[0].Lock.Settle(f.Context(), abandonOutcome)
			if (err == nil) != (attemptIndex == 2) || errors.Is(err, connections.ErrLockLost) {
				f.Errorf("attempt %d returned %v", attemptIndex+1, err)
			}
			f.assertCounts(connections.Counts{Active: messageCount})
		}
	})
}
