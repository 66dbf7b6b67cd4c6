package steps

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"sluice/connections"
	"sluice/flows"
	"sluice/message"
	"sluice/settings/sensitive"
)

// maxExcerptLength is how much of a failing response's body its error quotes, in characters.
const maxExcerptLength = 200

// maxFaultLength is how much of a SOAP fault's code and text its error quotes, in characters.
const maxFaultLength = 1000

// maxURLLength is how much of a request's path and query its error shows, in characters.
const maxURLLength = 300

// statusRange is one status, or a class of them such as 2xx.
type statusRange struct{ first, last int }

var statusPattern = regexp.MustCompile(`^[2-5](\d\d|xx)$`)

func (r *statusRange) UnmarshalText(text []byte) error {
	written := strings.ToLower(strings.TrimSpace(string(text)))
	if !statusPattern.MatchString(written) {
		return errors.New("expected a status such as 404, or a class such as 2xx")
	}
	r.first, _ = strconv.Atoi(strings.ReplaceAll(written, "x", "0")) // The pattern allows only digits.
	r.last, _ = strconv.Atoi(strings.ReplaceAll(written, "x", "9"))
	return nil
}

func (r statusRange) contains(status int) bool { return r.first <= status && status <= r.last }

func (r statusRange) isSuccess() bool { return r.first < http.StatusMultipleChoices }

// newParsedResponse decodes a response into the result of an http step. shape is that of the body, or nil.
func newParsedResponse(response *connections.HTTPResponse, format contentFormat, shape *message.Shape) *parsedResponse {
	headers := message.NewObject(len(response.Header))
	for _, name := range slices.Sorted(maps.Keys(response.Header)) {
		headers.Set(strings.ToLower(name), strings.Join(response.Header[name], ", "))
	}
	body, err := format.decode(response.Body, response.Header.Get("Content-Type"), shape)
	result := message.ObjectOf("status", int64(response.Status), "headers", headers, "body", body)
	return &parsedResponse{HTTPResponse: response, result: result, parseErr: err}
}

// newStatusFailure classifies a failed response by its status. cause is empty, or says which condition it meets.
func newStatusFailure(
	run *flows.Run, request *connections.HTTPRequest, response *parsedResponse, cause string,
) *message.Failure {
	status := response.Status
	statusText := strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
	excerpt := formatExcerpt(run, response, cause != "")
	err := fmt.Errorf("%s returned %s%s%s", describeRequest(run, request), statusText, cause, excerpt)
	failure := &message.Failure{
		Reason:     message.ReasonHTTPError,
		Err:        err,
		RetryAfter: connections.ParseRetryAfter(response.Header, run.Now()),
	}
	switch status {
	case http.StatusTooManyRequests:
		failure.Throttled = true
	case http.StatusUnauthorized, http.StatusForbidden,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		failure.Unavailable = true
	case http.StatusRequestTimeout:
	case http.StatusConflict:
		// A server responds with 409 to a retry while it is still processing a request with the same Idempotency-Key.
		failure.Unavailable = response.OverlapsEarlierRequest || failure.RetryAfter > 0
		failure.Permanent = !failure.Unavailable
	default:
		// A redirect is an error in the URL, not in the message, so it is transient.
		failure.Permanent = status/100 == 2 || status/100 == 4
	}
	return failure
}

// querySymbolDecoder keeps masks and OData options, such as $filter, readable in an encoded query.
var querySymbolDecoder = strings.NewReplacer("%2A", "*", "%24", "$")

// describeRequest returns the method, path and query for an error, with secrets masked. It omits the connection's
// baseUrl, which can be secret as a whole.
func describeRequest(run *flows.Run, request *connections.HTTPRequest) string {
	target := cmp.Or(request.Path, "/")
	query := url.Values{}
	for name, values := range request.Query {
		for _, value := range values {
			if sensitive.IsSecretName(name) {
				value = sensitive.Mask
			}
			query.Add(name, run.Redact(value))
		}
	}
	if encoded := connections.EncodeQuery(query, request.QueryOrder); encoded != "" {
		target += "?" + querySymbolDecoder.Replace(encoded)
	}
	// Truncation comes last, because a truncated secret would not be recognized.
	return fmt.Sprintf("%s %.*s", request.Method, maxURLLength, run.Redact(sensitive.MaskCredentials(target)))
}

// formatExcerpt returns what the response says about its failure. That includes the body of a response below 400
// only if isErrorBody is set.
func formatExcerpt(run *flows.Run, response *parsedResponse, isErrorBody bool) string {
	if response.Status/100 == 3 && response.Header.Get("Location") != "" {
		location, _, _ := strings.Cut(response.Header.Get("Location"), "?")
		return fmt.Sprintf(": a redirect to %.200s that cannot be followed safely; correct baseUrl or path", location)
	}
	start := bytes.TrimSpace(response.Body)
	isHTML := strings.Contains(response.Header.Get("Content-Type"), "html")
	if response.Status < http.StatusBadRequest && !isErrorBody || len(start) == 0 || !utf8.Valid(start) || isHTML {
		return ""
	}
	// The start of a SOAP envelope has only namespace declarations.
	text, maxLength := formatSOAPFault(response.result.Value("body")), maxFaultLength
	if text == "" {
		text, maxLength = string(start), maxExcerptLength
	}
	// Truncation comes last, because a truncated secret would not be recognized.
	text = fmt.Sprintf("%.*s", maxLength, run.Redact(text))
	return ": " + strings.Join(strings.Fields(text), " ")
}

// formatSOAPFault returns the code and the text of a SOAP 1.1 or 1.2 fault, or "" if envelope has none.
func formatSOAPFault(envelope any) string {
	fault := findElement(envelope, "Body", "Fault")
	text := cmp.Or(findElementText(fault, "faultstring"), findElementText(fault, "Reason", "Text"))
	if text == "" {
		return ""
	}
	return cmp.Or(findElementText(fault, "faultcode"), findElementText(fault, "Code", "Value"), "Fault") + ": " + text
}

// findElement returns the XML data at path, or nil. Of repeated elements it takes the first.
func findElement(value any, path ...string) any {
	for _, name := range path {
		parent, _ := value.(*message.Object)
		value = parent.Value(name)
		if items, isList := value.([]any); isList && len(items) > 0 {
			value = items[0]
		}
	}
	return value
}

func findElementText(value any, path ...string) string {
	value = findElement(value, path...)
	if element, hasAttributes := value.(*message.Object); hasAttributes {
		value = element.Value("#text")
	}
	text, _ := value.(string)
	return text
}
