package expression

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// Origin is what is known at load about the sources of a value's text, such as the message or toXML. It decides
// whether a text template escapes the value. A list has the Origin of its items. The zero value stands for text
// that needs no special treatment, such as a plain literal.
type Origin struct {
	sources sources
	// document is set if the value is one whole document.
	document Syntax
	// fields holds the origins of an object's fields, where they are known.
	fields map[string]Origin
}

// sources is a set of the kinds of text that a value can contain.
type sources uint16

const (
	// fromData is unescaped text from a message or a response, or text of unknown origin.
	fromData sources = 1 << iota
	// fromXMLMarkup is the result of toXML, or a literal with a tag.
	fromXMLMarkup
	// fromXMLEscape is the result of xmlEscape, or a literal with an entity.
	fromXMLEscape
	// fromJSONSyntax is the result of toJSON, or a literal with JSON syntax.
	fromJSONSyntax
	// fromJSONEscape is text that an expression has escaped for a JSON string by hand.
	fromJSONEscape
	// fromODataEscape is text whose single quotes an expression has doubled.
	fromODataEscape
	// fromURLEncode is the result of urlEncode.
	fromURLEncode
	// fromJoin is the result of join.
	fromJoin
	// fromSyntaxFragment is a literal that matches syntaxFragment.
	fromSyntaxFragment
	// fromUnescapedConcat is data that +, join or replace has combined with a fromSyntaxFragment literal.
	fromUnescapedConcat
	// fromRaw is the result of raw.
	fromRaw
)

func (s sources) has(other sources) bool { return s&other != 0 }

// DataOrigin returns the Origin of a value about which nothing is known.
func DataOrigin() Origin { return Origin{sources: fromData} }

// Or returns the Origin of a value that comes from either o or other.
func (o Origin) Or(other Origin) Origin {
	merged := Origin{sources: o.sources | other.sources}
	if o.document == other.document {
		merged.document = o.document
	}
	if o.fields == nil && other.fields == nil {
		return merged
	}
	merged.fields = map[string]Origin{}
	for _, fields := range []map[string]Origin{o.fields, other.fields} {
		for name := range fields {
			merged.fields[name] = o.field(name).Or(other.field(name))
		}
	}
	return merged
}

func (o Origin) field(name string) Origin {
	if field, ok := o.fields[name]; ok {
		return field
	}
	return Origin{sources: o.sources & fromData}
}

func newObjectOrigin(fields map[string]Origin) Origin {
	return Origin{sources: fromData, fields: fields}
}

var (
	xmlTag    = regexp.MustCompile(`<[/?!]?[\pL_\[]|/>`)
	xmlEntity = regexp.MustCompile(`&#?\w+;`)
	// syntaxFragment matches a piece of an XML tag, a JSON object or array, or an OData comparison or function call.
	syntaxFragment = regexp.MustCompile(`</\pL|<\pL[\w:.-]*(?:>|\s+[\w:.-]+=["'])|<!\[CDATA\[|` +
		`\{\s*"|^\["|"[\w@$.-]+"\s*:|\b(?:eq|ne|[gl][te]) '$|\b(?:contains|startswith|endswith)\([\w/]+,\s*'$`)
)

// classifyLiteral returns the sources of text that the flow's author wrote.
func classifyLiteral(literal string) (result sources) {
	if xmlTag.MatchString(literal) {
		result |= fromXMLMarkup
	}
	if xmlEntity.MatchString(literal) {
		result |= fromXMLEscape
	}
	if strings.ContainsAny(literal, `"{[`) || json.Valid([]byte(literal)) {
		result |= fromJSONSyntax
	}
	if syntaxFragment.MatchString(literal) {
		result |= fromSyntaxFragment
	}
	return result
}

// findTextOrigin returns the Origin of a text template. In XML or JSON, its data has been escaped.
func findTextOrigin(parts []Part) Origin {
	skeleton, _ := buildSkeleton(parts, SyntaxText)
	switch detectSyntax(skeleton) {
	case SyntaxXML:
		return Origin{sources: fromXMLMarkup, document: detectDocument(skeleton)}
	case SyntaxJSON:
		return Origin{sources: fromJSONSyntax, document: detectDocument(skeleton)}
	}
	var result Origin
	for _, part := range parts {
		if part.Expr != nil {
			result.sources |= part.Expr.origin.sources
		} else if len(parts) == 1 {
			result.sources = classifyLiteral(part.Literal)
		} else {
			// A digit or a bracket between expressions does not make text JSON.
			result.sources |= classifyLiteral(part.Literal) &^ fromJSONSyntax
		}
	}
	return result
}

// originFinder computes the Origin of a syntax tree.
type originFinder struct {
	steps     map[string]Step
	functions *Functions
	variables map[string]Origin
	// item is the Origin of # in the innermost loop.
	item Origin
}

func findOrigin(node ast.Node, env *Env) Origin {
	finder := originFinder{steps: env.Steps, functions: env.Functions}
	if env.enclosing != nil {
		// A parameter is data, even if it is named index or steps.
		finder.variables = map[string]Origin{}
		for _, name := range env.enclosing.params {
			finder.variables[name] = DataOrigin()
		}
	}
	return finder.find(node)
}

func (f originFinder) find(node ast.Node) Origin {
	switch n := node.(type) {
	case *ast.NilNode, *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode, *ast.UnaryNode:
		return Origin{}
	case *ast.StringNode:
		return Origin{sources: classifyLiteral(n.Value)}
	case *ast.IdentifierNode:
		return f.findName(n.Value)
	case *ast.PointerNode:
		if n.Name == "" {
			return f.item
		}
		return Origin{} // #index is a number, and reduce accounts for #acc.
	case *ast.ChainNode:
		return f.find(n.Node)
	case *ast.PredicateNode:
		return f.find(n.Node)
	case *ast.MemberNode:
		return f.findMember(n)
	case *ast.SliceNode:
		operand := f.find(n.Node)
		if operand.document == SyntaxJSON {
			operand.sources |= fromJSONEscape // toJSON(text)[1:-1] strips the quotes.
		}
		return Origin{sources: operand.sources, fields: operand.fields}
	case *ast.ConditionalNode:
		return f.find(n.Exp1).Or(f.find(n.Exp2))
	case *ast.BinaryNode:
		return f.findBinary(n)
	case *ast.VariableDeclaratorNode:
		variables := map[string]Origin{}
		maps.Copy(variables, f.variables)
		variables[n.Name] = f.find(n.Value)
		f.variables = variables
		return f.find(n.Expr)
	case *ast.ArrayNode:
		return f.findAll(n.Nodes)
	case *ast.MapNode:
		fields := map[string]Origin{}
		for _, node := range n.Pairs {
			pair := node.(*ast.PairNode)
			key, isFixed := pair.Key.(*ast.StringNode)
			if !isFixed {
				return DataOrigin() // A computed key can replace any other.
			}
			fields[key.Value] = f.find(pair.Value)
		}
		return newObjectOrigin(fields)
	case *ast.BuiltinNode:
		return f.findCall(n.Name, n.Arguments)
	case *ast.CallNode:
		if name, ok := n.Callee.(*ast.IdentifierNode); ok {
			return f.findCall(name.Value, n.Arguments)
		}
	}
	return DataOrigin()
}

func (f originFinder) findAll(nodes []ast.Node) (result Origin) {
	for _, node := range nodes {
		result = result.Or(f.find(node))
	}
	return result
}

func (f originFinder) findName(name string) Origin {
	if origin, ok := f.variables[name]; ok {
		return origin
	}
	switch name {
	case "props", "index", "null":
		return Origin{}
	case "steps":
		fields := map[string]Origin{}
		for id, step := range f.steps {
			if step.Origin != nil {
				fields[id] = *step.Origin
			}
		}
		return newObjectOrigin(fields)
	}
	return DataOrigin()
}

func (f originFinder) findMember(n *ast.MemberNode) Origin {
	parent := f.find(n.Node)
	switch property := n.Property.(type) {
	case *ast.StringNode:
		return parent.field(property.Value)
	case *ast.IntegerNode, *ast.UnaryNode:
		return parent
	}
	return Origin{sources: parent.sources} // A computed key can select any field.
}

func (f originFinder) findBinary(n *ast.BinaryNode) Origin {
	switch n.Operator {
	case "??":
		return f.find(n.Left).Or(f.find(n.Right))
	case "+":
		result := Origin{sources: markUnescapedData(f.find(n.Left).sources | f.find(n.Right).sources)}
		if left, ok := n.Left.(*ast.StringNode); ok && strings.HasPrefix(left.Value, "<?xml") {
			result.document = SyntaxXML
		}
		return result
	}
	return Origin{} // No other operator returns text.
}

// markUnescapedData returns the sources of text that is concatenated from parts.
func markUnescapedData(parts sources) sources {
	if parts.has(fromSyntaxFragment) && parts.has(fromData) && !parts.has(fromODataEscape|fromJSONEscape) {
		return parts | fromUnescapedConcat
	}
	return parts
}

// JoinsUnescapedData reports whether the value is XML, JSON or OData text that contains unescaped data.
func (o Origin) JoinsUnescapedData() bool { return o.sources.has(fromUnescapedConcat) }

func (f originFinder) findCall(name string, args []ast.Node) Origin {
	if function := f.functions.compile(name); function != nil {
		return function.body.Origin()
	}
	if len(args) == 0 {
		return Origin{} // These are now() and uuid().
	}
	switch name {
	case "toXML":
		return Origin{sources: fromXMLMarkup, document: SyntaxXML}
	case "toJSON", "toCanonicalJSON":
		return Origin{sources: fromJSONSyntax, document: SyntaxJSON}
	case "xmlEscape":
		return Origin{sources: fromXMLEscape}
	case "urlEncode":
		return Origin{sources: fromURLEncode}
	case "raw":
		return Origin{sources: fromRaw}
	case "fixed":
		return Origin{sources: fromJSONSyntax} // Its text is a JSON number.
	case "len", "count", "sum", "number", "int", "float", "round", "floor", "ceil", "abs", "formatDate":
		return Origin{}
	case "string", "required", "first", "last", "filter", "find", "findLast", "sort", "sortBy", "reverse", "uniq",
		"take", "flatten", "omitNulls":
		return f.find(args[0])
	case "trim", "trimPrefix", "trimSuffix", "upper", "lower":
		return Origin{sources: f.find(args[0]).sources}
	case "concat":
		return f.findAll(args)
	case "join":
		return Origin{sources: markUnescapedData(f.findAll(args).sources) | fromJoin}
	case "replace", "regexReplace":
		return f.findReplacement(args)
	case "map", "reduce":
		initial := f.findAll(args[2:])
		f.item = f.find(args[0])
		if name == "reduce" && len(args) == 2 {
			initial = f.item
		}
		return initial.Or(f.find(args[1]))
	}
	return DataOrigin()
}

// findReplacement recognizes escaping that is done with replace, so that it is not repeated.
func (f originFinder) findReplacement(args []ast.Node) Origin {
	if len(args) < 3 {
		return DataOrigin()
	}
	subject, inserted := f.find(args[0]).sources, f.find(args[2]).sources
	// Markup that replaces a part of the data, such as "<br>" for a line break, is not a template for it.
	result := subject | inserted | markUnescapedData(subject&fromSyntaxFragment|inserted&^fromSyntaxFragment)
	pattern, isFixedPattern := args[1].(*ast.StringNode)
	replacement, isFixedReplacement := args[2].(*ast.StringNode)
	switch {
	case !isFixedPattern || !isFixedReplacement:
	case pattern.Value == "'" && replacement.Value == "''" && len(args) == 3:
		result |= fromODataEscape
	case strings.HasPrefix(replacement.Value, `\`) && strings.ContainsAny(pattern.Value, "\"\n"):
		result |= fromJSONEscape
	}
	return Origin{sources: result}
}
