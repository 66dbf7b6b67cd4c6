package message_test

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"time"

	"sluice/message"
)

const dataContract = "\x40\x06string\x08\x33http://schemas.microsoft.com/2003/10/Serialization/"

func formatBody(body *message.Body) string {
	value, err := body.Value()
	if err != nil {
		return err.Error()
	}
	data, _ := message.AppendJSON(nil, value)
	return string(data)
}

func TestBodyEncodingsParseAlike(t *testing.T) {
	const want = `{"a":"é"}`
	for name, test := range map[string]struct{ contentType, body string }{
		"byte order mark": {"", "\xef\xbb\xbf" + want},
		"UTF-16":          {"", "\xff\xfe{\x00\"\x00a\x00\"\x00:\x00\"\x00\xe9\x00\"\x00}\x00"},
		"UTF-16 by charset": {"application/json; charset=utf-16",
			"{\x00\"\x00a\x00\"\x00:\x00\"\x00\xe9\x00\"\x00}\x00"},
		"UTF-16 in name only": {"application/json; charset=UTF-16", want},
		"Latin-1":             {`application/json;Charset="ISO-8859-1"`, "{\"a\":\"\xe9\"}"},
		"text/plain":          {"text/plain", want + "\r\n"},
		"Chars8":              {"", dataContract + "\x99\x0a" + want},
		"Chars8 and an end":   {"", dataContract + "\x98\x0a" + want + "\x01"},
		"Chars16":             {"", dataContract + "\x9b\x0a\x00" + want},
		"Chars32":             {"", dataContract + "\x9c\x0a\x00\x00\x00" + want + "\x01"},
		"several records":     {"", dataContract + "\x98\x05{\"a\":\xa8\xb7\x08\"\x00\xe9\x00\"\x00}\x00"},
		"wrapped byte array": {
			"", strings.Replace(dataContract, "\x06string", "\x0cbase64Binary", 1) + "\x9f\x0a" + want,
		},
		"wrapped XML": {
			"application/xml", dataContract + "\x99\x37" + `<?xml version="1.0" encoding="utf-16"?><r><a>é</a></r>`,
		},
		"XML by suffix":        {"Application/SOAP+XML ; charset=utf-8", "\xef\xbb\xbf<r>\r\n <a>é</a>\r\n</r>\r\n"},
		"XML declared Latin-1": {"text/xml", "<?xml version='1.0' encoding='ISO-8859-1'?><r><a>\xe9</a></r>"},
	} {
		body := message.NewBody([]byte(test.body), test.contentType, message.Auto, nil)
		if got := formatBody(body); got != want || string(body.Bytes()) != test.body {
			t.Errorf("%s: got %s", name, got)
		}
	}
	for records, want := range map[string]string{
		"\x01": "", "\xa9": "", "\x81": "0", "\x83": "1", "\x85": "false", "\x87": "true",
	} {
		if got := message.NewBody([]byte(dataContract+records), "", message.PlainText, nil).Text(); got != want {
			t.Errorf("record %x: got %q, want %q", records, got, want)
		}
	}
}

func TestInvalidBodiesNameTheCauseWithoutQuotingData(t *testing.T) {
	for _, test := range []struct{ contentType, body, want string }{
		{"", "", "not valid JSON: it is empty"},
		{"", "{\n \"é\": hunter2}", "line 2, column 7: expected a value"},
		{"", `{"a":1} hunter2`, "more text follows the value"},
		{"", "```json\n{}\n```", "a Markdown code fence"},
		{"", `{'a': 1}`, "only straight double quotes"},
		{"", `{"a":NaN}`, "JSON has no NaN"},
		{"", "// hunter2\n{}", "JSON has no comments"},
		{"", "<hunter2/>", "it looks like XML"},
		{"", "\"\xe9\"", "column 2: not valid UTF-8"},
		{"", dataContract + "\x9d\xff\xff\xff\xffhunter2", "DataContract wrapping is cut short"},
		{"", dataContract + "\x9b\x01", "DataContract wrapping is cut short"},
		{"text/xml", "<a>x &hunter2 y</a>", "write &amp;"},
		{"text/xml", "<a/><a/>", "expected one root element"},
		{"text/xml", `{"a":"hunter2"}`, "not valid XML: it looks like JSON"},
		{"text/xml", " ", "not valid XML: it is empty"},
		{"text/xml", "<a>\n<b></a>", "line 2"},
		{"text/xml", "<a><b>hunter2", "ends before </b>"},
		{"text/xml", "<a/></a>", "unexpected end element </a>"},
		{"text/xml", `<a id="hunter2" id="2"/>`, "has the attribute id twice"},
	} {
		got := formatBody(message.NewBody([]byte(test.body), test.contentType, message.Auto, nil))
		if !strings.Contains(got, test.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %q, want %q", test.body, got, test.want)
		}
	}
}

func TestBinaryBodyIsNeverAltered(t *testing.T) {
	data := []byte("\x1f\x8b\x08\x00\xff\xfe\x80\x00")
	body := message.NewBody(bytes.Clone(data), "application/octet-stream; charset=utf-8", message.Auto, nil)
	if body.Text() != string(data) || !bytes.Equal(body.Bytes(), data) {
		t.Errorf("got %x", body.Text())
	}
}

func TestXMLWithoutAShape(t *testing.T) {
	const document = `<o:order xmlns:o="urn:o" xmlns="urn:d"
		xmlns:i="http://www.w3.org/2001/XMLSchema-instance" o:id="7" i:schemaLocation="x">
		<!-- a comment --><n>2</n><tag>a</tag><none i:nil="true"/><tag><![CDATA[<b>]]></tag><empty/>
		<total currency="EUR"> 5 </total><p>one <b>two</b> &amp; three</p></o:order>`
	const want = `{"@id":"7","n":"2","tag":["a","<b>"],"none":null,"empty":"",` +
		`"total":{"@currency":"EUR","#text":"5"},"p":{"#text":"one  & three","b":"two"}}`
	body := message.NewBody([]byte(document), "", message.XML, nil)
	if got := formatBody(body); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
	value, _ := body.Value()
	written, err := message.EncodeXML("order", value)
	if got := formatBody(message.NewBody([]byte(written), "", message.XML, nil)); err != nil || got != want {
		t.Errorf("written as %s (%v), which reads as %s", written, err, got)
	}
}

func TestEncodeXMLKeepsDataFromBecomingMarkup(t *testing.T) {
	got, err := message.EncodeXML("r", []any{message.ObjectOf("z", "</z>", "@a", `"`), message.ObjectOf("b", int64(1))})
	if want := `<r a="&#34;"><z>&lt;/z&gt;</z><b>1</b></r>`; got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	invalidValues := []any{message.ObjectOf("a><b", ""), message.ObjectOf("@a b", ""), "\x00", "\xff", []any{"a"}}
	for _, value := range invalidValues {
		if got, err := message.EncodeXML("r", value); err == nil {
			t.Errorf("%q was written as %s", value, got)
		}
	}
}

func TestNormalize(t *testing.T) {
	at := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	got, err := message.Text(message.Normalize([]any{
		int8(1), uint64(1<<64 - 1), float32(0.1), &at, -90 * time.Second, time.Duration(0), http.Header{"A": {"b"}},
		(*int)(nil), message.Described{Value: int32(2)},
	}))
	if want := `[1,18446744073709551615,0.1,"2030-01-31T12:00:00Z","-PT1M30S","PT0S",{"A":["b"]},null,2]`; got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestPooledOutputBuffersAreReset(t *testing.T) {
	var kept []any
	for i := range 50 {
		m := &message.Message{
			Body:   []byte(`{"a":{"b":[1]},"c":2000000}`),
			Broker: message.BrokerProperties{Label: "first"},
			Custom: map[string]any{"n": 1},
		}
		output := message.NewOutput(m, message.Auto, nil)
		field, _ := output.Body.LookupPath([]any{"a"})
		if i%2 == 0 {
			kept = append(kept, []any{field, output.Value()})
		}
		output.Release()

		next := message.NewOutput(&message.Message{Body: []byte(`{"c":3}`)}, message.Auto, nil)
		var got string
		_ = next.Validate(func(v any) (err error) {
			got, err = message.Text(v)
			return err
		})
		const want = `{"brokerProperties":{},"customProperties":{},"messageString":"{\"c\":3}"}`
		if field, _ := next.Body.LookupPath([]any{"c"}); field != int64(3) || got != want {
			t.Fatalf("the next message has %v and %s", field, got)
		}
		next.Release()
	}
	for _, values := range kept {
		const want = `[{"b":[1]},{"brokerProperties":{"Label":"first"},"customProperties":{"n":1},` +
			`"messageString":"{\"a\":{\"b\":[1]},\"c\":2000000}"}]`
		if got, _ := message.Text(values); got != want {
			t.Fatalf("what was read became %s", got)
		}
	}
}
