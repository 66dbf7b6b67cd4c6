package message

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// SyntaxError is an error in JSON or XML text. It quotes no values.
type SyntaxError struct {
	Line, Column int
	Err          error
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("line %d, column %d: %v", e.Line, e.Column, e.Err)
}

// findSyntaxError returns the first error in text, which is not valid JSON, and its offset.
func findSyntaxError(text string) (offset int, err error) {
	decoder := jsontext.NewDecoder(strings.NewReader(text), jsonOptions...)
	for end := 0; ; {
		start := skipSeparators(text, end)
		if _, err := decoder.ReadToken(); err != nil {
			return describeDecoderError(text, decoder, err, start)
		}
		end = int(decoder.InputOffset())
		switch depth := decoder.StackDepth(); {
		case depth > MaxDepth:
			return start, errTooDeep
		case depth == 0:
			rest := strings.TrimLeft(text[end:], jsonSpace)
			return len(text) - len(rest), describeCommonError(rest, "more text follows the value")
		}
	}
}

// describeDecoderError replaces an error of the decoder, whose text would quote the
// body. The decoder failed to read the token that starts at tokenStart.
func describeDecoderError(text string, decoder *jsontext.Decoder, cause error, tokenStart int) (offset int, err error) {
	syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](cause)
	if !ok || errors.Is(cause, io.ErrUnexpectedEOF) {
		return len(text), errors.New("the text ends too early")
	}
	offset = min(int(syntaxErr.ByteOffset), len(text))
	if offset > tokenStart && text[tokenStart] == '"' {
		if strings.HasPrefix(text[offset:], `\`) {
			return offset, errors.New("a backslash starts no valid escape")
		}
		return offset, errors.New("a line break or control character in a string must be escaped")
	}

	offset = min(offset, tokenStart)
	before := strings.TrimRight(text[:offset], jsonSpace)
	container, tokenCount := decoder.StackIndex(decoder.StackDepth())
	isAfterKey := container == '{' && tokenCount%2 == 1
	isAfterDelimiter := before == "" || strings.ContainsAny(before[len(before)-1:], "{[,:")
	description := "expected a value"
	switch {
	case isAfterKey && !strings.HasSuffix(before, ":"):
		description = "expected a colon after the key"
	case !isAfterDelimiter:
		description = "expected a comma or a closing bracket"
	case container == '{' && !isAfterKey:
		description = "expected a key in double quotes"
	case strings.IndexAny(text[offset:], "-0123456789") == 0:
		description = errNotNumber.Error()
	}
	return offset, describeCommonError(text[offset:], description)
}

// describeCommonError names the non-JSON syntax that rest starts with, or else returns fallback.
func describeCommonError(rest, fallback string) error {
	hasPrefix := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(rest, prefix) })
	}
	switch {
	case hasPrefix(",") && strings.IndexAny(strings.TrimLeft(rest[1:], jsonSpace), "}]") == 0:
		return errors.New("a comma cannot come before a closing bracket")
	case hasPrefix("//", "/*", "#"):
		return errors.New("JSON has no comments")
	case hasPrefix("```"):
		return errors.New("this is a Markdown code fence")
	case hasPrefix("'", "“", "”"):
		return errors.New("JSON has only straight double quotes")
	case hasPrefix("NaN", "Infinity", "-Infinity"):
		return errors.New("JSON has no NaN or Infinity")
	}
	return errors.New(fallback)
}

func lineAt(text string, offset int) int { return strings.Count(text[:offset], "\n") + 1 }

func findInvalidUTF8(text string) int {
	for offset, char := range text {
		if char == utf8.RuneError && !strings.HasPrefix(text[offset:], "\uFFFD") {
			return offset
		}
	}
	return len(text)
}
