package expression

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"

	"sluice/message"
)

// selector is one field or index of a path.
type selector struct {
	// key is nil if it is computed at run time.
	key      any
	optional bool
	// parent is the expression that the selector applies to, for error messages.
	parent ast.Node
	// singleElementErr, if set, is the result of selecting the text of an XML element that has no declared type.
	singleElementErr error
}

type path []selector

// compilePath compiles members, which select from a value of the given shape. It also returns the operands of the keys
// that are computed at run time, and the shape of the selected value.
func (c *compiler) compilePath(
	shape *message.Shape, members []*ast.MemberNode,
) (p path, computed []operand, _ *message.Shape) {
	for _, member := range members {
		key := c.rewrite(member.Property)
		value, _ := key.constantValue()
		if value == nil {
			computed = append(computed, key)
		}
		p = append(p, selector{
			key: value, optional: member.Optional, parent: member.Node, singleElementErr: c.singleElementErrors[member],
		})
		if name, ok := value.(string); ok {
			shape = c.checkField(shape, name, member)
		} else if shape != nil && shape.Types == message.ArrayType {
			shape = shape.Items
		} else {
			shape = nil
		}
	}
	return p, computed, shape
}

// checkField returns the shape of the field name in shape, and reports a field that cannot exist. If the schema allows
// additional fields, only a name that is close to a declared one is an error.
func (c *compiler) checkField(shape *message.Shape, name string, member *ast.MemberNode) *message.Shape {
	if shape == nil {
		return nil
	}
	location := member.Property.Location()
	if shape.Types&^message.NullType != 0 && !shape.Allows(message.ObjectType) {
		c.errorf(location, "%s is %s, so it has no field %q%s",
			member.Node, typeNames(shape.Types), name, lengthHint(name))
		return nil
	}
	if _, known := shape.Fields[name]; !known && shape.AdditionalFields == nil {
		names := slices.Sorted(maps.Keys(shape.Fields))
		if shape.Closed || isLikelyTypo(name, Suggest(name, names)) {
			format := "bodySchema gives %s no field %q%s"
			if c.hasFixedFields(member) {
				format = "%s has no field %q%s"
			}
			c.errorf(location, format, member.Node, name, formatSuggestion(name, names))
		}
	}
	return shape.Field(name)
}

// isLikelyTypo reports whether name is a misspelling of closest. A related name, such as customerId for customer, is
// not.
func isLikelyTypo(name, closest string) bool {
	longer, shorter := strings.ToLower(name), strings.ToLower(closest)
	if len(longer) < len(shorter) {
		longer, shorter = shorter, longer
	}
	extra, extends := strings.CutPrefix(longer, shorter)
	return closest != "" && (!extends || (len(extra) <= 1 && !strings.ContainsAny(extra, "0123456789")))
}

func lengthHint(name string) string {
	if name == "length" || name == "size" || name == "count" || name == "Length" || name == "Count" {
		return "; use len()"
	}
	return ""
}

func (c *compiler) selectMembers(base operand, members []*ast.MemberNode) operand {
	if len(members) == 0 {
		return base
	}
	p, computed, shape := c.compilePath(base.shape, members)
	return c.selectPath(base, p, computed, shape)
}

func (c *compiler) selectPath(base operand, p path, computed []operand, shape *message.Shape) operand {
	if get := base.direct; get != nil && len(computed) == 0 {
		return c.newDirectOperand(shape, func(s *Scope) (any, error) {
			value, err := get(s)
			if err != nil {
				return nil, err
			}
			return p.resolve(value, nil)
		})
	}
	resolve := func(_ *evaluation, args []any) (any, error) { return p.resolve(args[0], args[1:]) }
	result := c.newCall(0, resolve, append([]operand{base}, computed...)...)
	result.shape = shape
	return result
}

// rewriteBody compiles a path into the body. If every key is constant, the value is read without parsing the entire
// body.
func (c *compiler) rewriteBody(members []*ast.MemberNode) operand {
	p, computed, shape := c.compilePath(c.env.Body, members)
	if len(computed) > 0 {
		return c.selectPath(c.rewriteBody(nil), p, computed, shape)
	}
	keys := make([]any, len(p))
	for i := range p {
		keys[i] = p[i].key
	}
	return c.newDirectOperand(shape, func(s *Scope) (any, error) {
		body := &s.Output.Body
		value, resolvedCount := body.LookupPath(keys)
		if resolvedCount == 0 {
			var err error
			if value, err = body.LazyValue(); err != nil {
				return nil, err
			}
		}
		return p[resolvedCount:].resolve(value, nil)
	})
}

// resolve returns the value that p selects from value. The parameter computed holds the keys that are not constant. A
// missing field is null, and selecting from null is an error unless the selector is optional.
func (p path) resolve(value any, computed []any) (any, error) {
	for i := range p {
		s := &p[i]
		key := s.key
		if key == nil {
			key, computed = computed[0], computed[1:]
		}
		switch parent := value.(type) {
		case nil:
			if s.optional {
				return nil, nil
			}
			return nil, fmt.Errorf("%s is null; if it is optional, write ?. after it", s.parent)
		case *message.Object:
			if name, isText := key.(string); isText {
				if s.singleElementErr != nil && parent.IsUntypedElementText(name) {
					return nil, s.singleElementErr
				}
				value = parent.Value(parent.FindKey(name))
				continue
			}
			if isIndexOfXMLElement(parent, key) {
				return nil, fmt.Errorf("index of %s: %w", s.parent, errIndexOfXMLElement)
			}
			name, ok := aKey.convert(key)
			if !ok {
				return nil, fmt.Errorf("%s is an object, which cannot be indexed by %s",
					s.parent, message.TypeName(key))
			}
			value = parent.Value(name.(string))
		case []any:
			index, ok := message.ToInt64(key)
			if !ok {
				return nil, fmt.Errorf("%s is a list, which has no fields; index it by a whole number", s.parent)
			}
			if value, ok = itemAt(parent, index); !ok && s.optional {
				return nil, nil
			} else if !ok {
				return nil, fmt.Errorf("%s has %d items, too few for this index; if the item is optional, write ?.[ ]",
					s.parent, len(parent))
			}
		default:
			return nil, fmt.Errorf("%s is %s, which has no fields or items", s.parent, message.TypeName(value))
		}
	}
	return value, nil
}

// itemAt returns list[index] and whether it exists. A negative index counts from the end.
func itemAt(list []any, index int64) (any, bool) {
	if index < 0 {
		index += int64(len(list))
	}
	if index < 0 || index >= int64(len(list)) {
		return nil, false
	}
	return list[index], true
}

func (c *compiler) rewriteSlice(n *ast.SliceNode) operand {
	const end = int64(1) << 62
	bound := func(node ast.Node, defaultValue int64) operand {
		if node == nil {
			return newConstant(defaultValue)
		}
		return c.coerce("a slice", anInteger, node)
	}
	_, inChain := n.Node.(*ast.ChainNode)
	optional := n.Optional || inChain
	return c.newCall(0, trackSecrets(func(e *evaluation, args []any) (any, error) {
		from, to := args[1].(int64), args[2].(int64)
		switch sequence := args[0].(type) {
		case []any:
			return sliceClamped(sequence, from, to), nil
		case []byte:
			return sliceClamped(sequence, from, to), nil
		case string:
			return string(sliceClamped([]rune(sequence), from, to)), e.addCost(4 * shallowCost(sequence))
		}
		if args[0] == nil && optional {
			return nil, nil
		}
		return nil, newTypeError("a slice", "text, bytes or a list", args[0])
	}), c.rewrite(n.Node), bound(n.From, 0), bound(n.To, end))
}

// sliceClamped returns items[from:to]. A negative bound counts from the end, and both are clamped to the length.
func sliceClamped[T any](items []T, from, to int64) []T {
	clamp := func(i int64) int64 {
		if i < 0 {
			i += int64(len(items))
		}
		return min(max(i, 0), int64(len(items)))
	}
	from, to = clamp(from), clamp(to)
	return slices.Clip(items[min(from, to):to])
}
