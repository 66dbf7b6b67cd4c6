package flows

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"

	"sluice/message"
)

// A stream is processed in chunks. A chunk ends at the first of these limits that it reaches.
const (
	// chunkRecordsPerWorker makes the wait for the slowest record of a chunk a small part of the chunk's time.
	chunkRecordsPerWorker = 64
	maxChunkRecords       = 4096
	maxChunkSourceBytes   = 1 << 20
)

const (
	// parsedSizeFactor estimates the memory of a parsed record from the size of its source text.
	parsedSizeFactor = 10
	// maxDryRunRecords keeps a dry run from reading the whole of a large file.
	maxDryRunRecords = 10
)

// RecordLoop is Loop for the steps that Run.Records runs, whose results are not collected.
func (c *Compiler) RecordLoop(label string, steps Steps) []*Step {
	resultUsed := c.current.resultUsed
	c.current.resultUsed = false
	compiled := c.Loop(label, steps)
	c.current.resultUsed = resultUsed
	return compiled
}

// Records runs steps once for each record, at most concurrency at a time, and returns the number of records. Each
// record has its own MaxSteps and MaxResultBytes, and restarts the run's timeout when it ends. If records yields an
// error, the records before it are processed first.
func (r *Run) Records(
	ctx context.Context, steps []*Step, records iter.Seq2[message.Record, error], concurrency int,
) (recordCount int, err error) {
	var chunk []message.Record
	sourceBytes := 0
	var dropSecrets func()
	progress := r.newRecordProgress(steps)
	flushChunk := func() error {
		if dropSecrets == nil && r.canDropSecrets() {
			dropSecrets = r.scope.Secrets.Checkpoint()
		}
		err := r.runChunk(ctx, steps, progress, chunk, recordCount, concurrency, sourceBytes)
		if dropSecrets != nil && err == nil {
			dropSecrets()
		}
		recordCount += len(chunk)
		clear(chunk)
		chunk, sourceBytes = chunk[:0], 0
		return err
	}
	var readErr error
	for record, err := range records {
		if readErr = err; err != nil {
			break
		}
		if r.IsDryRun() && recordCount+len(chunk) == maxDryRunRecords {
			r.RecordDryRunEffect(fmt.Sprintf("the records after the first %d", maxDryRunRecords))
			break
		}
		chunk = append(chunk, record)
		sourceBytes += record.Size
		if len(chunk) < min(chunkRecordsPerWorker*concurrency, maxChunkRecords) && sourceBytes < maxChunkSourceBytes {
			continue
		}
		if err := flushChunk(); err != nil {
			return 0, err
		}
	}
	if ctx.Err() != nil {
		// The timeout is the cause, whichever error the cancelled read returned.
		return 0, r.checkLimits(ctx)
	}
	if err := flushChunk(); err != nil {
		return 0, err
	}
	return recordCount, readErr
}

// canDropSecrets reports whether the values that a record computes from secrets, such as an HMAC, need no masking
// after it has succeeded. They would otherwise take memory for every record. They are still needed if the run's
// record or a flow test keeps results, and cannot be told apart from those of a concurrent branch.
func (r *Run) canDropSecrets() bool {
	x := r.execution
	if r.scope.Secrets == nil || x.Mocks != nil || x.extraWorkerCount.Load() > 0 {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.record == nil || len(x.record.Steps) == maxRecordedSteps
}

func (r *Run) runChunk(
	ctx context.Context, steps []*Step, progress *recordProgress, chunk []message.Record,
	firstIndex, concurrency, sourceBytes int,
) error {
	if len(chunk) == 0 {
		return nil
	}
	defer r.releaseMemorySince(r.reservedBytes)
	if err := r.ReserveMemory(ctx, int64(sourceBytes)*parsedSizeFactor); err != nil {
		return err
	}
	r.timeout.restartRunTimeout()
	var isStopped atomic.Bool
	return r.fanOut(ctx, len(chunk), concurrency, func(ctx context.Context, offset int) error {
		if isStopped.Load() {
			return nil
		}
		record, index := &chunk[offset], firstIndex+offset
		if err := r.runRecord(ctx, steps, progress, record, index); err != nil {
			isStopped.Store(true)
			return fmt.Errorf("%s: %w", record.FormatPosition(index), err)
		}
		r.timeout.restartRunTimeout()
		return nil
	})
}

func (r *Run) runRecord(
	ctx context.Context, steps []*Step, progress *recordProgress, record *message.Record, index int,
) error {
	outer := *r
	if progress != nil {
		if progress.wasCompleted(index, record.Checksum) {
			return nil
		}
		outer.sentKeys = new([]string)
	}
	outer.recordCounters = new(limitCounters)
	outer.isForecast = false
	outer.dryRunEffect = ""
	// A redelivery may download a different file. If a changed record kept the ids of the one that had its index,
	// duplicate detection would drop it.
	outer.callPath += strconv.FormatUint(uint64(record.Checksum), 16) + "@"
	_, err := outer.runItem(ctx, steps, record.Value, index)
	if err == nil && progress != nil {
		progress.markCompleted(index, record.Checksum, *outer.sentKeys)
	}
	return err
}

// runSubject is the timeoutError.subject of the trigger's timeout.
const runSubject = "the run"

// restartRunTimeout gives the run its whole timeout again. The timeouts of steps do not change.
func (t *pausableTimeout) restartRunTimeout() {
	t.updateAll(func(t *pausableTimeout) {
		switch {
		case t.cause.subject != runSubject:
		case t.pauseCount > 0:
			t.timeLeft = t.cause.limit
		default:
			t.expiresAt = t.clock.Now().Add(t.cause.limit)
			t.timer.Reset(t.cause.limit)
		}
	})
}
