package expression

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	bytecode "github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"

	"sluice/internal/spelling"
	"sluice/message"
)

// compiler rewrites the syntax tree of one expression into calls of this package's functions.
type compiler struct {
	env    *Env
	source string
	// offset is the byte offset of source in the template, to which the positions of errors refer.
	offset int
	errs   Errors
	// inserted holds the rune offsets of the parentheses that parse added to the source.
	inserted []int

	functions conf.FunctionsTable
	// fusedNodes has the calls that can be evaluated without the virtual machine.
	fusedNodes map[ast.Node]fusedNode
	variables  []variable
	// itemShapes holds the shape of # for each enclosing loop, innermost last.
	itemShapes []*message.Shape
	// singleElementErrors has the members that must not select the text of a single XML element.
	singleElementErrors map[*ast.MemberNode]error
	// comparedWithZero is the left side of the latest comparison with 0.
	comparedWithZero ast.Node

	// props lists the properties that the expression reads.
	props []string
	// unsetProp means that a required property has no value, which is reported elsewhere, or that a secret was not
	// read from its vault.
	unsetProp bool
	// dynamic means that the value is not known at load.
	dynamic bool
	// hasLoops is set if the expression has a loop or a variable, either of which can repeat a value.
	hasLoops bool
	// callsUserFunction is set if the expression calls a function of functions.yaml, which can repeat a value too.
	callsUserFunction bool
}

type variable struct {
	name  string
	shape *message.Shape
}

// operand is a rewritten part of an expression.
type operand struct {
	node ast.Node
	// shape is the static type of the value, or nil if it is unknown.
	shape *message.Shape
	// direct, if set, returns the value without running the virtual machine.
	direct func(*Scope) (any, error)
	// prop is the name of the property, if the operand is a reference to exactly one.
	prop string
}

func newConstant(v any) operand {
	return operand{node: &ast.ConstantNode{Value: v}, shape: newShape(message.TypeOf(v))}
}

func (o operand) constantValue() (any, bool) {
	if node, ok := o.node.(*ast.ConstantNode); ok {
		return node.Value, true
	}
	return nil, false
}

func (o operand) types() message.Types {
	if o.shape == nil {
		return 0
	}
	return o.shape.Types
}

// compileExpression compiles source, which is the text between ${{ and }}. The parameter offset is the byte offset of
// source in its template. An expression that reads only constants is evaluated here.
func compileExpression(source string, offset int, env *Env) (*Template, Errors) {
	c := &compiler{env: env, source: source, offset: offset}
	if strings.TrimSpace(source) == "" {
		return nil, Errors{{offset, len(source), "the expression is empty"}}
	}
	tree, err := c.parse()
	if err != nil {
		c.reportSyntaxError(err)
		return nil, c.errs
	}
	result := c.rewrite(tree.Node)
	if len(c.errs) > 0 {
		return nil, c.errs
	}
	if c.unsetProp && env.enclosing != nil {
		env.enclosing.readsUnsetProp = true
	}
	slices.Sort(c.props)
	t := &Template{
		source:   truncateSource(source),
		types:    result.types(),
		props:    slices.Compact(c.props),
		onlyProp: result.prop,
		eval:     result.direct,
		origin:   findOrigin(tree.Node, env),
	}
	if value, ok := result.constantValue(); ok {
		t.value = value
		return t, nil
	}
	if t.eval == nil {
		tree.Node = result.node
		program, err := bytecode.Compile(tree, &conf.Config{ShortCircuit: true, Functions: c.functions})
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			return nil, c.newSourceError(cause)
		}
		// The outermost expression checks the result of all the functions that it calls.
		mayRepeatValues := c.hasLoops || c.callsUserFunction && env.enclosing == nil
		t.eval = func(s *Scope) (any, error) { return runProgram(program, s, mayRepeatValues) }
	}
	if !c.dynamic {
		if value, err := t.eval(&Scope{Secrets: env.Secrets}); err == nil {
			t.value, t.eval = value, nil
		} else if !c.unsetProp {
			return nil, c.newSourceError(err.Error())
		}
	}
	return t, nil
}

// truncateSource collapses the white space in source and shortens it, for use in an error message.
func truncateSource(source string) string {
	const maxLength = 120
	source = strings.Join(strings.Fields(source), " ")
	if len(source) > maxLength {
		return strings.ToValidUTF8(source[:maxLength], "") + "…"
	}
	return source
}

// toByteRange converts location, which counts runes of the parsed text, to byte offsets in c.source.
func (c *compiler) toByteRange(location file.Location) (from, to int) {
	for _, insertedOffset := range slices.Backward(c.inserted) {
		if location.From > insertedOffset {
			location.From--
		}
		if location.To > insertedOffset {
			location.To--
		}
	}
	advance := func(i, runeCount int) int {
		for ; runeCount > 0 && i < len(c.source); runeCount-- {
			_, size := utf8.DecodeRuneInString(c.source[i:])
			i += size
		}
		return i
	}
	from = advance(0, location.From)
	return from, advance(from, location.To-location.From)
}

// errorf records a compile error at location, and returns an operand of unknown type so that compilation continues.
func (c *compiler) errorf(location file.Location, format string, args ...any) operand {
	from, to := c.toByteRange(location)
	err := &Error{c.offset + from, max(to-from, 1), fmt.Sprintf(format, args...)}
	if !slices.ContainsFunc(c.errs, func(e *Error) bool { return *e == *err }) {
		c.errs = append(c.errs, err)
	}
	return operand{node: &ast.NilNode{}}
}

// newSourceError returns an error whose range is the entire expression.
func (c *compiler) newSourceError(text string) Errors {
	trimmed := strings.TrimSpace(c.source)
	return Errors{{c.offset + strings.Index(c.source, trimmed), len(trimmed), text}}
}

// Suggest returns the choice closest to a misspelt word, or "".
func Suggest(word string, choices []string) string {
	if closest, ok := spelling.FindClosest(word, choices); ok {
		return closest
	}
	return ""
}

// formatSuggestion returns the suffix of an error about the unknown name word: the closest of choices, or all of them
// if there are few.
func formatSuggestion(word string, choices []string) string {
	const maxListedChoices = 16
	if closest := Suggest(word, choices); closest != "" {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	if len(choices) == 0 || len(choices) > maxListedChoices {
		return ""
	}
	return "; use one of " + strings.Join(choices, ", ")
}

// newCall returns an operand that applies fn to the values of args. The parameter types is the type of its result.
func (c *compiler) newCall(types message.Types, fn callFunc, args ...operand) operand {
	if node, ok := c.fuseCall(fn, args); ok {
		return operand{node: node, shape: newShape(types)}
	}
	nodes := make([]ast.Node, len(args))
	for i, arg := range args {
		nodes[i] = arg.node
	}
	node := c.newCallNode(nodes, func(args ...any) (any, error) { return args[0].(*evaluation).call(fn, args[1:]) })
	return operand{node: node, shape: newShape(types)}
}

// newCallNode returns a node that calls fn with the evaluation, followed by the values of args.
func (c *compiler) newCallNode(args []ast.Node, fn func(args ...any) (any, error)) ast.Node {
	if c.functions == nil {
		c.functions = conf.FunctionsTable{}
	}
	name := strconv.Itoa(len(c.functions))
	c.functions[name] = &builtin.Function{Name: name, Func: fn}
	return &ast.CallNode{
		Callee:    &ast.IdentifierNode{Value: name},
		Arguments: append([]ast.Node{&ast.IdentifierNode{Value: "$env"}}, args...),
	}
}

// preventDereference gives node a static type that is not a pointer. Without
// one, expr dereferences the operands of its own operators and built-in
// functions, which would turn a *message.Object into a struct.
func preventDereference(node ast.Node) ast.Node {
	node.SetType(reflect.TypeFor[struct{}]())
	return node
}

func (c *compiler) rewrite(node ast.Node) operand {
	switch n := node.(type) {
	case *ast.NilNode:
		return newConstant(nil)
	case *ast.BoolNode:
		return newConstant(n.Value)
	case *ast.StringNode:
		return newConstant(n.Value)
	case *ast.BytesNode:
		return newConstant(n.Value)
	case *ast.IntegerNode, *ast.FloatNode:
		return c.rewriteNumber(n)
	case *ast.IdentifierNode, *ast.MemberNode, *ast.ChainNode:
		return c.rewriteReference(n)
	case *ast.SliceNode:
		return c.rewriteSlice(n)
	case *ast.UnaryNode:
		return c.rewriteUnary(n)
	case *ast.BinaryNode:
		return c.rewriteBinary(n)
	case *ast.CallNode:
		return c.rewriteCall(n)
	case *ast.BuiltinNode:
		return c.rewriteFunction(n.Name, n, n.Arguments)
	case *ast.PointerNode:
		return c.rewritePointer(n)
	case *ast.ConditionalNode:
		ifTrue, ifFalse := c.rewrite(n.Exp1), c.rewrite(n.Exp2)
		condition := c.coerce("the test before ?", aBoolean, n.Cond)
		return operand{
			node:  &ast.ConditionalNode{Cond: condition.node, Exp1: ifTrue.node, Exp2: ifFalse.node},
			shape: unionShape(ifTrue, ifFalse),
		}
	case *ast.VariableDeclaratorNode:
		return c.rewriteLet(n)
	case *ast.ArrayNode:
		return c.rewriteList(n)
	case *ast.MapNode:
		return c.rewriteObject(n)
	}
	return c.errorf(node.Location(), "a ; can only follow a let")
}

func (c *compiler) rewriteNumber(n ast.Node) operand {
	from, to := c.toByteRange(n.Location())
	literal := c.source[from:to]
	value, err := message.ParseNumber(strings.ReplaceAll(literal, "_", ""))
	if err != nil {
		hasBasePrefix := strings.ContainsAny(literal, "xXoObB")
		if integer, ok := n.(*ast.IntegerNode); ok && hasBasePrefix {
			return newConstant(int64(integer.Value))
		}
		return c.errorf(n.Location(), "%v", err)
	}
	return newConstant(value)
}

func (c *compiler) rewriteLet(n *ast.VariableDeclaratorNode) operand {
	if n.Name == "$env" {
		return c.errorf(n.Location(), "$env cannot name a variable")
	}
	value := c.rewrite(n.Value)
	c.variables = append(c.variables, variable{n.Name, value.shape})
	rest := c.rewrite(n.Expr)
	c.variables = c.variables[:len(c.variables)-1]
	c.hasLoops = true // Like a loop, variables can repeat a value exponentially often.
	return operand{
		node: &ast.VariableDeclaratorNode{Name: n.Name, Value: value.node, Expr: rest.node}, shape: rest.shape,
	}
}

func (c *compiler) rewriteList(n *ast.ArrayNode) operand {
	nodes := make([]ast.Node, len(n.Nodes))
	values := make([]any, 0, len(n.Nodes))
	for i, node := range n.Nodes {
		item := c.rewrite(node)
		nodes[i] = item.node
		if value, ok := item.constantValue(); ok {
			values = append(values, value)
		}
	}
	if len(values) == len(nodes) {
		return newConstant(values)
	}
	return operand{node: &ast.ArrayNode{Nodes: nodes}, shape: newShape(message.ArrayType)}
}

func (c *compiler) rewriteObject(n *ast.MapNode) operand {
	var keysAndValues []operand
	for _, node := range n.Pairs {
		pair := node.(*ast.PairNode)
		keysAndValues = append(keysAndValues, c.coerce("a key", aKey, pair.Key), c.rewrite(pair.Value))
	}
	return c.newCall(message.ObjectType, func(e *evaluation, args []any) (any, error) {
		const objectOverhead = 20 // This is the cost, in units, of allocating an object.
		return message.ObjectOf(args...), e.addCost(objectOverhead + len(args))
	}, keysAndValues...)
}
