package webui_test

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"
	"github.com/google/go-cmp/cmp"

	"sluice/internal/e2e/harness"
	"sluice/internal/testenv"
)

const clientSecret = "a-client-secret-for-these-tests"

// startProvider runs oidc-provider, and returns its issuer URL.
func startProvider(t *testing.T, redirectURL string) string {
	cmd := exec.Command("node", "testdata/provider.js", clientSecret, redirectURL)
	cmd.Env = append(cmd.Environ(), "NODE_PATH="+testenv.NodeModules(t))
	return harness.StartProcess(t, cmd).WaitForMatch(`issuer (\S+) is listening`)
}

// startReplicas runs two replicas of an app with single sign-on, behind a TLS proxy that alternates between them.
func startReplicas(t *testing.T) (proxyURL string, replicas []*runningApp) {
	proxy := httptest.NewUnstartedServer(nil)
	t.Cleanup(proxy.Close)
	issuer := startProvider(t, "https://"+proxy.Listener.Addr().String()+"/signin/callback")
	files := map[string]string{
		"flows/orders.yaml": ordersFlow,
		"sluice.yaml": "web:\n" +
			fmt.Sprintf("  oidc: {issuer: '%s', clientId: sluice, clientSecret: %s}\n", issuer, clientSecret) +
			"  roles: {admin: [integration], operator: [support], viewer: [staff]}\n",
	}
	first := startApp(t, harness.NewApp(t, files))
	second := harness.NewApp(t, files)
	second.Env = []string{"SLUICE_PROP_BUS_CONNECTIONSTRING=" + first.ConnectionString()}
	replicas = []*runningApp{first, startApp(t, second)}

	// The browser aborts handshakes and requests as a matter of course.
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	var requestCount atomic.Int64
	proxy.Config.Handler = &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			index := requestCount.Add(1) % 2
			// The two halves of a sign-in always go to different replicas.
			switch request.In.URL.Path {
			case "/signin/oidc":
				index = 0
			case "/signin/callback":
				index = 1
			}
			target, _ := url.Parse(replicas[index].url)
			request.SetURL(target)
			request.SetXForwarded()
			request.Out.Host = request.In.Host
		},
		ErrorLog: proxy.Config.ErrorLog,
	}
	proxy.StartTLS()
	return proxy.URL, replicas
}

// signInAs opens path without any cookie, and signs in at the provider.
func (b *browser) signInAs(userName, path string) {
	b.t.Helper()
	// An open page would reload itself once its cookie is gone, and so cancel the next navigation.
	b.do(chromedp.Navigate("about:blank"))
	_, err := chromedp.Call(b.ctx, network.ClearBrowserCookies, cdp.Empty{})
	must(b.t, err)
	b.open(path)
	b.followLink("Sign in with your organization")
	b.fill("User", userName)
	b.followLink("Continue")
}

// listControls returns the distinct first words of the enabled buttons on some pages, sorted.
func (b *browser) listControls(paths ...string) string {
	b.t.Helper()
	words := map[string]bool{}
	for _, path := range paths {
		b.open(path)
		const script = `[...document.querySelectorAll('main :is(button:enabled, .button)')].map(e => e.textContent)`
		for _, label := range eval[[]string](b, script) {
			words[strings.Fields(label)[0]] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(words)), " ")
}

func TestSingleSignOn(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	_, err := chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors,
		security.SetIgnoreCertificateErrorsParams{Ignore: true})
	must(t, err)
	var replicas []*runningApp
	b.url, replicas = startReplicas(t)
	replicas[0].Send("orders", `{"body": {"total": 500, "reason": "OverLimit", "card": "4111-1111"}}`)
	replicas[0].waitForCounts("orders", 0, 1)
	const deadLetter = "/queues/bus/orders/dead-letters/1"

	b.auditPages("sso", "/signin")
	b.open("/signin/callback?code=unknown&state=unknown")
	b.auditPage("sso-failing")

	b.signInAs("visitor@example.com", "/flows")
	b.waitForText("visitor@example.com has no role in this app")
	b.auditPage("sso-no-role")
	b.open("/api/v1/flows")
	b.waitForText("signed-out")

	for _, test := range []struct{ userName, role, wantControls string }{
		{"staff@example.com", "viewer", "Dead Open Queue Refresh"},
		{"support@example.com", "operator", "Dead Dry Keep Open Pause Purge Queue Refresh Resubmit Retry Search"},
		{
			"integration@example.com", "admin",
			"Add Create Dead Delete Dry Keep Open Override Pause Purge Queue Refresh Resubmit Retry Save Search Test",
		},
	} {
		b.signInAs(test.userName, deadLetter)
		b.waitForText("Dead letter 1", "OverLimit", test.userName, test.role)
		hasBody := eval[bool](b, "document.documentElement.outerHTML.includes('4111-1111')")
		if hasBody != (test.role != "viewer") {
			t.Errorf("%s: the page has the body = %t", test.role, hasBody)
		}
		controls := b.listControls("/flows", "/flows/orders/runs", "/flows/orders/configuration", "/queues",
			"/queues/bus/orders/dead-letters", deadLetter, "/connections", "/connections/bus", "/properties")
		// One replica has no runs to list, and offers to send a message. A dead letter's form can add a property.
		controls = strings.Replace(controls, " Send", "", 1)
		if test.role == "operator" {
			controls = strings.TrimPrefix(controls, "Add ")
		}
		if diff := cmp.Diff(test.wantControls, controls); diff != "" {
			t.Errorf("controls of the %s (-want +got):\n%s", test.role, diff)
		}
		if test.role == "viewer" {
			b.auditPages("viewer", "/flows/orders/configuration", deadLetter)
		}
	}

	b.open("/flows")
	b.press("Pause orders")
	harness.WaitUntil(t, "the audit log", func() bool {
		const line = "path=/api/v1/flows/orders/pause from=127.0.0.1 user=integration@example.com role=admin"
		return strings.Contains(replicas[0].Log()+replicas[1].Log(), line)
	})
	b.followLink("Sign out")
	b.open("/flows")
	b.waitForText("Sign in to Sluice")
	harness.AssertNotContains(t, replicas[0].Log()+replicas[1].Log(), clientSecret, "eyJ")
}
