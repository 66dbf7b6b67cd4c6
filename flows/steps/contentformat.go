package steps

import (
	"strings"
	"unicode/utf8"

	"sluice/message"
)

// contentFormat says how a response or a blob becomes a value. It is a message.Format, or one of these.
type contentFormat string

const (
	detectedContent contentFormat = ""
	binaryContent   contentFormat = "bytes"
)

// needsParser reports whether decode may build data, which takes more memory than the content.
func (f contentFormat) needsParser() bool {
	return f != binaryContent && message.Format(f) != message.PlainText
}

// decode returns content as a value. shape is that of the value, or nil. Content that cannot be parsed is returned as
// text or bytes, with a permanent InvalidBody.
func (f contentFormat) decode(content []byte, contentType string, shape *message.Shape) (any, error) {
	if f == binaryContent {
		return content, nil
	}
	if f == detectedContent && len(content) == 0 {
		return nil, nil
	}
	contentType = strings.ToLower(contentType)
	body := message.NewBody(content, contentType, message.Format(f), shape)
	var parseErr error
	if f != detectedContent || mayBeData(body.Text(), contentType) {
		value, err := body.LazyValue()
		if err == nil {
			return value, nil
		}
		if f != detectedContent || isMeantAsData(body.Text(), contentType) {
			parseErr = err
		}
	}
	if strings.HasPrefix(contentType, "application/octet-stream") || !utf8.ValidString(body.Text()) {
		return content, parseErr
	}
	return body.Text(), parseErr
}

// mayBeData accepts an object or a list under any content type, because servers often send JSON with a wrong one.
func mayBeData(text, contentType string) bool {
	text = strings.TrimSpace(text)
	startsLikeJSON := strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")
	return startsLikeJSON || strings.Contains(contentType, "json") || strings.Contains(contentType, "xml")
}

// isMeantAsData tells a malformed document from a word such as OK, which servers also send as JSON or XML.
func isMeantAsData(text, contentType string) bool {
	format := findBodyFormat(contentType)
	return format == formatJSON && strings.ContainsAny(text, "{[") || format == formatXML && strings.Contains(text, "<")
}
