package edit

import (
	"slices"
	"strings"

	"sluice/app"
	"sluice/connections"
)

// checkIdentities rejects a candidate that sends the tokens of a platform identity, or a password of the machine, to a
// host of the user's choice. No secret can be requested to confirm such a change. Like validate, it compares the two
// loaded versions.
func (tx *transaction) checkIdentities(candidate *app.Version) error {
	running := tx.app.Current()
	for _, c := range slices.Concat(candidate.Connections, running.Connections) {
		before, after := running.Connection(c.Name), candidate.Connection(c.Name)
		if before != nil && after != nil && before.Equal(after.Definition) {
			continue
		}
		previousUse, nextUse := describeIdentityUse(before), describeIdentityUse(after)
		if previousUse.IsFileOnly || nextUse.IsFileOnly {
			return newFieldError("identity", "connection %q is of type %s and has an identity, so it can be changed "+
				"only in the app's files", c.Name, c.Type.Name)
		}
		for _, host := range nextUse.Hosts {
			if tx.isIdentityRestricted && !usesIdentityWith(running, after.Type.Name, host) {
				return newFieldError("identity", "connection %q would send the identity's token to %s, and no %s "+
					"connection uses an identity with that host yet; set it in the app's files",
					c.Name, tx.app.Redact(candidate.Props.Redact(host)), after.Type.Name)
			}
		}
		for _, host := range nextUse.ForeignHosts {
			if !slices.Contains(previousUse.ForeignHosts, host) {
				return newFieldError("identity", "connection %q would send the identity's token to %s, which is "+
					"outside the Azure domains for %s; such a host can be set only in the app's files",
					c.Name, tx.app.Redact(candidate.Props.Redact(host)), c.Type.Name)
			}
		}
		for _, host := range nextUse.PasswordHosts {
			if !slices.Contains(previousUse.PasswordHosts, host) {
				return newFieldError("password", "connection %q would send a password from the environment or a "+
					"password file to %s; enter a password, or set this host in the app's files",
					c.Name, tx.app.Redact(candidate.Props.Redact(host)))
			}
		}
	}
	return nil
}

// usesIdentityWith reports whether a connection of the given type in version sends an identity's tokens to host.
func usesIdentityWith(version *app.Version, typeName, host string) bool {
	isHost := func(other string) bool { return strings.EqualFold(other, host) }
	return slices.ContainsFunc(version.Connections, func(c *app.Connection) bool {
		return c.Type.Name == typeName && slices.ContainsFunc(describeIdentityUse(c).Hosts, isHost)
	})
}

// describeIdentityUse accepts a nil connection.
func describeIdentityUse(c *app.Connection) connections.IdentityUse {
	if c != nil {
		if settings, ok := c.Settings.(connections.IdentitySettings); ok {
			return settings.IdentityUse()
		}
	}
	return connections.IdentityUse{}
}
