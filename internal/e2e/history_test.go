//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"sluice/app"
	"sluice/app/history"
	"sluice/internal/e2e/harness"
)

const historyToken = "a-token-for-the-history-tests"

func newTrackedApp(t *testing.T, moreConnections, settings string) *harness.App {
	a := harness.NewApp(t, map[string]string{
		"connections.yaml": "bus: {type: servicebus, connectionString: embedded}\n" + moreConnections,
		"properties.yaml":  "secrets: {apiKey: planted-secret-1234}",
		"sluice.yaml":      settings,
		"flows/orders.yaml": `
trigger:
  type: QueueReceiver
  connection: bus
  queue: orders
  track: {order: '${{ body.id }}', key: '${{ toBase64(props.secrets.apiKey) }}', echo: '${{ body.echo }}'}
steps:
  - state: {update: newest, default: 0, value: '${{ max(current, body.id) }}'}
  - if: ${{ body.id == 7 }}
    deadLetter: Unlucky
  - if: ${{ body.id >= 1000 && body.id < 1000000 }}
    send: {queue: orders, body: {id: '${{ body.id + 8 }}'}}
`,
	})
	a.Env = append(a.Env, "SLUICE_TOKEN="+historyToken)
	return a
}

func sendTrackedOrders(a *harness.App, firstID, count int) {
	var lines []string
	for id := firstID; id < firstID+count; id++ {
		lines = append(lines, fmt.Sprintf(`{"body":{"id":%d,"echo":"planted-secret-1234","note":"private"}}`, id))
	}
	a.Send("orders", lines...)
}

// getFromAPI decodes the response of a replica to a request that must succeed.
func getFromAPI[T any](t *testing.T, replica *harness.Process, path string) (decoded T) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, replica.URL()+"/api/v1"+path, nil)
	assertNoError(t, err)
	request.Header.Set("Authorization", "Bearer "+historyToken)
	response, err := http.DefaultClient.Do(request)
	assertNoError(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s", path, response.Status)
	}
	assertNoError(t, json.NewDecoder(response.Body).Decode(&decoded))
	return decoded
}

func TestHistoryIsSharedByReplicasAndOutlivesThem(t *testing.T) {
	t.Parallel()
	const orderCount = 300
	a := newTrackedApp(t, "db: {type: postgres, url: '"+harness.NewDatabase(t, "").URL+"'}", "store: db")
	startReplicas := func() []*harness.Process {
		replicas := []*harness.Process{a.Run(), a.Run(), a.Run()}
		replicas[0].WaitUntil("three replicas to be listed", func() bool {
			return len(getFromAPI[[]app.Replica](t, replicas[0], "/replicas")) == len(replicas)
		})
		return replicas
	}
	replicas := startReplicas()
	sendTrackedOrders(a, 0, orderCount)
	replicas[0].WaitUntil("the orders to be processed", func() bool { return len(a.Peek("orders")) == 0 })
	for _, replica := range slices.Backward(replicas) { // The first one hosts the bus.
		replica.Stop()
	}

	for _, replica := range startReplicas() {
		runs := getFromAPI[history.Page](t, replica, "/runs?track=order%3D7").Runs
		if len(runs) != 1 || runs[0].Reason != "Unlucky" {
			t.Errorf("order 7 has the runs %+v", runs)
		}
		runCounts := map[string]int{}
		all := getFromAPI[history.Page](t, replica, "/runs?count=1000").Runs
		for _, run := range all {
			runCounts[run.Replica]++
		}
		if len(all) != orderCount || len(runCounts) < 2 {
			t.Errorf("the runs by replica are %v", runCounts)
		}
	}
}

func TestEmbeddedStoreIsReadableDuringARunAndAfterSIGKILL(t *testing.T) {
	t.Parallel()
	a := newTrackedApp(t, "", "")
	running := a.Run()
	sendTrackedOrders(a, 0, 10)
	running.WaitUntil("the runs to be recorded", func() bool {
		return strings.Count(a.MustExec("runs", "--json"), "\n") == 10
	})
	harness.AssertContains(t, running.Log(), "track.order=7")

	// From 1000 on, each order causes another, so the flow is writing as fast as it can when it is killed.
	sendTrackedOrders(a, 1000, 8)
	readNewest := func() (id int) {
		assertNoError(t, json.Unmarshal([]byte(a.MustExec("state", "get", "newest")), &id))
		return id
	}
	running.WaitUntil("later runs to be recorded", func() bool {
		return a.Exec("runs", "--search", "1080").Stdout != ""
	})
	newestBefore := readNewest()
	running.WaitUntil("the state to change", func() bool { return readNewest() > newestBefore })
	running.Kill()
	if newest := readNewest(); newest <= newestBefore {
		t.Errorf("the newest order is %d after the kill, but was above %d before it", newest, newestBefore)
	}

	var run history.Run
	assertNoError(t, json.Unmarshal([]byte(a.MustExec("runs", "--track", "order=7", "--since", "1h", "--json")), &run))
	detail := a.MustExec("runs", run.ID)
	harness.AssertContains(t, detail, "deadLetter (Unlucky)", "order=7 key=*** echo=***", "state update newest")
	all := a.Exec("runs", "--count", "0", "--json")
	harness.AssertNotContains(t, all.Output()+detail+running.Log(), "planted-secret", "cGxhbnRl", "private", "damaged")
	harness.AssertContains(t, a.Exec("runs", "--track", "ordr=7").Stderr, `did you mean "order"?`)
}

func TestOutageOfTheStoreParksStateStepsAndLosesNoRun(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(t, "")
	role := db.Schema
	db.Exec("create role " + role + " login password 'test'; grant all on schema " + db.Schema + " to " + role)
	t.Cleanup(func() { db.Exec("drop owned by " + role + "; drop role " + role) })
	address, err := url.Parse(db.URL)
	assertNoError(t, err)
	address.User = url.UserPassword(role, "test")
	a := newTrackedApp(t, "db: {type: postgres, url: '"+address.String()+"'}", "store: db")
	a.WriteFile("flows/audit.yaml", "trigger: {type: QueueReceiver, connection: bus, queue: audit}\n"+
		"steps: [{deadLetter: Rejected}]")
	running := a.Run()
	waitForMetric := func(line string) {
		running.WaitUntil(line, func() bool {
			_, metrics := running.Get("/metrics")
			return strings.Contains(metrics, line)
		})
	}

	db.Exec("alter role " + role + " nologin")
	db.Exec("select pg_terminate_backend(pid) from pg_stat_activity where usename = '" + role + "'")
	sendTrackedOrders(a, 1, 1)
	a.Send("audit", `{"body": 1}`)
	waitForMetric(`sluice_parked_runs{flow="orders"} 1`)
	waitForMetric("sluice_history_write_failing 1")

	db.Exec("alter role " + role + " login")
	var runs []history.Run
	running.WaitUntil("both runs to be recorded", func() bool {
		runs = getFromAPI[history.Page](t, running, "/runs").Runs
		return len(runs) == 2
	})
	for _, run := range runs {
		if run.Delivery != 1 || run.Failed != (run.Flow == "audit") {
			t.Errorf("run = %+v", run)
		}
	}
	running.Stop()
}
