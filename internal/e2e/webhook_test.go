//go:build unix

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"sluice/bus/bustest"
	"sluice/internal/e2e/harness"
)

const webhookEvent = `{"id": 1, "type": "shipped"}`

// webhookClient sends requests to a running copy of examples/webhook.
type webhookClient struct {
	t         *testing.T
	url       string
	transport http.RoundTripper
}

func newWebhookClient(t *testing.T, process *harness.Process) webhookClient {
	return webhookClient{t, process.WaitForMatch(`HTTP receiver listening.*?url=(\S+)`), http.DefaultTransport}
}

func signWebhook(key, body string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(body))
	return fmt.Sprintf("sha256=%x", mac.Sum(nil))
}

// post returns the status and the body of the response, as in "202 {}", or the text of an error.
func (c webhookClient) post(path, signature, idempotencyKey string) string {
	request, err := http.NewRequest(http.MethodPost, c.url+path, strings.NewReader(webhookEvent))
	if err != nil {
		return err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Signature", signature)
	request.Header["Idempotency-Key"] = strings.Fields(idempotencyKey)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // An incomplete body fails the caller's comparison.
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (c webhookClient) postSigned(path, idempotencyKey string) string {
	return c.post(path, signWebhook("local-development-key", webhookEvent), idempotencyKey)
}

const (
	webhookAccepted    = `202 {"accepted":true}`
	webhookUnavailable = `503 {"error":"ServiceUnavailable"}`
)

func TestWebhookExample(t *testing.T) {
	t.Parallel()
	// This queue has no duplicate detection, so that it shows the id of every send.
	broker := harness.NewEmptyApp(t)
	broker.WriteFile("bus.yaml", "queues: {hooks: {requiresSession: true}}")
	bus := broker.StartBus("--config", "bus.yaml", "--memory")
	app := harness.CopyExample(t, "webhook")
	app.Env = []string{"SLUICE_PROP_BUS_CONNECTIONSTRING=" + bus.ConnectionString()}
	process := app.Run("--http-listen", "127.0.0.1:0", "--log-level", "debug")
	client := newWebhookClient(t, process)

	forgedSignature := signWebhook("another key", webhookEvent)
	assertEqual(t, "forged request", client.post("/hooks/acme", forgedSignature, ""), `401 {"error":"Unauthorized"}`)
	assertEqual(t, "messages after the forged request", len(app.Peek("hooks")), 0)
	assertEqual(t, "a path of the web UI", client.postSigned("/api/v1/flows", ""),
		`404 {"error":"NotFound","message":"no flow has this path"}`)

	partnersAndKeys := [][2]string{{"acme", "a"}, {"acme", "a"}, {"acme", "b"}, {"zenith", "a"}, {"acme"}, {"acme"}}
	for _, request := range partnersAndKeys {
		assertEqual(t, "signed request", client.postSigned("/hooks/"+request[0], request[1]), webhookAccepted)
	}
	messages := app.Peek("hooks")
	assertEqual(t, "message count", len(messages), 6)
	countsByID := map[string]int{}
	for _, m := range messages {
		countsByID[m.Broker.MessageID]++
		assertEqual(t, "body", string(m.Body), webhookEvent)
		assertEqual(t, "content type", m.Broker.ContentType, "application/json")
		assertEqual(t, "custom property count", len(m.Custom), 0)
	}
	assertEqual(t, "sends with the first id", countsByID[messages[0].Broker.MessageID], 2)
	assertEqual(t, "distinct ids", len(countsByID), 5)
	assertEqual(t, "session", messages[3].Broker.SessionID, "zenith")

	bus.Kill()
	assertEqual(t, "request without a broker", client.postSigned("/hooks/acme", ""), webhookUnavailable)
	broker.StartBus("--config", "bus.yaml", "--memory", "--listen", bus.BusAddress())
	process.WaitUntil("a send to the new broker", func() bool {
		return client.postSigned("/hooks/acme", "") == webhookAccepted
	})

	_, metrics := process.Get("/metrics")
	harness.AssertContains(t, metrics, `sluice_http_responses_total{flow="hooks",status="202"} 7`,
		`sluice_http_responses_total{flow="hooks",status="401"} 1`)
	process.Stop()
	harness.AssertContains(t, process.Log(), "the signature does not match")
	harness.AssertNotContains(t, process.Log(), "local-development-key", "sha256=")
}

func TestWebhookReloadPauseAndShutdown(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test"
	formatFlow := func(versionNumber int) string {
		return "trigger: {type: HttpReceiver, path: /in, auth: none}\n" +
			fmt.Sprintf("steps: [wait: 5ms, respond: {body: 'version %d'}]\n", versionNumber)
	}
	app := harness.NewApp(t, map[string]string{"flows/other.yaml": "steps: [log: called]"})
	app.Env = []string{"SLUICE_TOKEN=" + token}
	process := app.Run("--http-listen", "127.0.0.1:0")
	harness.AssertNotContains(t, process.Log(), "HTTP receiver")
	app.WriteFile("flows/in.yaml", formatFlow(0))
	client := newWebhookClient(t, process)
	waitForResponse := func(want string) {
		process.WaitUntil(want, func() bool { return client.post("/in", "", "") == want })
	}
	waitForResponse("200 version 0")

	var isDone atomic.Bool
	var senders sync.WaitGroup
	stopSenders := func() {
		isDone.Store(true)
		senders.Wait()
	}
	defer stopSenders()
	for range 2 {
		senders.Go(func() {
			for !isDone.Load() {
				if response := client.post("/in", "", ""); !strings.HasPrefix(response, "200 version") {
					t.Errorf("response during a reload = %s", response)
					return
				}
			}
		})
	}
	for versionNumber := 1; versionNumber <= 3; versionNumber++ {
		app.WriteFile("flows/in.yaml", formatFlow(versionNumber))
		waitForResponse(fmt.Sprint("200 version ", versionNumber))
	}
	assertNoError(t, os.Rename(filepath.Join(app.Dir, "flows/in.yaml"), filepath.Join(app.Dir, "flows/renamed.yaml")))
	process.WaitForLog("renamed")
	stopSenders()

	for _, step := range [][2]string{{"pause", webhookUnavailable}, {"resume", "200 version 3"}} {
		request, err := http.NewRequest(http.MethodPost, process.URL()+"/api/v1/flows/renamed/"+step[0], nil)
		assertNoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		assertNoError(t, err)
		assertNoError(t, response.Body.Close())
		assertEqual(t, "response after "+step[0], client.post("/in", "", ""), step[1])
	}

	app.WriteFile("flows/slow.yaml", "trigger: {type: HttpReceiver, path: /slow, auth: none}\n"+
		"steps: [log: slow run started, wait: 1s, respond: 204]")
	process.WaitForLog(`changed=["slow"]`)
	senders.Go(func() { assertEqual(t, "response during the shutdown", client.post("/slow", "", ""), "204 ") })
	process.WaitForLog("slow run started")
	process.Signal(syscall.SIGTERM)
	assertEqual(t, "exit status", process.Wait(), 0)
}

func TestWebhookPortInUse(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assertNoError(t, err)
	defer listener.Close()
	process := harness.CopyExample(t, "webhook").Launch("--http-listen", listener.Addr().String())
	assertEqual(t, "exit status", process.Wait(), 1)
	harness.AssertContains(t, process.Log(), "the HTTP receiver cannot listen on --http-listen")
}

func TestWebhookOverTLS(t *testing.T) {
	t.Parallel()
	certificate := bustest.NewCertificate(t)
	app := harness.CopyExample(t, "webhook")
	app.WriteFile("cert.pem", string(certificate.CertPEM))
	app.WriteFile("key.pem", string(certificate.KeyPEM))
	process := app.Run("--http-listen", "127.0.0.1:0", "--http-tls-cert", "cert.pem", "--http-tls-key", "key.pem")
	client := newWebhookClient(t, process)
	client.transport = &http.Transport{TLSClientConfig: certificate.Client, DisableKeepAlives: true}
	harness.AssertContains(t, client.url, "https://")
	for range 2 {
		assertEqual(t, "response", client.postSigned("/hooks/acme", "a"), webhookAccepted)
	}
	assertEqual(t, "messages after duplicate detection", len(app.Peek("hooks")), 1)
}

// runWebhookRequest runs the manual's commands that sign and send a request.
func runWebhookRequest(b *shellBlock) {
	for _, program := range []string{"curl", "openssl"} {
		if _, err := exec.LookPath(program); err != nil {
			b.t.Skip(program + " is not installed")
		}
	}
	b.root = harness.CopyExample(b.t, "webhook")
	url := newWebhookClient(b.t, b.root.Run("--http-listen", "127.0.0.1:0")).url
	script := b.nextLine() + "\n" + b.nextLine() + "\n" + b.nextLine("http://127.0.0.1:8081", url)
	harness.AssertContains(b.t, b.runShell(script), `{"accepted":true}`)
}
