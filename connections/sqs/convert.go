package sqs

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/google/uuid"

	"sluice/connections/internal/deadletter"
	"sluice/connections/internal/typedjson"
	"sluice/message"
)

// Properties are sent as attributes with their own names, so that any SQS client can read and write them. Those that
// SQS cannot represent go into one more attribute, as JSON.
const (
	overflowAttributeName = "Sluice"
	overflowVersion       = 1
)

// The encodings of a body that SQS would reject.
const (
	base64Body = "base64"
	// emptyBody means that the body is a placeholder for an empty one.
	emptyBody = "empty"
)

// overflowAttributes is the content of that attribute.
type overflowAttributes struct {
	Version int `json:"version"`
	// Body is base64Body, emptyBody or absent.
	Body string `json:"body,omitempty"`
	// Source is the ARN of the queue that a dead letter came from.
	Source string `json:"source,omitempty"`
	// Original is set in the copy that replaces a requeued message.
	Original *originalMessage  `json:"original,omitempty"`
	Broker   map[string]string `json:"brokerProperties,omitempty"`
	typedjson.Properties
}

var (
	brokerNames   = message.SendablePropertyNames()
	attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName  = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	// fifoID matches what SQS accepts as the id of a group, or for deduplication.
	fifoID = regexp.MustCompile(`^[!-~]{1,128}$`)
)

// encodedMessage is a message in the form that SQS accepts.
type encodedMessage struct {
	types.SendMessageBatchRequestEntry
	size int
}

// isText reports whether SQS accepts the text: it is not empty and has only XML's characters.
func isText(text string) bool {
	return text != "" && utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}

// asFIFOID returns text, or a digest of it when SQS would reject it.
func asFIFOID(text string) *string {
	if !fifoID.MatchString(text) {
		digest := sha256.Sum256([]byte(text))
		text = hex.EncodeToString(digest[:])
	}
	return &text
}

// encode converts m for SQS. rest has the Source of a dead letter and the Original of a copy, and is otherwise zero.
func encode(m *message.Message, fifo bool, rest overflowAttributes) (*encodedMessage, error) {
	if len(m.Body) > maxMessageSize { // Check before the body is copied and encoded.
		return nil, fmt.Errorf("the body has %d bytes, and the limit of SQS is 1 MiB", len(m.Body))
	}
	out := &encodedMessage{}
	rest.Broker = map[string]string{}
	body := string(m.Body)
	if body == "" {
		rest.Body = emptyBody
	} else if !isText(body) {
		rest.Body = base64Body
	}
	if rest.Body != "" {
		body = encodeBody(m.Body, rest.Body)
	}
	out.MessageBody = &body

	properties := m.Broker
	if fifo {
		if properties.SessionID == "" {
			return nil, errors.New("a FIFO queue needs the broker property SessionId, which becomes the message group")
		}
		out.MessageGroupId = asFIFOID(properties.SessionID)
		out.MessageDeduplicationId = aws.String(uuid.NewString())
		if properties.MessageID != "" {
			out.MessageDeduplicationId = asFIFOID(properties.MessageID)
		}
		if *out.MessageGroupId == properties.SessionID {
			properties.SessionID = ""
		}
	}
	switch delay := time.Until(m.ScheduledAt); {
	case delay > maxSendDelay:
		return nil, fmt.Errorf("SQS can delay a message by %v at most", maxSendDelay)
	case delay > 0 && fifo:
		return nil, errors.New("a FIFO queue cannot delay one message")
	default:
		out.DelaySeconds = ceilSeconds(delay)
	}
	if err := out.setAttributes(properties.Map(), m.Custom, rest); err != nil {
		return nil, err
	}

	out.size = out.computeSize()
	if out.size > maxMessageSize {
		return nil, fmt.Errorf("the message takes %d bytes on SQS, whose limit is 1 MiB", out.size)
	}
	return out, nil
}

func encodeBody(body []byte, encoding string) string {
	switch encoding {
	case emptyBody:
		return "-"
	case base64Body:
		return base64.StdEncoding.EncodeToString(body)
	}
	return string(body)
}

func (out *encodedMessage) computeSize() int {
	size := len(*out.MessageBody)
	for name, a := range out.MessageAttributes {
		size += len(name) + len(aws.ToString(a.DataType)) + len(aws.ToString(a.StringValue)) + len(a.BinaryValue)
	}
	return size
}

func (out *encodedMessage) setAttributes(broker, custom map[string]any, rest overflowAttributes) (err error) {
	attributes := map[string]types.MessageAttributeValue{}
	out.MessageAttributes = attributes
	for _, name := range brokerNames {
		if text, _ := message.Text(broker[name]); isText(text) && len(attributes) < maxAttributes-1 {
			attributes[name] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: &text}
		} else if text != "" {
			rest.Broker[name] = text
		}
	}
	overflow := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(custom)) {
		usable := len(name) <= 256 && attributeName.MatchString(name) && !reservedName.MatchString(name) &&
			name != overflowAttributeName && !slices.Contains(brokerNames, name)
		if value, ok := toAttribute(custom[name]); ok && usable && len(attributes) < maxAttributes-1 {
			attributes[name] = value
		} else {
			overflow[name] = custom[name]
		}
	}
	if rest.Body == "" && rest.Source == "" && rest.Original == nil && len(rest.Broker)+len(overflow) == 0 {
		return nil
	}
	if rest.Properties, err = typedjson.Encode(overflow); err != nil {
		return err
	}
	rest.Version = overflowVersion
	encoded, err := json.Marshal(rest)
	text := noncharacterEscaper.Replace(string(encoded))
	attributes[overflowAttributeName] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: &text}
	return err
}

// noncharacterEscaper escapes the two code points that JSON leaves unescaped and SQS rejects.
var noncharacterEscaper = strings.NewReplacer("\uFFFE", `\uFFFE`, "\uFFFF", `\uFFFF`)

// toAttribute keeps a value's type in the label that SQS allows after its own three types.
func toAttribute(value any) (attribute types.MessageAttributeValue, ok bool) {
	plain := message.Normalize(value)
	dataType := "String"
	switch v := value.(type) {
	case []byte:
		return types.MessageAttributeValue{DataType: aws.String("Binary"), BinaryValue: v}, len(v) > 0
	case bool:
		dataType = "String.boolean"
	case time.Time:
		dataType = "String.time"
	case uuid.UUID:
		dataType = "String.uuid"
	case int64:
		dataType = "Number"
	case int8, int16, int32, uint8, uint16, uint32, uint64:
		dataType = fmt.Sprintf("Number.%T", v)
	case float32, float64:
		// SQS keeps 38 digits of a number.
		if f, finite := plain.(float64); !finite || f != 0 && (math.Abs(f) < 1e-18 || math.Abs(f) > 1e36) {
			return attribute, false
		}
		dataType = fmt.Sprintf("Number.%T", v)
	}
	text, _ := message.Text(plain)
	return types.MessageAttributeValue{DataType: &dataType, StringValue: &text}, isText(text)
}

func fromAttribute(attribute types.MessageAttributeValue) any {
	dataType, label, _ := strings.Cut(aws.ToString(attribute.DataType), ".")
	text := aws.ToString(attribute.StringValue)
	var value any = text
	switch {
	case dataType == "Binary":
		return attribute.BinaryValue
	case label == "boolean" && (text == "true" || text == "false"):
		return text == "true"
	case dataType == "Number":
		if parsed, err := message.ParseNumber(text); err == nil {
			value, _ = message.CustomProperty(parsed) // It fails only for a list or an object.
		}
	}
	if label != "" {
		return typedjson.As(value, label)
	}
	return value
}

// envelope is what SQS knows of a received message beyond what a flow sees.
type envelope struct {
	// originalID is SQS's id of the message or, for a copy, of the message that was first sent.
	originalID string
	// sentAt is the start of the retention period.
	sentAt time.Time
	group  string
	// source is the ARN of the queue that a dead letter came from.
	source       string
	bodyEncoding string
	attributes   map[string]types.MessageAttributeValue
}

// decode never fails.
func decode(in *types.Message) (*message.Message, envelope) {
	body := aws.ToString(in.Body)
	m := &message.Message{Body: []byte(body), Broker: message.BrokerProperties{
		MessageID:     aws.ToString(in.MessageId),
		SessionID:     in.Attributes["MessageGroupId"],
		DeliveryCount: int(max(parseNumber(in.Attributes["ApproximateReceiveCount"]), 1)),
	}}
	if sent := parseNumber(in.Attributes["SentTimestamp"]); sent > 0 {
		m.Broker.EnqueuedTime = time.UnixMilli(sent).UTC()
	}
	if len(in.MessageAttributes) > 0 {
		m.Custom = make(map[string]any, len(in.MessageAttributes))
	}
	var rest overflowAttributes
	for name, attribute := range in.MessageAttributes {
		text := aws.ToString(attribute.StringValue)
		var candidate overflowAttributes
		if name == overflowAttributeName && json.Unmarshal([]byte(text), &candidate) == nil &&
			candidate.Version == overflowVersion {
			rest = candidate
		} else if text == "" || !slices.Contains(brokerNames, name) || !setProperty(m, name, text) {
			m.Custom[name] = fromAttribute(attribute)
		}
	}
	for _, name := range brokerNames {
		if text, ok := rest.Broker[name]; ok {
			setProperty(m, name, text)
		}
	}
	maps.Copy(m.Custom, rest.Decode())
	switch rest.Body {
	case emptyBody:
		m.Body = nil
	case base64Body:
		if data, err := base64.StdEncoding.DecodeString(body); err == nil {
			m.Body = data
		} else {
			rest.Body = ""
		}
	}

	p := &m.Broker
	received := envelope{
		originalID: aws.ToString(in.MessageId), sentAt: p.EnqueuedTime, group: in.Attributes["MessageGroupId"],
		source: rest.Source, bodyEncoding: rest.Body, attributes: in.MessageAttributes,
	}
	if original := rest.Original; original != nil && original.ID != "" {
		received.originalID = original.ID
		p.EnqueuedTime = time.UnixMilli(original.EnqueuedAtMilli).UTC()
		p.DeliveryCount += max(original.DeliveryCount, 0)
	}
	p.DeadLetterReason, _ = m.Custom[message.PropertyDeadLetterReason].(string)
	p.DeadLetterErrorDescription, _ = m.Custom[message.PropertyDeadLetterDescription].(string)
	if moved := in.Attributes["DeadLetterQueueSourceArn"]; moved != "" {
		p.DeadLetterReason, received.source = deadletter.Exhausted, moved
	} else if received.source != "" {
		// A copy of a message that the redrive policy moved has no reason of its own.
		p.DeadLetterReason = cmp.Or(p.DeadLetterReason, deadletter.Exhausted)
	}
	return m, received
}

func setProperty(m *message.Message, name, text string) bool { return m.Broker.Set(name, text) == nil }
