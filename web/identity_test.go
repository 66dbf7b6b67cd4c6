package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/appprops"
	"sluice/internal/e2e/harness"
)

// Both hosts are loopback mocks. The owner's rule rejects the other host too, so the texts tell the two rules apart.
func TestAnOIDCAdminCannotUseAnIdentityWithANewHost(t *testing.T) {
	p := startProvider(t)
	f := p.newFixture(t)
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	knownHost, otherHost := p.Listener.Addr().String(), other.Listener.Addr().String()
	for name, text := range map[string]string{
		"properties.yaml": fmt.Sprintf("namespace: '%s'\n", otherHost),
		"connections.yaml": "bus: {type: servicebus, connectionString: embedded}\n" +
			"azure: {type: servicebus, namespace: '${{ props.namespace }}', identity: workload}\n",
	} {
		must(t, os.WriteFile(filepath.Join(f.app.Dir(), name), []byte(text), 0o600))
	}
	must(t, f.app.EnsureState())
	overrides := appprops.OverrideStore{StateDir: f.app.StateDir()}
	must(t, overrides.Apply(map[string]*string{"namespace": &knownHost}))
	must(t, f.app.Reload())
	cookies := p.signIn(f, "integration")

	fields := fmt.Sprintf(`"fields": {"namespace": %q, "identity": "workload"}`, otherHost)
	value := fmt.Sprintf(`{"value": %q}`, otherHost)
	for _, test := range []struct{ route, body string }{
		{"POST /connections", `{"name": "new", "type": "servicebus", ` + fields + `}`},
		{"PUT /connections/azure", `{` + fields + `}`},
		{"POST /connections/azure/test", `{` + fields + `}`},
		{"POST /connections/new/test", `{"type": "servicebus", ` + fields + `}`},
		{"PUT /properties/namespace", value},
		{"PUT /properties/connections.azure.namespace", value},
		{"DELETE /properties/namespace", `{}`},
	} {
		t.Run(test.route, func(t *testing.T) {
			method, path, _ := strings.Cut(test.route, " ")
			path = "/api/v1" + path
			got := f.request(method, path, test.body, "Cookie", cookies, "Content-Type", "application/json")
			harness.AssertContains(t, got.body, "no servicebus connection uses an identity with that host yet")
			got = f.signedInRequest(method, path, test.body, "Content-Type", "application/json")
			harness.AssertContains(t, got.body, "outside the Azure domains")
		})
	}
}
