package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"sluice/connections"
	"sluice/message"
)

// queueConnections is the size of the queues' own pool. It is separate from that of
// the sql steps, so that slow queries cannot keep locks from being renewed.
const queueConnections = 6

type connection struct {
	*queueTable
	stepPool pool
}

func openConnection(s *Settings, config *pgxpool.Config) (*connection, error) {
	// pgx's default is to name every statement, which fails behind a pooler. This package names them where it can.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.AfterConnect = initSession
	queueConfig := config.Copy()
	queueConfig.MaxConns = queueConnections
	config.ConnConfig.DialFunc = withReadLimit(config.ConnConfig.DialFunc)

	stepPool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	queuePool, err := pgxpool.NewWithConfig(context.Background(), queueConfig)
	if err != nil {
		stepPool.Close()
		return nil, err
	}
	return &connection{
		stepPool:   pool{stepPool, message.ReasonSQLError},
		queueTable: newQueueTable(s, pool{queuePool, message.ReasonSendError}),
	}, nil
}

// Check signs in and waits for the server's response.
func (c *connection) Check(ctx context.Context) error {
	return c.pool.withConn(ctx, func(conn *pgxpool.Conn) error { return conn.Ping(ctx) })
}

// Close ends every connection to the server.
func (c *connection) Close(ctx context.Context) error {
	c.stopWorkers()
	var closing sync.WaitGroup
	closing.Go(c.listener.close)
	closing.Go(c.stepPool.Close)
	closing.Go(c.pool.Close)
	closed := make(chan struct{})
	go func() {
		closing.Wait()
		close(closed)
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		// pgx waits up to 15 seconds for an unresponsive server, and takes no context.
		return ctx.Err()
	}
}

// pool is a pool of connections that classifies each error as permanent, transient or unreachable.
type pool struct {
	*pgxpool.Pool
	reason string
}

func (p pool) withConn(ctx context.Context, operation func(*pgxpool.Conn) error) error {
	conn, err := p.Acquire(ctx)
	if err != nil {
		if hasSQLState(err, "28") {
			err = fmt.Errorf("%w: %w", connections.ErrUnauthorized, err)
		}
		return message.Unreachable(p.reason, singleLineError{err})
	}
	defer conn.Release()
	err = operation(conn)
	if _, isClassified := errors.AsType[*message.Failure](err); err == nil || isClassified {
		return err
	}
	switch {
	// Bad data, a violated constraint, a row past a limit, or a function's RAISE EXCEPTION.
	case hasSQLState(err, "21", "22", "23", "27", "44", "54", "P0"):
		return message.Permanent(p.reason, err)
	// A server that is stopping, or has become a standby, has made the other connections unusable too.
	case hasSQLState(err, "08", "57P", "25006"):
		p.Reset()
		return message.Unreachable(p.reason, err)
	case hasSQLState(err, "53100", "53300"): // No disk space or connection is left.
		return message.Unreachable(p.reason, err)
	case hasSQLState(err, "42501"):
		err = fmt.Errorf("%w: %w", connections.ErrUnauthorized, err)
	case conn.Conn().IsClosed() && !errors.Is(ctx.Err(), context.Canceled):
		p.Reset()
	}
	return &message.Failure{Reason: p.reason, Err: err}
}
