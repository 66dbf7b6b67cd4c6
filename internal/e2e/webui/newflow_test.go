package webui_test

import (
	"net/http"
	"strings"
	"testing"

	"sluice/internal/e2e/harness"
)

func TestCreateAFlow(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	r := startApp(t, harness.NewApp(t, map[string]string{"connections.yaml": "", "bus.yaml": "queues: {returns: {}}"}))
	b.signIn(r)
	b.followLink("Create a flow")
	b.waitForText("No broker yet")
	b.auditPage("new-flow-empty")

	api[any](r, "POST", "/connections",
		`{"name": "bus", "type": "servicebus", "fields": {"connectionString": "embedded"}}`)
	r.Send("returns", `{"body": {"id": 1}, "brokerProperties": {"MessageId": "return-1"}}`)
	b.open("/queues/bus/returns")
	b.followLink("Create a flow")
	b.waitUntil(`document.querySelector('#queue').list.options[0].value === 'returns'`)
	b.fill("Name", "returns")
	b.auditPage("new-flow")
	b.press("Create")
	b.waitForText("choose to discard")
	b.auditPage("new-flow-failing")

	b.fill("Forward to", "handled")
	b.followLink("Create")
	b.waitForText("flows/returns.yaml", "Receiving")
	r.WaitForLog("received return-1")
	r.waitForCounts("handled", 1, 0)
	harness.AssertContains(t, r.readFile("flows/returns.yaml"),
		"trigger:\n  type: QueueReceiver\n  connection: bus\n  queue: returns\nsteps:\n")
	harness.AssertNotContains(t, r.MustExec("check"), "warning")

	b.open("/new-flow")
	b.fill("Name", "cleanup")
	b.fill("Queue", "handled")
	b.press("Discard each message")
	b.followLink("Create")
	r.waitForCounts("handled", 0, 0)
}

func TestWebhookPages(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	a := harness.CopyExample(t, "webhook")
	a.WriteFile("flows/open.yaml", "trigger:\n  type: HttpReceiver\n  path: /open\n  auth: none\n"+
		"steps:\n  - if: body.total > 100\n    fail: OverLimit\n")
	r := startApp(t, a, "--http-listen", "127.0.0.1:0")
	url := r.WaitForMatch(`HTTP receiver listening.*?url=(\S+)`) + "/open"
	post := func(body string) int {
		response, err := http.Post(url, "application/json", strings.NewReader(body))
		must(t, err)
		must(t, response.Body.Close())
		return response.StatusCode
	}
	for _, body := range []string{`{"total": 1}`, `{"total": 2}`, `{"total": 500}`, `{`} {
		post(body)
	}
	b.signIn(r)
	b.auditPages("webhook", "/flows", "/flows/open")
	b.waitForText("Status 422")
	b.open("/flows/open/runs")
	b.waitForText("Failed", "OverLimit")

	b.open("/flows/open/configuration")
	b.fill("Auth kind", "")
	b.fill("Auth bearer token", "a-token-for-the-sender")
	b.followLink("Save")
	r.WaitUntil("the token to be required", func() bool { return post("{}") == http.StatusUnauthorized })
	harness.AssertNotContains(t, r.readFile("flows/open.yaml"), "a-token-for-the-sender", "none")
}
