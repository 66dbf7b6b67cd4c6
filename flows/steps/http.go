package steps

import (
	"context"
	"net/http"
	"slices"
	"time"

	"sluice/connections"
	"sluice/flows"
	"sluice/message"
	"sluice/schema"
)

// httpResultFields are the fields of the step's result, and of response in its conditions.
var httpResultFields = []string{"status", "headers", "body"}

// HTTP is the http step.
func HTTP() flows.Kind {
	return flows.Kind{
		Name:   "http",
		Doc:    "Sends a request through an http connection.",
		Result: "`status`, `headers` (names in lower case) and `body`",
		Fields: httpResultFields,
		New:    func() flows.StepConfig { return &httpStep{} },
	}
}

type httpStep struct {
	Request        httpRequestFields `yaml:",inline"`
	Expect         []statusRange     `yaml:"expect" default:"2xx" doc:"The statuses that count as success, such as [2xx, 404]."`
	PermanentWhen  responseCondition `yaml:"permanentWhen" doc:"The step fails with a permanent error if this is true of response, whatever its status."`
	TransientWhen  responseCondition `yaml:"transientWhen" doc:"The step fails with a transient error if this is true of response, and permanentWhen is not."`
	ResponseFormat contentFormat     `yaml:"responseFormat" enum:"json,xml,text,bytes" doc:"How to read the body of a 2xx response. By default, as its content type says."`
	ResponseSchema string            `yaml:"responseSchema" doc:"A JSON Schema file that the body of a 2xx response must meet. It also gives XML its lists and types."`
	Cache          time.Duration     `yaml:"cache" min:"0s" doc:"How long the response to a GET is reused for the same URL and headers. Concurrent runs share one request."`
}

// httpCall is a compiled http step.
type httpCall struct {
	*httpRequestBuilder
	config         *httpStep
	responseSchema *schema.Schema
	// readsEveryBody is false if only the status of a successful response matters.
	readsEveryBody bool
}

func (s *httpStep) Compile(c *flows.Compiler) flows.Action {
	node := s.Request.Node
	checksBody := s.PermanentWhen.IsSet() || s.TransientWhen.IsSet() || s.ResponseSchema != "" ||
		s.ResponseFormat != detectedContent
	call := &httpCall{
		httpRequestBuilder: s.Request.compile(c),
		config:             s,
		responseSchema:     c.Schema(s.ResponseSchema, node.At("responseSchema")),
		readsEveryBody:     c.ResultUsed() || checksBody,
	}
	c.SetEndpoint(call.connection, call.endpoint)
	if len(s.Expect) == 0 && node.Get("expect") != nil {
		c.Report.Errorf(node.At("expect"), "invalid-setting", "expect is empty, so every status would fail").
			Fixf("remove it, or add 2xx")
	} else if len(s.Expect) > 0 && !slices.ContainsFunc(s.Expect, statusRange.isSuccess) {
		c.Report.Warnf(node.At("expect"), "doubtful",
			"expect lists every status that counts as success, so 200 will fail").Fixf("add 2xx to the list")
	}
	if s.Cache == 0 {
		return call.run
	}
	if call.method != http.MethodGet {
		c.Report.Errorf(node.Key("cache"), "invalid-setting", "cache applies only to GET, not to %s", call.method).
			Fixf("remove cache")
	}
	return c.WrapRequests(call.runCached)
}

func (h *httpCall) run(ctx context.Context, run *flows.Run) (any, error) {
	request, err := h.buildRequest(ctx, run)
	if err != nil {
		return nil, err
	}
	if h.skipInDryRun(run, request) {
		return newParsedResponse(&connections.HTTPResponse{Status: http.StatusOK}, detectedContent, nil).result, nil
	}
	request.ReserveMemory = func(size int64) error { return run.ReserveMemory(ctx, size) }
	response, err := h.send(ctx, run, request)
	if err != nil {
		return nil, err
	}
	if !h.readsEveryBody && !run.IsDryRun() && h.isExpected(response.Status) {
		return message.ObjectOf("status", int64(response.Status)), nil
	}
	if err := run.ReserveMemoryToParse(ctx, response.Body); err != nil {
		return nil, err
	}
	parsed := h.parseResponse(response)
	return parsed.result, h.classifyResponse(run, request, parsed)
}

func (h *httpCall) isExpected(status int) bool {
	return slices.ContainsFunc(h.config.Expect, func(r statusRange) bool { return r.contains(status) })
}
