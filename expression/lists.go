package expression

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"sluice/message"
)

var listFunctions = map[string]*function{
	"len":     {params: sig(aValue), returns: number, cost: costNone, impl: length},
	"type":    {params: sig(anything), returns: text, cost: costNone, impl: typeName},
	"first":   {params: sig(aList), cost: costNone, impl: getItemAt(0)},
	"last":    {params: sig(aList), cost: costNone, impl: getItemAt(-1)},
	"get":     {params: sig(anything, aValue), cost: costNone, impl: get},
	"take":    {params: sig(aList, anInteger), returns: list, cost: costNone, impl: wrapBuiltin("take")},
	"reverse": {params: sig(aList), returns: list, impl: wrapBuiltin("reverse")},
	"concat":  {params: sig(aList), isVariadic: true, returns: list, impl: concat},
	"flatten": {params: sig(aList), returns: list, impl: flattenList},
	"uniq":    {params: sig(aList), returns: list, cost: costDeep, impl: uniq},
	"sort": {params: sig(aList, anOrder), optional: 1, returns: list,
		impl: func(e *evaluation, a arguments) (any, error) {
			return sortBy(e, append([]any{a[0]}, a...))
		}},
	"keys": {params: sig(anObject), returns: list, impl: mapFields(func(key string, _ any) any { return key })},
	"values": {
		params: sig(anObject), returns: list, impl: mapFields(func(_ string, value any) any { return value }),
	},
	"toPairs":   {params: sig(anObject), returns: list, impl: mapFields(newPair)},
	"fromPairs": {params: sig(aList), returns: object, impl: fromPairs},
	"merge":     {params: sig(anObject, anObject), isVariadic: true, returns: object, impl: merge},
	"pick":      {params: sig(anObject, aText), isVariadic: true, returns: object, impl: keepKeys(true)},
	"omit":      {params: sig(anObject, aText), isVariadic: true, returns: object, impl: keepKeys(false)},
}

// order is 1 for ascending and -1 for descending.
type order int

var anOrder = &parameter{name: `"asc" or "desc"`, types: text, convert: assertType[order], parse: parseOrder}

func parseOrder(s string) (any, error) {
	switch strings.ToLower(s) {
	case "asc":
		return order(1), nil
	case "desc":
		return order(-1), nil
	}
	return nil, errors.New(`the order must be "asc" or "desc"`)
}

func getItemAt(index int64) func(*evaluation, arguments) (any, error) {
	return func(e *evaluation, a arguments) (any, error) { return get(e, arguments{a[0], index}) }
}

func flattenList(e *evaluation, a arguments) (any, error) { return e.flatten([]any{}, a.list(0), 0) }

func newPair(key string, value any) any { return []any{key, value} }

func length(e *evaluation, a arguments) (any, error) {
	switch x := a[0].(type) {
	case string:
		return int64(utf8.RuneCountInString(x)), e.addCost(shallowCost(x))
	case []byte:
		return int64(len(x)), nil
	case []any:
		return int64(len(x)), nil
	case *message.Object:
		if x.IsChildElement() {
			return nil, errLengthOfXMLElement
		}
		return int64(x.Len()), nil
	}
	return nil, newTypeError("len", "text, bytes, a list or an object", a[0])
}

// typeName returns the name that expr uses for the type of the argument.
func typeName(_ *evaluation, a arguments) (any, error) {
	switch x := a[0].(type) {
	case []byte:
		return "bytes", nil
	case time.Time:
		return "time", nil
	case time.Duration:
		return "duration", nil
	case *message.Object:
		return "map", nil
	default:
		if !message.IsNumber(x) {
			return wrapBuiltin("type")(nil, a)
		}
		if digits, _ := message.Text(message.ReduceNumber(x)); strings.Contains(digits, ".") {
			return "float", nil
		}
		return "int", nil
	}
}

// get returns an item of a list or a field of an object, or null if there is none.
func get(_ *evaluation, a arguments) (any, error) {
	if items, ok := a[0].([]any); ok {
		if index, ok := message.ToInt64(a[1]); ok {
			item, _ := itemAt(items, index)
			return item, nil
		}
	} else if fields, ok := a[0].(*message.Object); ok {
		if isIndexOfXMLElement(fields, a[1]) {
			return nil, errIndexOfXMLElement
		}
		if key, ok := aKey.convert(a[1]); ok {
			return fields.Value(fields.FindKey(key.(string))), nil
		}
	}
	return nil, nil
}

func concat(_ *evaluation, a arguments) (any, error) {
	all := []any{}
	for i := range a {
		all = append(all, a.list(i)...)
	}
	return all, nil
}

// flatten appends the items to flat, and replaces each nested list with its own items.
func (e *evaluation) flatten(flat, items []any, depth int) (_ []any, err error) {
	if depth > message.MaxDepth {
		return nil, errTooDeep
	}
	if err := e.addCost(1 + 2*len(items)); err != nil {
		return nil, err
	}
	for _, item := range items {
		if inner, ok := item.([]any); !ok {
			flat = append(flat, item)
		} else if flat, err = e.flatten(flat, inner, depth+1); err != nil {
			return nil, err
		}
	}
	return flat, nil
}

func uniq(e *evaluation, a arguments) (any, error) {
	unique := []any{}
	texts, numbers, others := map[string]bool{}, map[scaledNumber]bool{}, map[string]bool{}
	for _, item := range a.list(0) {
		var isNew bool
		if text, ok := item.(string); ok {
			isNew = addToSet(texts, text)
		} else if number, ok := toScaledNumber(message.ReduceNumber(item)); ok && number.isShort() {
			isNew = addToSet(numbers, number)
		} else {
			data, err := message.AppendCanonicalJSON(nil, item)
			if err != nil {
				return nil, err
			}
			isNew = addToSet(others, string(data))
		}
		if isNew {
			unique = append(unique, item)
		}
	}
	return unique, e.addCost(4 * len(a.list(0)))
}

// addToSet reports whether key is new.
func addToSet[K comparable](set map[K]bool, key K) bool {
	previousLength := len(set)
	set[key] = true
	return len(set) > previousLength
}

// sortBy sorts stably. Its arguments are the list of items, the list of their keys, and an optional order.
func sortBy(e *evaluation, args []any) (any, error) {
	items, keys := args[0].([]any), args[1].([]any)
	direction := int(optionalArgument(args, 2, order(1)))
	keyCost := 0
	for _, key := range keys {
		if _, err := compare(key, keys[0]); err != nil {
			return nil, err
		}
		keyCost += shallowCost(key)
	}
	if err := e.addCost(keyCost * bits.Len(uint(len(items))) / 2); err != nil {
		return nil, err
	}
	// Keys of one basic type are compared much faster as that type than as interface values.
	if texts, ok := convertKeys(keys, asText); ok {
		return sortByKeys(items, texts, direction, strings.Compare), nil
	}
	if numbers, ok := convertKeys(keys, message.ToExactFloat); ok {
		return sortByKeys(items, numbers, direction, cmp.Compare[float64]), nil
	}
	return sortByKeys(items, keys, direction, func(a, b any) int {
		order, _ := compare(a, b)
		return order
	}), nil
}

func asText(v any) (string, bool) {
	text, ok := v.(string)
	return text, ok
}

// convertKeys reports false unless convert accepts every key.
func convertKeys[K any](keys []any, convert func(any) (K, bool)) (converted []K, ok bool) {
	for i, key := range keys {
		typed, ok := convert(key)
		if !ok {
			return nil, false
		}
		if i == 0 {
			converted = make([]K, len(keys))
		}
		converted[i] = typed
	}
	return converted, true
}

// sortByKeys returns the items in the order of their keys. Items with equal keys keep their order.
func sortByKeys[K any](items []any, keys []K, direction int, compareKeys func(a, b K) int) []any {
	indexes := make([]int, len(items))
	for i := range indexes {
		indexes[i] = i
	}
	slices.SortFunc(indexes, func(i, j int) int {
		if order := compareKeys(keys[i], keys[j]); order != 0 {
			return direction * order
		}
		return i - j
	})
	sorted := make([]any, len(items))
	for i, index := range indexes {
		sorted[i] = items[index]
	}
	return sorted
}

// groupBy returns an object of lists. Its arguments are the list of items and the list of their keys.
func groupBy(e *evaluation, args []any) (any, error) {
	keys := args[1].([]any)
	// The object holds pointers until the end, because storing a slice in an interface value allocates.
	groups := message.NewObject(0)
	for i, item := range args[0].([]any) {
		if err := e.addCost(4 + shallowCost(keys[i])); err != nil {
			return nil, err
		}
		group, ok := groups.Value(keys[i].(string)).(*[]any)
		if !ok {
			group = new([]any)
			groups.Set(keys[i].(string), group)
		}
		*group = append(*group, item)
	}
	for key, group := range groups.All() {
		groups.Set(key, *group.(*[]any))
	}
	return groups, nil
}

// mapFields returns a function that maps each field of an object to an item, in order.
func mapFields(item func(key string, value any) any) func(*evaluation, arguments) (any, error) {
	return func(_ *evaluation, a arguments) (any, error) {
		fields := a.object(0)
		items := make([]any, 0, fields.Len())
		for key, value := range fields.All() {
			items = append(items, item(key, value))
		}
		return items, nil
	}
}

func fromPairs(_ *evaluation, a arguments) (any, error) {
	fields := message.NewObject(len(a.list(0)))
	for _, item := range a.list(0) {
		pair, _ := item.([]any)
		if len(pair) != 2 {
			return nil, errors.New("every item must be a list of a key and a value")
		}
		key, err := aKey.accept("a key", pair[0])
		if err != nil {
			return nil, err
		}
		fields.Set(key.(string), pair[1])
	}
	return fields, nil
}

func merge(_ *evaluation, a arguments) (any, error) {
	objects := make([]*message.Object, len(a))
	for i := range a {
		objects[i] = a.object(i)
	}
	return message.Merge(objects...), nil
}

// keepKeys returns a function that keeps either the named keys or all the others, in the object's order.
func keepKeys(named bool) func(*evaluation, arguments) (any, error) {
	return func(_ *evaluation, a arguments) (any, error) {
		fields := a.object(0)
		keys := make([]string, len(a)-1)
		for index := range keys {
			keys[index] = fields.FindKey(a.text(index + 1))
		}
		return fields.Filter(func(key string) bool { return slices.Contains(keys, key) == named }), nil
	}
}
