package conformance

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"sluice/bus"
	"sluice/bus/bustest"
	"sluice/connections"
	"sluice/connections/amqp"
	"sluice/connections/connectiontest"
	"sluice/connections/internal/testutil"
	"sluice/message"
	"sluice/settings"
	"sluice/triggers"
	"sluice/triggers/queue"
)

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	cases := []connectiontest.Case{
		{Name: "a queue's own dead-letter queue and limit are used", Run: testOwnDeadLetterQueue},
		{Name: "a dead-letter exchange gets the reason", Run: testDeadLetterExchange},
		{Name: "reading never destroys dead letters", Run: testLimitedDeadLetterQueue},
		{Name: "sending an unroutable message fails", Run: testUnroutableMessage},
		{Name: "a classic queue's deliveries are counted", Run: testClassicQueueDeliveryCount},
		{Name: "a quorum queue drops no message that is released", Run: testQuorumQueueReleases},
		{Name: "a quorum queue drops no message whose receiver ends", Run: testQuorumQueueCrashes},
		{Name: "a declared delivery limit drops no message", Run: testDeclaredLimitReleases},
		{Name: "a missing deadLetterQueue is rejected", Run: testMissingDeadLetterQueue},
		{Name: "names and virtual hosts", Run: testNamesAndVirtualHosts},
	}
	getName := func(c connectiontest.Case) string { return c.Name }
	testutil.RunSubtests(t, 4, cases, getName, func(t *testing.T, c connectiontest.Case) {
		c.Run(connectiontest.NewFixture(t, rabbitMQ, false))
	})
}

func testClassicQueueDeliveryCount(f *connectiontest.Fixture) {
	f.Queue = newRabbitQueue(f, "", map[string]any{"x-queue-type": "classic"})
	f.Send("", "bad", "good")
	want := append(slices.Repeat([]string{"bad"}, connectiontest.DefaultMaxDeliveryCount), "good")
	f.StopAndAssertRuns(want, false, f.StartPump(nil, connectiontest.NewFailingHandler("bad", 100)))
	f.AssertDeliveryLimitReached("bad")
}

// rabbitDeliveryLimit is the default of a quorum queue, which drops a message that returns once more.
const rabbitDeliveryLimit = 20

func testQuorumQueueReleases(f *connectiontest.Fixture) {
	f.Queue = newRabbitQueue(f, "", map[string]any{"x-queue-type": "quorum"})
	f.Send("", "bad")
	for range rabbitDeliveryLimit {
		f.ReceiveAndSettle(f.Source(), 1, message.Release)
	}
	assertDeadLetteredWithoutRun(f, "bad")
}

func testQuorumQueueCrashes(f *connectiontest.Fixture) {
	f.Queue = newRabbitQueue(f, "", map[string]any{"x-queue-type": "quorum"})
	f.Send("", "bad")
	for range rabbitDeliveryLimit {
		receiver, err := f.Direct.OpenReceiver(f.Context(), f.Source())
		requireNoError(f, err)
		_, err = receiver.Receive(f.Context(), 1)
		requireNoError(f, errors.Join(err, receiver.Close(f.Context())))
	}
	assertDeadLetteredWithoutRun(f, "bad")
}

func assertDeadLetteredWithoutRun(f *connectiontest.Fixture, body string) {
	f.Send("", "good")
	pump := f.StartPump(nil, connectiontest.NewFailingHandler(body, 0))
	f.AssertDeliveryLimitReached(body)
	f.StopAndAssertRuns([]string{"good"}, true, pump)
}

func testDeclaredLimitReleases(f *connectiontest.Fixture) {
	for _, lastAction := range []message.Action{message.Release, message.Abandon} {
		f.Queue = newRabbitQueue(f, "", map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 1})
		f.Send("", "bad")
		f.ReceiveAndSettle(f.Source(), 1, message.Release)
		f.ReceiveAndSettle(f.Source(), 1, lastAction)
		f.AssertDeliveryLimitReached("bad")
	}
}

func testOwnDeadLetterQueue(f *connectiontest.Fixture) {
	shared := newRabbitQueue(f, "", map[string]any{"x-queue-type": "classic"})
	arguments := map[string]any{
		"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": "",
		"x-dead-letter-routing-key": shared,
	}
	f.Queue = newRabbitQueue(f, "", arguments)
	f.Send("", "another queue's")
	f.ReceiveAndSettle(f.Source(), 1, message.DeadLetter)

	f.Queue = newRabbitQueue(f, "", arguments)
	f.Send("", "bad")
	f.StopAndAssertRuns([]string{"bad", "bad"}, true, f.StartPump(nil, connectiontest.NewFailingHandler("bad", 100)))
	f.AssertDeliveryLimitReached("bad")
	f.Queue = shared
	f.WaitForQueueLength(1)
}

func testDeadLetterExchange(f *connectiontest.Fixture) {
	exchange := testutil.NewName()
	boundQueue := newRabbitQueue(f, "", map[string]any{"x-queue-type": "classic"})
	callRabbitAPI(f, http.MethodPut, "exchanges/%2F/"+exchange, map[string]any{"type": "fanout"})
	defer callRabbitAPI(f, http.MethodDelete, "exchanges/%2F/"+exchange, nil)
	callRabbitAPI(f, http.MethodPost, "bindings/%2F/e/"+exchange+"/q/"+boundQueue, map[string]any{})
	f.Queue = newRabbitQueue(f, "", map[string]any{"x-queue-type": "quorum", "x-dead-letter-exchange": exchange})
	f.Send("", "a")
	f.StopAndAssertRuns([]string{"a"}, true, f.StartPump(nil, deadLetterAll))
	_, err := f.Direct.OpenReceiver(f.Context(), f.DeadLetterSource())
	if err == nil || !strings.Contains(err.Error(), "set the connection's deadLetterQueue") {
		f.Errorf("got %v", err)
	}
	fields := f.Settings(f.Address)
	fields["deadLetterQueue"] = boundQueue
	f.Direct = f.Connect(fields)
	deadLetter := f.ReceiveAndSettle(f.DeadLetterSource(), 1, message.Complete)[0]
	if deadLetter.Broker.DeadLetterReason != "Bad" {
		f.Errorf("the dead letter has %+v", deadLetter.Broker)
	}
}

func testLimitedDeadLetterQueue(f *connectiontest.Fixture) {
	newRabbitQueue(f, f.Queue+".dlq", map[string]any{"x-queue-type": "quorum"})
	_, err := f.Direct.OpenReceiver(f.Context(), f.DeadLetterSource())
	if err == nil || !strings.Contains(err.Error(), "x-delivery-limit -1") {
		f.Errorf("got %v", err)
	}
}

func testMissingDeadLetterQueue(f *connectiontest.Fixture) {
	fields := f.Settings(f.Address)
	fields["deadLetterQueue"] = "{queue}.missing"
	_, err := f.Connect(fields).OpenReceiver(f.Context(), f.Source())
	if !errors.Is(err, connections.ErrNotFound) || !strings.Contains(err.Error(), f.Queue+".missing") {
		f.Errorf("got %v", err)
	}
}

func testUnroutableMessage(f *connectiontest.Fixture) {
	f.Queue = "/exchanges/amq.direct/" + testutil.NewName()
	err := f.TrySend(&message.Message{})
	if !errors.Is(err, connections.ErrNotFound) || message.Classify(err).Permanent {
		f.Errorf("an exchange with no binding gave %v", err)
	}
	f.Queue = newRabbitQueue(f, "", map[string]any{
		"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "reject-publish",
	})
	f.Send("", "fits")
	if err := f.TrySend(&message.Message{}); err == nil || message.Classify(err).Permanent {
		f.Errorf("a full queue gave %v", err)
	}
	err = f.TrySend(&message.Message{Broker: message.BrokerProperties{Label: "\xff"}})
	if !message.Classify(err).Permanent {
		f.Errorf("text that is not UTF-8 gave %v", err)
	}
}

func testNamesAndVirtualHosts(f *connectiontest.Fixture) {
	f.Queue = newRabbitQueue(f, testutil.NewName()+" é/+?#%", map[string]any{"x-queue-type": "classic"})
	f.Send("", "a")
	f.StopAndAssertRuns([]string{"a"}, true, f.StartPump(nil, deadLetterAll))
	f.ReceiveAndSettle(f.DeadLetterSource(), 1, message.Complete)

	untrimmed := map[string]any{"url": " AMQP://" + f.Address + "/%2F\r\n", "username": "guest", "password": "guest\n"}
	requireNoError(f, f.Connect(untrimmed).Check(f.Context()))
	for _, url := range []string{
		"amqp://guest:hunter2@" + f.Address, "amqp://guest:guest@" + f.Address + "/" + testutil.NewName(),
	} {
		err := f.Connect(map[string]any{"url": url}).Check(f.Context())
		if err == nil || !message.Classify(err).Unreachable || strings.Contains(err.Error(), "hunter2") ||
			strings.Contains(url, "hunter2") && !errors.Is(err, connections.ErrUnauthorized) {
			f.Errorf("%s gave %v", url, err)
		}
	}
}

// charRewritingConn writes an AMQP char, which Go has no type for, instead of the uint 0x1f600.
type charRewritingConn struct{ net.Conn }

func (c charRewritingConn) Write(frame []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(frame, []byte("\x70\x00\x01\xf6\x00"), []byte("\x73\x00\x01\xf6\x00")))
}

func TestAnUndecodableMessageAffectsNoOther(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		broker                 connectiontest.Broker
		user, password, prefix string
	}{
		{rabbitMQ, "guest", "guest", "/queues/"},
		{busOverAMQP, "RootManageSharedAccessKey", "SAS_KEY_VALUE", ""},
	} {
		t.Run(c.broker.Name, func(t *testing.T) {
			f := connectiontest.NewFixture(t, c.broker, false)
			socket, err := net.Dial("tcp", f.Address)
			requireNoError(t, err)
			conn, err := goamqp.NewConn(t.Context(), charRewritingConn{socket}, &goamqp.ConnOptions{
				SASLType: goamqp.SASLTypePlain(c.user, c.password),
			})
			requireNoError(t, err)
			defer conn.Close()
			session, err := conn.NewSession(t.Context(), nil)
			requireNoError(t, err)
			sender, err := session.NewSender(t.Context(), c.prefix+f.Queue, nil)
			requireNoError(t, err)
			f.Send("", "1")
			requireNoError(t, sender.Send(t.Context(), &goamqp.Message{
				Data: [][]byte{[]byte("2")}, ApplicationProperties: map[string]any{"smile": uint32(0x1f600)},
			}, nil))
			requireNoError(t, sender.Send(t.Context(), &goamqp.Message{Value: uint32(0x1f600)}, nil))
			f.Send("", "3")

			deadLetterUnreadable := func(ctx context.Context, job *triggers.Job) message.Outcome {
				if job.Message.DecodeErr != nil {
					return deadLetterAll(ctx, job)
				}
				return message.Outcome{}
			}
			p := f.StartPump(func(s *queue.Settings) { s.Concurrency = 1 }, deadLetterUnreadable)
			runs := f.WaitForRuns(4)
			f.StopAndAssertRuns([]string{"1", "2", string(runs[2].Body), "3"}, true, p)
			if smile := message.Normalize(runs[1].Custom["smile"]); smile != "😀" || p.Stats().Reconnects > 0 {
				t.Errorf("the char was read as %v, with %+v", smile, p.Stats())
			}
			deadLetter := f.ReceiveAndSettle(f.DeadLetterSource(), 1, message.Complete)[0]
			if deadLetter.Broker.DeadLetterReason != "Bad" ||
				!bytes.HasSuffix(deadLetter.Body, []byte("\x73\x00\x01\xf6\x00")) {
				t.Errorf("the dead letter is %q with %+v", deadLetter.Body, deadLetter.Broker)
			}
		})
	}
}

func TestAMQPOverTLS(t *testing.T) {
	t.Parallel()
	certificate := bustest.NewCertificate(t)
	secure := bustest.Open(t, bus.Options{Listen: "127.0.0.1:0", TLS: certificate.Server})
	for caFile, trusted := range map[string]bool{"": false, "ca.pem": true} {
		s := amqp.Settings{
			URL: settings.Secret("amqps://" + secure.Address()), Username: "RootManageSharedAccessKey",
			Password: "SAS_KEY_VALUE", CAFile: caFile,
		}
		c, err := s.Open(connections.Environment{
			ReadFile: func(string) ([]byte, error) { return certificate.CertPEM, nil },
		})
		requireNoError(t, err)
		if err := c.Check(t.Context()); (err == nil) != trusted {
			t.Errorf("with caFile %q: %v", caFile, err)
		}
		requireNoError(t, c.Close(context.Background()))
	}
}
