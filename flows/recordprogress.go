package flows

import (
	"slices"

	"sluice/triggers"
)

// recordProgress keeps `retry: 1` from taking memory for the response of every record of a split. When a record has
// completed, its entries in Job.SentOnce are replaced by its checksum, and a restarted run skips the whole record.
type recordProgress struct {
	execution *execution
	// keys are those under which Job.SentOnce holds completed: one for each step that may send a request once. A reload
	// can move or replace the split, so its own path would not identify the requests.
	keys []string
	// earlier is what an interrupted run of this delivery completed. It is read-only, and may be nil.
	earlier *completedRecords
	// completed is nil until this run adds to earlier. It is guarded by execution.mu.
	completed *completedRecords
	// outerKeys is the Run.sentKeys of the record that contains the split, or nil.
	outerKeys *[]string
}

// completedRecords is a set of records, in five bytes for each. A restarted run may download a different file, so an
// index alone does not identify a record.
type completedRecords struct {
	isCompleted []bool
	checksums   []uint32
}

func (c *completedRecords) hasIndex(index int) bool {
	return c != nil && index < len(c.isCompleted) && c.isCompleted[index]
}

func (c *completedRecords) add(index int, checksum uint32) {
	if missingCount := index + 1 - len(c.checksums); missingCount > 0 {
		c.isCompleted = append(c.isCompleted, make([]bool, missingCount)...)
		c.checksums = append(c.checksums, make([]uint32, missingCount)...)
	}
	c.isCompleted[index], c.checksums[index] = true, checksum
}

// newRecordProgress returns nil if steps send no request once, or if the run cannot restart. It also does so in a
// batch, whose halves must run the records for their own messages.
func (r *Run) newRecordProgress(steps []*Step) *recordProgress {
	x := r.execution
	if x.job.Slot == nil || len(x.job.Batch) > 0 {
		return nil
	}
	keys := r.appendProgressKeys(nil, steps)
	if len(keys) == 0 {
		return nil
	}
	progress := &recordProgress{execution: x, keys: keys, outerKeys: r.sentKeys}
	for _, key := range keys {
		// The keys have different sets if a reload has merged two splits. Only the shorter set completed both.
		earlier, found := x.sentEarlier[key].Result.(*completedRecords)
		if found && (progress.earlier == nil || len(earlier.checksums) < len(progress.earlier.checksums)) {
			progress.earlier = earlier
		}
	}
	return progress
}

func (r *Run) appendProgressKeys(keys []string, steps []*Step) []string {
	const prefix = "records\x00"
	for _, step := range steps {
		if step.sendsOnce() {
			keys = append(keys, prefix+r.formatRequestKey(step))
		} else if step.callee != nil && step.callee.hasSendOnceStep() {
			keys = append(keys, prefix+r.callPath+step.Path+">"+step.callee.Name)
		}
		for _, branch := range step.Branches {
			keys = r.appendProgressKeys(keys, branch.Steps)
		}
	}
	return keys
}

func (f *Flow) hasSendOnceStep() bool {
	for step := range f.AllSteps() {
		if step.sendsOnce() {
			return true
		}
	}
	return false
}

// wasCompleted reports whether an interrupted run of this delivery completed the record.
func (p *recordProgress) wasCompleted(index int, checksum uint32) bool {
	return p.earlier.hasIndex(index) && p.earlier.checksums[index] == checksum
}

// markCompleted replaces the entries of Job.SentOnce that a record has added, whose keys are sentKeys.
func (p *recordProgress) markCompleted(index int, checksum uint32, sentKeys []string) {
	x := p.execution
	x.mu.Lock()
	defer x.mu.Unlock()
	// A skipped record would not resume its deferred messages, and each index has room for one checksum.
	if len(sentKeys) == 0 || len(x.resume) > 0 || p.earlier.hasIndex(index) {
		return
	}
	if p.completed == nil {
		p.storeCompleted()
	}
	p.completed.add(index, checksum)
	for _, key := range sentKeys {
		delete(x.job.SentOnce, key)
	}
}

// storeCompleted adds a copy of earlier to Job.SentOnce. The caller holds execution.mu.
func (p *recordProgress) storeCompleted() {
	p.completed = &completedRecords{}
	if p.earlier != nil {
		p.completed.isCompleted = slices.Clone(p.earlier.isCompleted)
		p.completed.checksums = slices.Clone(p.earlier.checksums)
	}
	for _, key := range p.keys {
		p.execution.storeSentOnce(key, triggers.SentRequest{Result: p.completed}, p.outerKeys)
	}
}
