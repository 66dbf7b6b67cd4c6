package cli

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minHeapGoal is the smallest heap size, in bytes, that triggers a collection. With Go's minimum of 4 MB, a small heap
// is collected so often that it costs about a sixth of the CPU time.
const minHeapGoal = 40 << 20

// maxGrowthReduction is how many bytes less than Go's default a heap may grow between collections. A heap always grows
// by at least this much, or else by the default. It lowers the peak of a medium heap, such as that of a hundred open
// Service Bus sessions, and makes no difference to a large one.
const maxGrowthReduction = 16 << 20

// While collections take more than maxGCShare of the machine's CPU time, as they do for a busy flow with batches, the
// heap may grow by up to maxBusyGrowth bytes between them.
const (
	maxGCShare    = 0.12
	maxBusyGrowth = 64 << 20
)

// gcPercentStep is the unit of GOGC, because each change of it causes a stop-the-world pause.
const gcPercentStep = 20

// gcMetrics is the state of the garbage collector at the end of its last collection.
type gcMetrics struct {
	liveBytes, rootBytes uint64
	// markSeconds and availableSeconds are the total CPU time of collections, and that which GOMAXPROCS allows.
	markSeconds, availableSeconds float64
}

func readGCMetrics() gcMetrics {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"},
		{Name: "/cpu/classes/gc/mark/assist:cpu-seconds"}, {Name: "/cpu/classes/gc/mark/dedicated:cpu-seconds"},
		{Name: "/cpu/classes/total:cpu-seconds"},
	}
	metrics.Read(samples)
	return gcMetrics{
		liveBytes:        samples[0].Value.Uint64(),
		rootBytes:        samples[1].Value.Uint64() + samples[2].Value.Uint64(),
		markSeconds:      samples[3].Value.Float64() + samples[4].Value.Float64(),
		availableSeconds: samples[5].Value.Float64(),
	}
}

// tuneGC adjusts the garbage collector after each collection, until ctx is done. It lets a small or busy heap grow
// further than Go would, and keeps the heap within getMemoryLimit, which a reload may change. It does not override GOGC
// or GOMEMLIMIT if they are set.
func tuneGC(ctx context.Context, getMemoryLimit func() int64) {
	isPercentFixed, isLimitFixed := os.Getenv("GOGC") != "", os.Getenv("GOMEMLIMIT") != ""
	var memoryLimit int64
	var previous gcMetrics
	collected := make(chan struct{}, 1)
	for percent := 0; ctx.Err() == nil; {
		if limit := getMemoryLimit(); limit != memoryLimit && !isLimitFixed {
			memoryLimit = limit
			// The other 20% is for the program's own pages, and for the heap's overshoot.
			debug.SetMemoryLimit(limit / 10 * 8)
		}
		current := readGCMetrics()
		desired := max(
			computeGCPercent(current.liveBytes, current.rootBytes), computeBusyGCPercent(percent, previous, current))
		previous = current
		if desired != percent && !isPercentFixed {
			percent = desired
			debug.SetGCPercent(percent)
		}
		// The cleanup of an unreachable object runs after the next collection, which signals that collection.
		runtime.AddCleanup(new(*int), func(c chan struct{}) { c <- struct{}{} }, collected)
		select {
		case <-collected:
		case <-ctx.Done():
		}
	}
}

// computeGCPercent returns the GOGC at which the heap reaches minHeapGoal or, if that gives more, grows by Go's default
// less at most maxGrowthReduction.
func computeGCPercent(live, roots uint64) int {
	const minPercent, step, goMinHeapGoal = 60, gcPercentStep, 4 << 20
	if live+maxGrowthReduction > minHeapGoal {
		growth := max(live-maxGrowthReduction, maxGrowthReduction)
		return int((100*growth/live + step/2) / step * step)
	}
	percent := 100 * (minHeapGoal - live) / max(live+roots, 1)
	return int(min(max(percent/step*step, minPercent), 100*minHeapGoal/goMinHeapGoal))
}

// computeBusyGCPercent returns the GOGC at which collections take maxGCShare, or else allow maxBusyGrowth. The
// parameter percent is the GOGC that was in force between the two measurements.
func computeBusyGCPercent(percent int, previous, current gcMetrics) int {
	availableSeconds := current.availableSeconds - previous.availableSeconds
	if availableSeconds <= 0 {
		return percent
	}
	share := (current.markSeconds - previous.markSeconds) / availableSeconds
	maxPercent := 100 * maxBusyGrowth / max(current.liveBytes+current.rootBytes, 1)
	return min(int(float64(percent)*share/maxGCShare), int(maxPercent)) / gcPercentStep * gcPercentStep
}
