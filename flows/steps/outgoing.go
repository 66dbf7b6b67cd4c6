package steps

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"sluice/connections"
	"sluice/expression"
	"sluice/flows"
	"sluice/message"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

// outgoingMessageConfig holds the settings that send and reply share: the message, and how it is sent.
type outgoingMessageConfig struct {
	Node             *yamlfile.Node   `yaml:",node"`
	Connection       string           `yaml:"connection" doc:"The broker to send through. By default, the trigger's."`
	Body             flows.Template   `yaml:"body" doc:"A map or list is sent as JSON, and text or bytes as they are. Without a body, the original bytes and properties are forwarded."`
	BodySection      string           `yaml:"bodySection" enum:"data,text" doc:"text sends the body as an AMQP string value, which JMS consumers get as a TextMessage. By default data, or what a forwarded message had."`
	BrokerProperties namedValues      `yaml:"brokerProperties" doc:"Such as Label, SessionId and TimeToLive. MessageId defaults to an id that a redelivery repeats."`
	CustomProperties customProperties `yaml:"customProperties" doc:"The sender's own properties. A null one is left out."`
	Delay            flows.Template   `yaml:"delay" doc:"The delay before the message can be received."`
	At               flows.Template   `yaml:"at" doc:"The time before which the message cannot be received."`

	broker flows.Broker
	delay  typedField[time.Duration]
	at     typedField[time.Time]
}

func (o *outgoingMessageConfig) compile(c *flows.Compiler, endpoint string) {
	o.broker = c.Broker(o.Connection, o.Node.At("connection"))
	c.SetEndpoint(o.broker.Connection, endpoint)
	c.MarkAsProducer()
	c.Require(c.At(), func(t *flows.Trigger) string {
		hasDefault := t.Broker != "" || t.Queue != nil
		return errorTextUnless(o.Connection != "" || hasDefault,
			"the trigger has no broker, so this step needs a connection")
	})
	if key := o.Node.Key("body"); key != nil && !o.Body.IsSet() && !c.HasDecodeErrors() {
		c.Report.Errorf(key, "invalid-value", "body is null").
			Fixf(`remove it to forward the original message, or write body: "" for an empty one`)
	}
	if !o.Body.IsSet() {
		c.RequireMessage(c.At(), "a step without a body forwards the original, so it")
	}
	o.CustomProperties.compile(c)
	contentType := ""
	o.BrokerProperties.compile(c, "brokerProperties", func(key *yamlfile.Node, value flows.Template) {
		constant, _ := value.Constant()
		if strings.EqualFold(key.Text, "ContentType") {
			contentType, _ = constant.(string)
		}
		if err := new(message.BrokerProperties).Set(key.Text, constant); err != nil {
			c.Report.Errorf(key, "invalid-value", "%v", err)
		} else if !isSendableProperty(key.Text) {
			c.Report.Errorf(key, "invalid-value", "the broker sets %s, so a sender cannot", key.Text)
		}
	})
	o.compileContentType(c, contentType)
	o.delay = compileTyped(c, "delay", o.Delay, toDuration)
	o.at = compileTyped(c, "at", o.At, toTime)
	if o.Delay.IsSet() && o.At.IsSet() {
		c.Report.Errorf(o.Node.Key("at"), "invalid-setting", "give delay or at, not both")
	}
	for _, when := range []flows.Template{o.Delay, o.At} {
		if !when.IsSet() {
			continue
		}
		constant, _ := when.Constant()
		delay, _ := toDuration(constant)
		o.require(c, when.Node, func(capabilities connections.Capabilities) string {
			switch {
			case capabilities.MaxSendDelay == 0:
				return "this connection's broker cannot delay a message"
			case delay > capabilities.MaxSendDelay:
				maxDelay := settings.FormatDuration(capabilities.MaxSendDelay)
				return "this connection's broker can delay a message by at most " + maxDelay
			}
			return ""
		})
	}
}

func isSendableProperty(name string) bool {
	return slices.ContainsFunc(message.SendablePropertyNames(), func(sendable string) bool {
		return strings.EqualFold(sendable, name)
	})
}

// compileContentType makes a text body escape its expressions for contentType, and rejects a map that would be
// sent as JSON under an XML content type.
func (o *outgoingMessageConfig) compileContentType(c *flows.Compiler, contentType string) {
	if !o.Body.IsSet() {
		return
	}
	declareSyntax(c, o.Body, findBodySyntax(contentType))
	isCollection := o.Body.Node.Kind == yamlfile.Map || o.Body.Node.Kind == yamlfile.List
	if isCollection && findBodyFormat(contentType) == formatXML {
		key := o.Node.Key("body")
		c.Report.Errorf(key, "invalid-value", "body is sent as JSON, but ContentType is %s", contentType).
			Fixf(`write the body as ${{ toXML(value, "root") }}`)
	}
}

// require reports an error at location if rule returns one for the capabilities of the broker that the step uses.
func (o *outgoingMessageConfig) require(
	c *flows.Compiler, location *yamlfile.Node, rule func(connections.Capabilities) string,
) {
	c.Require(location, func(t *flows.Trigger) string {
		switch {
		case o.Connection != "":
			return rule(o.broker.Capabilities)
		case t.DefaultBroker.Name != "":
			return rule(t.DefaultBroker.Capabilities)
		default:
			return "" // compile reports the missing connection.
		}
	})
}

// buildMessage returns the message with its body, before the step's own properties are set.
func (o *outgoingMessageConfig) buildMessage(run *flows.Run) (m *message.Message, err error) {
	if o.Body.IsSet() {
		m = &message.Message{}
		var kind expression.Kind
		m.Body, kind, err = o.Body.Encode(run.Scope())
		m.Broker.ContentType = kind.ContentType()
	} else if err = run.CheckMessage(); err == nil {
		m = run.Message().Forward()
		m.Broker.MessageID = ""
	}
	switch {
	case err != nil || o.BodySection == "":
	case o.BodySection == "data":
		m.Section, m.WireBody = message.DataSection, nil
	case utf8.Valid(m.Body):
		m.Section, m.WireBody = message.TextSection, nil
	default:
		err = newSendError("bodySection is text, but the body is not UTF-8 text")
	}
	return m, err
}

func newSendError(format string, args ...any) error {
	return message.Permanent(message.ReasonSendError, fmt.Errorf(format, args...))
}

func (o *outgoingMessageConfig) setProperties(ctx context.Context, run *flows.Run, m *message.Message) (err error) {
	inherited := m.Broker
	if err = o.BrokerProperties.forEach(run, m.Broker.Set); err != nil {
		return err
	}
	// A broker rejects a PartitionKey that differs from the SessionId.
	hasNewSession := m.Broker.SessionID != inherited.SessionID && m.Broker.SessionID != ""
	if hasNewSession && m.Broker.PartitionKey == inherited.PartitionKey {
		m.Broker.PartitionKey = ""
	}
	if m.Broker.MessageID == "" {
		m.Broker.MessageID = run.DerivedMessageID(m.Body)
	}
	stepProperties, err := o.CustomProperties.eval(run)
	parent, state := run.Trace(ctx)
	if m.Custom == nil && (stepProperties != nil || parent != "") {
		m.Custom = make(map[string]any, len(stepProperties)+2)
	}
	if parent != "" {
		m.Custom[flows.PropertyTraceParent] = parent
		m.Custom[flows.PropertyDiagnosticID] = parent
	}
	if state != "" {
		m.Custom[flows.PropertyTraceState] = state
	}
	for name, value := range stepProperties {
		if value == nil {
			delete(m.Custom, name)
		} else {
			m.Custom[name] = value
		}
	}
	return err
}

func (o *outgoingMessageConfig) send(
	ctx context.Context, run *flows.Run, to connections.Destination, m *message.Message,
) (any, error) {
	if err := o.setProperties(ctx, run, m); err != nil {
		return nil, err
	}
	delay, err := o.delay(run)
	if err != nil {
		return nil, err
	}
	if m.ScheduledAt, err = o.at(run); err != nil {
		return nil, err
	}
	if delay > 0 {
		m.ScheduledAt = run.Now().Add(delay)
	}
	run.TraceSend(ctx, o.broker.Connection, to, m)
	if run.IsDryRun() {
		run.RecordDryRunEffect("send to " + to.Name + ": " + strings.TrimSpace(string(message.AppendLine(nil, m))))
	} else if err := run.Connection(o.broker.Connection).(connections.Broker).Send(ctx, to, m); err != nil {
		failure := message.Classify(err)
		failure.Reason = message.ReasonSendError
		return nil, failure
	}
	run.RecordSentMessage(to.Name, m.Broker.MessageID)
	return m.Broker.MessageID, nil
}
