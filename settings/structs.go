package settings

import (
	"reflect"
	"slices"
	"strings"

	"sluice/settings/yamlfile"
)

// Validator is implemented by a declaration with rules that involve several fields. Validate is called only if every
// field was decoded without an error.
type Validator interface{ Validate(p *ValidationErrors) }

// KeyHinter is implemented by a struct in which users often write a key that belongs elsewhere.
type KeyHinter interface {
	// KeyFixes maps such a key to the fix that is reported instead of a similar name.
	KeyFixes() map[string]string
}

// ValidationErrors collects the errors that a Validator reports.
type ValidationErrors struct {
	decoder   *Decoder
	input     input
	setFields []string
}

// IsSet reports whether field, a key of this struct, was set explicitly and not by its default.
func (p *ValidationErrors) IsSet(field string) bool { return slices.Contains(p.setFields, field) }

// Addf reports an error at field, such as "oauth2.tokenUrl". If field is "", the error points at the entire struct.
func (p *ValidationErrors) Addf(field, format string, args ...any) *yamlfile.Finding {
	location := p.decoder.At(p.input.name, p.input.location, field)
	if p.decoder.placeholders[location] {
		return &yamlfile.Finding{}
	}
	return p.decoder.Report.Errorf(location, "invalid-setting", format, args...)
}

func (d *Decoder) decodeStruct(in input, f *field, target reflect.Value) (isSet bool) {
	declared := loadDeclaration(indirect(f.goType))
	isShorthand := !in.IsEmpty() && in.Kind != yamlfile.Map
	if isShorthand && declared.shorthand == nil {
		d.reportWrongKind(in, "a map")
		return true
	}
	if isShorthand && len(declared.shorthand.Enum) > 0 && slices.Contains(declared.names, in.Text) {
		d.reportError(in, "wrong-value", "cannot be only the name %s", in.Text).
			Fixf("give %s its value or fields, as in {%[1]s: …}", in.Text)
		return true
	}
	// A struct whose fields are all empty is unset. That is known only after the fields are bound and overridden.
	isSet = in.Node != nil && (f.nullable || in.Kind == yamlfile.Map && len(in.Entries) == 0)
	if !isSet && in.IsEmpty() && in.name == "" && target.Kind() == reflect.Pointer {
		return false
	}
	value := target
	if target.Kind() == reflect.Pointer {
		value = reflect.New(indirect(f.goType)).Elem()
	}
	errorCount := d.Report.ErrorCount()
	var keyFixes map[string]string
	if hinter, ok := reflect.TypeAssert[KeyHinter](value.Addr()); ok {
		keyFixes = hinter.KeyFixes()
	}
	misspelt := d.checkKeys(in, declared, keyFixes)
	validation := ValidationErrors{decoder: d, input: in}
	var missing []*field
	for _, member := range declared.fields {
		node := in.Get(member.Name)
		if isShorthand && member == declared.shorthand {
			node = in.Node
		}
		into := value.FieldByIndex(member.index)
		switch {
		case d.decode(in.child(member.Name, node), member, into):
			validation.setFields = append(validation.setFields, member.Name)
		case member.defaultValue != nil:
			d.decode(input{Node: member.defaultValue, location: member.defaultValue, label: member.Name}, member, into)
		case member.Required && !slices.Contains(misspelt, member.Name):
			missing = append(missing, member)
		}
	}
	for _, index := range declared.nodes {
		value.FieldByIndex(index).Set(reflect.ValueOf(in.location))
	}
	if !isSet && len(validation.setFields) == 0 {
		return d.Report.ErrorCount() > errorCount
	}
	for _, member := range missing {
		d.reportMissing(in, member)
	}
	if validator, ok := reflect.TypeAssert[Validator](value.Addr()); ok && d.Report.ErrorCount() == errorCount {
		validator.Validate(&validation)
	}
	if target.Kind() == reflect.Pointer {
		allocate(target).Set(value)
	}
	return true
}

// checkKeys reports unknown keys, and returns the names of the fields that they are probably misspellings of.
func (d *Decoder) checkKeys(in input, declared *declaration, keyFixes map[string]string) (intended []string) {
	if in.Node == nil {
		return nil
	}
	for _, entry := range in.Entries {
		if slices.Contains(declared.names, entry.Key.Text) {
			continue
		}
		// A key that includes its value, as in {password:abc}, must not expose the value.
		key, _, includesValue := strings.Cut(strings.ReplaceAll(entry.Key.Text, "=", ":"), ":")
		location := in.child(key, entry.Key).location
		if fix := keyFixes[entry.Key.Text]; fix != "" {
			d.Report.Errorf(location, "unknown-key", "unknown key %q%s", key, in.origin).Fixf("%s", fix)
			continue
		}
		if includesValue {
			d.Report.Errorf(location, "unknown-key", "key %q runs into its value", key).
				Fixf("put a colon and a space after the key")
		} else {
			d.Report.Errorf(location, "unknown-key", "unknown key %q%s", key, in.origin).Suggest(key, declared.names)
		}
		if closest, ok := yamlfile.FindClosest(key, declared.names); ok {
			intended = append(intended, closest)
		}
	}
	return intended
}

func (d *Decoder) reportMissing(in input, member *field) {
	label := in.child(member.Name, nil).label
	if written := in.Get(member.Name); written != nil {
		d.Report.Errorf(in.child(member.Name, written).location, "missing-key", "%s is required, but is empty", label)
		return
	}
	finding := d.Report.Errorf(in.location, "missing-key", "%s is required", label)
	if len(member.Enum) > 0 {
		finding.Fixf("add %s: with one of %s", member.Name, strings.Join(member.Enum, ", "))
	} else if member.Doc != "" {
		finding.Fixf("add it. %s", member.Doc)
	}
}
