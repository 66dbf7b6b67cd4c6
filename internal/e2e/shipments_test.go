//go:build unix

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/e2e/harness"
)

func formatPart(shipment, part string) string {
	return fmt.Sprintf(`{"body":{"part":%q,"data":{"of":%[2]q}},"brokerProperties":{"CorrelationId":%[2]q}}`,
		part, shipment)
}

// Two replicas share the store, and one of them is killed between the early and the late parts.
func TestShipmentsExampleMergesPartsAcrossReplicas(t *testing.T) {
	for _, storeName := range []string{"embedded", "db"} {
		t.Run(storeName, func(t *testing.T) {
			t.Parallel()
			const shipmentCount = 30
			a := harness.CopyExample(t, "shipments")
			a.WriteFile("samples/parts.jsonl", formatPart("seed", "order"))
			a.WriteFile("sluice.yaml", "store: "+storeName)
			if storeName == "db" {
				a.WriteFile("connections.yaml", readFile(t, a.Dir, "connections.yaml")+
					"db: {type: postgres, url: '"+harness.NewDatabase(t, "").URL+"'}")
			}
			first := a.Run()
			second := a.Run()

			var early, late, want []string
			for index := range shipmentCount {
				id := fmt.Sprintf("S-%02d", index)
				early = append(early, formatPart(id, "label"), formatPart(id, "order"))
				late = append(late, formatPart(id, "invoice"), formatPart(id, "order"))
				want = append(want, fmt.Sprintf(`{"invoice":{"of":%q},"label":{"of":%[1]q},"order":{"of":%[1]q}}`, id))
			}
			a.Send("parts", early...)
			first.WaitUntil("only the scheduled timeouts to remain", func() bool {
				return !slices.ContainsFunc(harness.Bodies(a.Peek("parts")), func(body string) bool {
					return !strings.Contains(body, "timeout")
				})
			})
			second.Kill()
			a.Send("parts", late...)
			got := harness.Bodies(a.WaitForMessages("shipments", shipmentCount))
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("the shipments are %v", got)
			}
			harness.AssertContains(t, a.MustExec("state", "get", "shipment/S-07"), "label", "order", "invoice")
			first.Stop()

			restarted := a.Run("--set", "shipments.timeout=100ms")
			a.Send("parts", formatPart("alone", "order"))
			harness.AssertContains(t, harness.Bodies(a.WaitForMessages("incomplete", 1))[0], `{"order":{"of":"alone"}}`)
			a.Send("parts", formatPart("alone", "label"))
			restarted.WaitForLog("TooLate")
			restarted.Stop()
			if lines := strings.Count(a.MustExec("state", "list", "--json"), "\n"); lines != shipmentCount+2 {
				t.Errorf("the store has %d keys", lines)
			}
		})
	}
}

func TestStateCommands(t *testing.T) {
	t.Parallel()
	a := harness.CopyExample(t, "shipments")
	a.MustExec("state", "set", "a/1", `{ "total": 2500.00 }`, "--ttl", "1h")
	a.MustExec("state", "set", "b", `"text"`)
	if got := a.MustExec("state", "get", "a/1"); got != "{\"total\":2500.00}\n" {
		t.Errorf("get printed %q", got)
	}
	harness.AssertNotContains(t, a.MustExec("state", "list", "--prefix", "a/"), "never", "text")
	harness.AssertContains(t, a.Exec("state", "set", "b", "text").Stderr, "write text in double quotes")
	a.MustExec("state", "delete", "b")
	harness.AssertContains(t, a.MustExec("state", "get", "b"), "null")

	a.WriteFile(filepath.Join(".sluice", "store.db"), strings.Repeat("text", 5000))
	result := a.Exec("run", "--listen", "off", "--bus-listen", "127.0.0.1:0")
	if result.ExitStatus != 1 || !strings.Contains(result.Stderr, "store.db is damaged") {
		t.Errorf("run with a damaged store: %+v", result)
	}
}
