package steps

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"sluice/connections"
	"sluice/flows"
	"sluice/message"
	"sluice/settings/yamlfile"
)

// Split runs steps for each record of a file, which it reads as a stream.
func Split() flows.Kind {
	return flows.Kind{
		Name: "split",
		Doc: "Runs steps for each record of a file of any size, with `item` and `index` in scope. " +
			"The run's step limit and timeout apply to each record.",
		Result: "`count`, the number of records.",
		Fields: []string{"count"},
		New:    func() flows.StepConfig { return &splitStep{} },
	}
}

type splitStep struct {
	Node        *yamlfile.Node     `yaml:",node"`
	Value       flows.Template     `yaml:"value" doc:"The text or bytes to read, or a list of records."`
	HTTP        *httpRequestFields `yaml:"http" doc:"The request that downloads the file, instead of value."`
	Blob        *blobSource        `yaml:"blob" doc:"The blob to read, instead of value."`
	Reader      recordReader       `yaml:",inline"`
	Concurrency int                `yaml:"concurrency" min:"1" max:"256" doc:"The number of records that run concurrently. 1 keeps their order. By default 256 if the steps only send messages without a session, and otherwise 1."`
	Steps       flows.Steps        `yaml:"steps" required:"true" doc:"The steps for each record."`

	steps []*flows.Step
}

func (s *splitStep) Compile(c *flows.Compiler) flows.Action {
	s.checkSource(c)
	s.Reader.compile(c, s.Node)
	var action flows.Action
	switch {
	case s.HTTP != nil:
		request := s.HTTP.compile(c)
		c.SetEndpoint(request.connection, request.endpoint)
		action = s.compileDownload(c, request.openStream, message.ReasonHTTPError)
	case s.Blob != nil:
		c.SetEndpoint(flows.Connection{Name: s.Blob.Connection}, s.Blob.Address.formatEndpoint("read"))
		action = s.compileDownload(c, s.Blob.compile(c), connections.ReasonStorageError)
	default:
		c.SetSummary(s.Value.Source())
		if value, isConstant := s.Value.Constant(); isConstant && !c.HasDecodeErrors() {
			if _, err := s.selectValueReader(value, ""); err != nil {
				c.Report.Errorf(s.Value.Node, "invalid-value", "value: %v", err)
			}
		}
		action = s.runValue
	}
	s.steps = c.RecordLoop("each record", s.Steps)
	if s.Concurrency == 0 {
		s.Concurrency = 1
		if onlySendsUnordered(s.steps) && !mayUseSession(s.Steps.Node) {
			// The connection batches concurrent sends.
			s.Concurrency = flows.MaxParallelism
		}
	}
	return action
}

func (s *splitStep) checkSource(c *flows.Compiler) {
	sources := s.Node.Only("value", "http", "blob").Entries
	if len(sources) > 1 {
		c.Report.Errorf(sources[1].Key, "invalid-setting", "split has one source, and this one already has %s",
			sources[0].Key.Text)
	} else if !s.Value.IsSet() && s.HTTP == nil && s.Blob == nil && !c.HasDecodeErrors() {
		c.Report.Errorf(c.At(), "missing-key", "split needs a source").Fixf("add one of: value, http, blob")
	}
}

// orderIndependentKinds are the steps that neither depend on the order of records nor load an API or a database.
var orderIndependentKinds = []string{"send", "set", "validate", "log", "switch", "foreach", "parallel", "try", "fail"}

// onlySendsUnordered reports whether steps, with those inside them, are all of the orderIndependentKinds.
func onlySendsUnordered(steps []*flows.Step) bool {
	for _, step := range steps {
		if !slices.Contains(orderIndependentKinds, step.Kind) {
			return false
		}
		for _, branch := range step.Branches {
			if !onlySendsUnordered(branch.Steps) {
				return false
			}
		}
	}
	return true
}

// mayUseSession reports whether a send step under node may give its message a SessionId, which promises order.
func mayUseSession(node *yamlfile.Node) bool {
	if node == nil {
		return false
	}
	if send := node.Get("send"); send != nil {
		properties := send.Get("brokerProperties")
		isSessionID := func(entry yamlfile.Entry) bool { return strings.EqualFold(entry.Key.Text, "SessionId") }
		// A send without a body forwards the session of the incoming message.
		if send.Get("body") == nil || properties.IsScalar() ||
			properties != nil && slices.ContainsFunc(properties.Entries, isSessionID) {
			return true
		}
	}
	return slices.ContainsFunc(node.Items, mayUseSession) ||
		slices.ContainsFunc(node.Entries, func(entry yamlfile.Entry) bool { return mayUseSession(entry.Value) })
}

func (s *splitStep) compileDownload(c *flows.Compiler, open streamOpener, reason string) flows.Action {
	if s.Reader.Format == "" && !c.HasDecodeErrors() {
		c.Report.Errorf(c.At(), "missing-key", "split needs the format of the file").Fixf(addFormatFix)
	}
	return c.WrapRequests(func(ctx context.Context, run *flows.Run) (any, error) {
		file, err := startDownload(ctx, run, open, reason)
		defer file.close()
		if err != nil {
			return nil, err
		}
		if file.stream.hasNoContent {
			return buildSplitResult(0), nil
		}
		return s.runRecords(ctx, run, s.Reader.readRecords(file, file.stream.contentType))
	})
}

func (s *splitStep) runValue(ctx context.Context, run *flows.Run) (any, error) {
	value, err := s.Value.Eval(run.Scope())
	if err != nil {
		return nil, err
	}
	isInput, contentType := matchInput(run, value)
	openRecords, err := s.selectValueReader(value, contentType)
	if err != nil {
		return nil, newFieldError("value", err)
	}
	// The whole value is at hand, so a bad record fails the step before any record has had a side effect.
	for _, err := range openRecords() {
		if err != nil {
			failure := *message.Classify(err)
			failure.IsCausedByInput = isInput
			return nil, &failure
		}
	}
	return s.runRecords(ctx, run, openRecords())
}

// matchInput reports whether value is the bytes or the text of the run's message. It returns the message's content type
// only for the bytes, because the text is already decoded.
func matchInput(run *flows.Run, value any) (isInput bool, contentType string) {
	output := run.Scope().Output
	if output == nil {
		return false, ""
	}
	switch value := value.(type) {
	case string:
		return value == output.Body.Text(), ""
	case []byte:
		if bytes.Equal(value, output.Body.Bytes()) {
			return true, output.Message.Broker.ContentType
		}
	}
	return false, ""
}

// selectValueReader returns a function that reads the records of value from the start. contentType may name the
// charset of bytes.
func (s *splitStep) selectValueReader(value any, contentType string) (func() iter.Seq2[message.Record, error], error) {
	var openText func() io.Reader
	switch value := value.(type) {
	case []any:
		if s.Reader.Format != "" {
			return nil, errors.New("got a list, which needs no format; remove format, or give text or bytes")
		}
		return func() iter.Seq2[message.Record, error] { return s.Reader.readList(value) }, nil
	case string:
		openText = func() io.Reader { return strings.NewReader(value) }
	case []byte:
		openText = func() io.Reader { return bytes.NewReader(value) }
	default:
		return nil, fmt.Errorf("expected text, bytes or a list, got %s", message.DescribeNonList(value))
	}
	if s.Reader.Format == "" {
		return nil, errors.New("text or bytes need a format; " + addFormatFix)
	}
	return func() iter.Seq2[message.Record, error] { return s.Reader.readRecords(openText(), contentType) }, nil
}

func (s *splitStep) runRecords(
	ctx context.Context, run *flows.Run, records iter.Seq2[message.Record, error],
) (any, error) {
	recordCount, err := run.Records(ctx, s.steps, records, s.Concurrency)
	if err != nil {
		return nil, err
	}
	return buildSplitResult(recordCount), nil
}

func buildSplitResult(recordCount int) *message.Object {
	return message.ObjectOf("count", int64(recordCount))
}
