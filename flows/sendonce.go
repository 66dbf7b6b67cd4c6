package flows

import (
	"context"
	"strings"

	"sluice/message"
	"sluice/triggers"
)

// attemptOnce is attempt for a step that calls an endpoint. With `retry: 1`, it keeps the response in the job.
// A run that restarts after a pause, a reload or the bisection of its batch is still the same delivery, and gets that
// response instead of a second request.
func (r *Run) attemptOnce(ctx context.Context, step *Step, limit attemptLimit) (any, error) {
	x := r.execution
	if step.retry.Attempts != 1 || x.job.Slot == nil && len(x.job.Batch) == 0 {
		return r.attempt(ctx, step, limit)
	}
	if sent, found := r.findEarlierRequest(step); found {
		return sent.Result, sent.Err
	}
	result, err := r.attempt(ctx, step, limit)
	if err != nil {
		// The halves of a batch that the endpoint has rejected are new requests.
		if failure := message.Classify(err); failure.Unreachable || failure.Permanent && r.isBatchRequest() {
			return result, err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.storeSentOnce(r.formatRequestKey(step), triggers.SentRequest{Result: result, Err: err}, r.sentKeys)
	return result, err
}

// storeSentOnce adds an entry to Job.SentOnce, and its key to sentKeys unless that is nil. The caller holds x.mu.
func (x *execution) storeSentOnce(key string, sent triggers.SentRequest, sentKeys *[]string) {
	if x.job.SentOnce == nil {
		x.job.SentOnce = map[string]triggers.SentRequest{}
	}
	x.job.SentOnce[key] = sent
	if sentKeys != nil {
		*sentKeys = append(*sentKeys, key)
	}
}

func (s *Step) sendsOnce() bool { return s.endpoint != nil && s.retry.Attempts == 1 }

// findEarlierRequest returns the request that an interrupted run of this delivery sent for a `retry: 1` step.
func (r *Run) findEarlierRequest(step *Step) (sent triggers.SentRequest, found bool) {
	if len(r.execution.sentEarlier) == 0 || !step.sendsOnce() {
		return sent, false
	}
	sent, found = r.execution.sentEarlier[r.formatRequestKey(step)]
	return sent, found
}

func (r *Run) formatRequestKey(step *Step) string {
	return strings.Join([]string{r.callPath, step.Path, step.endpoint.connection, step.endpoint.name}, "\x00")
}
