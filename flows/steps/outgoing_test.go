package steps_test

import (
	"strings"
	"testing"
)

func TestSendBodyThatJoinsUnescapedDataIsReportedOnce(t *testing.T) {
	const body = `body: '${{ "<a>" + body.x + "</a>" }}'`
	for _, fields := range []string{
		body,
		body + ", brokerProperties: {ContentType: text/xml}",
		body + ", brokerProperties: {ContentType: '${{ body.type }}'}",
	} {
		step := "- send: {queue: out, " + fields + "}"
		_, _, found := loadStepFixture("{type: http, baseUrl: 'http://localhost'}", step)
		if len(found) != 1 || !strings.Contains(found.Error(), "without escaping it") {
			t.Errorf("%s: got %v", fields, found)
		}
	}
}

func TestAFlowDoesNotLoadIfDataCouldChangeTheStructureOfABody(t *testing.T) {
	for source, wantError := range map[string]bool{
		`'<item id="' + body.x + '"/>'`:                             true,
		`"<![CDATA[" + body.x + "]]>"`:                              true,
		`(body.isBold ? "<b>" : "") + body.x`:                       true,
		`let start = "<a>"; start + body.x`:                         true,
		`join(["<a>", body.x, "</a>"], "")`:                         true,
		`join(map(body.tags, "<t>" + # + "</t>"), "")`:              true,
		`replace("<a>NAME</a>", "NAME", body.x)`:                    true,
		`"<a>" + raw(body.x) + body.y + "</a>"`:                     true,
		`'{"name": "' + body.x + '"}'`:                              true,
		`'{"' + body.x + '": 1}'`:                                   true,
		`'["' + body.x + '"]'`:                                      true,
		`"day ge '" + body.x + "'"`:                                 true,
		`"contains(name, '" + body.x + "')"`:                        true,
		`"<a>" + xmlEscape(body.x) + "</a>"`:                        false,
		`"<a>" + raw(body.x) + "</a>"`:                              false,
		`"<n>" + string(len(body.tags)) + "</n>"`:                   false,
		`join(map(body.tags, "<t>" + xmlEscape(#) + "</t>"), "")`:   false,
		`replace("<a>NAME</a>", "NAME", xmlEscape(body.x))`:         false,
		`replace(output.messageString, "<old>", "<new>")`:           false,
		`'{"name": ' + toJSON(body.x) + '}'`:                        false,
		`"name eq '" + replace(body.x, "'", "''") + "'"`:            false,
		`'Order "' + body.x + '": sent to Jo <jo@example.com> < 5'`: false,
		`body.isKnown ? "<a></a>" : output.messageString`:           false,
		`{text: "<b>" + body.x}`:                                    false,
	} {
		step := "- send:\n    queue: out\n    body: |-\n      ${{ " + source + " }}"
		_, _, found := loadStepFixture("{type: http, baseUrl: 'http://localhost'}", step)
		isRejected := len(found) == 1 && !found[0].Warning &&
			strings.Contains(found.Error(), "without escaping it")
		if wantError && !isRejected || !wantError && len(found) > 0 {
			t.Errorf("%s: got %v, want an error: %t", source, found, wantError)
		}
	}
}
