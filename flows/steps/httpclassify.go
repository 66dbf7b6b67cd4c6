package steps

import (
	"fmt"
	"net/http"

	"sluice/connections"
	"sluice/expression"
	"sluice/flows"
	"sluice/message"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

// responseVariable names the response in permanentWhen and transientWhen.
const responseVariable = "response"

// responseCondition is a condition with response in scope.
type responseCondition struct{ flows.Condition }

func (r *responseCondition) UnmarshalNode(d *settings.Decoder, node *yamlfile.Node) {
	variable := expression.Variable{Name: responseVariable, Fields: httpResultFields}
	d.Context.(*flows.Compiler).WithVariable(variable, func() { r.Condition.UnmarshalNode(d, node) })
}

// evaluate returns false for a condition that is not set.
func (r *responseCondition) evaluate(run *flows.Run, response *message.Object) (bool, error) {
	if !r.IsSet() {
		return false, nil
	}
	scope := *run.Scope()
	scope.Bind(responseVariable, response)
	return r.Bool(&scope)
}

// parsedResponse is a response with the step's result. It is immutable, so that runs can share it.
type parsedResponse struct {
	*connections.HTTPResponse
	result *message.Object
	// parseErr is set if the body is malformed, in which case result has it as text or bytes.
	parseErr error
	// violation is set if the body does not meet responseSchema.
	violation error
}

func (h *httpCall) parseResponse(response *connections.HTTPResponse) *parsedResponse {
	// The format and the schema describe the content of a successful response, not an error or the lack of content.
	if response.Status/100 != 2 || response.Status == http.StatusNoContent {
		parsed := newParsedResponse(response, detectedContent, nil)
		parsed.parseErr = nil
		return parsed
	}
	parsed := newParsedResponse(response, h.config.ResponseFormat, h.responseSchema.Shape())
	if h.responseSchema != nil {
		parsed.violation = h.responseSchema.Validate(parsed.result.Value("body"))
	}
	return parsed
}

// classifyResponse returns the step's failure for a response, or nil. The conditions take precedence over the status.
func (h *httpCall) classifyResponse(run *flows.Run, request *connections.HTTPRequest, response *parsedResponse) error {
	isPermanent, conditionErr := h.config.PermanentWhen.evaluate(run, response.result)
	isTransient := false
	if !isPermanent {
		var err error
		if isTransient, err = h.config.TransientWhen.evaluate(run, response.result); conditionErr == nil {
			conditionErr = err
		}
	}
	var failure *message.Failure
	switch {
	case isPermanent:
		failure = newStatusFailure(run, request, response, ", for which permanentWhen is true")
		failure = &message.Failure{Reason: failure.Reason, Err: failure.Err, Permanent: true}
	case isTransient:
		failure = newStatusFailure(run, request, response, ", for which transientWhen is true")
		failure.Permanent = false
	case !h.isExpected(response.Status):
		// A condition that fails on a gateway's error page must not turn an outage into dead letters.
		failure = newStatusFailure(run, request, response, "")
		if conditionErr != nil {
			failure.Err = fmt.Errorf("%w (the status decides, because a condition failed: %s)", failure.Err,
				conditionErr.Error())
		}
	case response.parseErr != nil && h.readsEveryBody:
		failure = &message.Failure{Reason: message.ReasonHTTPError, Permanent: true, Err: fmt.Errorf(
			"the response to %s: %s; to read it unparsed, set responseFormat: text", describeRequest(run, request),
			response.parseErr.Error())}
	case conditionErr != nil:
		failure = message.Classify(conditionErr)
	case response.violation != nil:
		// The reason is not SchemaViolation, which the failure throttle ignores: a changed API affects every message.
		failure = &message.Failure{Reason: message.ReasonHTTPError, Permanent: true, Err: fmt.Errorf(
			"the response to %s does not meet %s: %w", describeRequest(run, request), h.config.ResponseSchema,
			response.violation)}
	default:
		return nil
	}
	failure.Response = run.RedactObject(response.result)
	return failure
}
