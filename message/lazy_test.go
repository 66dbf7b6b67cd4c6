package message_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"sluice/message"
)

func newLazyObject(t *testing.T, text string) *message.Object {
	t.Helper()
	value, err := message.NewBody([]byte(text), "", message.JSON, nil).LazyValue()
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value.(*message.Object)
}

func TestALazyObjectAgreesWithADecodedOne(t *testing.T) {
	formatValue := func(value any) string { return message.ObjectOf("value", value).String() }
	operations := map[string]func(*message.Object) any{
		"write":  func(o *message.Object) any { return o },
		"Len":    func(o *message.Object) any { return o.Len() },
		"Keys":   func(o *message.Object) any { return o.Keys() },
		"Merge":  func(o *message.Object) any { return message.Merge(o, message.ObjectOf("z", nil)) },
		"Filter": func(o *message.Object) any { return o.Filter(func(key string) bool { return key != "a" }) },
		"Value":  func(o *message.Object) any { return []any{o.Value("a"), o.Value("é"), o.Value("absent")} },
		"Get": func(o *message.Object) any {
			value, isFound := o.Get("a")
			return []any{value, isFound}
		},
		"Clone": func(o *message.Object) any {
			clone := o.Clone()
			clone.Set("a", "changed")
			return []any{clone, o}
		},
		"canonical": func(o *message.Object) any {
			text, _ := message.AppendCanonicalJSON(nil, o)
			return string(text)
		},
	}
	random, objectCount := newRandom(), 0
	for range 2000 {
		text := randomJSON(random, 3)
		parsed, err := message.ParseJSON([]byte(text))
		decoded, isObject := parsed.(*message.Object)
		if err != nil || !isObject {
			continue
		}
		objectCount++
		reused := newLazyObject(t, text)
		for name, apply := range operations {
			want := formatValue(apply(decoded))
			for _, lazy := range []*message.Object{newLazyObject(t, text), reused} {
				if got := formatValue(apply(lazy)); got != want {
					t.Fatalf("%s of %s: got %s, want %s", name, text, got, want)
				}
			}
		}
	}
	if objectCount < 500 {
		t.Errorf("only %d texts were objects", objectCount)
	}
}

func TestALazyObjectIsWrittenUpToTheDepthLimit(t *testing.T) {
	for _, depth := range []int{message.MaxDepth - 1, message.MaxDepth} {
		text := strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
		decoded, _ := message.ParseJSON([]byte(text))
		_, want := message.AppendJSON(nil, []any{decoded})
		_, got := message.AppendJSON(nil, []any{newLazyObject(t, text)})
		if (got == nil) != (want == nil) || (got == nil) != (depth < message.MaxDepth) {
			t.Errorf("depth %d: got %v, want %v", depth, got, want)
		}
	}
}

func TestALazyObjectOutlivesItsOutputAndMayBeShared(t *testing.T) {
	const text = `{"a":{"b":[1,2]},"c":"d"}`
	output := message.NewOutput(&message.Message{Body: []byte(text)}, message.JSON, nil)
	value, _ := output.Body.LazyValue()
	object := value.(*message.Object)
	output.Release()

	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			next := message.NewOutput(&message.Message{Body: []byte(`[[],[],[],[],[]]`)}, message.JSON, nil)
			defer next.Release()
			if _, err := next.Body.Value(); err != nil {
				t.Error(err)
			}
			if object.String() != text || object.Value("c") != "d" || !slices.Equal(object.Keys(), []string{"a", "c"}) {
				t.Errorf("got %s, want %s", object, text)
			}
		})
	}
	readers.Wait()
}

func TestLazyValueDecodesOnlyWhatIsRead(t *testing.T) {
	data := []byte(`{"id":"a","lines":[` + strings.Repeat(`{"sku":"b"},`, 1000) + `{}]}`)
	buffer := make([]byte, 0, len(data))
	allocationCount := testing.AllocsPerRun(10, func() {
		value, _ := message.NewBody(data, "", message.JSON, nil).LazyValue()
		written, _ := message.AppendJSON(buffer, value)
		if value.(*message.Object).Value("id") != "a" || !slices.Equal(written, data) {
			t.Errorf("got %s", written)
		}
	})
	if allocationCount > 50 {
		t.Errorf("got %.0f allocations", allocationCount)
	}
}
