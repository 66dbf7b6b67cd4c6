package message

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// describeToken formats a token, and the position after it.
func describeToken(token xmlToken, offset int64, line, column int) string {
	description := fmt.Sprintf("%d:%d:%d kind %d", offset, line, column, token.kind)
	switch token.kind {
	case xmlStartTag:
		return fmt.Sprintf("%s %#v %#v", description, token.name, slices.Concat(token.attributes))
	case xmlEndTag:
		return fmt.Sprintf("%s %#v", description, token.name)
	case xmlText:
		return fmt.Sprintf("%s %q", description, token.text)
	}
	return description
}

func describeTokenError(err error, line, column int) string {
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return fmt.Sprintf("%d:%d %s", line, column, syntax.Msg)
	}
	return fmt.Sprintf("%d:%d %v", line, column, err)
}

// listDecoderTokens describes what one xml.Decoder reads from the whole text.
func listDecoderTokens(text string) (descriptions []string) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	for {
		next, err := decoder.RawToken()
		readText := text[:decoder.InputOffset()]
		line, column := 1+strings.Count(readText, "\n"), len(readText)-strings.LastIndex(readText, "\n")
		if err != nil {
			return append(descriptions, describeTokenError(err, line, column))
		}
		descriptions = append(descriptions, describeToken(convertRawToken(next), decoder.InputOffset(), line, column))
	}
}

func listTokens(tokenizer xmlTokenizer) (descriptions []string) {
	for {
		err := tokenizer.readToken()
		line, column := tokenizer.findPosition()
		if err != nil {
			return append(descriptions, describeTokenError(err, line, column))
		}
		descriptions = append(descriptions, describeToken(tokenizer.token, tokenizer.offset(), line, column))
	}
}

func assertSameTokensAsDecoder(t *testing.T, text string) {
	t.Helper()
	expected := listDecoderTokens(text)
	if actual := listTokens(xmlTokenizer{window: text}); !slices.Equal(actual, expected) {
		t.Fatalf("%q has the tokens\n%q, expected\n%q", text, actual, expected)
	}
	for _, readSize := range []int{1, 2, 7} {
		actual := listTokens(xmlTokenizer{source: strings.NewReader(text), readBuffer: make([]byte, readSize)})
		if !slices.Equal(actual, expected) {
			t.Fatalf("%q, in reads of %d bytes, has the tokens\n%q, expected\n%q", text, readSize, actual, expected)
		}
	}
}

// xmlFragments are valid and invalid pieces of a document.
var xmlFragments = []string{
	"<a>", "</a>", "<a/>", "<p:a>", "</p:a >", "<a", "</", "<", ">", "/>", "/", " ", "\n", "\r\n", "\r", "\t", "text",
	` k="v"`, ` p:k='"'`, ` k = "v"`, ` k="a/"`, ` k="`, `"`, `'`, "=", ":", "-", "1", "é", "😀", "\uFFFD", "\uFFFE",
	"\xff", "\x00", "\x0b", "&amp;", "&#13;", "&", "]]>", "<![CDATA[<&/]]>", "<!-- c -->", "<?pi a>b?>", "<!DOCTYPE a>",
	`<?xml version="1.0" encoding="latin1"?>`,
}

func TestXMLTokenizerAgreesWithEncodingXML(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var text strings.Builder
		for range 1 + random.IntN(8) {
			text.WriteString(xmlFragments[random.IntN(len(xmlFragments))])
		}
		assertSameTokensAsDecoder(t, text.String())
	}
}

func FuzzXMLTokenizer(f *testing.F) {
	f.Add("<p:a xmlns:p='u' k=\"v\r\n\">\r\n<b/>é &lt;<![CDATA[x]]></p:a>")
	f.Fuzz(assertSameTokensAsDecoder)
}
