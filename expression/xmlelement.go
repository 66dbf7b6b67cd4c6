package expression

import (
	"errors"
	"fmt"

	"github.com/expr-lang/expr/ast"

	"sluice/message"
)

// Without a schema, an XML element that occurs once is read as an object or as text, and one that repeats as a list.
// This file makes the list operations that also accept an object or text fail on a single element, so that they cannot
// return a wrong result for the one message in which a list has one item.

var (
	errLengthOfXMLElement = errors.New("len got a single XML element, not a list; " + message.RepeatedElementHint +
		"; to count its fields, use len(keys(...))")
	errIndexOfXMLElement = errors.New("got a single XML element, not a list; " + message.RepeatedElementHint)
)

// markListArgument notes the argument of a call that is ambiguous if it selects the text of a single XML element. Text
// does not record its origin, so the selector has to check it.
func (c *compiler) markListArgument(name string, call ast.Node, args []ast.Node) {
	switch {
	case name == "len" && call != c.comparedWithZero:
		c.markListOperand(args[0], "; to count its characters, use len(string(...))")
	case name == "get" && !isTextLiteral(args[1]):
		c.markListOperand(args[0], "")
	}
}

func (c *compiler) markListOperand(node ast.Node, textHint string) {
	switch node := node.(type) {
	case *ast.ChainNode:
		c.markListOperand(node.Node, textHint)
	case *ast.BinaryNode:
		if node.Operator == "??" && !isTextLiteral(node.Right) {
			c.markListOperand(node.Left, textHint)
		}
	case *ast.MemberNode:
		if c.singleElementErrors == nil {
			c.singleElementErrors = map[*ast.MemberNode]error{}
		}
		c.singleElementErrors[node] = fmt.Errorf("%s is a single XML element, not a list; %s%s",
			node, message.RepeatedElementHint, textHint)
	}
}

// markComparisonWithZero notes the left side of a test such as len(x) > 0, whose result is the same for a list of one
// element and for that element's text.
func (c *compiler) markComparisonWithZero(n *ast.BinaryNode) {
	right, isInteger := n.Right.(*ast.IntegerNode)
	if isInteger && right.Value == 0 && (n.Operator == ">" || n.Operator == "==" || n.Operator == "!=") {
		c.comparedWithZero = n.Left
	}
}

func isTextLiteral(node ast.Node) bool {
	_, ok := node.(*ast.StringNode)
	return ok
}

// isIndexOfXMLElement reports whether key indexes a single element as a list. No XML name is a number.
func isIndexOfXMLElement(parent *message.Object, key any) bool {
	return parent.IsChildElement() && message.IsNumber(key)
}
