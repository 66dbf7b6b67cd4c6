package message

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	instanceNamespace = "http://www.w3.org/2001/XMLSchema-instance"
	textKey           = "#text"
	attributePrefix   = "@"
)

// xmlName is the name of an element or attribute.
type xmlName struct {
	prefix, local string
	// namespace is the URI that prefix is bound to. An undeclared prefix stands for itself.
	namespace string
}

// String returns the name as it is written, with its prefix.
func (n xmlName) String() string {
	if n.prefix == "" {
		return n.local
	}
	return n.prefix + ":" + n.local
}

// declaredPrefix returns the prefix that an attribute of this name declares,
// which is empty for the default namespace.
func (n xmlName) declaredPrefix() (prefix string, isDeclaration bool) {
	if n.prefix == "xmlns" {
		return n.local, true
	}
	return "", n.prefix == "" && n.local == "xmlns"
}

type xmlAttribute struct {
	name  xmlName
	value string
	// key is the attribute's key in the element's object. It is empty if the data omits the attribute.
	key string
}

// xmlElement is an element as it was read. ParseXML derives data from it, and
// EncodeXML restores from it what that data does not show. It is immutable
// once ParseXML has returned.
type xmlElement struct {
	name xmlName
	// attributes include the namespace declarations.
	attributes []xmlAttribute
	parent     *xmlElement
	children   []*xmlElement
	// text is all the character data directly inside the element, without indentation.
	text string
	// index is the position of this element among its parent's children.
	index int
	// textOffset is the length of the parent's text that precedes this element.
	textOffset int
	isNil      bool

	// key is the element's key in its parent's object. It is empty for the root and inside a list wrapper.
	key string
	// childrenByKey is set only on an element with many children.
	childrenByKey map[string][]*xmlElement
	// isWrapper is set if the element was read as a list of its children.
	isWrapper bool
	// isItem is set if the element was read as an item of a list.
	isItem bool
	// isUntyped is set if the element was read as text because no schema gave its type.
	isUntyped bool
	// object is the element's data, if it was read as an object.
	object *Object
}

func (e *xmlElement) hasText() bool { return strings.TrimSpace(e.text) != "" }

// isRoot relies on the root's parent being a placeholder for the document.
func (e *xmlElement) isRoot() bool { return e.parent.parent == nil }

// textBefore returns the text between the child at index and the previous one.
// An index of len(e.children) gives the text after the last child.
func (e *xmlElement) textBefore(index int) string {
	if e.text == "" {
		return ""
	}
	start, end := 0, len(e.text)
	if index > 0 {
		start = e.children[index-1].textOffset
	}
	if index < len(e.children) {
		end = e.children[index].textOffset
	}
	return e.text[start:end]
}

// ParseXML reads XML as data. The root is dropped, attributes are "@name" and
// text beside attributes or elements is "#text". A name has its namespace
// prefix only where two names would collide. The shape decides what is a
// number, a boolean or a list; without one, values are text and repeated
// elements are lists. No DTD is read.
func ParseXML(text string, shape *Shape) (any, error) {
	if len(text) > MaxSize {
		return nil, errTooLarge
	}
	if trimmed := strings.TrimSpace(text); trimmed == "" {
		return nil, errors.New("it is empty")
	} else if trimmed[0] == '{' || trimmed[0] == '[' {
		return nil, errors.New("it looks like JSON")
	}
	parser := newXMLParser(xmlTokenizer{window: decodeDeclaredEncoding(text)})
	var err error
	for err == nil {
		err = parser.parseToken()
	}
	if !errors.Is(err, io.EOF) {
		return nil, parser.newSyntaxError(err)
	}
	root := parser.children[0]
	if shape.Allows(ArrayType) && !shape.Allows(ObjectType) {
		return root.decodeChildren(shape.Items), nil
	}
	return root.decode(shape), nil
}

var declaredEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*encoding\s*=\s*["']([^"']+)`)

// decodeDeclaredEncoding applies the XML declaration only to text that is not yet
// UTF-8, because a declaration outlives the re-encoding of its document.
func decodeDeclaredEncoding(text string) string {
	if !utf8.ValidString(text) {
		if match := declaredEncoding.FindStringSubmatch(text); match != nil {
			return decodeCharset(text, match[1])
		}
	}
	return text
}

// xmlParser builds the elements of a document.
type xmlParser struct {
	xmlTokenizer
	// document is the parent of the root, and current is the innermost open element.
	document, current *xmlElement
	scope             namespaceScope
	valueCount        int

	// children and texts are stacks of the content of the open elements, each of which takes its part when it closes.
	children []*xmlElement
	texts    []string
	// contents has an entry for the document and for each open element.
	contents []xmlContent
}

// xmlContent locates the content of an open element in the stacks of its parser.
type xmlContent struct {
	firstChild, firstText int
	textLength            int
	hasText               bool
}

func newXMLParser(tokenizer xmlTokenizer) *xmlParser {
	const typicalDepth, typicalCount = 8, 32
	document := new(xmlElement)
	return &xmlParser{
		xmlTokenizer: tokenizer, document: document, current: document,
		children: make([]*xmlElement, 0, typicalCount), contents: make([]xmlContent, 1, typicalDepth),
	}
}

// parseToken adds the next token to the elements. It returns io.EOF at the end of a valid document.
func (p *xmlParser) parseToken() error {
	if p.valueCount > MaxValues {
		return errTooManyValues
	}
	err := p.readToken()
	isEnd := err == io.EOF //nolint:errorlint // An error that wraps io.EOF is a failure, not the end.
	content := &p.contents[len(p.contents)-1]
	switch {
	case isEnd && p.current != p.document:
		return fmt.Errorf("the text ends before </%s>", p.current.name)
	case isEnd && (len(p.children) != 1 || content.hasText):
		return fmt.Errorf("expected one root element and no text around it, got %d elements", len(p.children))
	case err != nil:
		return err
	case p.token.kind == xmlStartTag:
		return p.openElement(content)
	case p.token.kind == xmlEndTag:
		return p.closeElement(content)
	case p.token.kind == xmlText:
		p.texts = append(p.texts, p.token.text)
		content.textLength += len(p.token.text)
		content.hasText = content.hasText || strings.TrimSpace(p.token.text) != ""
	}
	return nil
}

// openElement adds the element that the current token starts to content, which is that of its parent.
func (p *xmlParser) openElement(content *xmlContent) error {
	if p.scope.depth() >= MaxDepth {
		return errTooDeep
	}
	p.valueCount += 2 + 2*len(p.token.attributes)
	p.current = &xmlElement{
		name: p.token.name, attributes: p.token.attributes, parent: p.current,
		index: len(p.children) - content.firstChild, textOffset: content.textLength,
	}
	p.children = append(p.children, p.current)
	p.contents = append(p.contents, xmlContent{firstChild: len(p.children), firstText: len(p.texts)})
	p.scope.push()
	return p.current.resolveNames(&p.scope)
}

func (p *xmlParser) closeElement(content *xmlContent) error {
	current, name := p.current, p.token.name
	if current == p.document {
		return fmt.Errorf("unexpected end element </%s>", name)
	}
	if name.prefix != current.name.prefix || name.local != current.name.local {
		return fmt.Errorf("element <%s> closed by </%s>", current.name, name)
	}
	children, texts := p.children[content.firstChild:], p.texts[content.firstText:]
	if len(children) > 0 {
		current.children = slices.Clone(children)
	}
	hasLineFeed := func(text string) bool { return strings.Contains(text, "\n") }
	isIndentation := len(children) > 0 && !content.hasText && slices.ContainsFunc(texts, hasLineFeed)
	if !isIndentation {
		current.text = strings.Join(texts, "")
	}
	p.discardContent()
	p.contents = p.contents[:len(p.contents)-1]
	p.scope.pop()
	p.current = current.parent
	return nil
}

// discardContent removes the content of the current element from the stacks.
func (p *xmlParser) discardContent() {
	content := &p.contents[len(p.contents)-1]
	p.children, p.texts = p.children[:content.firstChild], p.texts[:content.firstText]
	content.textLength = 0
}

// newSyntaxError returns err with the current position, and without any data that the decoder quotes.
func (p *xmlParser) newSyntaxError(err error) error {
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		err = errors.New(syntax.Msg)
		// The decoder's message would quote the data after the ampersand.
		if strings.Contains(syntax.Msg, "entity") {
			err = errors.New("an & starts no predefined entity; write &amp; (no DTD is read)")
		}
	}
	line, column := p.findPosition()
	return &SyntaxError{Line: line, Column: column, Err: err}
}

// resolveNames binds the element's namespace declarations in scope, and sets the namespace of each of its names.
func (e *xmlElement) resolveNames(scope *namespaceScope) error {
	for _, attribute := range e.attributes {
		if prefix, ok := attribute.name.declaredPrefix(); ok {
			scope.bind(prefix, attribute.value)
		}
	}
	e.name.namespace = scope.resolve(e.name.prefix)
	if len(e.attributes) == 0 {
		return nil
	}

	seen := map[xmlName]bool{}
	for index := range e.attributes {
		attribute := &e.attributes[index]
		if attribute.name.prefix != "" { // The default namespace does not apply to attributes.
			attribute.name.namespace = scope.resolve(attribute.name.prefix)
		}
		expanded := xmlName{local: attribute.name.local, namespace: attribute.name.namespace}
		if seen[expanded] {
			return fmt.Errorf("element <%s> has the attribute %s twice", e.name, attribute.name)
		}
		seen[expanded] = true
		if attribute.isNilMarker() {
			e.isNil = attribute.value == "true" || attribute.value == "1"
		}
	}
	return nil
}

func (a *xmlAttribute) isNilMarker() bool {
	return a.name.namespace == instanceNamespace && a.name.local == "nil"
}

// namespaceScope tracks the namespace URI of each prefix while elements are opened and closed.
type namespaceScope struct {
	uris map[string]string
	// shadowed holds, for each open element, the bindings that its declarations replaced.
	shadowed [][]namespaceBinding
}

type namespaceBinding struct{ prefix, uri string }

func (s *namespaceScope) depth() int { return len(s.shadowed) }

func (s *namespaceScope) push() { s.shadowed = append(s.shadowed, nil) }

func (s *namespaceScope) bind(prefix, uri string) {
	if s.uris == nil {
		s.uris = map[string]string{}
	}
	innermost := &s.shadowed[len(s.shadowed)-1]
	*innermost = append(*innermost, namespaceBinding{prefix, s.uris[prefix]})
	s.uris[prefix] = uri
}

func (s *namespaceScope) pop() {
	for _, binding := range s.shadowed[len(s.shadowed)-1] {
		s.uris[binding.prefix] = binding.uri
	}
	s.shadowed = s.shadowed[:len(s.shadowed)-1]
}

func (s *namespaceScope) resolve(prefix string) string { return cmp.Or(s.uris[prefix], prefix) }
