package web

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"

	"sluice/app"
	"sluice/app/edit"
	"sluice/flows"
	"sluice/message"
	"sluice/triggers"
)

// The states of a flow in addition to those in triggers.State.
const (
	statePaused = "paused"
	stateCalled = "called"
)

type flowView struct {
	Name        string `json:"name"`
	File        string `json:"file"`
	Description string `json:"description,omitempty"`
	State       string `json:"state"`
	Paused      bool   `json:"paused"`
	Problem     string `json:"problem,omitempty"`
	// Limit names the limit that keeps the flow from receiving, if any.
	Limit triggers.Limit `json:"limit,omitempty"`

	// Entity and Label describe a trigger of any type. The next four fields are set for one that reads a queue.
	Entity      string `json:"source,omitempty"`
	Label       string `json:"-"`
	Connection  string `json:"connection,omitempty"`
	Queue       string `json:"queue,omitempty"`
	DeadLetters bool   `json:"readsDeadLetters,omitempty"`
	ReceiveMode string `json:"receiveMode,omitempty"`
	Concurrency int    `json:"concurrency,omitempty"`
	Pool        string `json:"pool,omitempty"`
	// IsConcurrencyAuto means that Concurrency is the current limit of concurrency: auto.
	IsConcurrencyAuto bool `json:"autoConcurrency,omitempty"`
	BatchSize         int  `json:"batchSize,omitempty"`

	Running      int     `json:"running"`
	InFlight     int     `json:"inHand"`
	Sessions     int     `json:"sessions"`
	Parked       int     `json:"parked"`
	Delayed      int     `json:"delayed"`
	Completed    uint64  `json:"completed"`
	Abandoned    uint64  `json:"abandoned"`
	Deferred     uint64  `json:"deferred"`
	DeadLettered uint64  `json:"deadLettered"`
	Failures     uint64  `json:"failures"`
	LocksLost    uint64  `json:"locksLost"`
	Reconnects   uint64  `json:"reconnects"`
	Rate         float64 `json:"perSecond"`
	RunTime      float64 `json:"meanRunSeconds"`
	// NextRunAt and CanRunManually are set for a flow with a schedule.
	NextRunAt      time.Time `json:"nextRunAt,omitzero"`
	CanRunManually bool      `json:"-"`
	// Responses counts the responses of an HttpReceiver by status.
	Responses map[int]uint64 `json:"responses,omitempty"`
	// DeadLetterDepth is nil while the number of messages in the dead-letter queue is not known.
	DeadLetterDepth *int64 `json:"deadLetterDepth,omitempty"`

	samples []sample
}

// HasTrigger reports whether the flow receives messages itself.
func (f flowView) HasTrigger() bool { return f.State != stateCalled }

// Depth returns DeadLetterDepth, which must not be nil.
func (f flowView) Depth() int64 { return *f.DeadLetterDepth }

// Sparkline returns the SVG points of the flow's rate over the last minute.
func (f flowView) Sparkline() string { return formatSparkline(f.samples) }

// Chart returns the SVG paths for all of the flow's samples.
func (f flowView) Chart() chart { return newChart(f.samples) }

// IsUnhealthy reports whether a failure stops or slows the flow.
func (f flowView) IsUnhealthy() bool {
	state := triggers.State(f.State)
	return state == triggers.Reconnecting || state == triggers.Outage || state == triggers.Degraded
}

func (s *Server) viewFlow(c *gin.Context, flow *app.Flow) flowView {
	v := flowView{
		Name:        flow.Name,
		File:        flow.File,
		Description: s.app.RedactData(flow.Compiled.Description),
		State:       stateCalled,
	}
	status, ok := s.app.Flow(flow.Name)
	if !ok || flow.Trigger == nil {
		return v
	}
	t, stats := flow.Trigger, &status.Stats
	v.State = string(stats.State)
	v.Paused = status.Paused
	v.Problem = s.app.Redact(stats.Problem)
	if stats.State != triggers.Reconnecting {
		v.Problem = filterFailureText(c, v.Problem) // It is the failure of a run.
	}
	if status.Paused && stats.State == triggers.Stopped {
		v.State = statePaused
	}
	v.Entity, v.Label = s.app.RedactData(t.Entity), t.Label
	v.Concurrency, v.Pool = t.Concurrency, t.Pool
	v.IsConcurrencyAuto, v.BatchSize = t.AdaptsConcurrency, t.BatchSize
	if t.AdaptsConcurrency && stats.ConcurrencyLimit > 0 {
		v.Concurrency = stats.ConcurrencyLimit
	}
	v.NextRunAt, v.CanRunManually = stats.NextRunAt.UTC(), t.Can(triggers.ManualRuns)
	if t.Queue != nil {
		source := *t.Queue
		v.DeadLetters = source.DeadLetters
		source.DeadLetters = false
		v.Connection = t.Broker
		v.Queue = s.app.RedactData(source.Entity())
		v.ReceiveMode = t.Label
	}
	v.Running, v.InFlight, v.Sessions = stats.Running, stats.InFlight, stats.Sessions
	v.Parked, v.Delayed, v.Limit = stats.Parked, stats.Delayed, stats.Limit
	v.Completed, v.Abandoned = stats.Outcomes[message.Complete], stats.Outcomes[message.Abandon]
	v.Deferred = stats.Outcomes[message.Defer]
	deadLetters := s.app.DeadLetterStats(flow.Name)
	v.DeadLettered = deadLetters.Total()
	if deadLetters.HasDepth {
		v.DeadLetterDepth = &deadLetters.Depth
	}
	v.Failures, v.LocksLost, v.Reconnects = stats.Failures, stats.LocksLost, stats.Reconnects
	v.Responses = stats.Responses
	v.samples = s.history.listSamples(flow.Name)
	v.Rate, v.RunTime = computeRecentAverages(v.samples)
	return v
}

func (s *Server) findFlow(c *gin.Context) (*app.Flow, error) {
	if flow := s.app.Current().Flow(c.Param("flow")); flow != nil {
		return flow, nil
	}
	return nil, notFound("flow", c.Param("flow"))
}

func (s *Server) listFlows(c *gin.Context) ([]flowView, error) {
	views := []flowView{}
	for _, flow := range s.app.Current().Flows {
		views = append(views, s.viewFlow(c, flow))
	}
	return views, nil
}

type stepView struct {
	Path     string       `json:"path"`
	ID       string       `json:"id,omitempty"`
	Kind     string       `json:"kind"`
	Summary  string       `json:"summary,omitempty"`
	If       string       `json:"if,omitempty"`
	Line     int          `json:"line"`
	Branches []branchView `json:"branches,omitempty"`
}

type branchView struct {
	Label string     `json:"label"`
	Steps []stepView `json:"steps"`
}

func (s *Server) viewSteps(steps []*flows.Step) []stepView {
	views := make([]stepView, len(steps))
	for i, step := range steps {
		views[i] = stepView{
			Path:    step.Path,
			ID:      step.ID,
			Kind:    step.Kind,
			Summary: s.app.RedactData(step.Summary),
			If:      s.app.RedactData(step.If),
			Line:    step.Line,
		}
		for _, branch := range step.Branches {
			views[i].Branches = append(
				views[i].Branches, branchView{s.app.RedactData(branch.Label), s.viewSteps(branch.Steps)},
			)
		}
	}
	return views
}

type flowDetail struct {
	flowView
	Steps   []stepView `json:"steps"`
	OnError []stepView `json:"onError"`
}

func (s *Server) viewFlowDetail(c *gin.Context, flow *app.Flow) flowDetail {
	return flowDetail{s.viewFlow(c, flow), s.viewSteps(flow.Compiled.Steps), s.viewSteps(flow.Compiled.OnError)}
}

func (s *Server) showFlow(c *gin.Context) (flowDetail, error) {
	flow, err := s.findFlow(c)
	if err != nil {
		return flowDetail{}, err
	}
	return s.viewFlowDetail(c, flow), nil
}

func (s *Server) pauseFlow(c *gin.Context) (flowDetail, error) {
	if err := s.app.Pause(c.Param("flow")); err != nil {
		return flowDetail{}, err
	}
	return s.showFlow(c)
}

func (s *Server) resumeFlow(c *gin.Context) (flowDetail, error) {
	if err := s.app.Resume(c.Param("flow")); err != nil {
		return flowDetail{}, err
	}
	return s.showFlow(c)
}

// runFlow responds when the run has begun, since it may last longer than any client waits.
func (s *Server) runFlow(c *gin.Context) (flowDetail, error) {
	switch err := s.app.StartManualRun(c.Param("flow")); {
	case errors.Is(err, triggers.ErrRunInProgress), errors.Is(err, app.ErrNotRunning):
		return flowDetail{}, &apiError{status: http.StatusConflict, Code: "busy", Text: err.Error()}
	case errors.Is(err, app.ErrNoManualRuns):
		return flowDetail{}, badRequest("%v", err)
	case err != nil:
		return flowDetail{}, err
	}
	c.Status(http.StatusAccepted)
	return s.showFlow(c)
}

func (s *Server) showTrigger(c *gin.Context) (edit.Form, error) {
	flow, err := s.findFlow(c)
	if err != nil || flow.Trigger == nil {
		return edit.Form{}, notFound("flow with a trigger", c.Param("flow"))
	}
	return s.editor.Trigger(flow)
}

func (s *Server) saveTrigger(c *gin.Context) (edit.Form, error) {
	change, err := decode[edit.Change](c)
	if err == nil {
		err = s.getEditor(c).SaveTrigger(c.Param("flow"), change)
	}
	if err != nil {
		return edit.Form{}, err
	}
	return s.showTrigger(c)
}

func (s *Server) listRuns(c *gin.Context) (runList, error) {
	flow, err := s.findFlow(c)
	if err != nil {
		return runList{}, err
	}
	return filterRuns(c, s.listRecentRuns(c, flow.Name)), nil
}

func (s *Server) setBodyRecording(c *gin.Context) (runList, error) {
	request, err := decode[struct {
		Bodies bool `json:"bodies"`
	}](c)
	if err != nil {
		return runList{}, err
	}
	s.options.Runs.setBodyRecording(c.Param("flow"), request.Bodies)
	return s.listRuns(c)
}

type flowsPage struct {
	statusView
	Flows                []flowView
	Triggered, Receiving int
	Rate                 float64
	Running              int
	DeadLettered         uint64
}

func (s *Server) flowsPage(c *gin.Context) (layoutData, error) {
	var page flowsPage
	page.statusView, _ = s.showStatus(c)
	page.Flows, _ = s.listFlows(c)
	for _, f := range page.Flows {
		if f.State != stateCalled {
			page.Triggered++
		}
		if f.State == string(triggers.Receiving) {
			page.Receiving++
		}
		page.Rate += f.Rate
		page.Running += f.Running
		page.DeadLettered += f.DeadLettered
	}
	// Unhealthy flows are listed first, so that they are visible without scrolling.
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(page.Flows, func(a, b flowView) int { return rank[a.IsUnhealthy()] - rank[b.IsUnhealthy()] })
	return layoutData{Title: "Flows", Section: "flows", Live: true, Page: page}, nil
}

type flowPage struct {
	flowDetail
	Tab     string
	Runs    runList
	Form    formView
	Schemas []schemaNode
}

func (s *Server) flowPage(tab string) func(*gin.Context) (layoutData, error) {
	return func(c *gin.Context) (layoutData, error) {
		flow, err := s.findFlow(c)
		if err != nil {
			return layoutData{}, err
		}
		page := flowPage{flowDetail: s.viewFlowDetail(c, flow), Tab: tab}
		switch {
		case flow.Trigger == nil:
			page.Tab = "overview"
		case tab == "runs":
			page.Runs = filterRuns(c, s.listRecentRuns(c, flow.Name))
		case tab == "output":
			page.Schemas = s.buildSchemaTrees(flow)
		case tab == "configuration":
			page.Form, err = s.viewTriggerForm(flow)
		}
		return layoutData{Title: flow.Name, Section: "flows", Live: true, Page: page}, err
	}
}
