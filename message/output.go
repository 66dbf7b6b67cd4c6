package message

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The fields of the output object.
const (
	OutputMessageString    = "messageString"
	OutputBrokerProperties = "brokerProperties"
	OutputCustomProperties = "customProperties"
)

// Output is a message as a run sees it.
type Output struct {
	Message *Message
	Body    Body

	buffers *outputBuffers
	// shared is set once Value has returned the output object, after which its buffers cannot be reused.
	shared atomic.Bool
}

// outputBuffers is the memory that is reused between messages. Without pooling, it would be most of what a small flow
// allocates.
type outputBuffers struct {
	value, broker, custom Object
	tokens                []token
}

var outputBufferPool = sync.Pool{New: func() any { return new(outputBuffers) }}

// NewOutput builds the output of a message. The shape may be nil.
func NewOutput(m *Message, format Format, shape *Shape) *Output {
	buffers := outputBufferPool.Get().(*outputBuffers)
	o := &Output{Message: m, buffers: buffers}
	o.Body.init(m.Body, m.Broker.ContentType, format, shape)
	o.Body.index.tokens = buffers.tokens
	buffers.tokens = nil
	m.Broker.addTo(&buffers.broker)
	addCustom(&buffers.custom, m.Custom)
	buffers.value.Set(OutputBrokerProperties, &buffers.broker)
	buffers.value.Set(OutputCustomProperties, &buffers.custom)
	buffers.value.Set(OutputMessageString, o.Body.Text())
	return o
}

// Value returns the output object.
func (o *Output) Value() *Object {
	o.shared.Store(true)
	return &o.buffers.value
}

// Validate calls check with the output object, which check must not retain.
func (o *Output) Validate(check func(any) error) error { return check(&o.buffers.value) }

// Release lets the next message reuse the output's memory. It is optional.
// Values that were read stay valid, but the Output must not be used again.
func (o *Output) Release() {
	const maxPooledTokens, maxPooledProperties = 8192, 64
	buffers := o.buffers
	if o.shared.Load() || buffers.custom.Len() > maxPooledProperties {
		buffers = new(outputBuffers)
	} else {
		buffers.value.reset()
		buffers.broker.reset()
		buffers.custom.reset()
	}
	if tokens := o.Body.index.tokens; o.Body.lazyObject.Load() == nil && cap(tokens) <= maxPooledTokens {
		buffers.tokens = tokens
		o.Body.index = jsonIndex{}
	}
	o.buffers = nil
	outputBufferPool.Put(buffers)
}

// addCustom adds custom properties to object, sorted by name, because brokers do not keep their order.
func addCustom(object *Object, custom map[string]any) *Object {
	names := make([]string, 0, maxUnindexedFields) // A constant capacity stays on the stack.
	for name := range custom {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		object.Set(name, customValue(custom[name]))
	}
	return object
}

// customValue returns a custom property as JSON would show it.
func customValue(property any) any {
	switch value := Normalize(property).(type) {
	case time.Time:
		return formatTime(value)
	case []byte, time.Duration:
		text, _ := Text(value)
		return text
	default:
		return value
	}
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
