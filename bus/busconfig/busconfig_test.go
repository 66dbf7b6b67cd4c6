package busconfig_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v5"

	"sluice/bus/busconfig"
	"sluice/bus/entity"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

func load(text string) (entity.Config, yamlfile.Findings) {
	var report yamlfile.Report
	config := busconfig.Load(fstest.MapFS{
		"bus.yaml": {Data: []byte(text)},
		"seed.jsonl": {
			Data: []byte(
				`{"body": {"id": 1}, "brokerProperties": {"SessionId": "a"}, "customProperties": {"n": 2}}` + "\r\n",
			),
		},
		"plain.jsonl": {Data: []byte(`{"body": "x"}`)},
		"bad.jsonl":   {Data: []byte("{\"body\": 1}\n{oops\n")},
	}, &settings.Decoder{Report: &report})
	return config, report.Findings()
}

func loadJSON(t *testing.T, text string) (entity.Config, yamlfile.Findings) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "Config.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var report yamlfile.Report
	return busconfig.LoadFile(path, &report), report.Findings()
}

// assertOneFinding checks for a single finding that starts with "line:column: text".
func assertOneFinding(t *testing.T, findings yamlfile.Findings, warning bool, want string) {
	t.Helper()
	if len(findings) != 1 || findings[0].Warning != warning ||
		!strings.HasPrefix(fmt.Sprintf("%d:%d: %s", findings[0].Line, findings[0].Column, findings[0].Message), want) {
		t.Errorf("want %s (warning: %v), got:\n%v", want, warning, findings)
	}
}

func TestBusYAML(t *testing.T) {
	got, findings := load(`
queues:
  orders: {requiresSession: true, lockDuration: 30s, defaultMessageTimeToLive: 50d, seed: ./seed.jsonl}
  plain:
topics:
  events:
    subscriptions:
      eu:
        forwardTo: Plain
        rules:
          short: region = 'EU'
          exact: {correlation: {label: order, properties: {n: 7, code: 007}}, action: SET a = 1}
`)
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	orders := entity.Queue{Name: "orders"}.WithDefaults()
	orders.RequiresSession = true
	orders.LockDuration = 30 * time.Second
	orders.DefaultMessageTimeToLive = 50 * 24 * time.Hour
	want := entity.Config{
		Queues: []entity.QueueConfig{
			{Queue: orders, Seed: []entity.Message{
				{
					Body:        []byte(`{"id": 1}`),
					ContentType: "application/json",
					SessionID:   "a",
					Properties:  entity.Values{"n": int64(2)},
				},
			}},
			{Queue: entity.Queue{Name: "plain"}.WithDefaults()},
		},
		Topics: []entity.TopicConfig{{
			Topic: entity.Topic{Name: "events"}.WithDefaults(),
			Subscriptions: []entity.SubscriptionConfig{{
				Subscription: entity.Subscription{Name: "eu", ForwardTo: "Plain"}.WithDefaults(),
				Rules: []entity.Rule{
					{Name: "short", SQL: "region = 'EU'"},
					{Name: "exact", Action: "SET a = 1", Correlation: &entity.CorrelationFilter{
						Label: "order", Properties: entity.Values{"n": int64(7), "code": "007"},
					}},
				},
			}},
		}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestErrorsInBusYAML(t *testing.T) {
	const rules = "topics:\n t:\n  subscriptions:\n   s:\n    rules:\n     "
	for text, want := range map[string]string{
		"queues: {q: {lockDuraton: 30s}}":    `1:14: unknown`,
		"queues: {q: {lockDuration: 6m}}":    "1:28: queues.q.lockDuration must be at most 5m",
		"queues: {q: {maxDeliveryCount: 0}}": "1:32: queues.q.maxDeliveryCount",
		"queues: {a b: {}}":                  `1:10: the name "a b" may hold only`,
		"queues: {q: {}}\ntopics: {Q: {}}":   `2:10: the name "Q" is taken by "q" on line 1`,

		"queues: {q: {forwardTo: ordres}, orders: {}}": `1:25: ` +
			`this file has no queue or topic "ordres" to forward to; did you mean "orders"?`,

		"queues: {q: {forwardTo: q}}":                             "1:25: forwardTo cannot be the queue itself",
		"queues: {q: {seed: none.jsonl}}":                         "1:20: cannot read the seed",
		"queues: {q: {seed: ../seed.jsonl}}":                      "1:20: a seed must be a relative path inside",
		"queues: {q: {seed: bad.jsonl}}":                          "1:20: bad.jsonl:2",
		"queues: {q: {seed: plain.jsonl, requiresSession: true}}": "1:20: message 1 of plain.jsonl has no SessionId",
		rules + `r: {sql: "é == 1"}`:                              `6:18: the filter is not valid: write "="`,
		rules + `r: a =`:                                          "6:12: the filter is not valid",
		rules + `r: {sql: 1=1, action: SET sys.Size = 1}`:         "6:32: the action is not valid",
		rules + `r: {action: SET a = 1}`:                          `6:6: the rule "r" has no filter`,
		rules + `r:`:                                              `6:6: the rule "r" has no filter`,
		rules + `r: {sql: 1=1, correlation: {to: x}}`:             "6:20: a rule has sql or correlation, not both",

		rules + `r: {correlation: {}}`: "6:23: a correlation filter needs at least one value",

		rules + `r: {correlation: {properties: {a: [1]}}}`: `6:37: the property "a" must be`,
	} {
		_, findings := load(text)
		assertOneFinding(t, findings, false, want)
	}
}

func wrapInNamespace(body string) string {
	return `{"UserConfig": {"Logging": {"Type": "File"}, "Namespaces": [{"Name": "sbemulatorns",` + "\n" + body + "}]}}"
}

func TestEmulatorConfig(t *testing.T) {
	clean := wrapInNamespace(`
	"Queues": [{"Name": "Audit"}], // a comment with a " in it
	/* and one of
	   two lines */
	"Topics": [{"Name": "events", "Properties": {"DefaultMessageTimeToLive": "P10675199DT2H48M5.4775807S"},
		"Subscriptions": [{"name": "s",
			"Properties": {"lockduration": "PT2M", "ForwardTo": "audit", "ForwardDeadLetteredMessagesTo": ""},
			"Rules": [
				{"Name": "sql", "Properties": {"FilterType": "Sql", "CorrelationFilter": null,
					"SqlFilter": {"SqlExpression": "url = \u0027http://a\u0027"},
					"Action": {"SqlExpression": "SET a = 1;"}}},
				{"Name": "exact", "Properties": {"FilterType": "correlation",
					"CorrelationFilter": {"MessageId": "m", "Properties": {"Kind": "7", "Face": "\ud83d\ude00"}}}},
			]}]}]`)
	queue := entity.Queue{Name: "Audit"}.WithDefaults()
	queue.MaxDeliveryCount = 3
	queue.DuplicateDetectionHistoryTimeWindow = 20 * time.Second
	want := entity.Config{
		Queues: []entity.QueueConfig{{Queue: queue}},
		Topics: []entity.TopicConfig{{
			Topic: entity.Topic{Name: "events", Sending: queue.Sending}.WithDefaults(),
			Subscriptions: []entity.SubscriptionConfig{{
				Subscription: entity.Subscription{Name: "s",
					LockDuration: 2 * time.Minute, MaxDeliveryCount: 3, ForwardTo: "audit"}.WithDefaults(),
				Rules: []entity.Rule{
					{Name: "sql", SQL: "url = 'http://a'", Action: "SET a = 1;"},
					{
						Name: "exact",
						Correlation: &entity.CorrelationFilter{
							MessageID:  "m",
							Properties: entity.Values{"Kind": "7", "Face": "😀"},
						},
					},
				},
			}},
		}},
	}
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		got, findings := loadJSON(t, text)
		if diff := cmp.Diff(want, got); diff != "" || len(findings) > 0 {
			t.Error(diff, findings)
		}
	}
}

func TestWarningsInEmulatorConfig(t *testing.T) {
	for body, want := range map[string]string{
		`"Queues": [{"Name": "q", "MaxDeliveryCount": 10}]`: `2:26: "MaxDeliveryCount" is ignored here`,

		`"Queues": [{"Name": "q", "Properties": {"RequireSession": true}}]`: `2:41: ` +
			`unknown key "RequireSession" is ignored; did you mean "RequiresSession"?`,
	} {
		config, findings := loadJSON(t, wrapInNamespace(body))
		assertOneFinding(t, findings, true, want)
		if q := config.Queues[0]; q.MaxDeliveryCount != 3 || q.RequiresSession {
			t.Errorf("%s: an ignored key had an effect: %+v", body, q)
		}
	}
}

func TestEmulatorConfigGetsItsMissingTarget(t *testing.T) {
	config, findings := loadJSON(
		t,
		wrapInNamespace(`"Queues": [{"Name": "q", "Properties": {"ForwardTo": "elsewhere"}}]`),
	)
	assertOneFinding(
		t,
		findings,
		true,
		`2:54: this file has no queue or topic "elsewhere" to forward to, so the bus adds a queue`,
	)
	if len(config.Queues) != 2 || config.Queues[0].Name != "elsewhere" {
		t.Errorf("got %+v", config.Queues)
	}
}

func TestErrorsInEmulatorConfig(t *testing.T) {
	rule := func(properties string) string {
		return wrapInNamespace(
			`"Topics": [{"Name": "t", "Subscriptions": [{"Name": "s", "Rules": [{"Name": "r", "Properties": {` +
				"\n" + properties + "}}]}]}]",
		)
	}
	for text, want := range map[string]string{
		rule(`"FilterType": "SqlFilter", "SqlFilter": {"SqlExpression": "1=1"}`): `3:15: ` +
			`FilterType must be Sql or Correlation, not "SqlFilter"`,

		rule(`"FilterType": "Sql", "CorrelationFilter": {"To": "x"}`): `3:15: this rule needs a filled-in "SqlFilter"`,

		rule(`"SqlFilter": {"SqlExpression": "1=1"}`): `2:77: this rule needs a "FilterType"`,

		rule(`"FilterType": "Sql", "SqlFilter": {"SqlExpression": "a == 1"}`): "3:56: the filter is not valid",

		wrapInNamespace(`"Queues": [{"Name": "q", "Properties": {"LockDuration": "PT6M"}}]`): "2:57: " +
			"queues.q.lockDuration must be at most 5m",

		wrapInNamespace(`"Queues": [{"Name": "q"}, {"Name": "q"}]`): `2:36: the name "q" is taken`,

		wrapInNamespace(`"Queues": ["q"]`): `2:12: this must be an object with a "Name"`,

		wrapInNamespace(`"Queues": {"Name": "q"}`): "2:11: this must be a list",

		`{"UserConfig": {"Namespaces": []}}`: "1:31: an emulator's file needs exactly one namespace",

		"": "1:1: an emulator's file needs exactly one namespace",
	} {
		_, findings := loadJSON(t, text)
		assertOneFinding(t, findings, false, want)
	}
}

func TestNamedFileMustExist(t *testing.T) {
	var report yamlfile.Report
	busconfig.LoadFile(filepath.Join(t.TempDir(), "bus.yaml"), &report)
	if report.Err() == nil {
		t.Error("a missing file was taken for an empty one")
	}
}

func TestDefaultEntities(t *testing.T) {
	c, _ := load("queues: {Listed: {}}")
	adder := busconfig.NewEntityAdder(c)
	for _, err := range []error{
		adder.AddQueue("listed", true),
		adder.AddQueue("new", false),
		adder.AddQueue("NEW", true),
		adder.AddSubscription("events", "s", true),
		adder.AddSubscription("Events", "S", false),
		adder.AddQueue("events", false),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	sessions := entity.Receiving{RequiresSession: true}
	want := entity.Config{
		Queues: []entity.QueueConfig{
			{Queue: entity.Queue{Name: "Listed"}.WithDefaults()},
			{Name: "new", Receiving: sessions, IfMissing: true},
		},
		Topics: []entity.TopicConfig{{Name: "events", IfMissing: true, Subscriptions: []entity.SubscriptionConfig{
			{Name: "s", Receiving: sessions, IfMissing: true},
		}}},
	}
	if adder.AddTopic("listed") == nil || adder.AddQueue("no spaces", false) == nil {
		t.Error("a clash or a bad name was accepted")
	}
	if diff := cmp.Diff(want, adder.Config()); diff != "" {
		t.Error(diff)
	}
}

func TestSchema(t *testing.T) {
	schema := jsonschema.MustCompileString("bus.json", string(busconfig.Schema()))
	for text, valid := range map[string]bool{
		`{"queues": {"q": {"lockDuration": "30s"}, "plain": null}}`:                               true,
		`{"topics": {"t": {"subscriptions": {"s": {"rules": {"a": "1=1", "b": {"sql": "x"}}}}}}}`: true,
		`{"queues": {"q": {"lock": "30s"}}}`:                                                      false,
	} {
		var document any
		if err := json.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(document); (err == nil) != valid {
			t.Errorf("%s: got %v, want valid = %v", text, err, valid)
		}
	}
}
