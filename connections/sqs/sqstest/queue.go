package sqstest

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const arnPrefix = "arn:aws:sqs:us-east-1:123456789012:"

type queue struct {
	server     *Server
	name, url  string
	fifo       bool
	attributes map[string]string
	redrive    struct {
		DeadLetterTargetArn string
		MaxReceiveCount     json.Number
	}
	messages []*storedMessage
	// handles contains every receipt handle ever issued, and seen every deduplication id.
	handles map[string]*storedMessage
	seen    map[string]bool
}

type storedMessage struct {
	entry
	id, handle, source        string
	sent, received, visibleAt time.Time
	receives                  int
	isDeleted                 bool
}

func (m *storedMessage) inFlight() bool {
	return !m.isDeleted && m.handle != "" && time.Now().Before(m.visibleAt)
}

func (s *Server) create(in *request) reply {
	q := &queue{
		server: s,
		name:   in.QueueName,
		url:    s.URL + "/123456789012/" + in.QueueName,
		fifo:   strings.HasSuffix(in.QueueName, ".fifo"),
		attributes: map[string]string{
			"QueueArn": arnPrefix + in.QueueName, "VisibilityTimeout": "30", "MessageRetentionPeriod": "345600",
			"MaximumMessageSize": "1048576",
		},
		handles: map[string]*storedMessage{},
		seen:    map[string]bool{},
	}
	maps.Copy(q.attributes, in.Attributes)
	_ = json.Unmarshal([]byte(q.attributes["RedrivePolicy"]), &q.redrive)
	s.queues[q.name] = q
	return reply{"QueueUrl": q.url}
}

// Create makes a queue, with attributes as CreateQueue takes them.
func (s *Server) Create(name string, attributes map[string]string) (arn string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.create(&request{QueueName: name, Attributes: attributes})
	return arnPrefix + name
}

// SetAttribute changes one attribute of a queue, with immediate effect.
func (s *Server) SetAttribute(queueName, name, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[queueName]
	q.attributes[name] = value
	_ = json.Unmarshal([]byte(q.attributes["RedrivePolicy"]), &q.redrive)
}

func (q *queue) getIntAttribute(name string) int {
	value, _ := strconv.Atoi(q.attributes[name])
	return value
}

// deleteExpired deletes the messages that are older than the retention period, including those in flight.
func (q *queue) deleteExpired() {
	oldestSent := time.Now().Add(-time.Duration(q.getIntAttribute("MessageRetentionPeriod")) * time.Second)
	for _, m := range q.messages {
		m.isDeleted = m.isDeleted || m.sent.Before(oldestSent)
	}
}

func (s *Server) list(in *request) reply {
	var urls []string
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		if name < in.NextToken {
			continue
		}
		if len(urls) == cmp.Or(in.MaxResults, 1000) {
			if in.MaxResults == 0 {
				break
			}
			return reply{"QueueUrls": urls, "NextToken": name}
		}
		urls = append(urls, s.queues[name].url)
	}
	return reply{"QueueUrls": urls}
}

func (q *queue) describe() map[string]string {
	q.deleteExpired()
	counts := map[string]int{}
	for _, m := range q.messages {
		switch {
		case m.isDeleted:
		case m.inFlight():
			counts["NotVisible"]++
		case time.Now().Before(m.visibleAt):
			counts["Delayed"]++
		default:
			counts[""]++
		}
	}
	attributes := maps.Clone(q.attributes)
	for _, kind := range []string{"", "NotVisible", "Delayed"} {
		attributes["ApproximateNumberOfMessages"+kind] = strconv.Itoa(counts[kind])
	}
	return attributes
}

var (
	fifoID    = regexp.MustCompile(`^[[:graph:]]{1,128}$`)
	badName   = regexp.MustCompile(`(?i)^(aws\.|amazon\.|\.|$)|\.\.|\.$|[^a-z0-9_.-]|.{257}`)
	dataType  = regexp.MustCompile(`^(String|Number|Binary)(\..+)?$`)
	sqsNumber = regexp.MustCompile(`^-?\d{1,38}(\.\d{1,38})?$`)
)

// isXMLText avoids a regular expression, which the race detector makes slow on a large body.
func isXMLText(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		allowed := r == '\t' || r == '\n' || r == '\r' || 0x20 <= r && r <= 0xD7FF || 0xE000 <= r && r <= 0xFFFD ||
			0x10000 <= r
		return !allowed
	})
}

func (e *entry) size() int {
	size := len(e.MessageBody)
	for name, a := range e.MessageAttributes {
		size += len(name) + len(a.DataType) + len(a.StringValue) + len(a.BinaryValue)
	}
	return size
}

// The actions on an entry return the code of its failure, or "" on success.

func (q *queue) send(e *entry) string {
	if !isXMLText(e.MessageBody) {
		return "InvalidMessageContents"
	}
	isInvalid := len(e.MessageAttributes) > 10 || e.DelaySeconds < 0 || e.DelaySeconds > 900 ||
		e.size() > q.getIntAttribute("MaximumMessageSize")
	for name, a := range e.MessageAttributes {
		kind, _, _ := strings.Cut(a.DataType, ".")
		isInvalid = isInvalid || badName.MatchString(name) || !dataType.MatchString(a.DataType) || kind == "Binary" &&
			len(a.BinaryValue) == 0 ||
			kind == "String" && !isXMLText(a.StringValue) || kind == "Number" && !sqsNumber.MatchString(a.StringValue)
	}
	if q.fifo {
		isInvalid = isInvalid || e.DelaySeconds != 0 || !fifoID.MatchString(e.MessageGroupID) ||
			!fifoID.MatchString(e.MessageDeduplicationID)
	}
	if isInvalid || !q.fifo && e.MessageDeduplicationID != "" {
		return "InvalidParameterValue"
	}
	if q.fifo && q.seen[e.MessageDeduplicationID] { // This applies even after the first message was deleted.
		return ""
	}
	q.seen[e.MessageDeduplicationID] = true
	q.server.serial++
	now := time.Now()
	q.messages = append(q.messages, &storedMessage{
		entry: *e, id: "m" + strconv.Itoa(q.server.serial), sent: now,
		visibleAt: now.Add(time.Duration(e.DelaySeconds) * time.Second),
	})
	return ""
}

func (q *queue) delete(e *entry) string {
	switch m := q.handles[e.ReceiptHandle]; {
	case m == nil:
		return "ReceiptHandleIsInvalid"
	case q.fifo && !m.isDeleted && (m.handle != e.ReceiptHandle || !m.inFlight()):
		return "InvalidParameterValue"
	case m.handle == e.ReceiptHandle:
		m.isDeleted = true
	}
	return "" // An old handle succeeds, and deletes nothing.
}

func (q *queue) changeVisibility(e *entry) string {
	m := q.handles[e.ReceiptHandle]
	switch {
	case m == nil:
		return "ReceiptHandleIsInvalid"
	case e.VisibilityTimeout == nil:
		return "MissingParameter"
	case m.handle != e.ReceiptHandle:
		return "InvalidParameterValue"
	case !m.inFlight():
		return "AWS.SimpleQueueService.MessageNotInflight"
	}
	until := time.Now().Add(time.Duration(*e.VisibilityTimeout) * time.Second)
	if *e.VisibilityTimeout < 0 || until.Sub(m.received) > 12*time.Hour {
		return "InvalidParameterValue"
	}
	m.visibleAt = until
	return ""
}

func (q *queue) receiveVisible(in *request) (taken []reply) {
	for len(q.messages) > 0 && q.messages[0].isDeleted {
		q.messages = q.messages[1:]
	}
	lease := q.getIntAttribute("VisibilityTimeout")
	if in.VisibilityTimeout != nil {
		lease = *in.VisibilityTimeout
	}
	busyGroups := map[string]bool{}
	if q.fifo {
		for _, m := range q.messages {
			busyGroups[m.MessageGroupID] = busyGroups[m.MessageGroupID] || m.inFlight()
		}
	}
	maxReceives, _ := q.redrive.MaxReceiveCount.Int64()
	now := time.Now()
	for _, m := range q.messages {
		switch {
		case len(taken) == max(in.MaxNumberOfMessages, 1):
			return taken
		case m.isDeleted || now.Before(m.visibleAt) || busyGroups[m.MessageGroupID]:
		case maxReceives > 0 && m.receives >= int(maxReceives):
			redriveQueue := q.server.queues[strings.TrimPrefix(q.redrive.DeadLetterTargetArn, arnPrefix)]
			moved := *m
			moved.handle = ""
			moved.source = arnPrefix + q.name
			redriveQueue.messages = append(redriveQueue.messages, &moved)
			m.isDeleted = true
		default:
			q.server.serial++
			m.handle = "h" + strconv.Itoa(q.server.serial)
			m.received = now
			m.visibleAt = now.Add(time.Duration(lease) * time.Second)
			m.receives++
			q.handles[m.handle] = m
			taken = append(taken, m.reply(in))
		}
	}
	return taken
}

// reply returns the message with only the requested attributes.
func (m *storedMessage) reply(in *request) reply {
	out := reply{"MessageId": m.id, "ReceiptHandle": m.handle, "Body": m.MessageBody}
	if slices.Contains(in.MessageAttributeNames, "All") && len(m.MessageAttributes) > 0 {
		out["MessageAttributes"] = m.MessageAttributes
	}
	if slices.Contains(in.MessageSystemAttributeNames, "All") {
		system := map[string]string{
			"ApproximateReceiveCount": strconv.Itoa(m.receives),
			"SentTimestamp":           strconv.FormatInt(m.sent.UnixMilli(), 10),
			"MessageGroupId":          m.MessageGroupID, "DeadLetterQueueSourceArn": m.source,
		}
		maps.DeleteFunc(system, func(_, value string) bool { return value == "" })
		out["Attributes"] = system
	}
	return out
}
