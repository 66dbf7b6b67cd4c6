// Package entra signs in to Azure services through Microsoft Entra ID. A connection type embeds Credential in its
// settings, calls ValidateCredential from its Validate method, and gets its tokens from a TokenSource.
package entra

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"sluice/connections"
	"sluice/settings"
)

// Credential declares how to sign in to Microsoft Entra. Embed it with the tag `yaml:",inline"`.
type Credential struct {
	Identity      string          `yaml:"identity" enum:"managed,workload,cli,default" doc:"Sign in with the platform's identity, the Azure CLI's, or the first that works."`
	TenantID      string          `yaml:"tenantId" endpoint:"true" doc:"The Microsoft Entra tenant."`
	ClientID      string          `yaml:"clientId" doc:"The application that signs in, or the user-assigned managed identity."`
	ClientSecret  settings.Secret `yaml:"clientSecret" doc:"That application's secret."`
	AuthorityHost string          `yaml:"authorityHost" endpoint:"true" doc:"The Microsoft Entra URL of a cloud other than the public one."`
}

// UsesEntra reports whether the settings sign in through Microsoft Entra, with an identity or a client secret.
func (c *Credential) UsesEntra() bool { return c.Identity != "" || c.ClientSecret != "" }

// ValidateCredential reports an incomplete credential. The parameter alternatives names the fields of the other ways
// to sign in, such as password, which cannot be combined with it.
func (c *Credential) ValidateCredential(p *settings.ValidationErrors, alternatives ...string) {
	rejectFields := func(method string, fields ...string) {
		for _, field := range fields {
			if p.IsSet(field) {
				p.Addf(field, "%s cannot be used with %s; choose one way to sign in", field, method)
			}
		}
	}
	switch {
	case c.Identity != "":
		rejectFields("identity", alternatives...)
		rejectFields("identity", "clientSecret")
		if p.IsSet("clientId") && (c.Identity == "cli" || c.Identity == "default") {
			p.Addf("clientId", "identity %s cannot be given a clientId", c.Identity).
				Fixf("use identity managed or workload, or set AZURE_CLIENT_ID")
		}
	case c.ClientSecret != "":
		rejectFields("clientSecret", alternatives...)
		for _, field := range []string{"tenantId", "clientId"} {
			if !p.IsSet(field) {
				p.Addf("clientSecret", "clientSecret needs %s", field)
			}
		}
	default:
		for _, field := range []string{"tenantId", "clientId", "authorityHost"} {
			if p.IsSet(field) {
				p.Addf(field, "%s needs identity or clientSecret", field)
			}
		}
		return
	}
	if c.AuthorityHost != "" && parseAuthority(c.AuthorityHost) == "" {
		p.Addf("authorityHost", "authorityHost must be a URL that starts with https://").
			Fixf("for Azure Government, write https://login.microsoftonline.us")
	}
}

// parseAuthority returns the host of an authority's URL in lower case, or "" if text is not an HTTPS URL.
func parseAuthority(text string) string {
	location, err := url.Parse(strings.TrimSpace(text))
	if err != nil || location.Scheme != "https" {
		return ""
	}
	return strings.TrimSuffix(strings.ToLower(location.Host), ":443")
}

// resolveAuthority returns the configured authority's URL, or "". As in the SDK, its default is
// AZURE_AUTHORITY_HOST.
func (c *Credential) resolveAuthority() string {
	if !c.UsesEntra() {
		return ""
	}
	return strings.TrimSpace(cmp.Or(c.AuthorityHost, os.Getenv("AZURE_AUTHORITY_HOST")))
}

// ResolveDomain returns the domain to append to a bare resource name, such as servicebus.windows.net. It is that of
// the authority's cloud, or of the public cloud if there is no authority. The error follows the name of a field.
func (c *Credential) ResolveDomain(service Service) (string, error) {
	authority := c.resolveAuthority()
	if authority == "" {
		return clouds[0].services[service].domain, nil
	}
	if found := findCloudByAuthority(authority); found != nil {
		return found.services[service].domain, nil
	}
	return "", errors.New("must be a full host name, because the authority host belongs to no known Azure cloud")
}

// DescribeUse implements connections.IdentitySettings for a connection that sends its tokens to hosts, each of which
// may have a port.
func (c *Credential) DescribeUse(service Service, hosts ...string) connections.IdentityUse {
	var use connections.IdentityUse
	if c.Identity == "" {
		return use
	}
	use.Hosts = hosts
	for _, host := range hosts {
		if !service.OwnsHost(host) {
			use.ForeignHosts = append(use.ForeignHosts, host)
		}
	}
	// The authority receives the federated token of a workload identity, or the client secret of the environment.
	if c.AuthorityHost != "" && findCloudByAuthority(c.AuthorityHost) == nil {
		use.ForeignHosts = append(use.ForeignHosts, parseAuthority(c.AuthorityHost))
	}
	return use
}

// newSDKCredential makes no request. An empty authority is that of the public cloud.
func (c *Credential) newSDKCredential(authority string, client *http.Client) (azcore.TokenCredential, error) {
	options := azcore.ClientOptions{Cloud: cloud.Configuration{ActiveDirectoryAuthorityHost: authority}}
	if client != nil {
		options.Transport = client
	}
	// Instance discovery asks the public cloud to validate the authority, which fails for a private one.
	skipDiscovery := authority != ""
	tenantID := strings.TrimSpace(c.TenantID)
	clientID := strings.TrimSpace(c.ClientID)
	switch c.Identity {
	case "":
		// The SDK's default retries take about 10 s, which would hide the cause behind the timeout of a health check.
		options.Retry = policy.RetryOptions{MaxRetries: 2, RetryDelay: 100 * time.Millisecond}
		secret := strings.TrimSpace(c.ClientSecret.Reveal())
		return azidentity.NewClientSecretCredential(tenantID, clientID, secret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: skipDiscovery})
	case "managed":
		// The default transport is kept, because it knows the certificates of each platform's identity endpoint.
		managed := &azidentity.ManagedIdentityCredentialOptions{}
		if clientID != "" {
			managed.ID = azidentity.ClientID(clientID)
		}
		return azidentity.NewManagedIdentityCredential(managed)
	case "workload":
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions:            options,
			DisableInstanceDiscovery: skipDiscovery,
			TenantID:                 tenantID,
			ClientID:                 clientID,
		})
	case "cli":
		return azidentity.NewAzureCLICredential(&azidentity.AzureCLICredentialOptions{TenantID: tenantID})
	case "default":
		return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions:            options,
			DisableInstanceDiscovery: skipDiscovery,
			TenantID:                 tenantID,
		})
	}
	return nil, fmt.Errorf("unknown identity %q", c.Identity)
}
