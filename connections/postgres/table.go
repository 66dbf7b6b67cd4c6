package postgres

import (
	_ "embed"
	"errors"
	"time"

	"sluice/connections"
	"sluice/internal/batch"
)

//go:embed table.sql
var createTableSQL string

var queueTableFormat = tableFormat{
	createSQL: createTableSQL, version: 1, comment: "Sluice queues, version %d", nameSetting: "queueTable",
}

const (
	maxBatch = 512
	// callTimeout limits each round trip, so that an unresponsive server is detected.
	callTimeout = 10 * time.Second
)

// queueTable is the table that holds the queues. A queue is a value in its queue column, so
// every queue exists.
type queueTable struct {
	connections.UnimplementedBroker
	*versionedTable
	lockDuration     time.Duration
	maxDeliveryCount int

	listener    *listener
	sends       *batch.Batcher[*row, struct{}]
	completions *batch.Batcher[*lock, struct{}]
	updates     *batch.Batcher[rowUpdate, struct{}]
}

func newQueueTable(s *Settings, pool pool) *queueTable {
	q := &queueTable{
		versionedTable:   newVersionedTable(queueTableFormat, s.QueueTable, pool),
		lockDuration:     s.LockDuration,
		maxDeliveryCount: s.MaxDeliveryCount,
	}
	q.listener = newListener(q)
	q.sends = batch.New(batch.Options[*row]{
		MaxCount:  maxBatch,
		MaxWeight: 4 << 20,
		Weight:    (*row).size,
		Timeout:   3 * callTimeout,
	}, q.insertRows)
	q.completions = batch.New(batch.Options[*lock]{MaxCount: maxBatch, Timeout: callTimeout}, q.deleteRows)
	q.updates = batch.New(batch.Options[rowUpdate]{MaxCount: maxBatch, Timeout: callTimeout}, q.updateRows)
	return q
}

func (q *queueTable) stopWorkers() {
	q.sends.Close()
	q.completions.Close()
	q.updates.Close()
}

func checkSource(source connections.Source) error {
	switch {
	case source.Topic != "":
		return errNoTopics
	case source.Selector != "":
		return errors.New("PostgreSQL queues cannot apply a selector")
	}
	return checkText("the queue's name", source.Queue, 1, maxQueueName)
}

var errNoTopics = errors.New("PostgreSQL has queues but no topics")
