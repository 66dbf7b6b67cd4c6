package servicebus_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/bus"
	"sluice/bus/bustest"
	"sluice/connections"
	"sluice/connections/internal/amqplink"
	"sluice/connections/internal/amqpsocket"
	"sluice/connections/internal/amqptest"
	"sluice/internal/amqpwire"
	"sluice/message"
)

var sessionSource = connections.Source{Queue: "work", SessionID: sessionID}

func TestSessionsShareOneConnectionAndItsTokens(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		var recorder amqptest.Recorder
		f.hooks.FromClient = recorder.Record
		b := f.connect()
		const sessionCount = 50
		for i := range sessionCount {
			session := f.openReceiver(b, connections.Source{Queue: "work", SessionID: fmt.Sprint(i)})
			_, err := session.(connections.Session).Renew(f.Context())
			requireNoError(f, err)
		}
		var attachCount, tokenCount int
		for _, frame := range recorder.Frames() {
			if frame.Code == amqpwire.AttachCode {
				attachCount++
			}
			tokenCount += bytes.Count(frame.Payload, []byte("put-token"))
		}
		// $cbs and $management have two links each, and the queue and $management one token each.
		if attachCount != sessionCount+4 || tokenCount != 2 || f.dialCount.Load() != 1 {
			f.Errorf("got %d attaches, %d tokens and %d connections", attachCount, tokenCount, f.dialCount.Load())
		}
	})
}

// Each link ends with a drain, which in ReceiveAndDelete loses a message if the credit of an earlier link is counted.
func TestSuccessiveSessionsReuseOneAMQPSession(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		sender := f.connect()
		var recorder amqptest.Recorder
		f.hooks.FromClient = recorder.Record
		countFrames := func(code amqpwire.Descriptor) int {
			isOther := func(frame amqpsocket.Frame) bool { return frame.Code != code }
			return len(slices.DeleteFunc(slices.Clone(recorder.Frames()), isOther))
		}
		b := f.connect()
		source := sessionSource
		source.ReceiveAndDelete = true
		for i := range 5 {
			session := f.openReceiver(b, source)
			f.issueCredit(session, 1)
			f.send(sender, fmt.Sprint(i))
			deliveries, err := session.Drain(f.Context())
			if err != nil || len(deliveries) != 1 || string(deliveries[0].Message.Body) != fmt.Sprint(i) {
				f.Fatalf("the drain of link %d returned %v and %v", i, deliveries, err)
			}
			requireNoError(f, session.Close(f.Context()))
			synctest.Wait()
		}
		// The other AMQP session is that of $cbs.
		beginCount, endCount := countFrames(amqpwire.BeginCode), countFrames(amqpwire.EndCode)
		if beginCount != 2 || endCount != 0 {
			f.Errorf("got %d begin and %d end frames, want 2 and 0", beginCount, endCount)
		}
		time.Sleep(2 * amqplink.SessionIdleTimeout)
		if endCount := countFrames(amqpwire.EndCode); endCount != 1 {
			f.Errorf("got %d end frames after the idle timeout, want 1", endCount)
		}
	}, bustest.WithStrict(bus.Strict{DeliveryDelay: 500 * time.Millisecond}))
}

func TestAcceptingOnAnEmptyQueueReportsNoSession(t *testing.T) {
	for name, test := range map[string]struct {
		hook func(*pipeFixture) amqptest.Hooks
		want time.Duration
	}{
		"the broker obeys the timeout": {func(*pipeFixture) amqptest.Hooks {
			return amqptest.Hooks{}
		}, 40 * time.Second},
		"the broker uses its default": {func(f *pipeFixture) amqptest.Hooks {
			return amqptest.Hooks{FromClient: f.replaceText("com.microsoft:timeout", "unknown-property")}
		}, time.Minute},
		"the broker never responds": {func(*pipeFixture) amqptest.Hooks {
			return amqptest.Hooks{FromClient: func(frame amqpsocket.Frame, forward func([]byte)) {
				if !bytes.Contains(frame.Encoded, []byte("session-filter")) {
					forward(frame.Encoded)
				}
			}}
		}, 70 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
				f.hooks = test.hook(f)
				b := f.connect()
				for range 3 {
					startedAt := time.Now()
					_, err := b.AcceptSession(f.Context(), workSource)
					elapsed := time.Since(startedAt)
					if !errors.Is(err, connections.ErrNoSession) || elapsed != test.want {
						f.Errorf("got %v after %v, want ErrNoSession after %v", err, elapsed, test.want)
					}
				}
			})
		})
	}
}

func TestACancelledAcceptLocksNoSessionAndKeepsTheConnection(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		f.send(f.connect(), "hello")
		f.hooks.FromBroker = func(frame amqpsocket.Frame, forward func([]byte)) {
			time.Sleep(time.Millisecond)
			forward(frame.Encoded)
		}
		b := f.connect()
		other := f.openReceiver(b, connections.Source{Queue: "work", SessionID: "other"}).(connections.Session)
		// The timeouts end the accept before the begin, during it, and during the attach.
		for _, timeout := range []time.Duration{0, 500 * time.Microsecond, 1500 * time.Microsecond} {
			// The pooled AMQP sessions must expire, so that the accept sends a begin frame.
			time.Sleep(2 * amqplink.SessionIdleTimeout)
			ctx, cancel := context.WithTimeout(f.Context(), timeout)
			_, err := b.AcceptSession(ctx, workSource)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				f.Fatalf("with a timeout of %v got %v", timeout, err)
			}
			time.Sleep(time.Second)
			requireNoError(f, f.openReceiver(b, sessionSource).Close(f.Context()))
		}
		_, err := other.Renew(f.Context())
		requireNoError(f, err)
	})
}

func TestASessionOutlivesItsTokens(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		// The first two refreshes fail.
		var tokenCount atomic.Int32
		f.hooks.FromClient = func(frame amqpsocket.Frame, forward func([]byte)) {
			if bytes.Contains(frame.Payload, []byte("put-token")) {
				if count := tokenCount.Add(1); count == 3 || count == 4 {
					frame.Encoded = bytes.Replace(frame.Encoded, []byte("&skn=R"), []byte("&skn=X"), 1)
				}
			}
			forward(frame.Encoded)
		}
		session := f.openReceiver(f.connect(), sessionSource).(connections.Session)
		for end := time.Now().Add(5 * time.Hour); time.Now().Before(end); time.Sleep(30 * time.Second) {
			_, err := session.Renew(f.Context())
			requireNoError(f, err)
		}
		f.hooks = amqptest.Hooks{}
		f.send(f.connect(), "hello")
		requireNoError(f, receiveOne(f, session).Lock.Settle(f.Context(), complete))
		if got := strings.Count(f.log.String(), "cannot refresh"); got != 2 {
			f.Errorf("got %d warnings, want 2:\n%s", got, f.log.String())
		}
	})
}

func TestAnExpiredSessionLockIsReportedAsLost(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		b := f.connect()
		f.send(b, "hello")
		session := f.openReceiver(b, sessionSource).(connections.Session)
		if got := time.Until(session.LockedUntil()); got != time.Minute {
			f.Errorf("the lock lasts %v, want 1m", got)
		}
		lock := receiveOne(f, session).Lock
		time.Sleep(2 * time.Minute)
		settleErr := lock.Settle(f.Context(), complete)
		_, renewErr := session.Renew(f.Context())
		for _, err := range []error{settleErr, renewErr} {
			if !errors.Is(err, connections.ErrLockLost) {
				f.Errorf("got %v, want ErrLockLost", err)
			}
		}
		if session.Context().Err() == nil {
			f.Error("the session's context has not ended")
		}
	})
}

func TestSessionStateThatIsTooLargeIsAPermanentError(t *testing.T) {
	runOnPipes(t, sessionQueueConfig(), func(f *pipeFixture) {
		session := f.openReceiver(f.connect(), sessionSource).(connections.Session)
		if err := session.SetState(f.Context(), make([]byte, 300_000)); !message.Classify(err).Permanent {
			f.Errorf("got %v, want a permanent error", err)
		}
		requireNoError(f, session.SetState(f.Context(), []byte("small")))
	})
}
