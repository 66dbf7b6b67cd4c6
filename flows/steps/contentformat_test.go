package steps_test

import (
	"encoding/json"
	"strings"
	"testing"

	"sluice/message"
)

func TestMalformedResponseIsNotPassedOnAsText(t *testing.T) {
	const request, report = `connection: it, query: "${{ body }}"`, `toJSON(steps.a.body)`
	for _, test := range []struct {
		step, contentType, text, status, want string
	}{
		{request, "application/json", `{"a": 1,}`, "200", "line 1, column 8: a comma cannot come before"},
		{request, "application/problem+json", `[NaN]`, "200", "JSON has no NaN"},
		{request, "application/json", "// note\n{}", "200", "set responseFormat: text"},
		{request, "text/xml", `<a><b></a>`, "200", "element <b> closed by </a>"},
		{request + ", cache: 1m", "application/json", `{`, "200", "the text ends too early"},
		{request + `, permanentWhen: "response.body.failed"`, "application/json", `{`, "200", "ends too early"},
		{request + ", responseFormat: json", "text/plain", `OK`, "200", "not valid JSON"},

		{request, "application/json", `OK`, "200", `"OK"`},
		{request, "text/plain", `[warning] low`, "200", `"[warning] low"`},
		{request, "application/x-ndjson", "{}\n{}", "200", `"{}\n{}"`},
		{request + ", expect: [2xx, 404]", "application/json", `{`, "404", `"{"`},
		{request + ", responseFormat: text", "application/json", `{"a": 1}`, "200", `"{\"a\": 1}"`},
		{request + ", responseFormat: bytes", "application/json", `{`, "200", `"ew=="`},
		{request + ", responseFormat: XML", "text/plain", `<a><b>1</b></a>`, "200", `{"b":"1"}`},
	} {
		f := newStepFixture(t, newRecordingAPI(t).connection, "- {id: a, http: {"+test.step+"}}"+newReportStep(report))
		fields := map[string]string{"type": test.contentType, "text": test.text, "status": test.status}
		query, err := json.Marshal(fields)
		if err != nil {
			t.Fatal(err)
		}
		outcome := f.run(t, string(query))
		isExpectedError := outcome.Reason == message.ReasonHTTPError && strings.Contains(outcome.Description, test.want)
		if !isExpectedError && outcome.Description != test.want {
			t.Errorf("%+v: got %s: %s", test, outcome.Reason, outcome.Description)
		}
	}
}

func TestMalformedResponseDoesNotFailAStepWhoseResultIsUnused(t *testing.T) {
	for _, fields := range []string{"method: POST", "cache: 1m"} {
		step := `- http: {connection: it, query: {type: application/json, text: "{"}, ` + fields + "}\n- complete"
		if outcome := newStepFixture(t, newRecordingAPI(t).connection, step).run(t, "{}"); outcome.Failure != nil {
			t.Errorf("%s: %v", fields, outcome.Failure)
		}
	}
}
