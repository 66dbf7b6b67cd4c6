package queue

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"sluice/connections"
	"sluice/internal/backoff"
)

const (
	// acceptorsPerBacklog is how many extra acceptors are started when a session was accepted without waiting.
	acceptorsPerBacklog = 32
	// sessionIdleTimeout is how long an empty session stays locked, without a slot, to save accepting it again.
	sessionIdleTimeout = 2 * time.Second
	// standbyDelay spaces out the attempts to accept a session that another replica holds.
	standbyDelay = time.Second
)

// stickySessionReceiver serves one session only: the named one, or the first that a sticky trigger gets.
type stickySessionReceiver struct {
	consumer     *consumer
	sessionID    string
	isStandingBy bool
	// ownLockExpiresAt is when this receiver's last lock on the session expires at the latest. The broker keeps that
	// lock if it has not noticed that the connection broke.
	ownLockExpiresAt time.Time
}

func (r *stickySessionReceiver) serve() error {
	c := r.consumer
	source := c.source
	source.SessionID = r.sessionID
	if r.sessionID == "" {
		// An accept waits while no session has messages, so readiness needs a proof of its own.
		if err := r.checkSessionsRequired(source); err != nil {
			return err
		}
		c.markConnected()
	}
	requestedAt := time.Now()
	locked, err := c.config.Broker.AcceptSession(c.receiveCtx, source)
	if errors.Is(err, connections.ErrNoSession) {
		r.standBy()
		if requestedAt.After(r.ownLockExpiresAt) {
			// The lock is another replica's. This keeps a named session, and lets a sticky trigger accept any session.
			r.sessionID = c.source.SessionID
		}
		return nil
	}
	if err != nil {
		return err
	}
	r.sessionID, r.isStandingBy = locked.ID(), false
	c.markConnected()
	lockDuration := time.Until(locked.LockedUntil())
	// The lock may have been renewed just before the session closed. standbyDelay is a margin for network latency.
	defer func() { r.ownLockExpiresAt = time.Now().Add(lockDuration + standbyDelay) }()

	s := c.newSession(locked)
	defer s.close()
	for s.waitForMessage(receiverIdleTimeout) {
		s.runTimeSlice()
		s.abandonFailedMessages()
	}
	return s.err()
}

func (r *stickySessionReceiver) checkSessionsRequired(source connections.Source) error {
	c := r.consumer
	receiver, err := c.config.Broker.OpenReceiver(c.receiveCtx, source)
	switch {
	case err == nil:
		c.closeReceiver(receiver)
		return errors.New("stickySession needs an entity that requires sessions, and this one does not")
	case errors.Is(err, connections.ErrSessionsRequired):
		return nil
	default:
		return err
	}
}

// standBy counts as ready, or a rolling update could never replace the replica that holds the session.
func (r *stickySessionReceiver) standBy() {
	c := r.consumer
	c.markConnected()
	if r.sessionID != "" && !r.isStandingBy {
		c.pump.log.Info("the session is locked elsewhere; standing by", "session", r.sessionID)
	}
	r.isStandingBy = true
	_ = backoff.Sleep(c.receiveCtx, standbyDelay) // The receive loop looks at receiveCtx.
}

// sessionAcceptor serves whichever sessions have messages.
type sessionAcceptor struct {
	consumer *consumer
	// extraCount counts the acceptors beside the primary one.
	extraCount atomic.Int32
	// keptCount counts the sessions that are past their first time slice.
	keptCount atomic.Int32
}

// accept locks sessions as the window allows. An extra acceptor ends once it has to wait for a session.
func (a *sessionAcceptor) accept(isPrimary bool) error {
	c, window := a.consumer, a.consumer.pump.sessionWindow
	for window.acquireCredit(c.receiveCtx, 0) > 0 {
		startedAt := time.Now()
		locked, err := c.config.Broker.AcceptSession(c.receiveCtx, c.source)
		if err != nil {
			window.releaseCredit(1)
			if isPrimary && errors.Is(err, connections.ErrNoSession) {
				_ = backoff.Sleep(c.receiveCtx, initialRetryDelay-time.Since(startedAt)) // acquireCredit looks at it.
				continue
			}
			return err
		}
		hasBacklog := window.recordAcceptLatency(time.Since(startedAt))
		window.recordReceived(1, 1, hasBacklog)
		s := c.newSession(locked)
		c.pending.Go(func() { a.serve(s) })
		if hasBacklog {
			a.scaleUp()
		} else if !isPrimary {
			break
		}
	}
	return nil
}

func (a *sessionAcceptor) scaleUp() {
	c, window := a.consumer, a.consumer.pump.sessionWindow
	requiredCount := int32(window.requiredReceiverCount() - 1)
	for range acceptorsPerBacklog {
		if a.extraCount.Add(1) > requiredCount {
			a.extraCount.Add(-1)
			return
		}
		c.pending.Go(func() {
			defer a.extraCount.Add(-1)
			// The primary acceptor gets any lasting error too, and reports it.
			if err := a.accept(false); errors.Is(err, connections.ErrThrottled) {
				window.suspendPrefetch()
			}
		})
	}
}

// waitForMessageOrIdle waits for sessionIdleTimeout, or up to receiverIdleTimeout while a message may be in transit.
func waitForMessageOrIdle(s *session) bool {
	for startedAt := time.Now(); !s.waitForMessage(sessionIdleTimeout); {
		isInTransit := s.isReceiving && s.mayStartMessage() && s.locked.IsTransferring()
		if !isInTransit || time.Since(startedAt) >= receiverIdleTimeout {
			return false
		}
	}
	return true
}

// serve gives a session its first time slice out of the window. After that it makes room for the next session,
// and goes on only while no more sessions than the concurrency do the same.
func (a *sessionAcceptor) serve(s *session) {
	defer s.close()
	c, p := a.consumer, a.consumer.pump
	var firstSliceTime time.Duration
	requestedAt := time.Now()
	if waitForMessageOrIdle(s) {
		p.sessionWindow.recordTransfer(len(s.ready[0].Message.Body), time.Since(requestedAt))
		s.windowWeight = 1
		firstSliceTime = s.runTimeSlice()
		s.windowWeight = 0
	}
	if err := s.err(); err != nil {
		p.sampledLog.Write(slog.LevelWarn, "session closed after an error", "session", s.locked.ID(), "error", err)
		if firstSliceTime == 0 {
			// The broker offers a session that cannot be read again at once, so this prevents a busy loop.
			_ = backoff.Sleep(c.receiveCtx, standbyDelay) // The session is closed either way.
		}
	}
	p.sessionWindow.recordRunEnd(firstSliceTime)
	if firstSliceTime == 0 {
		return
	}

	isEmpty := len(s.ready) == 0 && len(s.failed) == 0 && firstSliceTime < sessionTimeSlice
	if isEmpty && p.sessionWindow.isBacklogged() {
		// Other sessions are available, so waiting for this one's next message would only use memory.
		return
	}
	s.abandonFailedMessages()
	defer a.keptCount.Add(-1)
	if int(a.keptCount.Add(1)) > min(p.sessionWindow.concurrency(), p.sessionWindow.transitLimit()) {
		return
	}
	for waitForMessageOrIdle(s) {
		isSliceUsedUp := s.runTimeSlice() >= sessionTimeSlice
		s.abandonFailedMessages()
		if isSliceUsedUp && p.scheduler.hasQueuedWork() {
			return
		}
	}
}
