package message

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
)

// Object is a JSON object that keeps its keys in insertion order. A nil *Object
// reads as an empty one.
//
// Runs share objects without locking, so only the code that builds an object
// may call Set or Delete on it. To change any other object, Clone it first.
type Object struct {
	fields []field
	// indexes maps each key to its index in fields. It is nil for a small
	// object, where a linear search is faster than a map.
	indexes map[string]int
	// source is the XML element that the object was read or derived from, if
	// any. It holds no data of the object; EncodeXML takes names and order from it.
	source *xmlElement
	// body is set if the object stands for a JSON body that may not be decoded yet. It then has no fields of its own.
	body *Body
	// ignoresCase is set for a row of a table, and for objects that are derived from one. See FindKey.
	ignoresCase bool
}

type field struct {
	key   string
	value any
}

// maxUnindexedFields is the size of the largest object that has no key index.
const maxUnindexedFields = 16

// NewObject returns an empty object with space for capacity keys.
func NewObject(capacity int) *Object {
	return &Object{fields: make([]field, 0, capacity)}
}

// NewRow is NewObject for a row of a table, whose column names people type in any letter case.
func NewRow(capacity int) *Object {
	return &Object{fields: make([]field, 0, capacity), ignoresCase: true}
}

// ObjectOf returns an object of alternating keys and values, as in
// ObjectOf("status", int64(200), "body", body). It panics if a key is not a
// string or has no value.
func ObjectOf(keysAndValues ...any) *Object {
	object := NewObject(len(keysAndValues) / 2)
	for i := 0; i < len(keysAndValues); i += 2 {
		object.Set(keysAndValues[i].(string), keysAndValues[i+1])
	}
	return object
}

// AsObject returns value as an object, if it is one. It also accepts a Go map
// of message data, which it copies with the keys sorted.
func AsObject(value any) (*Object, bool) {
	switch typed := value.(type) {
	case *Object:
		return typed, true
	case map[string]any:
		return newSortedObject(typed), true
	}
	return nil, false
}

func newSortedObject(values map[string]any) *Object {
	object := NewObject(len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		object.Set(key, values[key])
	}
	return object
}

// decode returns the object that has the fields of o: o itself, or else its decoded body.
func (o *Object) decode() *Object {
	if o == nil || o.body == nil {
		return o
	}
	return o.body.decodeObject()
}

// Len returns the number of keys.
func (o *Object) Len() int { return len(o.listFields()) }

// findIndex returns the index of key in o.fields, or -1.
func (o *Object) findIndex(key string) int {
	if o == nil {
		return -1
	}
	if o.indexes != nil {
		if index, ok := o.indexes[key]; ok {
			return index
		}
		return -1
	}
	for index := range o.fields {
		if o.fields[index].key == key {
			return index
		}
	}
	return -1
}

// Get returns the value of key, and whether the object has that key.
func (o *Object) Get(key string) (value any, ok bool) {
	o = o.decode()
	index := o.findIndex(key)
	if index < 0 {
		return nil, false
	}
	return o.fields[index].value, true
}

// Value returns the value of key, or nil if the object has no such key.
func (o *Object) Value(key string) any {
	if o != nil && o.body != nil {
		if value, resolvedCount := o.body.LookupPath([]any{key}); resolvedCount > 0 {
			return value
		}
	}
	value, _ := o.Get(key)
	return value
}

// FindKey returns the key that a flow means by name. That is name itself, unless the object is a row that lacks it and
// has exactly one key that differs from it only in letter case.
func (o *Object) FindKey(name string) string {
	if o == nil || !o.ignoresCase || o.findIndex(name) >= 0 {
		return name
	}
	key := name
	for _, field := range o.fields {
		if strings.EqualFold(field.key, name) {
			if key != name {
				return name
			}
			key = field.key
		}
	}
	return key
}

// Set sets the value of key. An existing key keeps its position, and a new one goes last.
func (o *Object) Set(key string, value any) {
	if index := o.findIndex(key); index >= 0 {
		o.fields[index].value = value
		return
	}
	o.fields = append(o.fields, field{key, value})
	if o.indexes != nil {
		o.indexes[key] = len(o.fields) - 1
	} else if len(o.fields) > maxUnindexedFields {
		o.buildIndexes()
	}
}

func (o *Object) buildIndexes() {
	o.indexes = make(map[string]int, cap(o.fields))
	for index, field := range o.fields {
		o.indexes[field.key] = index
	}
}

// Delete removes key, if the object has it. It takes time proportional to Len.
func (o *Object) Delete(key string) {
	index := o.findIndex(key)
	if index < 0 {
		return
	}
	o.fields = slices.Delete(o.fields, index, index+1)
	if o.indexes != nil {
		o.buildIndexes()
	}
}

// Clone returns a shallow copy that the caller may change.
func (o *Object) Clone() *Object {
	if o == nil {
		return NewObject(0)
	}
	clone := *o.decode()
	clone.fields, clone.indexes = slices.Clone(clone.fields), maps.Clone(clone.indexes)
	return &clone
}

// Filter returns a new object with the keys for which keep returns true.
func (o *Object) Filter(keep func(key string) bool) *Object {
	filtered := new(Object)
	for key, value := range o.All() {
		if keep(key) {
			filtered.Set(key, value)
		}
	}
	if o != nil {
		filtered.source, filtered.ignoresCase = o.source, o.ignoresCase
	}
	return filtered
}

// Merge returns a new object with the keys of all the objects. A key has the
// position of its first occurrence and the value of its last.
func Merge(objects ...*Object) *Object {
	merged := new(Object)
	for _, object := range objects {
		for key, value := range object.All() {
			merged.Set(key, value)
		}
		if object != nil {
			merged.source = cmp.Or(merged.source, object.source)
			merged.ignoresCase = merged.ignoresCase || object.ignoresCase
		}
	}
	return merged
}

// listFields returns the fields, which the caller must not change.
func (o *Object) listFields() []field {
	if o == nil {
		return nil
	}
	return o.decode().fields
}

// reset removes every key and keeps the memory.
func (o *Object) reset() {
	clear(o.fields)
	o.fields = o.fields[:0]
	o.indexes = nil
}

// All iterates over the keys and their values, in order.
func (o *Object) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for _, field := range o.listFields() {
			if !yield(field.key, field.value) {
				return
			}
		}
	}
}

// Keys returns a new slice of the keys, in order.
func (o *Object) Keys() []string {
	keys := make([]string, o.Len())
	for index, field := range o.listFields() {
		keys[index] = field.key
	}
	return keys
}

// MarshalJSON implements json.Marshaler, so that encoding/json keeps the key order.
func (o *Object) MarshalJSON() ([]byte, error) { return AppendJSON(nil, o) }

// String returns the object as JSON, or else the reason why it cannot be encoded.
func (o *Object) String() string {
	text, err := AppendJSON(nil, o)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// ToPlain returns a deep copy of value in which each object is a map[string]any,
// for libraries that accept only Go maps. Other values keep their types.
func ToPlain(value any) any {
	if object, ok := AsObject(value); ok {
		plain := make(map[string]any, object.Len())
		for key, item := range object.All() {
			plain[key] = ToPlain(item)
		}
		return plain
	}
	if list, ok := value.([]any); ok {
		plain := make([]any, len(list))
		for index, item := range list {
			plain[index] = ToPlain(item)
		}
		return plain
	}
	return value
}
