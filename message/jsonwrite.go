package message

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

var errBinaryText = errors.New("text that is not valid UTF-8 cannot go into JSON or XML; use toBase64 on it")

// AppendJSON writes a value as compact JSON, and keeps its key order and digits.
// It rejects a result past MaxSize or MaxDepth.
func AppendJSON(dst []byte, v any) ([]byte, error) { return jsonWriter{}.appendValue(dst, v, 0) }

// AppendCanonicalJSON is AppendJSON with sorted keys and reduced numbers, so
// that values that are Equal give the same text.
func AppendCanonicalJSON(dst []byte, v any) ([]byte, error) {
	return jsonWriter{canonical: true}.appendValue(dst, v, 0)
}

type jsonWriter struct{ canonical bool }

func (w jsonWriter) appendValue(dst []byte, v any, depth int) (_ []byte, err error) {
	if depth > MaxDepth {
		return dst, fmt.Errorf("the JSON is %w", errTooDeep)
	}
	switch x := v.(type) {
	case nil:
		dst = append(dst, "null"...)
	case bool:
		dst = strconv.AppendBool(dst, x)
	case string:
		dst, err = appendString(dst, x)
	case int64:
		dst = strconv.AppendInt(dst, x, 10)
	case float64:
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return w.appendValue(dst, Normalize(x), depth)
		}
		dst = strconv.AppendFloat(dst, x, 'f', -1, 64)
	case json.Number:
		if w.canonical {
			return jsonWriter{}.appendValue(dst, ReduceNumber(x), depth)
		}
		dst = append(dst, x...)
	case []byte, time.Time, time.Duration:
		text, _ := Text(x)
		dst, err = appendString(dst, text)
	case []any:
		dst, err = w.appendList(dst, x, depth+1)
	case *Object:
		dst, err = w.appendObject(dst, x, depth+1)
	default:
		return w.appendValue(dst, Normalize(v), depth)
	}
	if err == nil && len(dst) > MaxSize {
		err = fmt.Errorf("the JSON is %w", errTooLarge)
	}
	return dst, err
}

func (w jsonWriter) appendList(dst []byte, list []any, depth int) (_ []byte, err error) {
	dst = append(dst, '[')
	for i, item := range list {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = w.appendValue(dst, item, depth); err != nil {
			return dst, err
		}
	}
	return append(dst, ']'), nil
}

func (w jsonWriter) appendObject(dst []byte, object *Object, depth int) (_ []byte, err error) {
	if w.canonical {
		object = newSortedObject(maps.Collect(object.All()))
	} else if object != nil && object.body != nil {
		return object.body.index.appendToken(dst, 0, depth-1)
	}
	dst = append(dst, '{')
	start := len(dst)
	for key, value := range object.All() {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if dst, err = appendString(dst, key); err != nil {
			return dst, err
		}
		if dst, err = w.appendValue(append(dst, ':'), value, depth); err != nil {
			return dst, err
		}
	}
	return append(dst, '}'), nil
}

// appendToken writes the same text as appendValue does for the token's value, and copies what needs no decoding.
func (d *jsonIndex) appendToken(dst []byte, index int32, depth int) (_ []byte, err error) {
	raw := d.rawText(index)
	isObject := raw[0] == '{'
	switch {
	case depth > MaxDepth, raw[0] == '"' && strings.Contains(raw, `\`), isObject && d.mayRepeatKey(index):
		return jsonWriter{}.appendValue(dst, d.decodeValue(index), depth)
	case !isObject && raw[0] != '[':
		return append(dst, raw...), nil
	}
	dst = append(dst, raw[0])
	for child := range d.children(index) {
		if child > index+1 {
			dst = append(dst, ',')
		}
		if isObject {
			dst = append(append(dst, d.rawText(child)...), ':')
			child++
		}
		if dst, err = d.appendToken(dst, child, depth+1); err != nil {
			return dst, err
		}
	}
	return append(dst, raw[len(raw)-1]), nil
}

// mayRepeatKey reports whether an object has a duplicate key, or a key with an escape, which may spell another.
func (d *jsonIndex) mayRepeatKey(object int32) bool {
	keys := make([]string, 0, maxUnindexedFields)
	for key := range d.children(object) {
		if keys = append(keys, d.rawText(key)); strings.Contains(d.rawText(key), `\`) {
			return true
		}
	}
	slices.Sort(keys)
	return len(slices.Compact(keys)) < len(keys)
}

// appendString writes a JSON string. It does not use jsontext.AppendQuote, which
// spells \u0008 and \u000c differently: resubmitted messages derive their ids from this text.
func appendString(dst []byte, text string) ([]byte, error) {
	if !utf8.ValidString(text) {
		return dst, errBinaryText
	}
	dst = append(dst, '"')
	start := 0
	for index := range len(text) {
		char := text[index]
		if char >= ' ' && char != '"' && char != '\\' {
			continue
		}
		dst = append(dst, text[start:index]...)
		start = index + 1
		if short := strings.IndexByte("\"\\\n\r\t", char); short >= 0 {
			dst = append(dst, '\\', `"\nrt`[short])
		} else {
			dst = fmt.Appendf(dst, `\u%04x`, char)
		}
	}
	dst = append(dst, text[start:]...)
	return append(dst, '"'), nil
}
