package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"sluice/internal/e2e/harness"
)

// startEchoServer starts a server that responds to each request with its body. listRequests returns one line for each
// request so far.
func startEchoServer(t *testing.T) (baseURL string, listRequests func() []string) {
	var mu sync.Mutex
	var requests []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" || r.URL.Path == "/v1" {
			return // This is the connection's health check.
		}
		body, _ := io.ReadAll(r.Body)
		note, injected := r.Header.Get("X-Note"), r.Header.Get("X-Injected")
		mu.Lock()
		requests = append(requests, fmt.Sprintf("%s note=%q injected=%q %s", r.RequestURI, note, injected, body))
		mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(requests)
	}
}

func formatConnections(baseURL string, db *harness.Database) string {
	return fmt.Sprintf(`bus: {type: servicebus, connectionString: embedded}
api: {type: http, baseUrl: %q}
db: {type: postgres, url: %q}
`, baseURL, db.URL)
}

func TestLargeIntegerIsExactThroughEveryStep(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(t, "create table prices (id numeric, cents bigint)")
	api, listRequests := startEchoServer(t)
	app := harness.NewApp(t, map[string]string{
		"connections.yaml":   formatConnections(api, db),
		"schemas/price.json": `{"properties": {"id": {"type": "integer"}, "price": {"type": "number"}}}`,
		"flows/price.yaml": formatTrigger("in", "bodySchema: schemas/price.json") + `steps:
  - id: mapped
    set:
      id: ${{ body.id }}
      cents: ${{ body.price * 100 }}
  - id: echoed
    http:
      connection: api
      method: PUT
      path: /prices/${{ steps.mapped.id }}
      body: ${{ steps.mapped }}
  - id: stored
    sql:
      connection: db
      query: insert into prices values (${{ steps.echoed.body.id }}, ${{ steps.echoed.body.cents }}) returning id, cents
  - log:
      message: stored ${{ steps.stored.rows[0].id }}
      fields:
        row: ${{ steps.stored.rows[0] }}
  - send:
      queue: out
      body: ${{ steps.stored.rows[0] }}
`})
	process := app.Run("--log-format", "json")
	const id = "12345678901234567891"
	const mapped = `{"id":` + id + `,"cents":115}`
	app.MustExec("send", "in", "--body", `{"id":`+id+`,"price":1.15}`)
	assertEqual(t, "sent", harness.Bodies(app.Receive("out", 1)), []string{mapped})
	assertEqual(t, "requests", listRequests(), []string{"/prices/" + id + ` note="" injected="" ` + mapped})
	assertEqual(t, "rows", db.QueryStrings("select id || ' ' || cents from prices"), []string{id + " 115"})
	process.Stop()
	harness.AssertContains(t, process.Log(), "stored "+id, ":"+id+",")
}

func TestMessageTextIsNotInterpretedByAnyStep(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(t, "create table x (text text)")
	api, listRequests := startEchoServer(t)
	app := harness.NewApp(t, map[string]string{
		"connections.yaml": formatConnections(api+"/v1", db),
		"flows/note.yaml": formatTrigger("in", "concurrency: 1") + `steps:
  - log: got ${{ body.text }}
  - http:
      connection: api
      path: /notes/${{ body.text }}
      headers:
        X-Note: ${{ body.text }}
  - sql:
      connection: db
      query: insert into x values (${{ body.text }})
  - send:
      queue: out
      body: ${{ body.text }}
`})
	process := app.Run()
	validTexts := []string{"../a?b", "'; drop table x; --", "${{ 1+1 }}"}
	var lines []string
	for _, text := range append([]string{"a\r\nX-Injected: yes", ".."}, validTexts...) {
		lines = append(lines, fmt.Sprintf(`{"body": {"text": %q}}`, text))
	}
	app.Send("in", lines...)

	assertEqual(t, "sent", harness.Bodies(app.Receive("out", 3)), validTexts)
	assertEqual(t, "rows", sortStrings(db.QueryStrings("select text from x")), sortStrings(validTexts))
	for i, request := range listRequests() {
		path, rest, _ := strings.Cut(request, " ")
		segment, err := url.PathUnescape(strings.TrimPrefix(path, "/v1/notes/"))
		if err != nil || segment != validTexts[i] || strings.Count(path, "/") != 3 || strings.Contains(path, "?") {
			t.Errorf("%q was requested as %s", validTexts[i], path)
		}
		assertEqual(t, "headers", rest, fmt.Sprintf(`note=%q injected="" `, validTexts[i]))
	}
	assertEqual(t, "requests", len(listRequests()), len(validTexts))
	deadLetters := app.WaitForMessages("in/$DeadLetterQueue", 2)
	harness.AssertContains(t, deadLetters[0].Broker.DeadLetterErrorDescription, "X-Note")
	harness.AssertContains(t, deadLetters[1].Broker.DeadLetterErrorDescription, "path")
	process.Stop()
	harness.AssertContains(t, process.Log(), `got a\r\nX-Injected: yes`, "got ${{ 1+1 }}")
	harness.AssertNotContains(t, process.Log(), "\nX-Injected")
}

// The block in the manual has an expression, an input and the expected output.
func TestDocsXMLRoundTrip(t *testing.T) {
	t.Parallel()
	block := readFirstCodeBlock(t, "docs/messages.md", "text")
	match := regexp.MustCompile(`^(.+)\s+in: +(.+)\s+out: +(.+)`).FindStringSubmatch(block)
	if match == nil {
		t.Fatalf("the block is not an expression followed by in: and out: lines:\n%s", block)
	}
	expression, input, want := match[1], match[2], match[3]
	app := harness.NewApp(t, map[string]string{
		"flows/xml.yaml": formatTrigger("in") + "steps: [send: {queue: out, body: '${{ " + expression + " }}'}]",
	})
	app.Run()
	app.Send("in", fmt.Sprintf(`{"body": %q, "brokerProperties": {"ContentType": "application/xml"}}`, input))
	assertEqual(t, "body", harness.Bodies(app.Receive("out", 1)), []string{want})
}
