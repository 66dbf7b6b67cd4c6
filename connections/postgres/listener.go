package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"sluice/internal/backoff"
)

const (
	// insertPollInterval is how often the listener looks for new rows where it cannot use LISTEN.
	insertPollInterval = 50 * time.Millisecond
	// listenRetryDelay is the delay before the listener tries again after an error.
	listenRetryDelay = time.Second
	// listenRefreshInterval is how often LISTEN is repeated, which shows whether its connection is still alive.
	listenRefreshInterval = time.Minute
)

// listener wakes receivers when rows are inserted. It starts with the first
// receiver. It only reduces latency, since receivers also poll.
type listener struct {
	table   *queueTable
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	started   bool
	receivers map[*receiver]struct{}
}

func newListener(table *queueTable) *listener {
	ctx, cancel := context.WithCancel(context.Background())
	return &listener{table: table, ctx: ctx, cancel: cancel, receivers: map[*receiver]struct{}{}}
}

func (l *listener) addReceiver(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.receivers[r] = struct{}{}
	if !l.started && l.ctx.Err() == nil {
		l.started = true
		l.running.Go(l.run)
	}
}

func (l *listener) removeReceiver(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.receivers, r)
}

func (l *listener) close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.running.Wait()
}

// run ignores errors, because the receivers get the same ones and report them.
func (l *listener) run() {
	for l.ctx.Err() == nil {
		if conn := l.connect(); conn != nil {
			l.watchInserts(conn)
		}
		_ = backoff.Sleep(l.ctx, listenRetryDelay) // The loop's condition checks the context.
	}
}

// connect removes a connection from the pool permanently. It returns nil on any error.
func (l *listener) connect() *pgx.Conn {
	conn, err := l.table.pool.Acquire(l.ctx)
	if err != nil {
		return nil
	}
	return conn.Hijack()
}

// watchInserts returns, having closed conn, after an error or when the listener is closed.
func (l *listener) watchInserts(conn *pgx.Conn) {
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
		if l.ctx.Err() != nil {
			// pgx cancels an interrupted query in the background. That request must not outlive the connection.
			<-conn.PgConn().CleanupDone()
		}
	}()
	// Behind a pooler, LISTEN would stay on a shared server connection and notify other clients.
	if sessionOf(conn).hasPooler {
		l.pollSequenceNumber(conn)
	} else {
		l.listen(conn)
	}
}

func (l *listener) listen(conn *pgx.Conn) {
	for l.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(l.ctx, callTimeout)
		_, err := conn.Exec(ctx, "listen sluice_messages")
		cancel()
		if err != nil {
			return
		}
		ctx, cancel = context.WithTimeout(l.ctx, listenRefreshInterval)
		l.relayNotifications(ctx, conn)
		cancel()
	}
}

func (l *listener) relayNotifications(ctx context.Context, conn *pgx.Conn) {
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return
		}
		l.notifyReceivers(notification.Payload)
	}
}

// pollSequenceNumber wakes every receiver when the table's highest sequence number rises. That
// is one index lookup for all queues, so it can run more often than each receiver's own poll.
func (l *listener) pollSequenceNumber(conn *pgx.Conn) {
	query := l.table.expandSQL("select coalesce(max(sequence_number), 0) from {table}")
	var highestSeen int64
	for backoff.Sleep(l.ctx, insertPollInterval) == nil {
		var highest int64
		ctx, cancel := context.WithTimeout(l.ctx, callTimeout)
		err := sendTransaction(ctx, conn, func(b *pgx.Batch) {
			b.Queue(query).QueryRow(func(row pgx.Row) error { return row.Scan(&highest) })
		})
		cancel()
		if err != nil {
			return
		}
		if highest > highestSeen {
			l.notifyReceivers(allQueues)
		}
		highestSeen = highest
	}
}

// allQueues is not a valid queue name.
const allQueues = ""

func (l *listener) notifyReceivers(queue string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.receivers {
		if queue == allQueues || r.source.Queue == queue {
			r.notify()
		}
	}
}
