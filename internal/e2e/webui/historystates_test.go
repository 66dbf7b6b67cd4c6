package webui_test

import (
	"path/filepath"
	"testing"

	"sluice/internal/e2e/harness"
)

// The fixture of the history's format records that three runs were dropped.
func TestRunsPageWithMissingRunsAndWithoutHistory(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	a := harness.NewApp(t, map[string]string{
		"flows/orders.yaml": ordersFlow,
		"sluice.yaml":       "history: {retention: 36500d}\n",
	})
	a.Run().Stop()
	a.CopyDirectory(filepath.Join(harness.Root(), "app", "history", "testdata"), ".sluice")
	r := startApp(t, a)
	b.signIn(r)
	b.auditPages("missing", "/runs")
	b.waitForText("Runs missing from this period: 3.")
	b.auditPages("failing", "/runs?since=yesterday-ish", "/runs/unknown")

	r.WriteFile("sluice.yaml", "history: {retention: 0s}\n")
	r.waitForResponse("/runs", "The history is off")
	b.auditPages("off", "/runs")
}

func TestRunsPageListsReplicas(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	a := harness.NewApp(t, map[string]string{
		"connections.yaml": "bus: {type: servicebus, connectionString: embedded}\n" +
			"db: {type: postgres, url: '" + harness.NewDatabase(t, "").URL + "'}",
		"flows/billing.yaml": trackedBillingFlow,
		"sluice.yaml":        "store: db\n",
	})
	r := startApp(t, a)
	startApp(t, a)
	r.Send("billing", formatTrackedOrder(4711, 250, "Contoso"), formatTrackedOrder(4712, 90, "Contoso"))
	r.waitForResponse("/api/v1/runs?search=4712", `"value":"4712"`)
	b.signIn(r)
	b.open("/runs")
	b.waitUntil("document.querySelectorAll('#replicas tbody tr').length === 2")
	b.waitForText("Replicas that are alive", "this one")
	b.auditPage("replicas-runs")
}
