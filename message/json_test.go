package message_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"sluice/message"
)

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomDigits(r *rand.Rand, maxCount int) string {
	digits := make([]byte, 1+r.IntN(maxCount))
	for i := range digits {
		digits[i] = pick(r, byte('0'), '9', byte('0'+r.IntN(10)), byte('0'+r.IntN(10)))
	}
	return string(digits)
}

func randomNumber(r *rand.Rand) string {
	integer := strings.TrimLeft(randomDigits(r, pick(r, 3, 17, 25)), "0")
	if integer == "" {
		integer = "0"
	}
	return pick(r, "", "-") + integer + pick(r, "", "."+randomDigits(r, pick(r, 3, 20))) +
		pick(r, "", "", fmt.Sprintf("%s%s%d", pick(r, "e", "E"), pick(r, "", "+", "-"), r.IntN(pick(r, 20, 340))))
}

// The keys repeat, and some are two spellings of one name.
var jsonKeys = []string{`"a"`, `"b"`, `"\u0061"`, `"a.b"`, `""`, `"é"`, `"\\"`, `"0"`}

func randomJSON(r *rand.Rand, depth int) string {
	space := func() string { return pick(r, "", "", " ", "\r\n\t") }
	if depth == 0 || r.IntN(5) == 0 {
		return pick(r, "null", "true", "false",
			randomNumber(r), pick(r, jsonKeys...), `"a longer string, with \"quotes\" and }] in it\n"`,
			`"\ud83d\ude00 \ud800 \udc00\u0041 \/\b\f"`, `"ééééééééé\u0000"`)
	}
	items, keyed := make([]string, r.IntN(5)), r.IntN(3) > 0
	for i := range items {
		items[i] = space() + randomJSON(r, depth-1) + space()
		if keyed {
			items[i] = space() + pick(r, jsonKeys...) + space() + ":" + items[i]
		}
	}
	if keyed {
		return "{" + strings.Join(items, ",") + space() + "}"
	}
	return "[" + strings.Join(items, ",") + space() + "]"
}

func parseWithStandardLibrary(t *testing.T, data []byte) (v any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return message.Normalize(v)
}

func TestJSONAgreesWithTheStandardLibrary(t *testing.T) {
	r, invalid := newRandom(), 0
	for range 6000 {
		data := []byte(randomJSON(r, 3))
		if at := r.IntN(len(data)); r.IntN(2) == 0 {
			inserted := pick(r, "", ",", `"`, `\`, "}", "]", "0", ".", "-", "\n", "\xff", ":", "u")
			data = slices.Concat(data[:at], []byte(inserted), data[at+r.IntN(2):])
		}
		got, err := message.ParseJSON(data)
		if err != nil && strings.Contains(err.Error(), "limit") {
			continue
		}
		if valid := json.Valid(data) && utf8.Valid(data); valid != (err == nil) {
			t.Fatalf("%q: valid is %v, but got %v", data, valid, err)
		} else if !valid {
			invalid++
			continue
		}
		written, err := message.AppendJSON(nil, got)
		if err != nil || !message.Equal(got, parseWithStandardLibrary(t, data)) ||
			!message.Equal(got, parseWithStandardLibrary(t, written)) {
			t.Fatalf("%s was read and written as %s, %v", data, written, err)
		}
	}
	if invalid < 1000 {
		t.Errorf("only %d inputs were invalid", invalid)
	}
}

func TestPathLookupAgreesWithAFullParse(t *testing.T) {
	r, lookupCount := newRandom(), 0
	for range 4000 {
		text := randomJSON(r, 4)
		data := []byte(text + strings.Repeat(" ", len(text))) // The padding raises the limit of a lookup's cost.
		want, _ := message.ParseJSON(data)
		path := make([]any, 1+r.IntN(3))
		for i := range path {
			path[i] = pick[any](r, "a", "a", "b", "a.b", "", "é", `\`, `\\`, "0", int64(0), int64(1), int64(-1))
		}
		got, resolvedCount := message.NewBody(data, "", message.Auto, nil).LookupPath(path)
		if resolvedCount == 0 {
			continue
		}
		lookupCount++
		for _, key := range path[:resolvedCount] {
			if name, ok := key.(string); ok {
				want = want.(*message.Object).Value(name)
			} else {
				want = want.([]any)[key.(int64)]
			}
		}
		if !message.Equal(got, want) {
			t.Fatalf("%s at %q: got %v, want %v", data, path[:resolvedCount], got, want)
		}
	}
	if lookupCount < 1000 {
		t.Errorf("only %d lookups avoided a full parse", lookupCount)
	}
}

func TestRepeatedPathLookupFallsBackToOneFullParse(t *testing.T) {
	const items = `"items":[1,2,3,4,5,6,7,8,9]`
	body := message.NewBody([]byte(`{`+items+`}`), "", message.Auto, nil)
	if _, resolvedCount := body.LookupPath([]any{"items"}); resolvedCount != 0 {
		t.Error("a list that is most of the body would be decoded again by the next read")
	}
	body = message.NewBody([]byte(`{`+items+`,"note":"leave it at the door"}`), "", message.Auto, nil)
	if _, resolvedCount := body.LookupPath([]any{"items"}); resolvedCount != 1 {
		t.Fatal("the first lookup required a full parse")
	}
	if _, resolvedCount := body.LookupPath([]any{"items"}); resolvedCount != 0 {
		t.Error("the list is built again on each read, so a loop over it would take quadratic time")
	}
}

func TestNumbersKeepTheirDigitsAndReduceToTheirValue(t *testing.T) {
	r := newRandom()
	previous, previousExact := any(int64(0)), new(big.Rat)
	for range 10_000 {
		source := randomNumber(r)
		want, _ := new(big.Rat).SetString(source)
		n, err := message.ParseNumber(source)
		if written, _ := message.Text(n); written != source {
			t.Fatalf("%s became %s, %v", source, written, err)
		}
		written, _ := message.Text(message.ReduceNumber(n))
		got, ok := new(big.Rat).SetString(written)
		if err != nil || !ok || got.Cmp(want) != 0 || strings.ContainsAny(written, "eE") {
			t.Fatalf("%s became %s, %v", source, written, err)
		}
		if message.CompareNumbers(n, previous) != want.Cmp(previousExact) {
			t.Fatalf("%v and %v are in the wrong order", n, previous)
		}
		whole, ok := message.ToInt64(n)
		if ok != (want.IsInt() && want.Num().IsInt64()) || (ok && whole != want.Num().Int64()) {
			t.Fatalf("%s as a whole number: %d, %v", source, whole, ok)
		}
		previous, previousExact = n, want
	}
}

func TestLimitsOfABody(t *testing.T) {
	nested := func(open, closing string, n int) string { return strings.Repeat(open, n) + strings.Repeat(closing, n) }
	for name, test := range map[string]struct {
		format     message.Format
		body, want string
	}{
		"deepest JSON": {message.JSON, nested("[", "]", message.MaxDepth), ""},
		"deep JSON":    {message.JSON, nested("[", "]", 500_000), "nested deeper than the limit of 200 levels"},
		"deepest XML":  {message.XML, nested("<a>", "</a>", message.MaxDepth), ""},
		"deep XML":     {message.XML, nested("<a>", "</a>", 100_000), "nested deeper than the limit of 200 levels"},
		"large JSON":   {message.JSON, strings.Repeat("0", message.MaxSize+1), "larger than the limit of 32 MiB"},
		"large XML":    {message.XML, strings.Repeat("0", message.MaxSize+1), "larger than the limit of 32 MiB"},
		"many values": {
			message.JSON, "[" + strings.Repeat("0,", message.MaxValues) + "0]", "more than the limit of 2000000 values",
		},
		"many elements": {
			message.XML,
			"<a>" + strings.Repeat("<b/>", message.MaxValues/2) + "</a>",
			"more than the limit of 2000000 values",
		},
		"exponent":    {message.JSON, `{"a":1e999999999999999999999}`, "more than the limit of 400 digits"},
		"tiny":        {message.JSON, `{"a":1e-999999}`, "more than the limit of 400 digits"},
		"long number": {message.JSON, strings.Repeat("9", 100_000), "more than the limit of 400 digits"},
		"entities": {
			message.XML, `<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>`, "no DTD is read",
		},
	} {
		_, err := message.NewBody([]byte(test.body), "", test.format, nil).Value()
		if (err == nil) != (test.want == "") ||
			(err != nil && (!strings.Contains(err.Error(), test.want) ||
				message.Classify(err).Reason != message.ReasonInvalidBody)) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestWritingStopsAtTheSizeLimit(t *testing.T) {
	var huge any = strings.Repeat("x", 1<<20)
	for range 40 {
		huge = message.ObjectOf("a", huge, "b", huge)
	}
	_, jsonErr := message.AppendJSON(nil, huge)
	_, xmlErr := message.EncodeXML("a", huge)
	for _, err := range []error{jsonErr, xmlErr} {
		if err == nil || !strings.Contains(err.Error(), "limit of 32 MiB") {
			t.Errorf("got %v", err)
		}
	}
	if size := message.Size(huge, 1<<22); size <= 1<<22 {
		t.Errorf("Size = %d", size)
	}
}

// randomCompactJSON returns JSON as AppendJSON spells it, with unique keys in random order.
func randomCompactJSON(r *rand.Rand, depth int) string {
	if depth == 0 || r.IntN(4) == 0 {
		return pick(r, "null", `"é\n\u000c"`, "2500.00", "-0", "-0.0", "0.10", randomNumber(r), randomNumber(r))
	}
	isObject := r.IntN(3) > 0
	var items []string
	for _, key := range r.Perm(pick(r, 0, 2, 3, 4, 20)) {
		item := randomCompactJSON(r, depth-1)
		if isObject {
			item = fmt.Sprintf(`"k%d":%s`, key, item)
		}
		items = append(items, item)
	}
	if isObject {
		return "{" + strings.Join(items, ",") + "}"
	}
	return "[" + strings.Join(items, ",") + "]"
}

func TestJSONRoundTripKeepsOrderAndDigits(t *testing.T) {
	r := newRandom()
	for range 200 {
		text := randomCompactJSON(r, 3)
		value, err := message.ParseJSON([]byte(text))
		if got, _ := message.AppendJSON(nil, message.Normalize(value)); string(got) != text {
			t.Fatalf("got  %s, %v\nwant %s", got, err, text)
		}
	}
}

func TestDuplicateKeyHasItsFirstPositionAndLastValue(t *testing.T) {
	value, err := message.ParseJSON([]byte(`{"z":1,"a":2,"\u007a":3}`))
	if got, _ := message.Text(value); got != `{"z":3,"a":2}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestJSONErrorsNameTheCauseAndPosition(t *testing.T) {
	for text, want := range map[string]string{
		`{"a":1,}`:      "column 7: a comma cannot come before a closing bracket",
		`[1, ]`:         "column 3: a comma cannot come before a closing bracket",
		`{"a" 1}`:       "column 6: expected a colon after the key",
		`{"a":}`:        "column 6: expected a value",
		`{"a":1 "b":2}`: "column 8: expected a comma or a closing bracket",
		`[1}`:           "column 3: expected a comma or a closing bracket",
		`{a:1}`:         "column 2: expected a key in double quotes",
		`{"a":1,2:3}`:   "column 8: expected a key in double quotes",
		`[1,,2]`:        "column 4: expected a value",
		`[tru]`:         "column 2: expected a value",
		`[1.]`:          "column 2: not a number",
		`["a\x"]`:       "column 4: a backslash starts no valid escape",
		"[\"a\nb\"]":    "column 4: a line break or control character in a string must be escaped",
		`{"a":[1`:       "column 8: the text ends too early",
		`[-Infinity]`:   "column 2: JSON has no NaN or Infinity",
	} {
		if _, err := message.ParseJSON([]byte(text)); err == nil || err.Error() != "line 1, "+want {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestCustomPropertiesStayNumbers(t *testing.T) {
	for text, want := range map[string]any{"2.50": 2.5, "7.0": 7.0, "1e3": 1000.0, "7": int64(7), "-0": int64(0)} {
		number, _ := message.ParseNumber(text)
		if got, err := message.CustomProperty(number); got != want {
			t.Errorf("%s: got %#v, %v; want %#v", text, got, err, want)
		}
	}
}

func TestNumbersKeepTheirTextAndExactValue(t *testing.T) {
	r := newRandom()
	for range 5000 {
		text := strconv.FormatInt(r.Int64()>>r.IntN(64), 10)
		if places := r.IntN(16); places > 0 {
			text += "." + fmt.Sprintf("%019d", r.Int64()>>r.IntN(32))[:places]
		}
		value, err := message.ParseJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if actual, _ := message.Text(value); actual != text || message.CompareNumbers(value, json.Number(text)) != 0 {
			t.Fatalf("%s was read as %#v", text, value)
		}
	}
}
