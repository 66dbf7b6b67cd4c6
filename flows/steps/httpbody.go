package steps

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"sluice/connections"
	"sluice/expression"
	"sluice/flows"
	"sluice/message"
	"sluice/settings/yamlfile"
)

// bodyFormat is how a content type requires a map or a list to be encoded.
type bodyFormat uint8

const (
	// formatOther has no structure that Sluice knows, so a map is sent as JSON.
	formatOther bodyFormat = iota
	formatJSON
	formatJSONLines
	formatXML
	formatForm
	formatMultipart
	// formatUnsupported is known not to be JSON, and Sluice cannot encode a map in it.
	formatUnsupported
)

func parseMediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func findBodyFormat(contentType string) bodyFormat {
	mediaType := parseMediaType(contentType)
	switch subtype := mediaType[strings.LastIndexAny(mediaType, "/+")+1:]; strings.TrimPrefix(subtype, "x-") {
	case "json":
		return formatJSON
	case "ndjson", "jsonl", "jsonlines":
		return formatJSONLines
	case "xml":
		return formatXML
	case "www-form-urlencoded":
		return formatForm
	case "form-data":
		return formatMultipart
	case "csv", "tab-separated-values", "html":
		return formatUnsupported
	}
	if strings.HasPrefix(mediaType, "multipart/") {
		return formatUnsupported
	}
	return formatOther
}

// findBodySyntax returns the syntax in which a text template under contentType is escaped.
func findBodySyntax(contentType string) expression.Syntax {
	switch format := findBodyFormat(contentType); {
	case format == formatJSON, format == formatJSONLines:
		return expression.SyntaxJSON
	case format == formatXML, parseMediaType(contentType) == "text/html":
		return expression.SyntaxXML
	case format == formatForm:
		return expression.SyntaxForm
	}
	return expression.SyntaxText
}

// httpBody is the compiled body of an http step.
type httpBody struct {
	flows.Template
	// defaultContentType is the connection's Content-Type header, if it has one.
	defaultContentType string
}

func compileBody(c *flows.Compiler, step *httpRequestFields, connection flows.Connection) httpBody {
	body := httpBody{Template: step.Body}
	if defaults, ok := connection.Settings.(connections.HTTPSettings); ok {
		body.defaultContentType = defaults.DefaultContentType()
	}
	if !body.IsSet() {
		return body
	}
	contentType := body.defaultContentType
	for index, name := range step.Headers.names {
		if strings.EqualFold(name, "Content-Type") {
			constant, _ := step.Headers.values[index].Constant()
			contentType, _ = constant.(string)
		}
	}
	declareSyntax(c, body.Template, findBodySyntax(contentType))
	if kind := body.Node.Kind; kind == yamlfile.Map || kind == yamlfile.List {
		if err := body.checkFormat(contentType, kind == yamlfile.List); err != nil {
			c.Report.Errorf(step.Node.Key("body"), "invalid-value", "body: %v", err)
		}
	}
	return body
}

// declareSyntax makes a text template escape its expressions for syntax, and reports those that it cannot.
func declareSyntax(c *flows.Compiler, template flows.Template, syntax expression.Syntax) {
	errs, _ := errors.AsType[expression.Errors](template.DeclareSyntax(syntax))
	for _, err := range errs {
		c.Report.Errorf(template.Node.Span(err.Offset, err.Length), "expression", "%s", err.Message)
	}
	if template.Origin().JoinsUnescapedData() {
		c.Report.Errorf(template.Node, "expression", "data is joined into XML, JSON or OData text without escaping it").
			Fixf(`write a text template; or escape the data with xmlEscape(), toJSON() or replace(text, "'", "''"); ` +
				"or pass markup that you trust through raw()")
	}
}

// checkFormat returns an error if the body, which is a list or else a map, cannot be encoded as contentType.
func (b httpBody) checkFormat(contentType string, isList bool) error {
	mediaType := parseMediaType(contentType)
	switch format := findBodyFormat(contentType); {
	case format == formatUnsupported:
		return fmt.Errorf("a map or a list cannot be sent as %.64s; convert it to text, as with toCSV()", mediaType)
	// The root must be written in the flow, so that it does not depend on the fields of one message.
	case format == formatXML && (b.Node.Kind != yamlfile.Map || len(b.Node.Entries) != 1):
		return fmt.Errorf(`%.64s needs a root element; write the body as a map with that one key, `+
			`or as ${{ toXML(value, "root") }}`, mediaType)
	case isList && (format == formatForm || format == formatMultipart):
		return fmt.Errorf("%.64s needs a map of fields, but got a list", mediaType)
	}
	return nil
}

// set evaluates the body and puts it into request, whose headers must be set already.
func (b httpBody) set(run *flows.Run, request *connections.HTTPRequest) error {
	contentType := cmp.Or(request.Header.Get("Content-Type"), b.defaultContentType)
	if format := findBodyFormat(contentType); format == formatOther || format == formatJSON {
		data, kind, err := b.Encode(run.Scope())
		request.Body, request.ContentType = data, chooseContentType(run.Message(), data, kind)
		return err
	}
	value, err := b.Eval(run.Scope())
	if err != nil {
		return err
	}
	if message.TypeOf(value)&(message.ObjectType|message.ArrayType) == 0 {
		request.Body, _, err = b.EncodeValue(value)
		return err
	}
	if request.Body, err = b.encodeCollection(value, contentType, request); err != nil {
		return newFieldError("body", err)
	}
	return nil
}

// chooseContentType returns the content type of a body for which no header gives one.
func chooseContentType(incoming *message.Message, data []byte, kind expression.Kind) string {
	incomingType := incoming.Broker.ContentType
	switch {
	case kind == expression.KindJSON:
		return kind.ContentType()
	case incomingType != "" && bytes.Equal(data, incoming.Body) && httpguts.ValidHeaderFieldValue(incomingType):
		return incomingType
	case kind == expression.KindXML:
		return kind.ContentType()
	case kind == expression.KindBytes:
		return "application/octet-stream"
	}
	return "text/plain; charset=utf-8"
}

// encodeCollection encodes a map or a list as contentType. For a multipart body it adds the boundary to the header.
func (b httpBody) encodeCollection(value any, contentType string, request *connections.HTTPRequest) ([]byte, error) {
	items, isList := value.([]any)
	if err := b.checkFormat(contentType, isList); err != nil {
		return nil, err
	}
	fields, _ := message.AsObject(value)
	switch findBodyFormat(contentType) {
	case formatXML:
		return encodeXMLDocument(fields)
	case formatForm:
		return encodeForm(fields)
	case formatMultipart:
		data, header, err := encodeMultipart(fields, contentType)
		request.Header.Set("Content-Type", header)
		return data, err
	}
	if !isList {
		items = []any{value}
	}
	return encodeJSONLines(items)
}

// encodeXMLDocument encodes an object whose only key names the root element.
func encodeXMLDocument(document *message.Object) ([]byte, error) {
	root := document.Keys()[0]
	text, err := message.EncodeXML(root, document.Value(root))
	return []byte(text), err
}

func encodeJSONLines(items []any) (data []byte, err error) {
	for _, item := range items {
		if data, err = message.AppendJSON(data, item); err != nil {
			return nil, err
		}
		data = append(data, '\n')
	}
	return data, nil
}

func encodeForm(fields *message.Object) (_ []byte, err error) {
	form := url.Values{}
	for name, value := range fields.All() {
		if form[name], err = formatValues(value); err != nil {
			return nil, fmt.Errorf("%.64s: %w", name, err)
		}
	}
	return []byte(connections.EncodeQuery(form, fields.Keys())), nil
}
