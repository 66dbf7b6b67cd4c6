package message

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
)

// Format says how a body is parsed.
type Format string

// The body formats.
const (
	// Auto is JSON, unless the content type says XML.
	Auto      Format = ""
	JSON      Format = "json"
	XML       Format = "xml"
	PlainText Format = "text"
)

// Body is a message's body: its original bytes, its text, and the data parsed
// from that on first use. Several goroutines may read one Body.
type Body struct {
	data    []byte
	text    string
	textErr error
	format  Format
	shape   *Shape

	scanOnce sync.Once
	index    jsonIndex
	scanErr  error
	// lookupCost is the total cost, in bytes and tokens, of the path lookups so far.
	lookupCost atomic.Int64

	// lazyObject is the result of LazyValue, if that has returned an object. It keeps index in use.
	lazyObject atomic.Pointer[Object]

	parseOnce sync.Once
	parsed    atomic.Bool
	value     any
	err       error
}

// NewBody wraps bytes, which must not change afterwards. The shape may be nil.
func NewBody(data []byte, contentType string, format Format, shape *Shape) *Body {
	b := new(Body)
	b.init(data, contentType, format, shape)
	return b
}

func (b *Body) init(data []byte, contentType string, format Format, shape *Shape) {
	if format == Auto {
		format = JSON
		if isXMLContentType(contentType) {
			format = XML
		}
	}
	b.data, b.format, b.shape = data, format, shape
	b.text, b.textErr = decodeText(data, contentType)
}

func isXMLContentType(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = strings.TrimSpace(mediaType)
	return strings.EqualFold(mediaType[strings.LastIndexAny(mediaType, "/+")+1:], "xml")
}

// Bytes returns the body exactly as it was received.
func (b *Body) Bytes() []byte { return b.data }

// Text returns the body without its byte order mark or .NET wrapping, decoded
// from the charset that it names. Bytes that are not text stay as they are.
func (b *Body) Text() string { return b.text }

// Value returns the whole parsed body. Its error is a permanent InvalidBody.
func (b *Body) Value() (any, error) {
	b.parseOnce.Do(func() {
		b.value, b.err = b.parse()
		b.parsed.Store(true)
	})
	return b.value, b.err
}

// LazyValue is Value for a caller that may read only a few fields, or write the whole as JSON. If the body is a JSON
// object, it is validated now, and decoded as far as it is read.
func (b *Body) LazyValue() (any, error) {
	if !b.hasIndex() || b.index.rawText(0)[0] != '{' {
		return b.Value()
	}
	if b.lazyObject.Load() == nil {
		b.lazyObject.CompareAndSwap(nil, &Object{body: b})
	}
	return b.lazyObject.Load(), nil
}

// decodeObject returns the value of a body that LazyValue has found to be a valid JSON object.
func (b *Body) decodeObject() *Object {
	value, _ := b.Value()
	return value.(*Object)
}

// hasIndex reports whether the body is valid JSON that has not been decoded as a whole.
func (b *Body) hasIndex() bool {
	return b.format == JSON && b.textErr == nil && !b.parsed.Load() && b.scan() == nil
}

func (b *Body) parse() (any, error) {
	switch {
	case b.textErr != nil:
		return nil, Permanent(ReasonInvalidBody, fmt.Errorf("the body cannot be read: %w", b.textErr))
	case b.format == PlainText:
		return b.text, nil
	case b.format == XML:
		value, err := ParseXML(b.text, b.shape)
		if err != nil {
			return nil, Permanent(ReasonInvalidBody, fmt.Errorf("the body is not valid XML: %w", err))
		}
		return value, nil
	}
	if err := b.scan(); err != nil {
		return nil, err
	}
	return b.index.decodeValue(0), nil
}

func (b *Body) scan() error {
	b.scanOnce.Do(func() {
		err := b.index.scan(b.text)
		if err == nil {
			return
		}
		b.index = jsonIndex{}
		switch text := strings.TrimSpace(b.text); {
		case text == "":
			err = errors.New("it is empty")
		case text[0] == '<':
			err = errors.New("it looks like XML; send it with an XML content type, or set bodyFormat: xml")
		}
		b.scanErr = Permanent(ReasonInvalidBody, fmt.Errorf("the body is not valid JSON: %w", err))
	})
	return b.scanErr
}

// LookupPath looks up path, a list of keys (strings) and indexes (int64s), without parsing the entire body. It returns
// the number of leading elements of path that it resolved, and the value at that prefix. If resolvedCount is 0, the
// caller must use Value: the body is invalid or not JSON, or the lookups would cost more than half a full parse.
// A lookup's result is not kept, so that limit also keeps a large list from being decoded twice.
func (b *Body) LookupPath(path []any) (value any, resolvedCount int) {
	if len(path) == 0 || !b.hasIndex() {
		return nil, 0
	}
	var tokenIndex int32
	cost, isMissing := 0, false
	for _, selector := range path {
		found, visitedCount, ok := b.index.findChild(tokenIndex, selector)
		cost += visitedCount
		_, isKey := selector.(string)
		isMissing = !ok && isKey && b.index.rawText(tokenIndex)[0] == '{'
		if ok || isMissing {
			resolvedCount++
		}
		if !ok {
			break
		}
		tokenIndex = found
	}
	if !isMissing {
		cost += len(b.index.rawText(tokenIndex))
	}
	switch {
	case resolvedCount == 0 || b.lookupCost.Add(int64(cost)) > int64(len(b.text)/2):
		return nil, 0
	case isMissing:
		return nil, resolvedCount
	}
	return b.index.decodeValue(tokenIndex), resolvedCount
}
