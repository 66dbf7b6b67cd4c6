package message

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// EncodeXML writes a value as the element root, the reverse of ParseXML. The
// fields of an object are written in order. An object that ParseXML returned,
// or that was derived from one, keeps the namespaces and the element order of
// its source. A list at the root, or in a list, is a sequence of objects whose
// fields follow each other.
func EncodeXML(root string, v any) (string, error) {
	const initialSize = 1024
	var w xmlWriter
	w.Grow(initialSize)
	if err := w.writeElement(xmlTarget{name: root}, v); err != nil {
		return "", err
	}
	if w.Len() > MaxSize {
		return "", errXMLTooLarge
	}
	return w.String(), nil
}

type xmlWriter struct {
	bytes.Buffer
	scope namespaceScope
	// operationCount bounds work that produces no output, such as skipping namespaces that are in scope.
	operationCount int
	// scratch is reused to pass a string to xml.EscapeText.
	scratch []byte
}

const maxXMLOperations = 10 * MaxValues

var (
	errXMLName     = errors.New("a key is not a valid XML name")
	errXMLTooLarge = fmt.Errorf("the XML is %w", errTooLarge)
)

// xmlTarget describes the element that a value is written as.
type xmlTarget struct {
	name string
	// template is the source element that the value replaces, if any. It
	// supplies prefixes and namespace declarations, but no data.
	template *xmlElement
	// pending is a binding that the element needs and that its parent could not declare.
	pending *namespaceBinding
}

func (w *xmlWriter) checkLimits() error {
	switch {
	case w.scope.depth() > MaxDepth:
		return fmt.Errorf("the XML is %w", errTooDeep)
	case w.Len() > MaxSize:
		return errXMLTooLarge
	case w.operationCount > maxXMLOperations:
		return fmt.Errorf("the XML has %w", errTooManyValues)
	}
	return nil
}

// writeElement writes value as one element.
func (w *xmlWriter) writeElement(target xmlTarget, value any) error {
	if err := w.checkLimits(); err != nil {
		return err
	}
	if items, ok := value.([]any); ok {
		if target.template == nil && len(items) > 0 {
			target = w.adoptWrapper(target, items[0])
		}
		if target.template != nil && target.template.isWrapper {
			return w.writeWrapper(target, items)
		}
	}
	if target.template == nil && target.pending == nil && TypeOf(value)&(NullType|ArrayType|ObjectType) == 0 {
		return w.writeTextElement(target.name, value)
	}
	fields, err := listXMLFields(value)
	if err != nil {
		return err
	}
	source := findSource(value)
	tag := w.newStartTag(target, source)
	if source != nil {
		tag.addSourceAttributes(source, value.(*Object))
	}
	template := cmp.Or(source, target.template)
	tag.addFieldAttributes(fields, template)
	if err := w.writeStartTag(&tag); err != nil {
		return err
	}
	if source != nil && value == source.object && tag.pending == nil {
		w.copyContent(source)
	} else if err := w.writeContent(fields, template, source != nil, tag.pending); err != nil {
		return err
	}
	w.writeEndTag(tag.name)
	return nil
}

// writeTextElement writes an element that has only text. Most elements do, and they need no lists of fields or parts.
func (w *xmlWriter) writeTextElement(name string, value any) error {
	if err := w.writeStartTag(&startTag{name: name}); err != nil {
		return err
	}
	err := w.writeText(value)
	w.writeEndTag(name)
	return err
}

// findSource returns the element that value was read or derived from, or nil.
func findSource(value any) *xmlElement {
	if object, ok := value.(*Object); ok && object != nil {
		return object.source
	}
	return nil
}

// adoptWrapper lets a list that was read from the children of a root be written as those children again.
func (w *xmlWriter) adoptWrapper(target xmlTarget, firstItem any) xmlTarget {
	source := findSource(firstItem)
	if source != nil && w.scope.depth() == 0 && source.parent.isWrapper && source.parent.isRoot() {
		target.template = source.parent
		if target.name == source.parent.name.local {
			target.name = source.parent.name.String()
		}
	}
	return target
}

func listXMLFields(value any) ([]field, error) {
	switch typed := value.(type) {
	case nil:
		return []field{{"@xmlns:xsi", instanceNamespace}, {"@xsi:nil", true}}, nil
	case []any:
		var fields []field
		for _, item := range typed {
			object, ok := item.(*Object)
			if !ok {
				return nil, errors.New("a list needs an element name for its items: write {item: list}")
			}
			fields = append(fields, object.listFields()...)
			if len(fields) > MaxValues {
				return nil, fmt.Errorf("the XML has %w", errTooManyValues)
			}
		}
		return fields, nil
	case *Object:
		return typed.listFields(), nil
	}
	return []field{{textKey, value}}, nil
}

// writeWrapper writes a list inside the wrapper element target.template.
func (w *xmlWriter) writeWrapper(target xmlTarget, items []any) error {
	tag := w.newStartTag(target, nil)
	if err := w.writeStartTag(&tag); err != nil {
		return err
	}
	for _, item := range items {
		template := findSource(item)
		hasOwnName := template != nil && template.parent == target.template
		if !hasOwnName && len(target.template.children) > 0 {
			template = target.template.children[0]
		}
		itemTarget := xmlTarget{name: "item"} // An empty wrapper does not show the name of its items.
		if template != nil {
			itemTarget.name = template.name.String()
			if template.parent == target.template {
				itemTarget.template = template
			}
		}
		if err := w.writeElement(itemTarget, item); err != nil {
			return err
		}
	}
	w.writeEndTag(tag.name)
	return nil
}

// xmlPart is a piece of an element's content: a copy of a source element, or
// else a value, which is written as text if target has no name.
type xmlPart struct {
	// position orders the parts: the source's child at index i has 2i+1, and the text before it has 2i.
	position int
	original *xmlElement
	target   xmlTarget
	value    any
}

// writeContent writes the fields that are not attributes. With isSource, the
// fields derive from template, and the unchanged ones are copied from it.
func (w *xmlWriter) writeContent(fields []field, template *xmlElement, isSource bool, pending *namespaceBinding) error {
	parts := make([]xmlPart, 0, maxUnindexedFields) // A constant capacity stays on the stack.
	// Sorting by position restores interleaved elements and mixed text, unless the flow has reordered the keys.
	keepsOrder := isSource && hasSourceOrder(fields, template.object)
	for _, field := range fields {
		if strings.HasPrefix(field.key, attributePrefix) {
			continue
		}
		isUnchanged := isSource && template.object.hasIdentical(field)
		if field.key == textKey {
			parts = appendTextParts(parts, field.value, template, isUnchanged && keepsOrder)
		} else {
			parts = appendElementParts(parts, field, template.findChildren(field.key), isUnchanged, pending)
		}
	}
	if keepsOrder {
		sortParts(parts)
	}
	for _, part := range parts {
		var err error
		switch {
		case part.original != nil:
			w.copyElement(part.original, pending)
			err = w.checkLimits()
		case part.target.name == textKey:
			err = w.writeText(part.value)
		default:
			err = w.writeElement(part.target, part.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noPosition marks a part that has no counterpart in the source.
const noPosition = -1

// hasSourceOrder reports whether the fields that original also has are in its order.
func hasSourceOrder(fields []field, original *Object) bool {
	previous := -1
	for _, field := range fields {
		index := original.findIndex(field.key)
		if index < 0 || strings.HasPrefix(field.key, attributePrefix) {
			continue
		}
		if index < previous {
			return false
		}
		previous = index
	}
	return true
}

// hasIdentical reports whether the object holds the very same value, and not just an equal one, for f.key.
func (o *Object) hasIdentical(f field) bool {
	value, ok := o.Get(f.key)
	if list, isList := value.([]any); isList {
		other, isList := f.value.([]any)
		return isList && len(list) == len(other) && (len(list) == 0 || &list[0] == &other[0])
	}
	return ok && value == f.value
}

// appendTextParts appends the text of an element. With split, that is the text of
// template, divided around its children.
func appendTextParts(parts []xmlPart, value any, template *xmlElement, split bool) []xmlPart {
	target := xmlTarget{name: textKey}
	if !split {
		return append(parts, xmlPart{position: noPosition, target: target, value: value})
	}
	for index := range len(template.children) + 1 {
		if text := template.textBefore(index); text != "" {
			parts = append(parts, xmlPart{position: 2 * index, target: target, value: text})
		}
	}
	return parts
}

// appendElementParts appends the elements of one field. originals are the source elements with its key.
func appendElementParts(
	parts []xmlPart, f field, originals []*xmlElement, isUnchanged bool, pending *namespaceBinding,
) []xmlPart {
	if isUnchanged {
		for _, original := range originals {
			parts = append(parts, xmlPart{position: 2*original.index + 1, original: original})
		}
		return parts
	}
	items, isList := f.value.([]any)
	// The elements of a nested list are wrappers too, but each wraps one item of the field.
	if !isList || len(originals) > 0 && originals[0].isWrapper && !originals[0].isItem {
		items = []any{f.value}
	}
	parts = slices.Grow(parts, len(items))
	for index, item := range items {
		part := xmlPart{position: noPosition, target: xmlTarget{name: f.key}, value: item}
		if len(originals) > 0 {
			original := originals[min(index, len(originals)-1)]
			part.position = 2*original.index + 1
			if source := findSource(item); source != nil && source.parent == original.parent && source.key == f.key {
				original = source
			}
			part.target = xmlTarget{name: original.name.String(), template: original, pending: pending}
		}
		parts = append(parts, part)
	}
	return parts
}

// sortParts sorts by position. A part without one stays in front of the part that follows it.
func sortParts(parts []xmlPart) {
	next := math.MaxInt
	for index := len(parts) - 1; index >= 0; index-- {
		if parts[index].position == noPosition {
			parts[index].position = next
		}
		next = parts[index].position
	}
	slices.SortStableFunc(parts, func(a, b xmlPart) int { return cmp.Compare(a.position, b.position) })
}

// copyElement writes a source element as it was read, and declares pending on it if that is not nil.
func (w *xmlWriter) copyElement(e *xmlElement, pending *namespaceBinding) {
	name := e.name.String()
	w.writeStrings("<", name)
	for _, attribute := range e.attributes {
		if prefix, ok := attribute.name.declaredPrefix(); ok && pending != nil && prefix == pending.prefix {
			pending = nil
		}
		w.copyAttribute(attribute.name.String(), attribute.value)
	}
	if pending != nil {
		w.copyAttribute(pending.attributeName(), pending.uri)
	}
	w.WriteByte('>')
	w.copyContent(e)
	w.writeStrings("</", name, ">")
}

func (w *xmlWriter) copyAttribute(name, value string) {
	w.writeStrings(" ", name, `="`)
	w.writeEscaped(value)
	w.WriteByte('"')
}

func (w *xmlWriter) copyContent(e *xmlElement) {
	for index, child := range e.children {
		w.writeEscaped(e.textBefore(index))
		w.copyElement(child, nil)
	}
	w.writeEscaped(e.textBefore(len(e.children)))
}

func (w *xmlWriter) writeText(value any) error {
	if IsNumber(value) { // A number needs no escaping.
		digits, err := AppendJSON(w.AvailableBuffer(), value)
		w.Write(digits)
		return err
	}
	text, err := Text(value)
	switch {
	case err != nil:
		return err
	case !utf8.ValidString(text):
		return errBinaryText
	case w.Len()+len(text) > MaxSize:
		return errXMLTooLarge
	case strings.ContainsFunc(text, isForbiddenInXML):
		return errors.New("XML cannot hold a control character; use toBase64 on the text")
	}
	w.writeEscaped(text)
	return nil
}

func (w *xmlWriter) writeEscaped(text string) {
	w.scratch = append(w.scratch[:0], text...)
	_ = xml.EscapeText(w, w.scratch) // Writing to a bytes.Buffer cannot fail.
}

func (w *xmlWriter) writeStrings(texts ...string) {
	for _, text := range texts {
		w.WriteString(text)
	}
}

func isForbiddenInXML(char rune) bool {
	return char < ' ' && char != '\t' && char != '\n' && char != '\r' || char == 0xFFFE || char == 0xFFFF
}
