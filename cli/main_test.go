package cli

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"sluice/internal/e2e/harness"
)

// runSluice runs a command line inside the test's own process.
func runSluice(t *testing.T, stdin string, args ...string) harness.Result {
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), new(BuiltIn()), args, strings.NewReader(stdin), &stdout, &stderr)
	return harness.Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitStatus: status}
}

func assertResult(t *testing.T, status int, result harness.Result, parts ...string) string {
	t.Helper()
	if result.ExitStatus != status {
		t.Errorf("exit status %d, want %d:\n%s", result.ExitStatus, status, result.Output())
	}
	harness.AssertContains(t, result.Output(), parts...)
	return result.Stdout
}

func TestWrongUsageExitsWith2(t *testing.T) {
	for line, want := range map[string]string{
		"rnu":                                "run",
		"run a b":                            `unexpected argument "b"`,
		"run --lisen off":                    "unknown flag",
		"run --listen nowhere":               "host and port",
		"run --log-format xml":               "text, json",
		"run --grace soon":                   "--grace",
		"run --tls-cert a":                   "tls-key",
		"init":                               "missing DIR",
		"schema":                             "missing NAME",
		"schema flows":                       "use one of",
		"send q":                             "--body TEXT",
		"send q {}":                          "--body TEXT",
		"send q --body a --file b":           "body",
		"send q --body a --property b":       "NAME=VALUE",
		"send q --body a --property b:=[1]":  "--property",
		"send q --body a --concurrency 9999": "from 1 to 1024",
		"peek q --count -1":                  "--count",
		"test --run (":                       "--run",
		"bus --data d --memory":              "memory",
	} {
		assertResult(t, exitUsage, runSluice(t, "", strings.Fields(line)...), want, "--help")
	}
}

func listSubcommands(t *testing.T, name string) []*cobra.Command {
	cmd, _, err := newRootCommand(new(BuiltIn())).Find([]string{name})
	if err != nil {
		t.Fatal(err)
	}
	return cmd.Commands()
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range append(newRootCommand(new(BuiltIn())).Commands(), listSubcommands(t, "dlq")...) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	}
}

func TestSchemasAreJSON(t *testing.T) {
	for _, name := range newSchemaCommand(new(BuiltIn())).ValidArgs {
		if text := assertResult(t, 0, runSluice(t, "", "schema", name), `"$schema"`); !json.Valid([]byte(text)) {
			t.Errorf("the schema %s is not JSON", name)
		}
	}
}

func newShop(t *testing.T) *harness.App {
	shop := harness.NewEmptyApp(t)
	assertResult(t, 0, runSluice(t, "", "init", shop.Dir))
	return shop
}

func TestInitOverwritesNothing(t *testing.T) {
	directory := harness.NewEmptyApp(t)
	directory.WriteFile("connections.yaml", "mine")
	assertResult(t, exitFailed, runSluice(t, "", "init", directory.Dir), "connections.yaml exists already")
	if entries, _ := os.ReadDir(directory.Dir); len(entries) != 1 {
		t.Errorf("the directory now holds %v", entries)
	}
}

func TestCheckReportsEveryFileAtOnce(t *testing.T) {
	shop := newShop(t)
	shop.WriteFile("sluice.yaml", "pools: {slow: {max: 0}}")
	shop.WriteFile("flows/other.yaml", "steps: [lgo: x]")
	shop.WriteFile("tests/other.yaml",
		"flow: ordrs\ntests: [{name: a, message: {body: 1}, expect: {outcome: complete}}]")
	assertResult(t, exitFailed, runSluice(t, "", "check", shop.Dir, "--set", "orders.limit=abc"),
		filepath.Join(shop.Dir, "sluice.yaml")+":1:", filepath.Join("flows", "other.yaml")+":1:9",
		filepath.Join("tests", "other.yaml")+":1:7", "--set", "4 errors")
	assertResult(t, exitFailed, runSluice(t, "", "check", shop.Dir, "--json"), `"line": 1`)
}

func TestTestFailsWhenATestFailsOrNoneRuns(t *testing.T) {
	shop := newShop(t)
	assertResult(
		t, exitFailed, runSluice(t, "", "test", shop.Dir, "--set", "orders.limit=10"),
		"an order within the limit is accepted",
	)
	assertResult(t, 0, runSluice(t, "", "test", shop.Dir, "--run", "over the limit"), "1 test")
	assertResult(t, exitFailed, runSluice(t, "", "test", shop.Dir, "--run", "nothing"), "no test matches")
}

func TestTestsNeedNoSecrets(t *testing.T) {
	shop := newShop(t)
	shop.WriteFile("properties.yaml", "bus: {connectionString: null}\norders: {queue: orders, limit: 1000}")
	assertResult(t, 0, runSluice(t, "", "test", shop.Dir), "3 tests")
	assertResult(t, exitFailed, runSluice(t, "", "check", shop.Dir), "is required")
	assertResult(t, exitFailed, runSluice(t, "", "props", shop.Dir), "(required)")
}

func TestPropsNamesOriginsAndMasksSecrets(t *testing.T) {
	shop := newShop(t)
	t.Setenv("SLUICE_PROFILE", "prod")
	t.Setenv("SLUICE_PROP_BUS_CONNECTIONSTRING", harness.ConnectionString("127.0.0.1:1", "name", "planted-key"))
	for _, flag := range []string{"--json=false", "--json"} {
		result := runSluice(t, "", "props", shop.Dir, flag)
		output := assertResult(t, 0, result, "properties.prod.yaml", "5000", "SLUICE_PROP_ORDERS_LIMIT")
		harness.AssertNotContains(t, output, "planted-key")
	}
}

func TestCompletionKnowsTheAppsQueues(t *testing.T) {
	assertResult(t, 0, runSluice(t, "", "__complete", "peek", "--app", newShop(t).Dir, ""), "accepted\norders\n")
	assertResult(t, 0, runSluice(t, "", "completion", "bash"), "__start_sluice")
}

func TestCompletionKnowsProfilesAndProperties(t *testing.T) {
	dir := newShop(t).Dir
	assertResult(t, 0, runSluice(t, "", "__complete", "run", dir, "--profile", ""), "prod\n")
	assertResult(t, 0, runSluice(t, "", "__complete", "peek", "orders", "--app", dir, "--set", ""), "orders.limit=\n")
}

func TestGCPercentIsRaisedForASmallHeapAndLoweredForAMediumOne(t *testing.T) {
	const mb = 1 << 20
	for _, c := range []struct {
		live, roots uint64
		want        int
	}{
		{0, 0, 1000}, {4 * mb, 0, 900}, {4 * mb, 4 * mb, 440}, {12 * mb, mb, 200}, {17 * mb, mb, 120},
		{24 * mb, mb, 60}, {32 * mb, mb, 60}, {64 * mb, mb, 80}, {900 * mb, mb, 100},
	} {
		if got := computeGCPercent(c.live, c.roots); got != c.want {
			t.Errorf("with %d live and %d of roots GOGC is %d, want %d", c.live, c.roots, got, c.want)
		}
	}
}

func TestGCPercentFollowsTheCostOfCollections(t *testing.T) {
	for _, c := range []struct {
		liveMB      uint64
		markSeconds float64
		want        int
	}{
		{32, 0, 0}, {32, 0.07, 40}, {32, 0.2, 160}, {32, 0.5, 200}, {128, 0.5, 40}, {900, 0.5, 0},
	} {
		previous := gcMetrics{markSeconds: 3, availableSeconds: 9}
		current := gcMetrics{liveBytes: c.liveMB << 20, markSeconds: 3 + c.markSeconds, availableSeconds: 10}
		if got := computeBusyGCPercent(100, previous, current); got != c.want {
			t.Errorf("%+v: got GOGC %d", c, got)
		}
	}
}

func TestOnlyDefaultPortIsReplaced(t *testing.T) {
	var log bytes.Buffer
	logger := newTextLogger(&log, slog.LevelInfo)
	first, err := listen(addressFlag{value: "127.0.0.1:0"}, logger)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	if _, err := listen(addressFlag{value: first.Addr().String()}, logger); err == nil {
		t.Error("an explicitly configured port was replaced")
	}
	second, err := listen(addressFlag{fallback: first.Addr().String()}, logger)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	harness.AssertContains(t, log.String(), first.Addr().String()+" is in use")
}

func TestDuplicateSignalIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, hurried := make(chan os.Signal), make(chan struct{})
		go func() {
			defer close(hurried)
			waitForSecondSignal(t.Context(), signals, slog.New(slog.DiscardHandler))
		}()
		signals <- os.Interrupt
		signals <- os.Interrupt
		time.Sleep(time.Second)
		select {
		case <-hurried:
			t.Fatal("the copy cancelled the runs")
		case signals <- os.Interrupt:
			<-hurried
		}
	})
}
