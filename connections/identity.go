package connections

// IdentitySettings is implemented by the Settings of a type that can sign in with a platform identity. Such an identity
// belongs to the machine and needs no secret, so the web UI restricts where a connection may send its tokens.
type IdentitySettings interface {
	IdentityUse() IdentityUse
}

// IdentityUse describes where a connection sends the tokens of a platform identity. It is zero if the connection uses
// no platform identity.
type IdentityUse struct {
	// Hosts lists the hosts of the service that receive a token. A user who signed in through OIDC can choose only
	// among those that the running app lists for the connection type.
	Hosts []string
	// ForeignHosts lists the hosts that receive a token or an assertion and are outside the cloud domains of the
	// service. The web UI cannot add to them.
	ForeignHosts []string
	// IsFileOnly is true if the connection can request a token for any service. The web UI cannot change it at all.
	IsFileOnly bool
	// PasswordHosts lists the hosts that receive a password that belongs to the machine, such as PGPASSWORD. The web UI
	// cannot add to them.
	PasswordHosts []string
}
