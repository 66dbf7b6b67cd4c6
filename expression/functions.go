package expression

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"

	"sluice/message"
)

// function declares a function of the language.
type function struct {
	params []*parameter
	// optional is the number of trailing parameters that may be omitted.
	optional int
	// isVariadic is set if the last parameter may be repeated.
	isVariadic bool
	// returns is the static type of the result, or 0 if it is unknown.
	returns message.Types
	cost    costModel
	// isVolatile is set if a call without arguments returns a different result each time.
	isVolatile bool
	impl       func(*evaluation, arguments) (any, error)
}

// costModel selects the cost that a call adds for its arguments and its result.
type costModel uint8

const (
	// costShallow adds the shallowCost of each argument and of the result.
	costShallow costModel = iota
	// costDeep also adds the cost of every value nested in the arguments.
	costDeep
	// costNone adds nothing. It is for a function that only selects a value, or adds its own cost.
	costNone
)

// sig builds the parameter list of a function signature.
func sig(params ...*parameter) []*parameter { return params }

// arguments are the arguments of a call, each already converted by its parameter.
type arguments []any

func (a arguments) text(i int) string            { return a[i].(string) }
func (a arguments) integer(i int) int64          { return a[i].(int64) }
func (a arguments) list(i int) []any             { return a[i].([]any) }
func (a arguments) object(i int) *message.Object { return a[i].(*message.Object) }

// optionalArgument returns argument i, or defaultValue if the call omits it.
func optionalArgument[T any](a arguments, i int, defaultValue T) T {
	if i < len(a) {
		return a[i].(T)
	}
	return defaultValue
}

var functionTables = []map[string]*function{
	textFunctions, patternFunctions, numberFunctions, listFunctions, timeFunctions,
	formatFunctions, csvFunctions, encodingFunctions, escapeFunctions, nullFunctions,
}

func findFunction(name string) *function {
	for _, table := range functionTables {
		if f, ok := table[name]; ok {
			return f
		}
	}
	return nil
}

// functionNames returns the sorted names of the built-in functions, which the caller must not change.
var functionNames = sync.OnceValue(listFunctionNames)

func listFunctionNames() []string {
	var names []string
	for _, table := range functionTables {
		names = slices.AppendSeq(names, maps.Keys(table))
	}
	for _, f := range builtin.Builtins {
		if f.Predicate {
			names = append(names, f.Name)
		}
	}
	slices.Sort(names)
	return slices.Clip(names)
}

func (c *compiler) rewriteCall(n *ast.CallNode) operand {
	if name, ok := n.Callee.(*ast.IdentifierNode); ok {
		return c.rewriteFunction(name.Value, n, n.Arguments)
	}
	member := n.Callee.(*ast.MemberNode) // The parser allows no other kind of callee.
	name := member.Property.(*ast.StringNode).Value
	method, ok := timeMethods[name]
	if !ok {
		if closest := Suggest(name, slices.Sorted(maps.Keys(timeMethods))); closest != "" {
			return c.errorf(n.Location(), "no method named %q; did you mean %q?", name, closest)
		}
		return c.errorf(n.Location(),
			"no method named %q; only times and durations have methods, so use a function, as in upper(body.name)",
			name)
	}
	if count := len(method.params) - 1; len(n.Arguments) != count { // The first parameter is the receiver.
		return c.errorf(n.Location(), "%s takes %s, but got %d",
			name, formatArgumentCount(count, count), len(n.Arguments))
	}
	return c.apply(name, method, append([]ast.Node{member.Node}, n.Arguments...))
}

func (c *compiler) rewriteFunction(name string, call ast.Node, args []ast.Node) operand {
	if result, ok := c.rewriteLoop(name, args); ok {
		return result
	}
	f := findFunction(name)
	if f == nil {
		if function := c.env.Functions.compile(name); function != nil {
			return c.rewriteUserCall(function, call, args)
		}
		names := append(functionNames(), c.env.Functions.Names()...)
		return c.errorf(call.Location(), "no function named %q%s",
			name, cmp.Or(lengthHint(name), formatSuggestion(name, names)))
	}
	minCount, maxCount := len(f.params)-f.optional, len(f.params)
	if f.isVariadic {
		maxCount = -1
	}
	if len(args) < minCount || (maxCount >= 0 && len(args) > maxCount) {
		return c.errorf(call.Location(), "%s takes %s, but got %d",
			name, formatArgumentCount(minCount, maxCount), len(args))
	}
	if f.isVolatile && (len(args) == 0 || name == "now") {
		c.markVolatile(name, call)
	}
	c.markListArgument(name, call, args)
	if name == "required" {
		return c.rewriteRequired(args)
	}
	return c.apply(name, f, args)
}

// markVolatile records a call of the function name, whose result differs each time. It reports one in a value that
// is fixed at load.
func (c *compiler) markVolatile(name string, call ast.Node) {
	c.dynamic = true
	if c.env.enclosing != nil {
		c.env.enclosing.isVolatile = true
	} else if !c.env.Message {
		c.errorf(call.Location(), "%s() is not known here: this value is fixed at load, so it can use props only", name)
	}
}

// formatArgumentCount describes the number of arguments that a function takes. A negative maxCount means no limit.
func formatArgumentCount(minCount, maxCount int) string {
	switch {
	case maxCount < 0:
		return fmt.Sprintf("%d or more arguments", minCount)
	case minCount != maxCount:
		return fmt.Sprintf("%d to %d arguments", minCount, maxCount)
	case minCount == 1:
		return "1 argument"
	}
	return fmt.Sprintf("%d arguments", minCount)
}

func (f *function) param(i int) *parameter { return f.params[min(i, len(f.params)-1)] }

// apply returns an operand that calls f with args.
func (c *compiler) apply(name string, f *function, args []ast.Node) operand {
	operands := make([]operand, len(args))
	for i, arg := range args {
		operands[i] = c.rewriteArgument(name, f.param(i), arg)
	}
	operation := func(e *evaluation, args []any) (any, error) { return f.call(name, e, args) }
	return c.newCall(f.returns, trackSecrets(operation), operands...)
}

// parseCost is the cost of compiling a regular expression or loading a time zone at run time.
const parseCost = 200

// call converts args in place, runs the function and adds its cost to the evaluation.
func (f *function) call(name string, e *evaluation, args []any) (value any, err error) {
	for i, arg := range args {
		p := f.param(i)
		if _, isText := arg.(string); isText && (p == aPattern || p == aZone) {
			e.cost += parseCost
		}
		if args[i], err = p.accept(name, arg); err != nil {
			return nil, err
		}
		switch f.cost {
		case costDeep:
			err = e.addValueCost(arg, 0)
		case costShallow:
			err = e.addCost(shallowCost(arg))
		}
		if err != nil {
			return nil, err
		}
	}
	if value, err = f.impl(e, args); err != nil {
		isOperator := name[0] < 'A' || name == "^"
		if isOperator || errors.Is(err, errCostLimit) || strings.HasPrefix(err.Error(), name) {
			return nil, err
		}
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if f.cost != costNone {
		err = e.addCost(shallowCost(value))
	}
	return value, err
}

// wrapBuiltin returns the implementation of the expr built-in function with the given name.
func wrapBuiltin(name string) func(*evaluation, arguments) (any, error) {
	f := builtin.Builtins[builtin.Index[name]]
	return func(_ *evaluation, args arguments) (value any, err error) {
		switch {
		case f.Fast != nil:
			value = f.Fast(args[0])
		case f.Func != nil:
			value, err = f.Func(args...)
		default:
			value, _, err = f.Safe(message.MaxSize, args...)
			if err != nil && strings.Contains(err.Error(), "memory budget") {
				err = errTooLarge
			}
		}
		switch typed := value.(type) {
		case int:
			value = int64(typed)
		case []string:
			value = toAnySlice(typed)
		}
		return value, err
	}
}

func toAnySlice(items []string) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}

func returnArgument(_ *evaluation, a arguments) (any, error) { return a[0], nil }
