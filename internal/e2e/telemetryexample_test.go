package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/internal/e2e/harness"
)

var isLong = flag.Bool("long", false, "run each test at its full size")

// formatReading returns a line of a message file. Readings with different indexes have different keys.
func formatReading(index int, celsius string) string {
	const format = `{"body": {"device": "d%d", "at": "2030-01-01T00:00:00Z", "celsius": %s}, ` +
		`"brokerProperties": {"MessageId": "r%[1]d"}}`
	return fmt.Sprintf(format, index, celsius)
}

func TestTelemetryExample(t *testing.T) {
	t.Parallel()
	const firstBadIndex, secondBadIndex, blockedIndex = 777, 2345, 1500
	readingCount := 3000
	if *isLong {
		readingCount = 30_000
	}
	app := harness.CopyExample(t, "telemetry")
	// statements records the row count of each insert.
	db := harness.NewDatabase(t, readFile(t, app.Dir, "tables.sql")+`
		create table statements (row_count bigint);
		create function count_rows() returns trigger language plpgsql as
			'begin insert into statements select count(*) from inserted; return null; end';
		create trigger count_rows after insert on readings referencing new table as inserted
			for each statement execute function count_rows();`)
	queryValue := func(query string) string { return db.QueryStrings("select (" + query + ")::text")[0] }

	busHost := harness.NewApp(t, map[string]string{"bus.yaml": "queues:\n  readings: {lockDuration: 5s}\n"})
	bus := busHost.StartBus("--memory", "--config", busHost.Dir+"/bus.yaml")
	app.Env = []string{"SLUICE_PROP_BUS_CONNECTIONSTRING=" + bus.ConnectionString(), "SLUICE_PROP_DB_URL=" + db.URL}
	lines := make([]string, readingCount)
	for index := range lines {
		lines[index] = formatReading(index, "20.5")
	}
	// The schema accepts these two, and the table's check constraint does not.
	lines[firstBadIndex] = formatReading(firstBadIndex, "-300")
	lines[secondBadIndex] = formatReading(secondBadIndex, "-300")
	app.WriteFile("readings.jsonl", strings.Join(lines, "\n"))
	app.MustExec("send", "readings", "--file", app.Dir+"/readings.jsonl", "--concurrency", "256")

	t.Log("The process is killed while a statement waits for a row that this test has locked.")
	db.Exec(fmt.Sprintf("begin; insert into readings values ('d%d', '2030-01-01T00:00:00Z', 0)", blockedIndex))
	process := app.Run()
	process.WaitUntil("a blocked statement", func() bool {
		return queryValue("select exists (select from pg_locks "+
			"where not granted and pg_backend_pid() = any(pg_blocking_pids(pid)))") == "true"
	})
	process.Kill()
	db.Exec("rollback")

	process = app.Run()
	process.WaitUntil("every row", func() bool {
		time.Sleep(100 * time.Millisecond)
		return queryValue("select count(*) from readings") == fmt.Sprint(readingCount-2)
	})
	app.WaitForMessages("readings", 0)
	var deadLetters []string
	for _, m := range app.Peek("readings/$DeadLetterQueue") {
		deadLetters = append(deadLetters, m.Broker.MessageID+" "+m.Broker.DeadLetterReason)
	}
	slices.Sort(deadLetters)
	assertEqual(t, "dead letters", deadLetters, []string{"r2345 SqlError", "r777 SqlError"})
	assertEqual(t, "the most rows of a statement", queryValue("select max(row_count) from statements"), "500")
	assertEqual(t, "there are few statements", queryValue("select count(*) < 300 from statements"), "true")

	t.Log("A batch that does not fill is written after batch.wait.")
	app.Send("readings", formatReading(readingCount, "21"))
	sentAt := time.Now()
	process.WaitUntil("the single row", func() bool {
		return queryValue(fmt.Sprintf("select count(*) from readings where device = 'd%d'", readingCount)) == "1"
	})
	// The bound of 1 s is asserted on fake time, by TestABatchRunsWhenItIsFullOrHasWaited.
	t.Logf("the row appeared %v after its send", time.Since(sentAt).Round(time.Millisecond))

	t.Log("A dead letter is retried as a batch of one.")
	db.Exec("alter table readings drop constraint readings_celsius_check")
	app.MustExec("dlq", "retry", "readings", "--all")
	assertEqual(t, "rows after the retry", queryValue("select count(*) from readings"), fmt.Sprint(readingCount+1))
	process.Stop()
}
