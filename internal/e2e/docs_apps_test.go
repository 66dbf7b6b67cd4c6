//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sluice/internal/e2e/harness"
	"sluice/internal/testenv"
)

// The block runners in this file run an app with the broker, database or API that its page refers to.

// documentedDatabaseURL is the URL in the manual, which the runners replace with that of a test schema.
const documentedDatabaseURL = "postgres://me@localhost/shop"

func runDeferredReceive(b *shellBlock) {
	const messageCount = 50
	b.root = harness.NewApp(b.t, map[string]string{"flows/orders.yaml": formatTrigger("orders") + "steps: [defer: {}]"})
	var orders []string
	for number := 1; number <= messageCount; number++ {
		orders = append(orders, fmt.Sprintf(`{"body": "order %d"}`, number))
	}
	b.root.Send("orders", orders...)
	process := b.root.Run()
	process.WaitUntil("every message to be deferred", func() bool {
		return strings.Count(b.root.MustExec("peek", "orders", "--count", "0"), "(deferred)") == messageCount
	})
	process.Stop()

	line := b.nextLine()
	sequenceNumber := line[strings.LastIndex(line, " ")+1:]
	b.runCommand(line, "order "+sequenceNumber)
	assertEqual(b.t, "remaining messages", len(b.root.Peek("orders")), messageCount-1)
}

func runAPIRequests(b *shellBlock) {
	if _, err := exec.LookPath("curl"); err != nil {
		b.t.Skip("curl is not installed")
	}
	b.root = harness.NewApp(b.t, map[string]string{"flows/orders.yaml": formatTrigger("orders") + "steps: [log: seen]"})
	b.setEnv("SLUICE_TOKEN=a-token-for-this-test")
	url := b.root.Run().URL()
	listCommand := b.nextLine("http://127.0.0.1:8080", url) + " --silent"
	harness.AssertContains(b.t, b.runShell(listCommand), `"state":"receiving"`)

	body := strings.ReplaceAll(readFirstCodeBlock(b.t, "docs/api.md", "json"), "https://crm.example.com", url)
	createCommand := strings.Replace(listCommand, "/flows", "/connections", 1) + " -w '%{http_code}' -d '" + body + "'"
	harness.AssertContains(b.t, b.runShell(createCommand), `"crm.url"`, fmt.Sprint("}", http.StatusCreated))
}

// startNamespace starts a standalone bus as a substitute for Azure, with the example app's entities and one order.
func startNamespace(b *shellBlock) *harness.Process {
	namespace := harness.NewEmptyApp(b.t)
	namespace.WriteFile("order.jsonl", `{"body": {"id": 77, "total": 5}}`)
	namespace.WriteFile("bus.yaml", "queues: {orders: {seed: order.jsonl}, accepted: {}}\n"+exampleTopics)
	return namespace.StartBus("--config", "bus.yaml", "--memory")
}

func runAgainstNamespace(b *shellBlock) {
	b.copyExampleApp(".")
	b.runExportLine(startNamespace(b).ConnectionString())
	b.runCommand(b.nextLine(), "")
	b.runCommand(b.nextLine(), "accepted order 77")
}

func runOutboxExample(b *shellBlock) {
	b.root.CopyDirectory(filepath.Join(harness.Root(), "examples", "outbox"), "examples/outbox")
	db := harness.NewDatabase(b.t, "")
	b.setEnv("PATH="+testenv.PostgresBin(b.t)+":"+os.Getenv("PATH"), "PGOPTIONS=-c search_path="+db.Schema)
	b.runCommand(b.nextLine(documentedDatabaseURL, "'"+db.URL+"'"), "")
	psqlCommand := b.nextLine(" shop ", " '"+testenv.PostgresURL(b.t)+"' ")
	harness.AssertContains(b.t, b.runShell(psqlCommand), "COMMIT")
	b.runCommand(b.nextLine(), "OrderPlaced\n19.99")
}

func runFulfilmentExample(b *shellBlock) {
	b.root.CopyDirectory(filepath.Join(harness.Root(), "examples", "fulfilment"), "examples/fulfilment")
	db := harness.NewDatabase(b.t, readFile(b.t, b.root.Dir, "examples/fulfilment/tables.sql"))
	b.runExportLine(crmSecret)
	b.runCommand(b.nextLine(documentedDatabaseURL, "'"+db.URL+"'", "http://localhost:9000", newMockCRM(b.t).URL), "")
	b.runCommand(b.nextLine(), "")
	b.server.WaitUntil("both valid orders to be stored", func() bool {
		return len(db.QueryStrings("select tier from orders")) == 2
	})
}
