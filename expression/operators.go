package expression

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"

	"sluice/message"
)

func (c *compiler) rewriteUnary(n *ast.UnaryNode) operand {
	switch n.Operator {
	case "+":
		return c.coerce("+", aNumber, n.Node)
	case "-":
		arg := c.rewrite(n.Node)
		if value, ok := arg.constantValue(); ok && message.IsNumber(value) {
			// The sign is part of a literal such as -2.50, which keeps its digits.
			digits, ok := value.(json.Number)
			if ok && isFloatLiteral(n.Node) && message.CompareNumbers(digits, int64(0)) > 0 {
				return newConstant("-" + digits)
			}
			if negated, err := negate(value); err == nil {
				return newConstant(negated)
			}
		}
		return c.newCall(arg.types()&number, func(_ *evaluation, args []any) (any, error) {
			return negate(args[0])
		}, arg)
	}
	condition := c.coerce(n.Operator, aBoolean, n.Node)
	return operand{node: &ast.UnaryNode{Operator: "!", Node: condition.node}, shape: newShape(boolean)}
}

func isFloatLiteral(node ast.Node) bool {
	_, ok := node.(*ast.FloatNode)
	return ok
}

// operatorFunctions are the operators that behave as functions of two arguments.
var operatorFunctions = map[string]*function{
	"contains":   {params: sig(aText, aText), returns: boolean, impl: newTextPredicate(strings.Contains)},
	"startsWith": {params: sig(aText, aText), returns: boolean, impl: newTextPredicate(strings.HasPrefix)},
	"endsWith":   {params: sig(aText, aText), returns: boolean, impl: newTextPredicate(strings.HasSuffix)},
	"matches":    {params: sig(aText, aPattern), returns: boolean, impl: matches},
	"..":         {params: sig(anInteger, anInteger), returns: list, impl: buildRange},
	"%":          {params: sig(aNumber, aNumber), returns: number, impl: wrapDecimalOperation(computeRemainder)},
	"**":         {params: sig(aNumber, aNumber), returns: number, impl: wrapDecimalOperation(computePower)},
	"^":          {params: sig(aNumber, aNumber), returns: number, impl: wrapDecimalOperation(computePower)},
}

func (c *compiler) rewriteBinary(n *ast.BinaryNode) operand {
	op := n.Operator
	if f, ok := operatorFunctions[op]; ok {
		return c.apply(op, f, []ast.Node{n.Left, n.Right})
	}
	if op == "&&" || op == "and" || op == "||" || op == "or" {
		left, right := c.coerce(op, aBoolean, n.Left), c.coerce(op, aBoolean, n.Right)
		return operand{
			node: &ast.BinaryNode{Operator: op, Left: left.node, Right: right.node}, shape: newShape(boolean),
		}
	}
	c.markComparisonWithZero(n)
	left, right := c.rewrite(n.Left), c.rewrite(n.Right)
	switch op {
	case "??":
		left.node, right.node = preventDereference(left.node), preventDereference(right.node)
		return operand{
			node: &ast.BinaryNode{Operator: op, Left: left.node, Right: right.node}, shape: unionShape(left, right),
		}
	case "in":
		return c.newCall(boolean, isIn, left, right)
	}
	leftTypes := left.types() &^ message.NullType
	rightTypes := right.types() &^ message.NullType
	if leftTypes == text && rightTypes == number || leftTypes == number && rightTypes == text {
		return c.errorf(n.Location(),
			"%s has %s on one side and %s on the other; convert one with number() or string()",
			op, typeNames(leftTypes), typeNames(rightTypes))
	}
	switch op {
	case "==", "!=":
		return c.newCall(boolean, func(e *evaluation, args []any) (any, error) {
			isEqual, err := e.equal(args[0], args[1])
			return isEqual == (op == "=="), err
		}, left, right)
	case "<", "<=", ">", ">=":
		return c.newCall(boolean, func(e *evaluation, args []any) (any, error) {
			order, err := compare(args[0], args[1])
			isTrue := (order < 0 && op[0] == '<') || (order > 0 && op[0] == '>') || (order == 0 && len(op) == 2)
			return isTrue, cmp.Or(err, e.addCost(min(shallowCost(args[0]), shallowCost(args[1]))))
		}, left, right)
	}
	var returns message.Types
	if left.types() == right.types() {
		returns = left.types()
	}
	operation := func(e *evaluation, args []any) (any, error) { return e.calculate(op[0], args[0], args[1]) }
	return c.newCall(returns, trackSecrets(operation), left, right)
}

func (e *evaluation) equal(a, b any) (bool, error) {
	if t := message.TypeOf(a); t&(list|object|text) != 0 && t == message.TypeOf(b) {
		if shallowCost(b) < shallowCost(a) {
			a, b = b, a
		}
		if err := e.addValueCost(a, 0); err != nil {
			return false, err
		}
	}
	return message.Equal(a, b), nil
}

func isIn(e *evaluation, args []any) (any, error) {
	switch collection := args[1].(type) {
	case []any:
		for _, item := range collection {
			if isEqual, err := e.equal(args[0], item); isEqual || err != nil {
				return isEqual, err
			}
		}
		return false, e.addCost(len(collection))
	case *message.Object:
		key, err := aKey.accept("in", args[0])
		if err != nil {
			return nil, err
		}
		_, found := collection.Get(collection.FindKey(key.(string)))
		return found, nil
	case string:
		return nil, errors.New("in needs a list or an object, but got text; use contains to search text")
	}
	return nil, newTypeError("in", "a list or an object", args[1])
}

// compare orders two numbers, texts, times or durations.
func compare(a, b any) (int, error) {
	switch x := a.(type) {
	case string:
		if y, ok := b.(string); ok {
			return strings.Compare(x, y), nil
		}
	case time.Time:
		if y, ok := b.(time.Time); ok {
			return x.Compare(y), nil
		}
	case time.Duration:
		if y, ok := b.(time.Duration); ok {
			return cmp.Compare(x, y), nil
		}
	default:
		if message.IsNumber(a) && message.IsNumber(b) {
			return message.CompareNumbers(a, b), nil
		}
	}
	return 0, newOperandTypeError("compare", a, b)
}

// newOperandTypeError returns the error for operands a and b whose types the operation verb does not support.
func newOperandTypeError(verb string, a, b any) error {
	names := []string{message.TypeName(a), message.TypeName(b)}
	has := func(example any) bool { return slices.Contains(names, message.TypeName(example)) }
	hint := ""
	switch {
	case has(nil):
		hint = "; if a value is optional, give a default with ??"
	case has("") && has(time.Time{}):
		hint = "; convert the text with date() or duration()"
	case has("") && has(int64(0)):
		hint = "; convert one with number() or string()"
	}
	return fmt.Errorf("cannot %s %s and %s%s", verb, names[0], names[1], hint)
}

// calculate applies + - * or /.
func (e *evaluation) calculate(op byte, a, b any) (any, error) {
	if message.IsNumber(a) && message.IsNumber(b) {
		return e.calculateNumbers(op, a, b)
	}
	if result, ok, err := e.calculateTimes(op, a, b); ok {
		return result, err
	}
	if x, ok := a.(string); ok && op == '+' {
		if y, ok := b.(string); ok {
			if err := e.reserveBytes(len(x) + len(y)); err != nil {
				return nil, err
			}
			return x + y, nil
		}
	}
	verbs := map[byte]string{'+': "add", '-': "subtract", '*': "multiply", '/': "divide"}
	return nil, newOperandTypeError(verbs[op], a, b)
}

// calculateTimes applies op to times and durations. It reports false if op is not defined for the types of a and b.
func (e *evaluation) calculateTimes(op byte, a, b any) (result any, ok bool, err error) {
	// Put the time or the duration first in a commutative operation.
	if _, isTime := b.(time.Time); (isTime && op == '+') || (message.IsNumber(a) && op == '*') {
		a, b = b, a
	}
	x, xIsDuration := a.(time.Duration)
	y, yIsDuration := b.(time.Duration)
	start, isTime := a.(time.Time)
	end, twoTimes := b.(time.Time)
	switch {
	case isTime && twoTimes && op == '-':
		if d := start.Sub(end); d != math.MaxInt64 && d != math.MinInt64 {
			return d, true, nil
		}
		return nil, true, errors.New("the times are more than 292 years apart, which no duration can hold")
	case isTime && yIsDuration && op == '+':
		return start.Add(y), true, nil
	case isTime && yIsDuration && op == '-':
		return start.Add(-y), true, nil
	case xIsDuration && yIsDuration && op == '/':
		result, err = e.calculateNumbers(op, int64(x), int64(y))
		return result, true, err
	case xIsDuration && yIsDuration && op != '*':
		result, err = e.calculateNumbers(op, int64(x), int64(y))
	case xIsDuration && message.IsNumber(b) && (op == '*' || op == '/'):
		result, err = e.calculateNumbers(op, int64(x), b)
	default:
		return nil, false, nil
	}
	if err == nil {
		result, err = round(result, 0)
	}
	nanoseconds, _ := message.ToInt64(result)
	return time.Duration(nanoseconds), true, err
}

func buildRange(e *evaluation, a arguments) (any, error) {
	from, to := a.integer(0), a.integer(1)
	if to < from {
		return []any{}, nil
	}
	if size := uint64(to - from); size >= MaxCost || e.addCost(4*int(size)) != nil {
		return nil, errCostLimit
	}
	items := make([]any, to-from+1)
	for i := range items {
		items[i] = from + int64(i)
	}
	return items, nil
}
