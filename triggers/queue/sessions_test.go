package queue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/bus/entity"
	"sluice/connections"
	"sluice/message"
	"sluice/triggers"
	"sluice/triggers/queue"
)

var sessionQueue = entity.Receiving{RequiresSession: true}

func TestASlowMessageBlocksOnlyItsOwnSession(t *testing.T) {
	runWithQueue(t, sessionQueue, func(f *fixture) {
		f.send("A/1", "A/2", "B/1")
		f.startPump(withConcurrency(8), func(ctx context.Context, job *triggers.Job) message.Outcome {
			if job.Message.Broker.MessageID == "A/1" {
				return newSleepingHandler(2*time.Second)(ctx, job)
			}
			return message.Outcome{}
		})
		f.advanceClock(time.Second)
		f.assertEachRanOnce([]string{"A/1", "B/1"})
		f.advanceClock(2 * time.Second)
		f.assertEachRanOnce([]string{"A/1", "B/1", "A/2"})
	})
}

func TestAHundredSessionsDrainInSecondsEachInOrderDespiteFailures(t *testing.T) {
	runWithQueue(t, sessionQueue, func(f *fixture) {
		var failingIDs []string
		for session := range 100 {
			f.send(fmt.Sprintf("s%d/1", session), fmt.Sprintf("s%d/2", session), fmt.Sprintf("s%d/3", session))
			if session%2 == 0 {
				failingIDs = append(failingIDs, fmt.Sprintf("s%d/1", session))
			}
		}
		f.startPump(withConcurrency(10), newFailTwiceHandler(failingIDs...))
		f.advanceClock(5 * time.Second)
		f.assertCounts(entity.Counts{})
		for session := range 100 {
			want := []string{"1 1 1 2 3", "1 2 3"}[session%2]
			if got := f.formatSessionRuns(fmt.Sprint("s", session)); got != want {
				f.Errorf("session %d ran %s, want %s", session, got, want)
			}
		}
	})
}

func TestABusySessionDoesNotStarveAnother(t *testing.T) {
	// At 10 ms the busy session is empty between messages; at 150 ms it always has a backlog.
	for _, runTime := range []time.Duration{10 * time.Millisecond, 150 * time.Millisecond} {
		t.Run(runTime.String(), func(t *testing.T) {
			runWithQueue(t, sessionQueue, func(f *fixture) {
				f.startPump(withConcurrency(1), newSleepingHandler(runTime))
				var sent []string
				for n := range 40 {
					f.send(fmt.Sprint("A/", n))
					sent = append(sent, fmt.Sprint(n))
					if n == 2 {
						f.send("B/1")
					}
					f.advanceClock(100 * time.Millisecond)
				}
				if got := f.formatSessionRuns("B"); got != "1" {
					f.Errorf("after 4 s B ran %q", got)
				}
				f.advanceClock(10 * time.Second)
				if got := f.formatSessionRuns("A"); got != strings.Join(sent, " ") {
					f.Errorf("A ran %s", got)
				}
			})
		})
	}
}

func TestANamedOrStickySessionIsTheOnlyOneReceived(t *testing.T) {
	for name, change := range map[string]func(*queue.Settings){
		"named":  func(s *queue.Settings) { s.SessionID = "A" },
		"sticky": func(s *queue.Settings) { s.StickySession = true },
	} {
		t.Run(name, func(t *testing.T) {
			runWithQueue(t, sessionQueue, func(f *fixture) {
				f.send("A/1", "B/1")
				f.startPump(newSettings(change), newSleepingHandler(0))
				f.advanceClock(10 * time.Minute)
				f.assertFaultFired(f.network.closeConnections())
				f.advanceClock(10 * time.Second)
				f.send("B/2", "A/2")
				f.advanceClock(time.Second)
				f.assertRuns("A/1", "A/2")
			})
		})
	}
}

// The test holds the lock, as does a broker that has not noticed a broken connection, or another replica.
func TestAStickyTriggerWaitsOneLockDurationForItsSession(t *testing.T) {
	for _, lockDuration := range []time.Duration{30 * time.Second, time.Minute, 5 * time.Minute} {
		for holdDuration, wantRuns := range map[time.Duration][]string{
			lockDuration / 2:             {"A/1", "A/2"},
			lockDuration - 5*time.Second: {"A/1", "A/2"},
			lockDuration + 5*time.Second: {"A/1", "B/1"},
		} {
			t.Run(fmt.Sprint(holdDuration, " of ", lockDuration), func(t *testing.T) {
				runWithQueue(t, entity.Receiving{RequiresSession: true, LockDuration: lockDuration}, func(f *fixture) {
					f.send("A/1")
					f.startPump(newSettings(func(s *queue.Settings) { s.StickySession = true }), newSleepingHandler(0))
					f.advanceClock(time.Second)
					f.network.setDown(true)
					f.assertFaultFired(f.network.closeConnections())
					synctest.Wait()
					f.send("B/1")
					f.network.setDown(false)
					f.holdSessionLock("A", holdDuration)
					f.send("A/2")
					f.advanceClock(2 * time.Second)
					f.assertRuns(wantRuns...)
				})
			})
		}
	}
}

// holdSessionLock keeps a session locked for duration. It renews the lock halfway, so duration may be up to twice the
// lock duration.
func (f *fixture) holdSessionLock(sessionID string, duration time.Duration) {
	f.Helper()
	source := connections.Source{Queue: queueName, SessionID: sessionID}
	session, err := f.directBroker.AcceptSession(f.Context(), source)
	if err != nil {
		f.Fatal(err)
	}
	defer session.Close(f.Context())
	for range 2 {
		if _, err := session.Renew(f.Context()); err != nil {
			f.Fatal(err)
		}
		f.advanceClock(duration / 2)
	}
}

func TestASecondReplicaStandsByForANamedSession(t *testing.T) {
	runWithQueue(t, sessionQueue, func(f *fixture) {
		named := newSettings(func(s *queue.Settings) { s.SessionID = "A" })
		active := f.startPump(named, newSleepingHandler(0))
		f.advanceClock(time.Second)
		standby := f.startPump(named, newSleepingHandler(0))
		f.advanceClock(5 * time.Second)
		if stats := standby.Stats(); stats.State != triggers.Receiving || stats.Sessions != 0 {
			f.Errorf("stats = %+v", stats)
		}
		active.stop()
		f.send("A/1")
		f.advanceClock(2 * time.Second)
		f.assertRuns("A/1")
	})
}

func TestASessionSettingOnAPlainQueueIsReported(t *testing.T) {
	runWithQueue(t, entity.Receiving{}, func(f *fixture) {
		named := f.startPump(newSettings(func(s *queue.Settings) { s.SessionID = "A" }), newSleepingHandler(0))
		sticky := f.startPump(newSettings(func(s *queue.Settings) { s.StickySession = true }), newSleepingHandler(0))
		f.advanceClock(time.Second)
		for _, p := range []*pump{named, sticky} {
			stats := p.Stats()
			if stats.State != triggers.Reconnecting || !strings.Contains(stats.Problem, "does not") {
				f.Errorf("stats = %+v", stats)
			}
		}
	})
}

func TestSessionStateOutlivesTheLock(t *testing.T) {
	runWithQueue(t, sessionQueue, func(f *fixture) {
		var states []string
		f.startPump(newDefaultSettings(), func(ctx context.Context, job *triggers.Job) message.Outcome {
			state, err := job.Session.State(ctx)
			if err == nil {
				err = job.Session.SetState(ctx, []byte(job.Message.Broker.MessageID))
			}
			if err != nil {
				f.Error(err)
			}
			states = append(states, string(state))
			return message.Outcome{}
		})
		for _, id := range []string{"A/1", "B/1", "A/2"} {
			f.send(id)
			f.advanceClock(time.Minute)
		}
		if !slices.Equal(states, []string{"", "", "A/1"}) {
			f.Errorf("the runs saw the states %q", states)
		}
	})
}

func TestADisconnectCancelsTheRunOfASession(t *testing.T) {
	runWithQueue(t, entity.Receiving{RequiresSession: true, LockDuration: 5 * time.Second}, func(f *fixture) {
		f.send("A/1", "A/2")
		p := f.startPump(newDefaultSettings(), newSleepingHandler(time.Minute))
		f.advanceClock(time.Second)
		f.assertFaultFired(f.network.closeConnections())
		f.advanceClock(time.Millisecond)
		if cancelled := p.Stats().Outcomes[message.Release]; cancelled != 1 {
			f.Errorf("%d runs were cancelled", cancelled)
		}
		f.advanceClock(3 * time.Minute)
		f.assertRuns("A/1", "A/1", "A/2")
		f.assertCounts(entity.Counts{})
	})
}
