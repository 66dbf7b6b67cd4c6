package message

import (
	"encoding/xml"
	"io"
	"strings"
	"unicode/utf8"
)

type xmlTokenKind uint8

const (
	// xmlIgnored is a comment, a processing instruction or a DTD.
	xmlIgnored xmlTokenKind = iota
	xmlStartTag
	xmlEndTag
	xmlText
)

// xmlToken is a tag or a piece of text. Its names have no namespace yet.
type xmlToken struct {
	kind       xmlTokenKind
	name       xmlName
	attributes []xmlAttribute
	text       string
}

// xmlTokenizer splits UTF-8 text into tokens. encoding/xml defines what is valid, and reads every token that needs
// decoding or has an error. It copies each byte through an interface call, though, so the tags and text that need no
// decoding, which are nearly all, are sliced from the input instead.
type xmlTokenizer struct {
	// window is the part of the input that is in memory, and index is the position of the next token in it.
	window string
	index  int
	// windowOffset is the position of window in the input. Before it are lineCount line feeds, the last of which ends
	// at lineOffset.
	windowOffset, lineOffset int64
	lineCount                int

	// source has the input after window. It is nil if there is none.
	source     io.Reader
	readBuffer []byte

	token xmlToken
	// isEndTagPending is set after a tag such as <a/>, which is read as a start tag and an end tag.
	isEndTagPending bool
}

// readToken sets t.token to the next token. It returns io.EOF at the end of the input.
func (t *xmlTokenizer) readToken() error {
	if t.isEndTagPending {
		t.token.kind, t.isEndTagPending = xmlEndTag, false
		return nil
	}
	if length := t.token.scanPlain(t.window[t.index:]); length > 0 {
		t.index += length
	} else if err := t.decodeToken(); err != nil {
		return err
	}
	t.isEndTagPending = t.token.kind == xmlStartTag && t.window[t.index-2] == '/'
	return nil
}

// decodeToken reads one token with encoding/xml. It is a raw one, because the decoder's own namespace handling discards
// the prefixes.
func (t *xmlTokenizer) decodeToken() error {
	if t.source == nil && t.index == len(t.window) {
		return io.EOF
	}
	startOffset := t.offset()
	decoder := xml.NewDecoder(t)
	decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	next, err := decoder.RawToken()
	t.index = int(startOffset + decoder.InputOffset() - t.windowOffset) // The decoder may have read one byte ahead.
	t.token = convertRawToken(next)
	return err
}

func convertRawToken(raw xml.Token) xmlToken {
	switch raw := raw.(type) {
	case xml.StartElement:
		attributes := make([]xmlAttribute, len(raw.Attr))
		for index, attribute := range raw.Attr {
			attributes[index] = xmlAttribute{name: convertRawName(attribute.Name), value: attribute.Value}
		}
		return xmlToken{kind: xmlStartTag, name: convertRawName(raw.Name), attributes: attributes}
	case xml.EndElement:
		return xmlToken{kind: xmlEndTag, name: convertRawName(raw.Name)}
	case xml.CharData:
		return xmlToken{kind: xmlText, text: string(raw)}
	}
	return xmlToken{kind: xmlIgnored}
}

func convertRawName(name xml.Name) xmlName { return xmlName{prefix: name.Space, local: name.Local} }

// ReadByte implements io.ByteReader, which keeps an xml.Decoder from reading beyond its token.
func (t *xmlTokenizer) ReadByte() (byte, error) {
	if t.index == len(t.window) {
		if err := t.advanceWindow(); err != nil {
			return 0, err
		}
	}
	t.index++
	return t.window[t.index-1], nil
}

// Read implements io.Reader, which xml.NewDecoder requires although it calls only ReadByte.
func (t *xmlTokenizer) Read(buffer []byte) (_ int, err error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	if buffer[0], err = t.ReadByte(); err != nil {
		return 0, err
	}
	return 1, nil
}

// advanceWindow replaces a window that has been read to its end. The last byte stays, as it may be the / of a />.
func (t *xmlTokenizer) advanceWindow() error {
	if t.source == nil {
		return io.EOF
	}
	count, err := io.ReadAtLeast(t.source, t.readBuffer, 1)
	if err != nil {
		return err
	}
	droppedLength := max(len(t.window)-1, 0)
	t.lineCount, t.lineOffset = t.countLines(droppedLength)
	t.window = t.window[droppedLength:] + string(t.readBuffer[:count])
	t.windowOffset += int64(droppedLength)
	t.index -= droppedLength
	return nil
}

// offset returns the number of bytes before the next token.
func (t *xmlTokenizer) offset() int64 { return t.windowOffset + int64(t.index) }

// countLines returns the number of line feeds before an index of the window, and the offset after the last one.
func (t *xmlTokenizer) countLines(index int) (lineCount int, lineOffset int64) {
	lineEnd := strings.LastIndexByte(t.window[:index], '\n')
	if lineEnd < 0 {
		return t.lineCount, t.lineOffset
	}
	return t.lineCount + strings.Count(t.window[:index], "\n"), t.windowOffset + int64(lineEnd) + 1
}

// findPosition returns the line and the column, in bytes, at which reading has stopped.
func (t *xmlTokenizer) findPosition() (line, column int) {
	lineCount, lineOffset := t.countLines(t.index)
	return lineCount + 1, int(t.offset()-lineOffset) + 1
}

// scanPlain sets the token to the one that input starts with, and returns its length. It returns 0 unless that token
// is complete, valid and in no need of decoding.
func (t *xmlToken) scanPlain(input string) (length int) {
	var rest string
	var ok bool
	switch {
	case strings.HasPrefix(input, "</"):
		t.kind = xmlEndTag
		if t.name, rest, ok = cutASCIIName(input[2:]); ok {
			rest, ok = strings.CutPrefix(rest, ">")
		}
	case strings.HasPrefix(input, "<"):
		t.kind = xmlStartTag
		if t.name, rest, ok = cutASCIIName(input[1:]); ok {
			t.attributes, rest, ok = cutPlainAttributes(rest)
		}
	default:
		t.kind = xmlText
		t.text, rest, ok = cutPlainText(input, '<')
	}
	if !ok {
		return 0
	}
	return len(input) - len(rest)
}

// cutPlainAttributes removes what follows the name in a start tag.
func cutPlainAttributes(input string) (attributes []xmlAttribute, rest string, ok bool) {
	for {
		for input != "" && isXMLSpace(input[0]) {
			input = input[1:]
		}
		if rest, ok = strings.CutPrefix(strings.TrimPrefix(input, "/"), ">"); ok {
			return attributes, rest, true
		}
		var attribute xmlAttribute
		attribute.name, rest, ok = cutASCIIName(input)
		if !ok || !strings.HasPrefix(rest, `="`) && !strings.HasPrefix(rest, `='`) {
			return nil, "", false
		}
		if attribute.value, rest, ok = cutPlainText(rest[2:], rest[1]); !ok {
			return nil, "", false
		}
		attributes, input = append(attributes, attribute), rest[1:]
	}
}

func isXMLSpace(char byte) bool { return char == ' ' || char == '\n' || char == '\t' || char == '\r' }

// cutASCIIName removes a name, with or without a prefix, from the start of input.
func cutASCIIName(input string) (name xmlName, rest string, ok bool) {
	start := 0
	for index := range len(input) {
		switch char := input[index]; {
		case 'a' <= char && char <= 'z', 'A' <= char && char <= 'Z', char == '_':
		case index == start:
			return name, "", false
		case '0' <= char && char <= '9', char == '-', char == '.':
		case char == ':' && start == 0:
			name.prefix, start = input[:index], index+1
		default:
			name.local = input[start:index]
			return name, input[index:], char != ':' && char < utf8.RuneSelf
		}
	}
	return name, "", false
}

// cutPlainText removes the text before delimiter, unless it has an entity or a character that may be invalid.
func cutPlainText(input string, delimiter byte) (text, rest string, ok bool) {
	hasCRLF := false
	for index, char := range input {
		switch {
		case char == rune(delimiter):
			if text = input[:index]; hasCRLF {
				text = strings.ReplaceAll(text, "\r\n", "\n")
			}
			return text, input[index:], true
		case strings.HasPrefix(input[index:], "\r\n"):
			hasCRLF = true
		case char < ' ' && char != '\n' && char != '\t', char == '&', char == '<', char == '>',
			utf8.RuneError <= char && char <= 0xFFFF:
			return "", "", false
		}
	}
	return "", "", false
}
