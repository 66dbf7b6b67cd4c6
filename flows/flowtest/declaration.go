// Package flowtest runs the flow tests of an app. It uses the real engine with a fake clock and a simulated queue,
// and replaces connections with mocks.
package flowtest

import (
	"cmp"
	"time"

	"sluice/message"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

// File declares a test file.
type File struct {
	Flow     string           `yaml:"flow" doc:"The flow under test. By default, the one named as this file is."`
	Function string           `yaml:"function" doc:"The function of functions.yaml under test, instead of a flow."`
	Deliver  []string         `yaml:"deliver" doc:"The default of every test's deliver."`
	Props    *yamlfile.Node   `yaml:"props" doc:"Application properties for every test of the file."`
	Mocks    map[string]Mocks `yaml:"mocks" doc:"Mocks for every test of the file, by step id."`
	Tests    []Case           `yaml:"tests" required:"true" doc:"The tests. They share no state."`
}

// Case declares one test.
type Case struct {
	Node             *yamlfile.Node    `yaml:",node"`
	Name             string            `yaml:"name" required:"true" doc:"What the test shows."`
	Message          *Message          `yaml:"message" doc:"The message to queue: body, brokerProperties and customProperties, as in a message file."`
	Messages         []Message         `yaml:"messages" doc:"Several messages, in queue order. Their ids default to m1, m2 and so on."`
	Request          *IncomingRequest  `yaml:"request"`
	Requests         []IncomingRequest `yaml:"requests" doc:"For an HttpReceiver: several requests, in order. Their ids are r1, r2 and so on."`
	Firings          int               `yaml:"firings" min:"1" max:"10000" doc:"For a Schedule: the number of firings after now. By default 1."`
	Input            any               `yaml:"input" doc:"For a flow without a trigger: its input."`
	Function         string            `yaml:"function" doc:"The function to call, instead of the file's flow or function."`
	Args             *yamlfile.Node    `yaml:"args" doc:"For a function: the list of its arguments."`
	Deliver          []string          `yaml:"deliver" doc:"Flows that receive what is sent to their queues or topics during the test."`
	State            map[string]any    `yaml:"state" doc:"The values that state steps find at the start, by key."`
	Props            *yamlfile.Node    `yaml:"props" doc:"Application properties to override."`
	SessionState     *yamlfile.Node    `yaml:"sessionState" doc:"The state that each session starts with."`
	Now              time.Time         `yaml:"now" default:"2030-01-01T00:00:00Z" doc:"When the test starts, on its own clock."`
	MaxDeliveryCount int               `yaml:"maxDeliveryCount" default:"10" min:"1" max:"2000" doc:"The deliveries after which the queue dead-letters a message."`
	Mocks            map[string]Mocks  `yaml:"mocks" doc:"Mock responses by step id. A list gives one for each attempt, and its last repeats."`
	Expect           Expect            `yaml:"expect" required:"true"`
}

// Expect declares the assertions of a test.
type Expect struct {
	Node             *yamlfile.Node      `yaml:",node"`
	Outcome          []string            `yaml:"outcome" enum:"complete,abandon,defer,deadLetter,failed" doc:"The final outcome of every message, or a list with one for each. By default complete, unless reason or runs is given. A message expected to end in abandon is not delivered again; failed is for a run that cannot be redelivered."`
	Reason           string              `yaml:"reason" doc:"The dead-letter reason, or else the failure's, of each message that has one."`
	Description      string              `yaml:"description" doc:"Text that the dead-letter description, or else the failure's message, contains."`
	FailedStep       string              `yaml:"failedStep" doc:"The step that failed."`
	CustomProperties map[string]any      `yaml:"customProperties" doc:"Custom properties that every message has in the end. Null means absent."`
	Tracked          map[string][]string `yaml:"tracked" doc:"By name in the trigger's track: its value, or a list of all its different values in order."`
	Deliveries       int                 `yaml:"deliveries" min:"1" doc:"The total number of runs."`
	Runs             *[]Run              `yaml:"runs" doc:"Every run, in order: a message id, or a map of flow, message, outcome, reason and after."`
	Batches          *[][]string         `yaml:"batches" doc:"For a trigger with batch: the message ids of every run, in order."`
	Response         *Response           `yaml:"response"`
	Responses        []Response          `yaml:"responses" doc:"For an HttpReceiver: the response to each request."`
	Result           *yamlfile.Node      `yaml:"result" nullable:"true" doc:"The result of a function, or of a flow without a trigger."`
	State            map[string]any      `yaml:"state" doc:"Values that keys have in the end. Null means absent."`
	Sent             *[]Sent             `yaml:"sent" doc:"Every message sent, in order: queue or topic, body, brokerProperties, customProperties and delay. What is left out is not compared."`
	DistinctIDs      int                 `yaml:"distinctIds" min:"1" doc:"The number of different message ids among the messages sent."`
	Calls            map[string]Calls    `yaml:"calls" doc:"By step id: the number of attempts, or a list with the request of each (method, path, query, headers and body; or parameters, for sql)."`
	Steps            map[string]any      `yaml:"steps" doc:"By step id: its last result, null if it was skipped."`
	SessionState     *yamlfile.Node      `yaml:"sessionState" nullable:"true" doc:"The state that the last message's session ends with."`
	Log              []string            `yaml:"log" doc:"Texts that lines of the log contain."`
}

var expectKeyFixes = map[string]string{
	"status":  "for the status of the response, write response: {status: …}; for that of a message, use outcome",
	"headers": "for the headers of the response, write response: {headers: …}",
	"body":    "write response: {body: …} for the response, or sent: [{body: …}] for a message that the flow sends",
}

// KeyFixes implements settings.KeyHinter.
func (*Expect) KeyFixes() map[string]string { return expectKeyFixes }

// Run declares one expected run.
type Run struct {
	Flow    string         `yaml:"flow" doc:"The flow that runs."`
	Message string         `yaml:"message" shorthand:"true" doc:"The message's id. That of a firing is its time in UTC."`
	Outcome string         `yaml:"outcome" enum:"complete,abandon,defer,deadLetter,failed" doc:"How this run ends."`
	Reason  string         `yaml:"reason" doc:"The dead-letter reason, or else the failure's."`
	After   *time.Duration `yaml:"after" doc:"The delay before the message is abandoned."`
}

// Sent declares one expected outgoing message.
type Sent struct {
	Queue            string         `yaml:"queue" doc:"The queue that it goes to. A reply goes to a queue."`
	Topic            string         `yaml:"topic" doc:"The topic that it goes to."`
	Connection       string         `yaml:"connection" doc:"The connection that it goes through."`
	Body             *yamlfile.Node `yaml:"body" doc:"The whole body. Text is compared with the bytes, and anything else as data."`
	BrokerProperties map[string]any `yaml:"brokerProperties" doc:"Broker properties that it has. Null means absent."`
	CustomProperties map[string]any `yaml:"customProperties" doc:"Custom properties that it has. Null means absent."`
	Delay            *time.Duration `yaml:"delay" doc:"The delay before it can be received."`
}

// Request declares one expected attempt of a step that uses a connection.
type Request struct {
	Method     string         `yaml:"method" enum:"GET,POST,PUT,PATCH,DELETE,HEAD,OPTIONS" doc:"The HTTP method."`
	Path       string         `yaml:"path" doc:"The path, escaped, without the connection's base."`
	Query      map[string]any `yaml:"query" doc:"Query parameters that it has."`
	Headers    map[string]any `yaml:"headers" doc:"Headers that the step sets."`
	Body       *yamlfile.Node `yaml:"body" doc:"The whole body."`
	Parameters *[]any         `yaml:"parameters" doc:"The values bound in an sql step's statements, in order."`
	Container  string         `yaml:"container" doc:"For blob: the container."`
	Name       string         `yaml:"name" doc:"For blob: the name, or the prefix of a list."`
	Table      string         `yaml:"table" doc:"For table: the table."`
	Filter     string         `yaml:"filter" doc:"For table: the filter of a query."`
	Entity     map[string]any `yaml:"entity" doc:"For table: properties that the entity has, such as PartitionKey and RowKey."`
}

// Mock declares the response to one attempt at a step.
type Mock struct {
	Node         *yamlfile.Node    `yaml:",node"`
	Status       int               `yaml:"status" default:"200" min:"100" max:"599" doc:"For http, split, blob and table: the status."`
	Headers      map[string]string `yaml:"headers" doc:"For http and split: the headers."`
	Body         *yamlfile.Node    `yaml:"body" doc:"For http, split and blob: the body. Text is given as it is, and anything else as JSON."`
	ContentType  string            `yaml:"contentType" doc:"The content type of body. By default application/json, unless body is text."`
	Rows         []any             `yaml:"rows" doc:"For sql: the rows, each a map by column name. For table: the entities. For a blob list: the blobs, each with name, size and contentType."`
	Continuation string            `yaml:"continuation" doc:"For a blob list or a table query: the token of the next page."`
	RowsAffected int64             `yaml:"rowsAffected" min:"0" doc:"For sql: the rows affected."`
	Output       map[string]any    `yaml:"output" doc:"For sql: the values of the step's output variables, by name."`
	Result       any               `yaml:"result" doc:"For any other step but send and reply, such as call: the result to give instead of running it."`
	Error        *MockError        `yaml:"error"`
	Delay        time.Duration     `yaml:"delay" min:"0s" doc:"How long the response takes, on the test's clock."`
}

// encodeContent returns the mock's body and its content type.
func (m *Mock) encodeContent() (content []byte, contentType string) {
	if m.Body == nil {
		return nil, m.ContentType
	}
	if m.Body.Kind == yamlfile.Text {
		return encodeBody(m.Body), m.ContentType
	}
	return encodeBody(m.Body), cmp.Or(m.ContentType, "application/json")
}

// MockError declares a failure, such as a refused connection or a constraint violation.
type MockError struct {
	Message   string `yaml:"message" shorthand:"true" default:"the mock failed" doc:"Fail with this text instead of responding. A plain string is shorthand for this field."`
	Reason    string `yaml:"reason" doc:"By default, that of the step's own failures."`
	Permanent bool   `yaml:"permanent" default:"false" doc:"Fail with a permanent error, so that the message is dead-lettered at once."`
}

// Mocks is one Mock, or a list of them.
type Mocks []Mock

// UnmarshalNode reads either form.
func (m *Mocks) UnmarshalNode(d *settings.Decoder, node *yamlfile.Node) {
	items := node.Items
	if node.Kind != yamlfile.List {
		items = []*yamlfile.Node{node}
	} else if len(items) == 0 {
		d.Report.Errorf(node, "invalid-test", "the list of mock responses is empty")
	}
	*m = make(Mocks, len(items))
	for i, item := range items {
		if item.IsScalar() {
			d.Report.Errorf(item, "wrong-type", "a mock must be a map, not %s", item.Kind).
				Fixf("write it as {status: 503}, {rows: []} or {error: refused}")
			continue
		}
		d.Decode(item, &(*m)[i])
	}
}

// JSONSchema describes either form.
func (*Mocks) JSONSchema(g *settings.Generator) settings.Schema {
	mock := g.Define("mock", func() settings.Schema { return g.Of(Mock{}) })
	return settings.Schema{"anyOf": []any{mock, settings.Schema{"type": "array", "items": mock}}}
}

// Calls is a number of attempts, or the request of each.
type Calls struct {
	Count    int
	Requests []Request
}

// UnmarshalNode reads either form.
func (c *Calls) UnmarshalNode(d *settings.Decoder, node *yamlfile.Node) {
	count, isInteger := message.ToInt64(node.Value())
	switch {
	case node.Kind == yamlfile.List:
		d.Decode(node, &c.Requests)
		c.Count = len(node.Items)
	case isInteger && count >= 0:
		c.Count = int(count)
	default:
		d.Report.Errorf(node, "wrong-type", "calls of a step must be a count, or a list of requests").
			Fixf("write 2, or [{path: /a}, {path: /b}]")
	}
}

// JSONSchema describes either form.
func (*Calls) JSONSchema(g *settings.Generator) settings.Schema {
	return settings.Schema{"type": []string{"integer", "array"}, "minimum": 0, "items": g.Of(Request{})}
}

// Message is a message in the form of a line of a message file.
type Message struct{ *message.Message }

// UnmarshalNode reads the message.
func (m *Message) UnmarshalNode(d *settings.Decoder, node *yamlfile.Node) {
	parsed, err := message.FromValue(node.Value())
	if err != nil {
		d.Report.Errorf(node, "invalid-message", "%v", err)
		m.Message = &message.Message{}
		return
	}
	m.Message = parsed
	if body := node.Get("body"); body != nil && body.Kind != yamlfile.Null {
		m.Body = encodeBody(body)
	}
}

// TypeName names the type in reference tables.
func (*Message) TypeName() string { return "message" }

// JSONSchema describes a message to editors.
func (*Message) JSONSchema(*settings.Generator) settings.Schema {
	brokerProperties := settings.Schema{}
	for _, name := range message.BrokerPropertyNames() {
		brokerProperties[name] = settings.Schema{}
	}
	return settings.Schema{"type": "object", "properties": settings.Schema{
		"body":             settings.Schema{"description": "Text is sent as it is, and anything else as JSON."},
		"bodyBase64":       settings.Schema{"type": "string"},
		"brokerProperties": settings.Schema{"type": "object", "properties": brokerProperties},
		"customProperties": settings.Schema{"type": "object"},
	}}
}

// encodeBody returns text as it is, and anything else as JSON in the order written.
func encodeBody(node *yamlfile.Node) []byte {
	if node.Kind == yamlfile.Text {
		return []byte(node.Text)
	}
	return node.JSON()
}

// Schema returns the JSON Schema of a test file, for editors.
func Schema() []byte {
	var g settings.Generator
	root := g.Of(File{})
	root["patternProperties"] = settings.Schema{"^x-": settings.Schema{}}
	return g.Document("Sluice flow test", root)
}
