// Package sqstest is a fake SQS server. It enforces the documented rules that moto does not: limits, stale receipt
// handles, deduplication, retention and forbidden characters. It also counts calls and injects faults.
package sqstest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// Server implements the actions that Sluice and its tests use.
type Server struct {
	URL       string
	roundTrip time.Duration
	ctx       context.Context

	mu      sync.Mutex
	queues  map[string]*queue
	calls   map[string]int
	faults  []Fault
	serial  int
	polls   int
	wait    time.Duration
	changed chan struct{}
}

// Fault fails one call of an action, or one entry of it.
type Fault struct {
	Action, Code string
	// Status is that of the whole call. With zero, the first entry alone fails.
	Status      int
	SenderFault bool
}

func (f *Fault) Error() string { return f.Code }

func newClientFault(code string) *Fault {
	return &Fault{Code: code, Status: http.StatusBadRequest, SenderFault: true}
}

// New returns a server without a listener, for a test on fake time. Its client must use it as an http.RoundTripper.
func New(t testing.TB) *Server {
	return &Server{
		URL: "http://127.0.0.1", ctx: t.Context(), queues: map[string]*queue{}, calls: map[string]int{},
		changed: make(chan struct{}),
	}
}

// RoundTrip serves a request in memory.
func (s *Server) RoundTrip(request *http.Request) (*http.Response, error) {
	defer request.Body.Close()
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}

// Start serves on loopback until the test ends, and adds roundTrip to each call.
func Start(t testing.TB, roundTrip time.Duration) *Server {
	s := New(t)
	s.roundTrip = roundTrip
	web := httptest.NewUnstartedServer(s)
	s.URL = "http://" + web.Listener.Addr().String() // Set it before any handler can read it.
	web.Start()
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return s
}

// Calls returns how often each action has been called.
func (s *Server) Calls() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// Polls returns how many receives are waiting for a message.
func (s *Server) Polls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.polls
}

// LastWait returns how long the latest receive was prepared to wait.
func (s *Server) LastWait() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wait
}

// Fail adds faults, and returns how many were still waiting to fire.
func (s *Server) Fail(faults ...Fault) (waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting = len(s.faults)
	s.faults = append(s.faults, faults...)
	return waiting
}

func (s *Server) takeFault(action string, isWholeCall bool) *Fault {
	for i, f := range s.faults {
		if f.Action == action && (f.Status != 0) == isWholeCall {
			s.faults = append(s.faults[:i], s.faults[i+1:]...)
			return &f
		}
	}
	return nil
}

type request struct {
	QueueName, QueueURL, NextToken string
	Attributes                     map[string]string
	Entries                        []entry

	MaxResults, MaxNumberOfMessages, WaitTimeSeconds   int
	VisibilityTimeout                                  *int
	MessageAttributeNames, MessageSystemAttributeNames []string
}

type entry struct {
	ID, ReceiptHandle, MessageBody, MessageGroupID, MessageDeduplicationID string
	DelaySeconds                                                           int
	VisibilityTimeout                                                      *int
	MessageAttributes                                                      map[string]attribute
}

type attribute struct {
	DataType    string
	StringValue string `json:",omitempty"`
	BinaryValue []byte `json:",omitempty"`
}

type reply = map[string]any

// legacyCodes are the codes that SQS sends in a header, which the SDK prefers.
var legacyCodes = map[string]string{
	"QueueDoesNotExist":     "AWS.SimpleQueueService.NonExistentQueue",
	"BatchRequestTooLong":   "AWS.SimpleQueueService.BatchRequestTooLong",
	"AccessDeniedException": "AccessDenied",
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var in request
	err := json.NewDecoder(r.Body).Decode(&in)
	var out reply
	time.Sleep(s.roundTrip / 2)
	if err == nil {
		out, err = s.do(strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), &in)
	}
	time.Sleep(s.roundTrip / 2)
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	if err != nil {
		f, ok := errors.AsType[*Fault](err)
		if !ok {
			f = newClientFault("SerializationException")
		}
		if older := legacyCodes[f.Code]; older != "" {
			w.Header().Set("X-Amzn-Query-Error", older+";Sender")
		}
		w.WriteHeader(f.Status)
		out = reply{"__type": "com.amazonaws.sqs#" + f.Code, "message": "rejected: " + r.Header.Get("X-Amz-Target")}
		if f.Code == "SignatureDoesNotMatch" { // SQS quotes the signed headers
			out["message"] = fmt.Sprint("The Canonical String for this request should have been ", r.Header)
		}
	}
	_ = json.NewEncoder(w).Encode(out)
}

func (s *Server) do(action string, in *request) (reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[action]++
	if f := s.takeFault(action, true); f != nil {
		return nil, f
	}
	switch action {
	case "CreateQueue":
		return s.create(in), nil
	case "ListQueues":
		return s.list(in), nil
	}
	q := s.queues[in.QueueName+in.QueueURL[strings.LastIndex(in.QueueURL, "/")+1:]]
	if q == nil {
		return nil, newClientFault("QueueDoesNotExist")
	}
	switch action {
	case "GetQueueUrl":
		return reply{"QueueUrl": q.url}, nil
	case "DeleteQueue":
		delete(s.queues, q.name)
		return reply{}, nil
	case "GetQueueAttributes":
		return reply{"Attributes": q.describe()}, nil
	case "ReceiveMessage":
		return s.receive(q, in)
	case "SendMessageBatch":
		return s.runBatch(action, in, q.send)
	case "DeleteMessageBatch":
		return s.runBatch(action, in, q.delete)
	case "ChangeMessageVisibilityBatch":
		return s.runBatch(action, in, q.changeVisibility)
	}
	return nil, newClientFault("UnsupportedOperation")
}

func (s *Server) runBatch(action string, in *request, do func(*entry) string) (reply, error) {
	ids, size := map[string]bool{}, 0
	for _, e := range in.Entries {
		ids[e.ID] = true
		size += e.size()
	}
	switch {
	case len(in.Entries) == 0:
		return nil, newClientFault("EmptyBatchRequest")
	case len(in.Entries) > 10:
		return nil, newClientFault("TooManyEntriesInBatchRequest")
	case len(ids) < len(in.Entries):
		return nil, newClientFault("BatchEntryIdsNotDistinct")
	case size > 1<<20:
		return nil, newClientFault("BatchRequestTooLong")
	}
	var successful, failed []reply
	for i := range in.Entries {
		e := &in.Entries[i]
		f := s.takeFault(action, false)
		if f == nil {
			f = &Fault{Code: do(e), SenderFault: true}
		}
		// Results come in no guaranteed order, so reverse them.
		if f.Code == "" {
			successful = append([]reply{{"Id": e.ID}}, successful...)
		} else {
			failed = append(failed, reply{
				"Id": e.ID, "Code": f.Code, "Message": "rejected", "SenderFault": f.SenderFault,
			})
		}
	}
	close(s.changed)
	s.changed = make(chan struct{})
	return reply{"Successful": successful, "Failed": failed}, nil
}

// receive releases the mutex while it waits. Like SQS, it does not notice that its caller has disconnected.
func (s *Server) receive(q *queue, in *request) (reply, error) {
	if in.MaxNumberOfMessages > 10 || in.MaxNumberOfMessages < 0 || in.WaitTimeSeconds > 20 || in.WaitTimeSeconds < 0 {
		return nil, newClientFault("InvalidParameterValue")
	}
	s.polls++
	defer func() { s.polls-- }()
	s.wait = time.Duration(in.WaitTimeSeconds) * time.Second
	for end := time.Now().Add(s.wait); s.ctx.Err() == nil; {
		q.deleteExpired()
		if messages := q.receiveVisible(in); len(messages) > 0 {
			return reply{"Messages": messages}, nil
		}
		if time.Now().After(end) {
			break
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(50 * time.Millisecond):
		}
		s.mu.Lock()
	}
	return reply{}, nil
}
