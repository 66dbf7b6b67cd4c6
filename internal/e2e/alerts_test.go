//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"sluice/internal/e2e/harness"
)

// chatWebhook records the text of the alerts of the chat-alerts example.
type chatWebhook struct {
	mu    sync.Mutex
	posts []string
}

func newChatAlertsApp(t *testing.T) (*harness.App, *chatWebhook) {
	chat := &chatWebhook{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var post struct {
			Blocks []struct{ Text struct{ Text string } }
		}
		if json.NewDecoder(r.Body).Decode(&post) == nil {
			chat.mu.Lock()
			defer chat.mu.Unlock()
			chat.posts = append(chat.posts, post.Blocks[0].Text.Text)
		}
	}))
	t.Cleanup(server.Close)
	app := harness.CopyExample(t, "chat-alerts")
	app.Env = append(app.Env, "SLUICE_PROP_SECRETS_CHATURL="+server.URL+"/webhook")
	return app, chat
}

func (c *chatWebhook) listPosts() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.posts)
}

func (c *chatWebhook) waitForPost(t *testing.T, text string) {
	t.Helper()
	harness.WaitUntil(t, "an alert with "+text, func() bool {
		return strings.Contains(strings.Join(c.listPosts(), "\n"), text)
	})
}

func TestAThousandDeadLettersCauseAtMostTwoAlerts(t *testing.T) {
	t.Parallel()
	app, chat := newChatAlertsApp(t)
	process := app.Run()
	app.Send("payments", `{"body": {}}`)
	chat.waitForPost(t, "Flow payments has 1 new dead letter: MissingAmount")
	app.Send("payments", slices.Repeat([]string{`{"body": {}}`}, 999)...)
	app.WaitForMessages("payments", 0)
	_, metrics := process.Get("/metrics")
	assertEqual(t, "alerts within minInterval", len(chat.listPosts()), 1)
	process.Stop()
	assertEqual(t, "the summary", chat.listPosts()[1:],
		[]string{"Flow payments has 999 new dead letters: MissingAmount"})

	harness.AssertContains(t, metrics, `sluice_alerts_total{event="deadLetter",result="sent"} 1`)
	for _, file := range []string{"rules.yaml", "dashboard.json"} {
		text := readFile(t, harness.Root(), "deploy", "monitoring", file)
		for _, name := range regexp.MustCompile(`\bsluice_\w+`).FindAllString(text, -1) {
			if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(metrics) {
				t.Errorf("%s uses the metric %s, which /metrics does not have", file, name)
			}
		}
	}
}

func TestThreeReplicasReportEachDeadLetterOnce(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(t, "")
	app, chat := newChatAlertsApp(t)
	app.WriteFile("bus.yaml", "queues: {payments: {}}\n")
	bus := app.StartBus("--config", "bus.yaml")
	app.Env = append(app.Env, "SLUICE_PROP_BUS_CONNECTIONSTRING="+bus.ConnectionString(),
		"SLUICE_PROP_ALERTS_MININTERVAL=1s")
	app.WriteFile("connections.yaml",
		readFile(t, app.Dir, "connections.yaml")+fmt.Sprintf("db: {type: postgres, url: %q}\n", db.URL))
	app.WriteFile("sluice.yaml", readFile(t, app.Dir, "sluice.yaml")+"store: {connection: db}\n")
	var replicas []*harness.Process
	for range 3 {
		replicas = append(replicas, app.Run("--state", t.TempDir()))
	}
	const messageCount = 200
	app.Send("payments", slices.Repeat([]string{`{"body": {}}`}, messageCount)...)
	for _, replica := range replicas {
		replica.WaitUntil("the count of all dead letters", func() bool {
			_, metrics := replica.Get("/metrics")
			return strings.Contains(metrics, fmt.Sprintf(`reason="MissingAmount"} %d`, messageCount))
		})
	}
	sumCounts := func() (total int) {
		for _, post := range chat.listPosts() {
			count, _ := strconv.Atoi(strings.Fields(post)[3])
			total += count
		}
		return total
	}
	harness.WaitUntil(t, "the alerts", func() bool { return sumCounts() >= messageCount })
	senders := slices.DeleteFunc(replicas, func(replica *harness.Process) bool {
		return !strings.Contains(replica.Log(), "alert sent")
	})
	assertEqual(t, "replicas that sent alerts", len(senders), 1)
	assertEqual(t, "reported dead letters", sumCounts(), messageCount)
}

func TestAlertsForOutagesDegradedFlowsAndFailedReloads(t *testing.T) {
	t.Parallel()
	unavailable := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(unavailable.Close)
	app, chat := newChatAlertsApp(t)
	app.WriteFile("sluice.yaml", `alerts:
  - {event: outage, flow: notify, after: 0s}
  - {event: degraded, flow: notify, after: 0s}
  - {event: reloadFailed, flow: notify, after: 0s}
`)
	app.WriteFile("connections.yaml", readFile(t, app.Dir, "connections.yaml")+
		fmt.Sprintf("erp: {type: http, baseUrl: %q, healthPath: /health}\n", unavailable.URL))
	app.WriteFile("flows/erp.yaml", formatTrigger("erp")+"steps: [http: {connection: erp}]\n")
	app.WriteFile("flows/export.yaml",
		"trigger: {type: Schedule, every: 1s}\nsteps: [fail: {reason: NoFile, message: the file is missing}]\n")
	app.Run()
	app.WriteFile("flows/broken.yaml", "steps: [lgo: hello]\n")
	chat.waitForPost(t, "Flow erp has an outage: the health check of connection erp fails")
	chat.waitForPost(t, "Flow export is degraded: the firing of")
	chat.waitForPost(t, "A reload failed, so the previous version keeps running: flows/broken.yaml:1:9")
}

func TestAnAlertDoesNotCauseItself(t *testing.T) {
	t.Parallel()
	app, _ := newChatAlertsApp(t)
	app.WriteFile("flows/notify.yaml", "steps: [send: {connection: bus, queue: tickets}, fail: {reason: Broken}]\n")
	app.WriteFile("flows/tickets.yaml", formatTrigger("tickets")+"steps: [deadLetter]\n")
	process := app.Run()
	app.Send("payments", `{"body": {}}`)
	process.WaitForLog("alert not sent")
	ticket := app.WaitForMessages("tickets/$DeadLetterQueue", 1)[0]
	harness.AssertContains(t, string(ticket.Body), `"causes":[{"flow":"payments","reason":"MissingAmount","count":1}]`)
	// A stop reports whatever is pending.
	process.Stop()
	assertEqual(t, "runs of the alert's flow", strings.Count(process.Log(), "alert not sent"), 1)
}

func TestCheckReportsInvalidAlertsAndSchedules(t *testing.T) {
	t.Parallel()
	app, _ := newChatAlertsApp(t)
	app.WriteFile("sluice.yaml", `alerts:
  - {event: deadletters, flow: notify}
  - {event: outage, flow: notfy}
  - {event: outage, flow: payments}
  - {event: outage, flow: settle}
`)
	app.WriteFile("flows/settle.yaml", "steps: [send: {queue: q}, deadLetter]\n")
	app.WriteFile("flows/night.yaml",
		"trigger: {type: Schedule, cron: 0 25 * * *, timeZone: Berlin}\nsteps: [log: '${{ schedule.tme }}', abandon]\n")
	harness.AssertContains(t, app.Exec("check").Output(),
		"sluice.yaml:2:13", `"deadLetter"`, "sluice.yaml:3:27", `did you mean "notify"`,
		`flow "payments" has a trigger`, "an alert has no message to settle", "settle.yaml:1:9",
		"night.yaml:1:33", `unknown time zone "Berlin"`, `did you mean "time"`, "no message to abandon")
}
