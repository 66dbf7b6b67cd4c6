package httpreceiver_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sluice/internal/e2e/harness"
)

const openTrigger = "path: /in, auth: none"

func TestStatusMapping(t *testing.T) {
	const (
		internalError = `{"error":"InternalServerError"}`
		unavailable   = `{"error":"ServiceUnavailable"}`
		violation     = `{"error":"SchemaViolation","message":"id: is required"}`
		emptyBody     = `{"error":"InvalidBody","message":"the body is not valid JSON: it is empty"}`
		splitBody     = "split: {value: '${{ bytes }}', format: csv, steps: [set: 1]}"
		splitOrders   = "split: {value: '${{ bytes }}', format: jsonl, schema: schemas/order.json, steps: [set: 1]}"
		invalidRow    = `{"error":"InvalidBody","message":"cannot read item 0 as CSV: line 2 has 3 fields, ` +
			`but the header has 2; a value that contains the separator must be quoted; ` +
			`if there are title rows above the header, give their number as skipLines"}`
		invalidOrder = `{"error":"SchemaViolation","message":"item 0 (line 1) does not meet schemas/order.json: ` +
			`id: is required"}`
	)
	for _, test := range []struct {
		name, triggerFields, steps, body string
		wantStatus                       int
		wantBody                         string
	}{
		{"no respond", "", "set: 1", "not parsed", 202, ""},
		{"complete", "", "complete: true", "", 202, ""},
		{"shorthand", "", "respond: 204", "", 204, ""},
		{"computed status", "", "respond: {status: '${{ body.id }}', body: [1]}", `{"id": 201}`, 201, "[1]"},
		{"computed status out of range", "", "respond: '${{ body.id }}'", `{"id": 101}`, 500, internalError},
		{"line break in a header", "", "respond: {headers: {A: '${{ body }}'}}", `"a\r\nB: c"`, 500, internalError},
		{"bodySchema", ", bodySchema: schemas/order.json", "set: 1", "{}", 400, violation},
		{"bodySchema, no JSON", ", bodySchema: schemas/order.json", "set: 1", "", 400, emptyBody},
		{"step reads invalid JSON", "", "set: '${{ body.id }}'", "", 400, emptyBody},
		{"validate the body", "", "validate: schemas/order.json", "{}", 400, violation},
		{"validate other data", "", "validate: {schema: schemas/order.json, value: {}}", "{}", 500, internalError},
		{"split the body", "", splitBody, "a,b\n1,2\n", 202, ""},
		{"split an invalid body", "", splitBody, "a,b\n1,2,3\n", 400, invalidRow},
		{"split a body that violates a schema", "", splitOrders, "{}", 400, invalidOrder},
		{"split other data", "", "split: {value: '{', format: jsonl, steps: [set: 1]}", "", 500, internalError},
		{"expression error", "", "set: '${{ body.id * 2 }}'", `{"id": "a"}`, 500, internalError},
		{"fail", "", "fail: {reason: Closed, message: too late}", "", 422, `{"error":"Closed","message":"too late"}`},
		{"transient fail", "", "fail: {reason: Busy, permanent: false}", "", 503, unavailable},
		{"timeout", ", timeout: 1ms", "wait: '${{ body }}'", `"1m"`, 503, unavailable},
		{"onError", "", "fail: A]\nonError: [respond: {status: 409, body: '${{ error.reason }}'}", "", 409, "A"},
		{"largest body", ", maxBodySize: 4", "set: 1", "1234", 202, ""},
		{
			"larger body", ", maxBodySize: 4", "set: 1", "12345",
			413, `{"error":"RequestEntityTooLarge","message":"the body is larger than 4 bytes"}`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := startFlow(t, formatFlow(openTrigger+test.triggerFields, test.steps))
			response := f.serve(newPost("/in", test.body))
			assertResponse(t, response, test.wantStatus, test.wantBody)
			if (response.Header().Get("Retry-After") != "") != (test.wantStatus == http.StatusServiceUnavailable) {
				t.Errorf("Retry-After = %q", response.Header().Get("Retry-After"))
			}
			if test.wantStatus >= http.StatusInternalServerError {
				requestID := response.Header().Get("X-Request-Id")
				harness.AssertContains(t, f.log.String(), "run failed", "message_id="+requestID+" ")
			}
			if count := f.runner.Stats().Responses[test.wantStatus]; count != 1 {
				t.Errorf("counted %d responses with status %d, want 1", count, test.wantStatus)
			}
		})
	}
}

func TestRespondEncodesItsBody(t *testing.T) {
	for _, test := range []struct{ fields, wantType, wantBody string }{
		{"body: {a: '${{ body }}'}", "application/json", `{"a":"<b>"}`},
		{"body: 'got ${{ body }}'", "text/plain; charset=utf-8", "got <b>"},
		{"headers: {content-type: text/html}, body: '<p>${{ body }}</p>'", "text/html", "<p>&lt;b&gt;</p>"},
		{"headers: {Content-Type: text/xml}, body: {a: '${{ body }}'}", "text/xml", "<a>&lt;b&gt;</a>"},
	} {
		response := startFlow(t, formatFlow(openTrigger, "respond: {"+test.fields+"}")).serve(newPost("/in", `"<b>"`))
		assertResponse(t, response, http.StatusOK, test.wantBody)
		if contentType := response.Header().Get("Content-Type"); contentType != test.wantType {
			t.Errorf("with %s: Content-Type = %q, want %q", test.fields, contentType, test.wantType)
		}
	}
}

func TestRequestVariable(t *testing.T) {
	f := startFlow(t, formatFlow("path: '/in/{partner}/{rest...}', auth: none", echoRequest))
	request := newPost("/in/caf%C3%A9%2F1/a/b?z=1&tag=a&tag=b+c", "", "X-Event: one", "X-Event: two", "Accept: \xff",
		"Cookie: a", "Proxy-Authorization: a", "X-Hub-Signature-256: a", "X-Gitlab-Token: a", "Idempotency-Key: 7")
	assertResponse(t, f.serve(request), http.StatusOK,
		`{"method":"POST","path":"/in/café/1/a/b","params":{"partner":"café/1","rest":"a/b"},`+
			`"query":{"tag":"a,b c","z":"1"},"headers":{"accept":"�","idempotency-key":"7","x-event":"one, two"}}`)

	for _, target := range []string{"/in/%ff/", "/in/a/?a=%ff", "/in/a/?a=%z"} {
		assertStatus(t, f.serve(newPost(target, "")), http.StatusBadRequest)
	}
	assertStatus(t, f.serve(newPost("/in/a/", "", "Content-Encoding: gzip")), http.StatusUnsupportedMediaType)
	assertResponse(t, f.serve(newPost("/other", "")), http.StatusNotFound,
		`{"error":"NotFound","message":"no flow has this path"}`)
	notAllowed := f.serve(httptest.NewRequest(http.MethodGet, "/in/a/b", nil))
	assertResponse(t, notAllowed, http.StatusMethodNotAllowed,
		`{"error":"MethodNotAllowed","message":"no flow has this method at this path"}`)
	header := notAllowed.Header()
	if header.Get("Allow") != http.MethodPost || header.Get("Content-Type") != "application/json" {
		t.Errorf("got the headers %v, want Allow and a JSON content type", header)
	}
}

func TestHeaderNameMayHaveAnyLetterCase(t *testing.T) {
	f := startFlow(t, formatFlow(openTrigger, `respond: {body: '${{ request.headers["X-Event"] }}'}`))
	assertResponse(t, f.serve(newPost("/in", "", "x-event: push")), http.StatusOK, "push")
}

func TestSplitDecodesTheBodyByTheCharsetOfTheRequest(t *testing.T) {
	for _, value := range []string{"bytes", "output.messageString"} {
		f := startFlow(t, formatFlow(openTrigger,
			"split: {value: '${{ "+value+" }}', format: csv, steps: [respond: {body: '${{ item.city }}'}]}"))
		request := newPost("/in", "city,id\n\xa3\xf3d\xbc,1\n", "Content-Type: text/csv; charset=iso-8859-2")
		assertResponse(t, f.serve(request), http.StatusOK, "Łódź")
	}
}

func TestBodySizesWithAndWithoutContentLength(t *testing.T) {
	const maxSize = 100_000
	f := startFlow(t, formatFlow(openTrigger+", maxBodySize: 100000", "respond: {body: '${{ bytes }}'}"))
	for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 16<<10 + 1, 64 << 10, maxSize, maxSize + 1, 10 * maxSize} {
		body := strings.Repeat("0123456", size/7+1)[:size]
		for _, reader := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} {
			response := f.serve(httptest.NewRequest(http.MethodPost, "/in", reader))
			if size > maxSize {
				assertStatus(t, response, http.StatusRequestEntityTooLarge)
			} else if response.Body.String() != body {
				t.Errorf("sent %d bytes, got %d with status %d", size, response.Body.Len(), response.Code)
			}
		}
	}
}

func TestIdempotencyKeyExpression(t *testing.T) {
	f := startFlow(t, formatFlow(openTrigger+", idempotencyKey: '${{ body?.id }}'", respondWithDerivedID))
	for _, test := range []struct {
		first, second string
		isSameID      bool
	}{
		{`{"id": 1, "attempt": 1}`, `{"id": 1, "attempt": 2}`, true},
		{`{"id": 1}`, `{"id": 2}`, false},
		{`{}`, `{}`, false},
		{`{"id": ""}`, `{"id": ""}`, false},
	} {
		// The expression replaces the header.
		first := f.serve(newPost("/in", test.first, "Idempotency-Key: a"))
		second := f.serve(newPost("/in", test.second, "Idempotency-Key: a"))
		assertStatus(t, first, http.StatusOK)
		if (first.Body.String() == second.Body.String()) != test.isSameID {
			t.Errorf("%s and %s give the ids %s and %s", test.first, test.second, first.Body, second.Body)
		}
	}
	assertStatus(t, f.serve(newPost("/in", "{")), http.StatusBadRequest)
}

func TestLoadErrors(t *testing.T) {
	for _, test := range []struct{ triggerFields, steps, want string }{
		{"path: /in", "", "auth is required"},
		{"path: /in, auth: {}", "", "auth is empty"},
		{"path: /in, auth: open", "", "none"},
		{"path: /in, auth: {bearer: ''}", "", "auth is required, but is empty"},
		{"path: /in, auth: {hmac: {key: '', header: A}}", "", "auth.hmac.key is required"},
		{"path: /in, auth: {hmac: {key: Jefe, header: 'A B'}}", "", "expected the name of a header"},
		{"path: /in, auth: {hmac: {key: Jefe, header: A, timestamp: {}}}", "", "timestamp needs a header"},
		{"path: /in, auth: {bearer: a, apiKey: b}", "", "auth has both bearer and apiKey"},
		{"path: /in, auth: {jwt: {issuer: 'http://example.test', audience: a}}", "", "expected an https URL"},
		{"path: in, auth: none", "", `1:37: path "in" must start with /`},
		{"path: '/in?a=1', auth: none", "", "read the query as request.query"},
		{"path: '/in/:id', auth: none", "", "write a parameter as {name}"},
		{"path: '/in/{a}.json', auth: none", "", "a parameter is a whole segment"},
		{"path: '/{a}/{a}', auth: none", "", "has the parameter a twice"},
		{"path: '/{a...}/b', auth: none", "", "before its last segment"},
		{"path: /a//b, auth: none", "", `cannot contain the segment ""`},
		{"path: '/{partner}', auth: none", "set: '${{ request.params.partnr }}'", `did you mean "partner"`},
		{openTrigger, "set: '${{ request.params.id }}'", `request.params has no field "id"`},
		{openTrigger, "set: '${{ request.body }}'", "The body that started the run is ${{ body }}"},
		{"path: /in, auth: apiKey", "", "give apiKey its value or fields"},
		{openTrigger, "set: '${{ request.header }}'", `did you mean "headers"`},
		{openTrigger, "set: '${{ request.claims }}'", "request has no field"},
		{openTrigger + ", idempotencyKey: '${{ bdy.id }}'", "", "bdy"},
		{openTrigger, "abandon: true", "end the run with respond or fail"},
		{openTrigger, "respond: 99", "expected a status from 200 to 599"},
		{openTrigger, "respond: {status: 204, body: a}", "a response with status 204 has no body"},
		{openTrigger, "respond: {headers: {Content-Length: 1}}", "cannot set a response header"},
	} {
		if test.steps == "" {
			test.steps = "set: 1"
		}
		_, err := openApp(t, map[string]string{"flows/hook.yaml": formatFlow(test.triggerFields, test.steps)})
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %s and %s: got error %v, want %s", test.triggerFields, test.steps, err, test.want)
		}
	}
}

func TestRouteConflicts(t *testing.T) {
	for _, test := range []struct {
		first, second string
		isConflict    bool
	}{
		{"path: /a", "path: /a", true},
		{"path: '/a/{x}'", "path: '/a/{y}'", true},
		{"path: '/a/{x}'", "path: '/{y}/b'", true},
		{"path: /a", "path: /a, method: PUT", false},
		{"path: /a", "path: /a/", false},
		{"path: '/a/{x}'", "path: /a/b", false},
		{"path: /", "path: '/{rest...}'", false},
	} {
		_, err := openApp(t, map[string]string{
			"flows/a.yaml": formatFlow("auth: none, "+test.first, "set: 1"),
			"flows/b.yaml": formatFlow("auth: none, "+test.second, "set: 1"),
		})
		if (err != nil) != test.isConflict {
			t.Errorf("%s beside %s: got error %v", test.first, test.second, err)
		} else if err != nil {
			harness.AssertContains(t, err.Error(), "flows/b.yaml:1:", "in flows/a.yaml", "route-conflict")
		}
	}
}

func BenchmarkSignedRequest(b *testing.B) {
	const trigger = "path: '/in/{partner}', auth: {hmac: {key: k, header: X-Signature}}"
	f := startFlow(b, formatFlow(trigger, "set: '${{ request.params.partner }} ${{ body.id }}'"))
	body := `{"id": 1, "note": "` + strings.Repeat("x", 1000) + `"}`
	request := newPost("/in/acme", "", "X-Signature: "+signSHA256("k", body), "Content-Type: application/json")
	request.ContentLength = int64(len(body))
	b.ReportAllocs()
	for b.Loop() {
		request.Body = io.NopCloser(strings.NewReader(body))
		assertStatus(b, f.serve(request), http.StatusAccepted)
	}
}
