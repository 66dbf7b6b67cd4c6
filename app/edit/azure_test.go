package edit_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"

	"sluice/app/edit"
	"sluice/connections/entra/entratest"
	"sluice/connections/keyvault/keyvaulttest"
)

const vaultSecret = "value-from-the-vault"

// openAppWithVault returns an app with a vault whose secret "key" has the value vaultSecret. In files, REFERENCE stands
// for its reference. No connection is used, so only the two mocks are dialled.
func openAppWithVault(t *testing.T, files map[string]string) (*fixture, *keyvaulttest.Server) {
	identity := entratest.Start(t)
	identity.Setenv(t)
	vault := keyvaulttest.Start(t, identity)
	vault.SetSecret("key", vaultSecret)
	files["sluice.yaml"] = vault.FormatSettings() + "  clientId: ${{ props.vaultIdentity }}\n"
	files["properties.yaml"] += "vaultIdentity: " + uuid.NewString() + "\n"
	for name, text := range files {
		files[name] = strings.ReplaceAll(text, "REFERENCE", fmt.Sprintf("%q", vault.FormatReference("key")))
	}
	return openApp(t, files), vault
}

func assertRejected(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), vaultSecret) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestANewVaultReferenceNeedsTheValueOfItsSecret(t *testing.T) {
	f, vault := openAppWithVault(t, map[string]string{
		"properties.yaml":  "greeting: hello\n",
		"connections.yaml": busConnection + "crm: {type: http, baseUrl: 'https://crm.example'}\n",
	})
	reference := vault.FormatReference("key")
	saveField := func(field, value string, defaults map[string]string) func(edit.Confirmation) error {
		return func(confirmation edit.Confirmation) error {
			change := newChange(fmt.Sprintf("{%q: %q}", field, value))
			change.Defaults, change.Confirmation = defaults, confirmation
			return f.SaveConnection(edit.ConnectionChange{Name: "crm", Change: change})
		}
	}
	setProperty := func(name string) func(edit.Confirmation) error {
		return func(confirmation edit.Confirmation) error { return f.SetProperty(name, reference, confirmation) }
	}
	for name, save := range map[string]func(edit.Confirmation) error{
		"greeting":                       setProperty("greeting"),
		"connections.crm.headers.X-Team": setProperty("connections.crm.headers.X-Team"),
		"secrets.connections.crm.bearer": saveField("bearer", reference, nil),
		"crm.tenant": saveField("headers.X-Tenant", "${{ props.crm.tenant }}",
			map[string]string{"headers.X-Tenant": reference}),
	} {
		for _, entered := range []string{"", "incorrect", reference} {
			err := save(edit.Confirmation{Secrets: map[string]string{name: entered}, ReplaceSecrets: true})
			if required, ok := errors.AsType[*edit.SecretsError](err); !ok || required.Required[0].Name != name {
				t.Fatalf("%s with %q: got %v, want a request for the secret", name, entered, err)
			}
		}
		f.must(save(edit.Confirmation{Secrets: map[string]string{name: vaultSecret}}))
		if got := f.findProperty(name); got.Origin.Vault != vault.Host+"/key" || got.Value != "***" {
			t.Errorf("%s is listed as %+v", name, got)
		}
	}
	form, err := f.Connection(f.app.Current().Connection("crm"))
	f.must(err)
	stored := f.read(".sluice/properties.json") + f.read("properties.yaml") + f.read("connections.yaml")
	if strings.Contains(fmt.Sprint(form)+stored, vaultSecret) {
		t.Errorf("the secret is in the form %v or in the files %s", form, stored)
	}
}

func TestAVaultSecretCannotBeRedirected(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"a bound public field": {
			"properties.yaml":  "user: REFERENCE\n",
			"connections.yaml": "crm: {type: http, baseUrl: 'https://crm.example', basic: {username: '${{ props.user }}'}}",
		},
		"an overridden public field": {
			"properties.yaml":  "connections.crm.headers.X-Team: REFERENCE\n",
			"connections.yaml": "crm: {type: http, baseUrl: 'https://crm.example'}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			files["connections.yaml"] = busConnection + files["connections.yaml"]
			f, _ := openAppWithVault(t, files)
			assertRejected(t, f.SetProperty("connections.crm.baseUrl", "https://other.example", unconfirmed),
				"would send a secret to a new endpoint")
			f.must(f.SetProperty("connections.crm.timeout", "5s", unconfirmed))
		})
	}
}

func TestTheVaultTokenCannotBeRedirected(t *testing.T) {
	f, _ := openAppWithVault(t, map[string]string{"properties.yaml": "greeting: hello\n"})
	other := keyvaulttest.Start(t, entratest.Start(t))
	assertRejected(t, f.SetProperty("greeting", other.FormatReference("key"), unconfirmed), "not in a Key Vault domain")
	assertRejected(t, f.SetProperty("vaultIdentity", "other", unconfirmed), "cannot be set in the web UI")
	if got := other.RequestCount(); got != 0 {
		t.Errorf("the untrusted host got %d requests", got)
	}
}

func TestAnIdentityStaysInTheDomainsOfItsService(t *testing.T) {
	f := openApp(t, map[string]string{
		"properties.yaml": "namespace: shop\napi: https://crm.example\n",
		"connections.yaml": busConnection + `
azure: {type: servicebus, namespace: '${{ props.namespace }}', identity: workload}
private: {type: servicebus, namespace: bus.example, identity: workload}
keyed: {type: http, baseUrl: 'https://crm.example'}
crm: {type: http, baseUrl: '${{ props.api }}', identity: workload, scope: 'api://crm'}
`,
	})
	save := func(name, connectionType, fields string) error {
		return f.SaveConnection(edit.ConnectionChange{Name: name, Type: connectionType, Change: newChange(fields)})
	}
	const foreign, fileOnly = "outside the Azure domains", "changed only in the app's files"
	assertRejected(t, save("new", "servicebus", `{"namespace": "bus.example", "identity": "managed"}`), foreign)
	assertRejected(t, save("private", "", `{"namespace": "bus.example:5000"}`), foreign)
	assertRejected(t, save("private", "", `{"authorityHost": "https://login.example"}`), foreign)
	assertRejected(t, f.SetProperty("namespace", "shop.servicebus.windows.net.example", unconfirmed), foreign)
	assertRejected(t, f.SetProperty("connections.azure.namespace", "shop.blob.core.windows.net", unconfirmed), foreign)

	assertRejected(t, save("keyed", "", `{"identity": "managed", "scope": "https://vault.azure.net"}`), fileOnly)
	assertRejected(t, save("crm", "", `{"scope": "https://vault.azure.net"}`), fileOnly)
	assertRejected(t, f.SetProperty("api", "https://other.example", unconfirmed), fileOnly)
	assertRejected(t, f.DeleteConnection("crm", ""), fileOnly)

	f.must(f.SetProperty("namespace", "other.servicebus.usgovcloudapi.net", unconfirmed))
	f.must(save("private", "", `{"maxConnections": 4}`))
	f.must(save("new", "servicebus", `{"namespace": "shop", "identity": "managed"}`))
}

// No connection is used, so none of the hosts is resolved.
func TestARestrictedEditorKeepsAnIdentityOnItsHosts(t *testing.T) {
	f := openApp(t, map[string]string{
		"properties.yaml": "namespace: shop\n",
		"connections.yaml": busConnection + `
azure: {type: servicebus, namespace: '${{ props.namespace }}', identity: workload}
keyed: {type: servicebus, namespace: partner, keyName: send, key: a-key-of-the-partner}
db: {type: postgres, url: 'postgres://app@shop.postgres.database.azure.com/shop', identity: workload}
`,
	})
	restricted := f.RestrictIdentities()
	save := func(name, connectionType, fields string) error {
		change := edit.ConnectionChange{Name: name, Type: connectionType, Change: newChange(fields)}
		return restricted.SaveConnection(change)
	}
	const newHost = "uses an identity with that host yet; set it in the app's files"
	assertRejected(t, save("new", "servicebus", `{"namespace": "relay", "identity": "workload"}`), newHost)
	assertRejected(t, save("keyed", "", `{"keyName": null, "key": null, "identity": "workload"}`), newHost)
	assertRejected(t, save("azure", "", `{"authorityHost": "https://login.microsoftonline.us"}`), newHost)
	assertRejected(t, save("azure", "", `{"authorityHost": "https://login.example", "namespace": `+
		`"shop.servicebus.windows.net"}`), "outside the Azure domains")
	assertRejected(t, restricted.SetProperty("namespace", "relay", unconfirmed), newHost)
	assertRejected(t, save("db", "",
		`{"url": "postgres://app@shop.postgres.database.azure.com,other.postgres.database.azure.com/shop"}`), newHost)

	f.must(save("azure", "", `{"maxConnections": 4}`))
	f.must(save("second", "servicebus", `{"namespace": "SHOP.servicebus.windows.net", "identity": "workload"}`))
	f.must(save("reports", "postgres",
		`{"url": "postgres://app@shop.postgres.database.azure.com/reports", "identity": "workload"}`))
	f.must(restricted.DeleteConnection("second", ""))
	f.must(f.SetProperty("namespace", "relay", unconfirmed))
}

func TestARestrictedEditorReadsOnlyTheVaultsOfTheApp(t *testing.T) {
	f, vault := openAppWithVault(t, map[string]string{"properties.yaml": "greeting: hello\nfarewell: bye\n"})
	restricted, reference := f.RestrictIdentities(), vault.FormatReference("key")
	confirmation := edit.Confirmation{Secrets: map[string]string{"greeting": vaultSecret, "farewell": vaultSecret}}
	assertRejected(t, restricted.SetProperty("greeting", reference, confirmation), "does not read yet")
	if got := vault.RequestCount(); got != 0 {
		t.Errorf("the vault got %d requests", got)
	}
	f.must(f.SetProperty("greeting", reference, confirmation))
	f.must(restricted.SetProperty("farewell", reference, confirmation))
}
