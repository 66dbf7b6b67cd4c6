//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/internal/e2e/harness"
)

// pagedAPI serves the customers of the nightly-sync example, one on each of three pages.
type pagedAPI struct {
	*httptest.Server
	mu sync.Mutex
	// firstPageQueries has the changedFrom and changedBefore of each run.
	firstPageQueries [][2]string
	// blocksNextRun keeps one request for the second page open until its client is gone.
	blocksNextRun bool
	blocked       chan struct{}
}

func startPagedAPI(t *testing.T) *pagedAPI {
	api := &pagedAPI{blocked: make(chan struct{})}
	api.Server = httptest.NewServer(api)
	t.Cleanup(api.Close)
	return api
}

func (api *pagedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/customers" {
		return
	}
	query := r.URL.Query()
	page := query.Get("page")
	api.mu.Lock()
	if page == "" {
		page = "1"
		api.firstPageQueries = append(api.firstPageQueries,
			[2]string{query.Get("changedFrom"), query.Get("changedBefore")})
	}
	mustBlock := page == "2" && api.blocksNextRun
	api.blocksNextRun = api.blocksNextRun && !mustBlock
	api.mu.Unlock()
	if mustBlock {
		close(api.blocked)
		<-r.Context().Done()
		return
	}
	nextLink := "null"
	if page != "3" {
		nextLink = fmt.Sprintf(`"%s/customers?page=%c"`, api.URL, page[0]+1)
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"value": [{"id": "c%s", "changedAt": "today"}], "nextLink": %s}`, page, nextLink)
}

func (api *pagedAPI) listRuns() [][2]string {
	api.mu.Lock()
	defer api.mu.Unlock()
	return slices.Clone(api.firstPageQueries)
}

func listMessageIDs(app *harness.App, queue string) (ids []string) {
	for _, m := range app.Peek(queue) {
		ids = append(ids, m.Broker.MessageID)
	}
	return ids
}

func TestNightlySyncByHandMovesItsWatermark(t *testing.T) {
	t.Parallel()
	api := startPagedAPI(t)
	app := harness.CopyExample(t, "nightly-sync")
	app.Env = append(app.Env, "SLUICE_PROP_CRM_URL="+api.URL)
	harness.AssertContains(t, app.MustExec("trigger", "sync"), "flow sync completed")
	app.Run()
	app.MustExec("trigger", "sync")

	runs := api.listRuns()
	assertEqual(t, "runs", len(runs), 2)
	assertEqual(t, "start of the first period", runs[0][0], "2000-01-01T00:00:00Z")
	assertEqual(t, "start of the second period", runs[1][0], runs[0][1])
	assertEqual(t, "changes", listMessageIDs(app, "customer-changes"), []string{"c1@today", "c2@today", "c3@today"})

	misspelt := app.Exec("trigger", "snyc")
	assertEqual(t, "exit status for an unknown flow", misspelt.ExitStatus, 1)
	harness.AssertContains(t, misspelt.Stderr, `did you mean "sync"?`)
}

func TestNightlySyncFiresOnceAndSurvivesItsReplica(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(t, "")
	api := startPagedAPI(t)
	api.blocksNextRun = true
	app := harness.CopyExample(t, "nightly-sync")
	bus := app.StartBus("--config", "bus.yaml")
	app.Env = append(app.Env, "SLUICE_PROP_CRM_URL="+api.URL,
		"SLUICE_PROP_BUS_CONNECTIONSTRING="+bus.ConnectionString(), "SLUICE_PROP_DB_URL="+db.URL)
	app.WriteFile("properties.yaml", readFile(t, app.Dir, "properties.yaml")+"db: {url: }\n")
	app.WriteFile("connections.yaml",
		readFile(t, app.Dir, "connections.yaml")+"db: {type: postgres, url: '${{ props.db.url }}'}\n")
	app.WriteFile("sluice.yaml", "store: {connection: db}\n")
	var replicas []*harness.Process
	for range 3 {
		replicas = append(replicas, app.Run("--state", t.TempDir()))
	}

	// The replicas run with the example's schedule. Moving its stored progress back makes the last 02:00 due, and a
	// reload makes all three look at it together.
	since := time.Now().Add(-48 * time.Hour).Format(time.RFC3339)
	db.Exec(fmt.Sprintf(`update sluice_state set value = '{"version": 1, "timetable": "0 2 * * * in Europe/Berlin",
		"since": "%s"}' where key = 'schedule/sync'`, since))
	flow := readFile(t, app.Dir, "flows", "sync.yaml")
	app.WriteFile("flows/sync.yaml", strings.Replace(flow, "timeout: 1h", "timeout: 2h", 1))
	select {
	case <-api.blocked:
	case <-time.After(harness.DefaultTimeout):
		t.Fatal("no replica started the firing")
	}
	for _, replica := range replicas {
		replica.WaitForLog("reloaded")
	}
	overlapping := app.Exec("trigger", "sync")
	harness.AssertContains(t, overlapping.Stderr, "a run of this flow is in progress")
	assertEqual(t, "runs before the kill", len(api.listRuns()), 1)

	runningIndex := slices.IndexFunc(replicas, func(replica *harness.Process) bool {
		_, metrics := replica.Get("/metrics")
		return strings.Contains(metrics, `sluice_running{flow="sync"} 1`)
	})
	replicas[runningIndex].Kill()
	harness.WaitUntil(t, "the replacement's run", func() bool {
		return slices.ContainsFunc(replicas, func(replica *harness.Process) bool {
			return strings.Contains(replica.Log(), "run completed")
		})
	})
	runs := api.listRuns()
	assertEqual(t, "runs", len(runs), 2)
	assertEqual(t, "period of the second attempt", runs[1], runs[0])
	assertEqual(t, "changes", listMessageIDs(app, "customer-changes"), []string{"c1@today", "c2@today", "c3@today"})
}

func TestTheAPIRunsAScheduledFlow(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-is-long-enough-for-the-api"
	app := harness.NewApp(t, map[string]string{
		"flows/slow.yaml": "trigger: {type: Schedule, cron: 0 0 1 1 *}\n" +
			"steps: [log: 'manual: ${{ schedule.manual }}', wait: 5m]\n",
		"flows/orders.yaml": formatTrigger("orders") + "steps: [complete]\n",
	})
	app.Env = append(app.Env, "SLUICE_TOKEN="+token)
	process := app.Run("--grace", "10ms")
	requestRun := func(flow string) int {
		request, err := http.NewRequest(http.MethodPost, process.URL()+"/api/v1/flows/"+flow+"/run", nil)
		assertNoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		assertNoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	assertEqual(t, "status", requestRun("slow"), http.StatusAccepted)
	process.WaitForLog("manual: true")
	assertEqual(t, "status during a run", requestRun("slow"), http.StatusConflict)
	assertEqual(t, "status for a queue's flow", requestRun("orders"), http.StatusBadRequest)
	assertEqual(t, "status for an unknown flow", requestRun("other"), http.StatusNotFound)
	process.Stop()
	harness.AssertContains(t, process.Log(), "run interrupted")
}
