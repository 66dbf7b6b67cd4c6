package edit

import (
	"context"
	"crypto/subtle"
	"maps"
	"slices"
	"strings"

	"sluice/app"
	"sluice/appprops"
)

// confirmVaultReferences requires the secret's value for each Key Vault reference that the transaction writes. A
// property can reach any host or response, so a reference would otherwise disclose every secret that the app's identity
// can read. It runs before the candidate is loaded, because a validation error could reveal something about the value.
func (tx *transaction) confirmVaultReferences() error {
	written := maps.Clone(tx.declared)
	for name, value := range tx.overrides {
		if value != nil {
			written[name] = *value
		}
	}
	running := tx.app.Current().Props.VaultSecrets()
	var required []RequiredSecret
	for _, name := range slices.Sorted(maps.Keys(written)) {
		reference, err := appprops.ParseVaultReference(written[name])
		isInUse := slices.ContainsFunc(running, func(secret appprops.VaultSecret) bool {
			return secret.Property == name && secret.Reference == reference
		})
		if err != nil || isInUse {
			continue // The load reports a reference that does not parse.
		}
		isSameVault := func(secret appprops.VaultSecret) bool { return secret.Reference.Vault == reference.Vault }
		if tx.isIdentityRestricted && !slices.ContainsFunc(running, isSameVault) {
			return newFieldError(name, "this would send the identity's token to a vault that the app does not read "+
				"yet; set the first reference to a vault in the app's files")
		}
		value, err := tx.app.ReadVaultSecret(context.Background(), reference)
		if err != nil {
			return newFieldError(name, "%s", tx.app.Redact(err.Error()))
		}
		entered := strings.TrimSpace(tx.confirmation.Secrets[name])
		expected := strings.TrimSpace(value.Reveal())
		if entered != "" && subtle.ConstantTimeCompare([]byte(entered), []byte(expected)) == 1 {
			tx.enteredSecrets[entered] = true
			continue
		}
		required = append(required, RequiredSecret{Name: name, Vault: reference.String(), Mismatch: entered != ""})
	}
	if len(required) > 0 {
		return &SecretsError{Required: required}
	}
	return nil
}

// addVaultOverrides adds the secrets from Key Vault that override a field by its name, whether or not the field is
// secret. They cannot be replaced in a confirmation.
func (u *usageCollector) addVaultOverrides() {
	for _, secret := range u.version.Props.VaultSecrets() {
		if u.properties.findOverride(secret.Property) == nil {
			continue
		}
		add := func(c *app.Connection, role string) {
			u.add(c, role, secret.Property, strings.TrimSpace(secret.Value.Reveal()), false)
		}
		for _, c := range u.version.Connections {
			if field, ok := strings.CutPrefix(secret.Property, "connections."+c.Name+"."); ok {
				add(c, field)
			}
		}
		for _, flow := range u.version.Flows {
			if strings.HasPrefix(secret.Property, "flows."+flow.Name+".trigger.") {
				for _, name := range flow.Connections {
					add(u.version.Connection(name), "flow "+flow.Name)
				}
			}
		}
	}
}
