package expression

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"

	"sluice/message"
)

// Short names for the types that are known at load. Zero is any type.
const (
	boolean = message.BooleanType
	number  = message.NumberType
	text    = message.StringType
	list    = message.ArrayType
	object  = message.ObjectType
)

func newShape(types message.Types) *message.Shape {
	if types == 0 {
		return nil
	}
	return &message.Shape{Types: types}
}

// unionShape returns the shape of a value that is either a or b.
func unionShape(a, b operand) *message.Shape {
	if a.types() == 0 || b.types() == 0 {
		return nil
	}
	return newShape(a.types() | b.types())
}

func typeNames(types message.Types) string {
	var names []string
	for _, example := range []any{false, int64(0), "", []any{}, message.NewObject(0), nil} {
		if types&message.TypeOf(example) != 0 {
			names = append(names, message.TypeName(example))
		}
	}
	return strings.Join(names, " or ")
}

// parameter is the type of a function's parameter. A constant argument is converted at compile time.
type parameter struct {
	name string
	// types is the set of JSON types that can be converted, or 0 if it is not restricted.
	types message.Types
	// convert returns the converted argument, and whether its type is accepted. It must accept its own results.
	convert func(any) (any, bool)
	// parse, if set, converts a string argument that convert does not accept.
	parse func(string) (any, error)
}

func assertType[T any](v any) (any, bool) {
	_, ok := v.(T)
	return v, ok
}

var (
	anything  = &parameter{name: "a value", convert: func(v any) (any, bool) { return v, true }}
	aValue    = &parameter{name: "a value", convert: func(v any) (any, bool) { return v, v != nil }}
	aBoolean  = &parameter{name: "true or false", types: boolean, convert: assertType[bool]}
	aText     = &parameter{name: "text", types: text, convert: assertType[string]}
	aList     = &parameter{name: "a list", types: list, convert: assertType[[]any]}
	anObject  = &parameter{name: "an object", types: object, convert: assertType[*message.Object]}
	aNumber   = &parameter{name: "a number", types: number, convert: assertNumber}
	anInteger = &parameter{name: "a whole number", types: number, convert: convertInteger}
	// aData is text or bytes, as a string.
	aData = &parameter{name: "text or bytes", types: text, convert: func(v any) (any, bool) {
		if data, ok := v.([]byte); ok {
			return string(data), true
		}
		return assertType[string](v)
	}}
	// aScalar is text, or a number or boolean as text.
	aScalar = &parameter{name: "text or a number", types: text | number | boolean, convert: formatScalar}
	// aKey is aScalar, except that equal numbers, such as 1 and 1.0, give the same text.
	aKey = &parameter{name: aScalar.name, types: aScalar.types, convert: func(v any) (any, bool) {
		return formatScalar(message.ReduceNumber(v))
	}}
	aTime     = &parameter{name: "a time", types: text, convert: assertType[time.Time], parse: parseTime}
	aDuration = &parameter{name: "a duration", types: text, convert: assertType[time.Duration], parse: parseDuration}
	aZone     = &parameter{
		name: "a time zone's name", types: text, convert: assertType[*time.Location], parse: loadZone,
	}
	aLayout  = &parameter{name: "a layout", types: text, convert: assertType[layout], parse: parseLayout}
	aPattern = &parameter{
		name: "a regular expression", types: text, convert: assertType[*pattern], parse: parsePattern,
	}
)

func assertNumber(v any) (any, bool) { return v, message.IsNumber(v) }

func convertInteger(v any) (any, bool) { return message.ToInt64(v) }

func formatScalar(v any) (any, bool) {
	if integer, ok := v.(int64); ok {
		return strconv.FormatInt(integer, 10), true
	}
	if message.TypeOf(v)&(number|boolean) == 0 {
		return assertType[string](v)
	}
	formatted, err := message.Text(v)
	return formatted, err == nil
}

// accept converts the argument v. The parameter consumer names the function or operator, for errors.
func (p *parameter) accept(consumer string, v any) (any, error) {
	if converted, ok := p.convert(v); ok {
		return converted, nil
	}
	source, ok := v.(string)
	if !ok || p.parse == nil {
		return nil, newTypeError(consumer, p.name, v)
	}
	parsed, err := p.parse(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", consumer, err)
	}
	return parsed, nil
}

func newTypeError(consumer, expected string, actual any) error {
	typeName := message.TypeName(actual)
	if strings.Contains(expected, "list") {
		typeName = message.DescribeNonList(actual)
	}
	return errors.New(formatTypeError(consumer, expected, typeName))
}

func formatTypeError(consumer, expected, actual string) string {
	hint := ""
	switch {
	case consumer == "||" || consumer == "or":
		hint = "; for a default, use ??"
	case actual == "null":
		hint = "; if the value is optional, give a default with ??"
	case actual == "text" && strings.HasSuffix(expected, "number"):
		hint = "; convert it with number()"
	case actual == "a number" && strings.HasPrefix(expected, "text"):
		hint = "; convert it with string()"
	case actual == "a number" && expected == anInteger.name:
		actual = "a fraction or a number past 64 bits"
	}
	return fmt.Sprintf("%s needs %s, but got %s%s", consumer, expected, actual, hint)
}

// rewriteArgument rewrites the argument node of consumer. It converts a constant, and reports an argument whose static
// type p never accepts.
func (c *compiler) rewriteArgument(consumer string, p *parameter, node ast.Node) operand {
	arg := c.rewrite(node)
	if value, ok := arg.constantValue(); ok && (value != nil || arg.prop == "") {
		converted, err := p.accept(consumer, value)
		if err != nil {
			return c.errorf(node.Location(), "%v", err)
		}
		return newConstant(converted)
	}
	if actual := arg.types(); actual != 0 && p.types != 0 && actual&p.types == 0 {
		return c.errorf(node.Location(), "%s", formatTypeError(consumer, p.name, typeNames(actual)))
	}
	return arg
}

// coerce is like rewriteArgument, but also adds a run-time conversion, for a consumer that does none itself.
func (c *compiler) coerce(consumer string, p *parameter, node ast.Node) operand {
	arg := c.rewriteArgument(consumer, p, node)
	if value, ok := arg.constantValue(); ok && value != nil {
		return arg
	}
	checked := c.newCall(p.types, func(_ *evaluation, args []any) (any, error) {
		return p.accept(consumer, args[0])
	}, arg)
	if arg.shape != nil {
		checked.shape = arg.shape
	}
	return checked
}
