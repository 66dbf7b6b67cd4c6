package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"sluice/internal/e2e/harness"
)

const crmSecret = "s3cret-of-the-crm"

// mockCRM is an OAuth2 API whose first two responses for customer c1 are 429 and 503.
type mockCRM struct {
	*httptest.Server
	tokenCount, c1RequestCount atomic.Int32
}

func newMockCRM(t *testing.T) *mockCRM {
	c := &mockCRM{}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret != crmSecret && r.FormValue("client_secret") != crmSecret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		c.tokenCount.Add(1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "token-1", "token_type": "Bearer", "expires_in": 3600}`)
	})
	routes.HandleFunc("GET /api/customers/{id}", func(w http.ResponseWriter, r *http.Request) {
		tier, known := map[string]string{"c1": "gold", "007": "silver"}[r.PathValue("id")]
		w.Header().Set("Content-Type", "application/json")
		requestNumber := int32(0)
		if tier == "gold" {
			requestNumber = c.c1RequestCount.Add(1)
		}
		switch {
		case r.Header.Get("Authorization") != "Bearer token-1":
			w.WriteHeader(http.StatusUnauthorized)
		case requestNumber == 1:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case requestNumber == 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		case !known:
			w.WriteHeader(http.StatusNotFound)
		default:
			fmt.Fprintf(w, `{"tier": %q}`, tier)
		}
	})
	c.Server = httptest.NewServer(routes)
	t.Cleanup(c.Close)
	return c
}

func TestFulfilmentJob(t *testing.T) {
	t.Parallel()
	app := harness.CopyExample(t, "fulfilment")
	crm := newMockCRM(t)
	db := harness.NewDatabase(t, readFile(t, app.Dir, "tables.sql"))
	app.Env = []string{
		"SLUICE_PROP_CRM_URL=" + crm.URL + "/api", "SLUICE_PROP_CRM_TOKENURL=" + crm.URL + "/token",
		"SLUICE_PROP_CRM_CLIENTSECRET=" + crmSecret, "SLUICE_PROP_DB_URL=" + db.URL,
	}
	process := app.Run()
	app.MustExec("send", "orders", "--file", "samples/orders.jsonl")
	app.Send("orders", `{"body": {"id": 4, "customerId": "nobody", "lines": [{"price": 1, "quantity": 1}]}, `+
		`"brokerProperties": {"SessionId": "x"}}`)

	descriptions := map[string]string{}
	for _, m := range app.WaitForMessages("orders/$DeadLetterQueue", 2) {
		descriptions[m.Broker.DeadLetterReason] = m.Broker.DeadLetterErrorDescription
	}
	harness.AssertContains(t, descriptions["SchemaViolation"], "lines")
	harness.AssertContains(t, descriptions["UnknownCustomer"], "nobody")
	app.WaitForMessages("orders", 0)
	assertEqual(t, "the reply", app.Receive("replies", 1)[0].Broker.CorrelationID, "order-1")
	assertEqual(t, "requests for c1", crm.c1RequestCount.Load(), 3)
	assertEqual(t, "tokens fetched", crm.tokenCount.Load(), 1)

	// This order is stored and published, and then the process is killed while its reply queue is missing.
	app.Send("orders", `{"body": {"id": 5, "customerId": "c1", "lines": [{"price": 0.1, "quantity": 3}]}, `+
		`"brokerProperties": {"SessionId": "c1", "ReplyTo": "replies-late"}}`)
	app.WaitForMessages("order-events/Subscriptions/all", 3)
	process.Kill()
	assertEqual(t, "orders left by the crash", len(app.Peek("orders")), 1)
	busConfig := readFile(t, app.Dir, "bus.yaml")
	app.WriteFile("bus.yaml", strings.Replace(busConfig, "queues:\n", "queues:\n  replies-late: {}\n", 1))
	requestCountBefore := crm.c1RequestCount.Load()
	restarted := app.Run()
	assertEqual(t, "reply after the restart", harness.Bodies(app.Receive("replies-late", 1)),
		[]string{`{"id":5,"status":"accepted"}`})
	restarted.Stop()
	assertEqual(t, "requests of the redelivery", crm.c1RequestCount.Load()-requestCountBefore, 1)

	rows := db.QueryStrings("select concat_ws(' ', id, customer_id, tier, cents) from orders order by id")
	assertEqual(t, "rows", rows, []string{"1 c1 gold 3998", "2 007 silver 115", "5 c1 gold 30"})
	assertEqual(t, "published", sortStrings(harness.Bodies(app.Peek("order-events/Subscriptions/all"))), []string{
		`{"id":1,"customerId":"c1","tier":"gold","cents":3998}`,
		`{"id":2,"customerId":"007","tier":"silver","cents":115}`,
		`{"id":5,"customerId":"c1","tier":"gold","cents":30}`,
	})
	assertEqual(t, "gold orders", len(app.Peek("order-events/Subscriptions/gold")), 2)
	harness.AssertNotContains(t, process.Log()+restarted.Log(), crmSecret, "token-1")
}
