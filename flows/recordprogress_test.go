package flows_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"sluice/flows"
	"sluice/flows/circuit"
	"sluice/message"
	"sluice/triggers"
)

// unlimitedSlot makes a job restartable.
type unlimitedSlot struct{}

func (unlimitedSlot) Release(bool)                 {}
func (unlimitedSlot) Acquire(context.Context) bool { return true }
func (unlimitedSlot) Park(error) func()            { return func() {} }

const (
	postItemOnce = `{id: post, http: {connection: crm, method: POST, path: '/${{ item }}'}, retry: 1}`
	// The custom step interrupts the run between a record's request and the use of its response.
	recordSteps = postItemOnce + `, custom, {send: {queue: out, body: '${{ item }} ${{ steps.post.body.tier }}'}}`
)

// splitDelivery is one delivery whose runs can be interrupted.
type splitDelivery struct {
	fakeConnection
	job *triggers.Job
}

func newSplitDelivery() *splitDelivery {
	d := &splitDelivery{job: newJob(1, "")}
	d.job.Slot = unlimitedSlot{}
	return d
}

// run loads a flow and runs it on the numbers in items. Its custom step interrupts the run at the item interruptAt and
// at every later item. A concurrent worker could otherwise complete the item that is to interrupt the next run.
func (d *splitDelivery) run(t *testing.T, steps string, items []int, interruptAt int) {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	interruptsRun := map[string]bool{}
	if firstIndex := slices.Index(items, interruptAt); firstIndex >= 0 {
		for _, item := range items[firstIndex:] {
			interruptsRun[fmt.Sprint(item)] = true
		}
	}
	flow := loadFlow(t, steps, newCustomKind(func(_ context.Context, run *flows.Run) (any, error) {
		if item := cmp.Or(run.Scope().Input, run.Scope().Item); interruptsRun[fmt.Sprint(item)] {
			interrupt()
		}
		return nil, ctx.Err()
	}))
	d.job.Message.Body = []byte(strings.ReplaceAll(fmt.Sprint(items), " ", ","))
	want := message.Complete
	if interruptAt >= 0 {
		want = message.Release
	}
	runtime := d.runtime()
	group := circuit.NewGroup("crm", slog.New(slog.DiscardHandler))
	runtime.Circuits = map[string]*circuit.Group{"bus": group, "crm": group}
	if outcome := flow.Handler(runtime)(ctx, d.job); outcome.Action != want {
		t.Fatalf("got the outcome %+v with interruptAt=%d, want %s", outcome, interruptAt, want)
	}
}

func (d *splitDelivery) formatPaths() string {
	var paths strings.Builder
	for _, request := range d.requests {
		paths.WriteString(request.Path)
	}
	return paths.String()
}

func TestRetryOneInASplitKeepsNoCompletedResponse(t *testing.T) {
	const recordCount = 1000
	items := make([]int, recordCount)
	for index := range items {
		items[index] = index
	}
	for name, steps := range map[string]string{
		"in order":   "steps: [split: {value: '${{ body }}', steps: [" + recordSteps + "]}]",
		"concurrent": "steps: [split: {value: '${{ body }}', concurrency: 8, steps: [" + recordSteps + "]}]",
		"nested": "steps: [split: {value: '${{ body }}', steps: [split: {value: ['${{ item }}'], steps: [" +
			recordSteps + "]}]}]",
		"called": "steps: [split: {value: '${{ body }}', steps: [call: {flow: post, input: '${{ item }}'}]}]\n" +
			"-- flows/post.yaml --\nsteps: [" + strings.ReplaceAll(recordSteps, "item", "input") + "]",
	} {
		t.Run(name, func(t *testing.T) {
			d := newSplitDelivery()
			for _, interruptAt := range []int{0, 300, 300, 301, 999, -1} {
				d.run(t, steps, items, interruptAt)
				// Each interruption can leave the responses of the records in progress.
				if entryCount := len(d.job.SentOnce); entryCount > 50 {
					t.Fatalf("got %d entries after the interruption at %d", entryCount, interruptAt)
				}
			}
			requestCounts, isSent := map[string]int{}, map[string]bool{}
			for _, request := range d.requests {
				requestCounts[request.Path]++
			}
			for _, m := range d.sent {
				isSent[string(m.Body)] = true
			}
			for _, item := range items {
				if count := requestCounts[fmt.Sprint("/", item)]; count != 1 || !isSent[fmt.Sprint(item, " gold")] {
					t.Fatalf("record %d made %d requests, or did not send its response", item, count)
				}
			}
		})
	}
}

func TestARestartedSplitRunsTheRecordsThatChanged(t *testing.T) {
	const steps = "steps: [split: {value: '${{ body }}', steps: [" + recordSteps + "]}]"
	d := newSplitDelivery()
	d.run(t, steps, []int{1, 2, 3, 4}, 3)
	d.run(t, steps, []int{1, 7, 3, 4}, 4)
	d.run(t, steps, []int{1, 2, 3, 4}, 4)
	d.run(t, steps, []int{1, 7, 3, 4}, -1)
	if got, want := d.formatPaths(), "/1/2/3/7/4"; got != want {
		t.Errorf("requested %s, want %s", got, want)
	}
}

func TestAReloadThatMovesASplitRepeatsAndSkipsNothing(t *testing.T) {
	const split = "split: {value: '${{ body }}', steps: [" + recordSteps + "]}"
	const inserted = "split: {value: '${{ body }}', steps: " +
		"[{http: {connection: crm, method: POST, path: '/new${{ item }}'}, retry: 1}]}"
	d := newSplitDelivery()
	d.run(t, "steps: ["+split+"]", []int{1, 2, 3}, 2)
	d.run(t, "steps: ["+inserted+", "+split+"]", []int{1, 2, 3}, -1)
	if got, want := d.formatPaths(), "/1/2/new1/new2/new3/3"; got != want {
		t.Errorf("requested %s, want %s", got, want)
	}
}

func TestAReloadThatMergesTwoSplitsSkipsNoRequest(t *testing.T) {
	const firstStep = "{id: first, http: {connection: crm, method: POST, path: '/first${{ item }}'}, retry: 1}"
	formatSplit := func(steps string) string { return "split: {value: '${{ body }}', steps: [" + steps + "]}" }
	d := newSplitDelivery()
	d.run(t, "steps: ["+formatSplit(firstStep)+", "+formatSplit(recordSteps)+"]", []int{1, 2, 3}, 2)
	d.run(t, "steps: ["+formatSplit(recordSteps+", "+firstStep)+"]", []int{1, 2, 3}, -1)
	if got := d.formatPaths(); !strings.Contains(got, "/1/2/") || strings.Count(got, "/3") != 1 {
		t.Errorf("requested %s, want each of /1, /2 and /3 once", got)
	}
}
