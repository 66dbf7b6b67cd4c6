package message

import (
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// jsonIndex is valid JSON text with the offsets of every key and value. It allows one field to be read without decoding
// the others, which is most of the cost of a parse.
type jsonIndex struct {
	text   string
	tokens []token
}

// token is one key or value. The tokens inside a list or object follow it.
type token struct {
	// start and end are byte offsets in the text.
	start, end int32
	// next is the index of the first token that is not part of this one.
	next int32
}

const jsonSpace = " \t\r\n"

// jsonOptions accept what JavaScript and .NET senders write. AllowInvalidUTF8
// admits an escaped unpaired surrogate; scan still rejects invalid bytes.
var jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// scan validates text and indexes its tokens.
func (d *jsonIndex) scan(text string) error {
	if len(text) > MaxSize {
		return errTooLarge
	}
	*d = jsonIndex{text: text, tokens: d.tokens[:0]}
	var offset int
	var err error
	// IsValid only reads the bytes. It takes less than half the time of a decoder that returns each token.
	switch value := jsontext.Value(unsafe.Slice(unsafe.StringData(text), len(text))); {
	case !value.IsValid(jsonOptions...):
		offset, err = findSyntaxError(text)
	case !utf8.ValidString(text):
		offset, err = findInvalidUTF8(text), errors.New("not valid UTF-8")
	default:
		offset, err = d.indexTokens()
	}
	if err == nil {
		return nil
	}
	lineStart := strings.LastIndexByte(text[:offset], '\n') + 1
	column := utf8.RuneCountInString(text[lineStart:offset]) + 1
	return &SyntaxError{Line: lineAt(text, offset), Column: column, Err: err}
}

// indexTokens fills d.tokens from d.text, which is valid JSON. If it exceeds a limit, it returns the error's offset.
func (d *jsonIndex) indexTokens() (offset int, err error) {
	text := d.text
	if cap(d.tokens) <= len(text)/16 {
		// Nearly every token follows one of these characters, and counting is far cheaper than growing.
		estimate := 1
		for _, delimiter := range []string{",", ":", "{", "["} {
			estimate += strings.Count(text, delimiter)
		}
		d.tokens = slices.Grow(d.tokens, min(estimate, MaxValues))
	}
	open := make([]int, 0, 16) // These are the indexes of the unclosed lists and objects.
	for start, end := skipSeparators(text, 0), 0; start < len(text); start = skipSeparators(text, end) {
		end = start + 1
		switch text[start] {
		case '}', ']':
			container := &d.tokens[open[len(open)-1]]
			container.end, container.next = int32(end), int32(len(d.tokens))
			open = open[:len(open)-1]
			continue
		case '{', '[':
			if open = append(open, len(d.tokens)); len(open) > MaxDepth {
				return start, errTooDeep
			}
		case '"':
			end = findStringEnd(text, start)
		case 't', 'n':
			end = start + len("true")
		case 'f':
			end = start + len("false")
		default:
			if end = findNumberEnd(text, start); checkNumberLength(text[start:end]) != nil {
				return start, errLongNumber
			}
		}
		if len(d.tokens) >= MaxValues {
			return start, errTooManyValues
		}
		d.tokens = append(d.tokens, token{int32(start), int32(end), int32(len(d.tokens) + 1)})
	}
	return 0, nil
}

// findStringEnd returns the offset after the valid JSON string that begins at start.
func findStringEnd(text string, start int) int {
	offset := start + 1
	for ; text[offset] != '"'; offset++ {
		if text[offset] == '\\' {
			offset++
		}
	}
	return offset + 1
}

// findNumberEnd returns the offset after the valid JSON number that begins at offset.
func findNumberEnd(text string, offset int) int {
	for offset < len(text) && text[offset] > ' ' && text[offset] != ',' && text[offset] != '}' && text[offset] != ']' {
		offset++
	}
	return offset
}

// skipSeparators returns the offset of the first token at or after offset.
func skipSeparators(text string, offset int) int {
	for offset < len(text) && (text[offset] <= ' ' || text[offset] == ',' || text[offset] == ':') {
		offset++
	}
	return offset
}
