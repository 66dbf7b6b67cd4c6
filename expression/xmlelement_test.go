package expression_test

import (
	"strings"
	"testing"
)

const (
	xmlLine = "<line><sku>a</sku><qty>2</qty><price>3</price></line>"
	// The variable one has each element once, and two has it twice.
	xmlVariables = `let one = fromXML("<o><tag>red</tag><empty/>` + xmlLine + `</o>"); ` +
		`let two = fromXML("<o><tag>red</tag><tag>blue</tag>` + xmlLine + xmlLine + `</o>"); `
)

func TestListOperationsRejectASingleXMLElement(t *testing.T) {
	for operation, expectedOfTwo := range map[string]string{
		`len(X.line)`:             "2",
		`len(X.tag)`:              "2",
		`len(X?.tag)`:             "2",
		`len(X["tag"] ?? [])`:     "2",
		`len(X.tag) > 1`:          "true",
		`X.tag | len()`:           "2",
		`map([X], len(.tag))`:     "[2]",
		`X.line[0].sku`:           `"a"`,
		`X.line?.[1]?.sku`:        `"a"`,
		`get(X.line, 0)?.sku`:     `"a"`,
		`get(X.tag, -1)`:          `"blue"`,
		`map([0], get(X.tag, #))`: `["red"]`,
		`map(X.line, .sku)`:       `["a","a"]`,
		`first(X.line).sku`:       `"a"`,
		`len(X[keys(X)[0]])`:      "2",
	} {
		source := xmlVariables + strings.ReplaceAll(operation, "X", "two")
		if actual, err := evaluate(wrapExpression(source), "{}"); actual != expectedOfTwo {
			t.Errorf("%s of two elements = %s, %v; expected %s", operation, actual, err, expectedOfTwo)
		}
		source = xmlVariables + strings.ReplaceAll(operation, "X", "one")
		actual, err := evaluate(wrapExpression(source), "{}")
		if err == nil || !strings.Contains(err.Error(), "bodySchema") {
			t.Errorf("%s of one element = %s, %v; expected an error that names bodySchema", operation, actual, err)
		}
	}
}

func TestUnambiguousOperationsAcceptASingleXMLElement(t *testing.T) {
	for operation, expected := range map[string]string{
		`len(keys(one.line))`:                 "3",
		`len(flatten([one.tag ?? []]))`:       "1",
		`len(flatten([two.line ?? []]))`:      "2",
		`len(flatten([one.none ?? []]))`:      "0",
		`len(one)`:                            "3",
		`len(string(one.tag))`:                "3",
		`len(one.tag ?? "")`:                  "3",
		`len(one.tag) > 0`:                    "true",
		`len(one.tag) == 0`:                   "false",
		`len(one.empty)`:                      "0",
		`len(merge(one, {tag: "green"}).tag)`: "5",
		`len({tag: one.tag}.tag)`:             "3",
		`get(one.tag, "@id")`:                 "null",
	} {
		if actual, err := evaluate(wrapExpression(xmlVariables+operation), "{}"); actual != expected {
			t.Errorf("%s = %s, %v; expected %s", operation, actual, err, expected)
		}
	}
}
