package message

import (
	"slices"
	"strings"
)

// This file converts parsed XML elements to message data.

const scalarTypes = StringType | NumberType | BooleanType

// decode returns the data of an element that is not a list wrapper.
func (e *xmlElement) decode(shape *Shape) any {
	if e.isNil {
		return nil
	}
	hasAttributes := slices.ContainsFunc(e.attributes, isDataAttribute)
	if len(e.children) == 0 {
		allowsScalar, allowsObject := shape.Allows(scalarTypes), shape.describesObject()
		if allowsScalar && !allowsObject || !hasAttributes && (allowsScalar || !allowsObject) {
			e.isUntyped = !allowsScalar
			return decodeScalar(e.text, shape)
		}
	}
	e.object = NewObject(len(e.attributes) + min(len(e.children), maxUnindexedFields))
	e.object.source = e
	if hasAttributes {
		e.decodeAttributes(shape)
	}
	e.decodeContent(shape)
	if shape != nil {
		// XML writes an empty list by repeating its element zero times.
		for _, names := range [...][]string{shape.Required, shape.OptionalLists} {
			for _, name := range names {
				if _, ok := e.object.Get(name); !ok && shape.Field(name).Allows(ArrayType) {
					e.object.Set(name, []any{})
				}
			}
		}
	}
	return e.object
}

// isDataAttribute is false for namespace declarations, and for xsi attributes other than xsi:type.
func isDataAttribute(attribute xmlAttribute) bool {
	_, isDeclaration := attribute.name.declaredPrefix()
	return !isDeclaration && (attribute.name.namespace != instanceNamespace || attribute.name.local == "type")
}

func (e *xmlElement) decodeAttributes(shape *Shape) {
	var attributes []*xmlAttribute
	var names []xmlName
	for index, attribute := range e.attributes {
		if isDataAttribute(attribute) {
			attributes = append(attributes, &e.attributes[index])
			names = append(names, attribute.name)
		}
	}
	for index, key := range chooseKeys(names, attributePrefix, shape) {
		attributes[index].key = key
		e.object.Set(key, decodeScalar(attributes[index].value, shape.Field(key)))
	}
}

// decodeContent adds the text and the children to e.object, each key at its first occurrence.
func (e *xmlElement) decodeContent(shape *Shape) {
	e.setChildKeys(shape)
	text := strings.TrimSpace(e.text)
	textStart := strings.Index(e.text, text)
	addText := func() {
		if text != "" {
			e.object.Set(textKey, decodeScalar(text, shape.Field(textKey)))
			text = ""
		}
	}
	if len(e.children) > maxUnindexedFields {
		e.childrenByKey = map[string][]*xmlElement{}
		for _, child := range e.children {
			e.childrenByKey[child.key] = append(e.childrenByKey[child.key], child)
		}
	}
	for _, child := range e.children {
		if child.textOffset > textStart {
			addText()
		}
		if _, isRepeat := e.object.Get(child.key); !isRepeat {
			e.object.Set(child.key, decodeField(e.findChildren(child.key), shape.Field(child.key)))
		}
	}
	addText()
}

func (e *xmlElement) setChildKeys(shape *Shape) {
	needsChoice := false
	for _, child := range e.children {
		child.key = child.name.local
		needsChoice = needsChoice || child.name.mayNeedPrefix(e.children[0].name)
	}
	if !needsChoice {
		return
	}
	names := make([]xmlName, len(e.children))
	for index, child := range e.children {
		names[index] = child.name
	}
	for index, key := range chooseKeys(names, "", shape) {
		e.children[index].key = key
	}
}

// findChildren returns the children that have the given key. e may be nil.
func (e *xmlElement) findChildren(key string) (found []*xmlElement) {
	if e == nil || e.object == nil {
		return nil
	}
	if e.childrenByKey != nil {
		return e.childrenByKey[key]
	}
	for index, child := range e.children {
		switch {
		case child.key != key:
		case found == nil:
			found = e.children[index : index+1 : index+1] // This saves an allocation for most fields.
		default:
			found = append(found, child)
		}
	}
	return found
}

// mayNeedPrefix is false for all of a set of siblings only if each can have its local name as its key.
func (n xmlName) mayNeedPrefix(firstSibling xmlName) bool {
	return n.prefix != "" || n.namespace != firstSibling.namespace
}

// chooseKeys returns the key of each name, starting with keyPrefix. That is its
// local name, unless the same local name occurs in another namespace or the
// shape has a field for the prefixed name.
func chooseKeys(names []xmlName, keyPrefix string, shape *Shape) []string {
	keys := make([]string, len(names))
	if !slices.ContainsFunc(names, func(name xmlName) bool { return name.mayNeedPrefix(names[0]) }) {
		for index, name := range names {
			keys[index] = keyPrefix + name.local
		}
		return keys
	}

	firstNamespaces, collisions := map[string]string{}, map[string]bool{}
	for _, name := range names {
		if namespace, ok := firstNamespaces[name.local]; !ok {
			firstNamespaces[name.local] = name.namespace
		} else if namespace != name.namespace {
			collisions[name.local] = true
		}
	}
	keysByName, usedKeys := map[xmlName]string{}, map[string]bool{}
	for index, name := range names {
		expanded := xmlName{local: name.local, namespace: name.namespace}
		key, ok := keysByName[expanded]
		if !ok {
			key = keyPrefix + name.String()
			if !collisions[name.local] && !shape.hasField(key) {
				key = keyPrefix + name.local
			}
			if usedKeys[key] { // Siblings can bind one prefix, or the default, to different namespaces.
				key = keyPrefix + "{" + name.namespace + "}" + name.local
			}
			keysByName[expanded], usedKeys[key] = key, true
		}
		keys[index] = key
	}
	return keys
}

// decodeField returns the value of the sibling elements that share a key.
func decodeField(elements []*xmlElement, shape *Shape) any {
	first := elements[0]
	if len(elements) == 1 && (first.isNil || !shape.Allows(ArrayType)) {
		return first.decode(shape)
	}
	itemShape := shape.Item()
	isWrapper := func(e *xmlElement) bool { return shape.Allows(ArrayType) && e.wrapsItems(itemShape) }
	// An element without content is an empty list, unless it is one of several items.
	emptyIsWrapper := shape.Allows(ArrayType) && (len(elements) == 1 || slices.ContainsFunc(elements, isWrapper))
	list := make([]any, 0, len(elements))
	for _, e := range elements {
		if isWrapper(e) || emptyIsWrapper && e.isEmptyWrapper(itemShape) {
			list = append(list, e.decodeChildren(itemShape)...)
		} else {
			list = append(list, e.decodeItem(itemShape))
		}
	}
	return list
}

// decodeChildren reads the element as a list wrapper.
func (e *xmlElement) decodeChildren(itemShape *Shape) []any {
	e.isWrapper = true
	list := make([]any, len(e.children))
	for index, child := range e.children {
		list[index] = child.decodeItem(itemShape)
	}
	return list
}

func (e *xmlElement) decodeItem(shape *Shape) any {
	e.isItem = true
	isList := shape.Allows(ArrayType) && !e.isNil && !e.hasText()
	if isList && (!shape.describesObject() || e.wrapsItems(shape.Items)) {
		return e.decodeChildren(shape.Items)
	}
	return e.decode(shape)
}

// wrapsItems reports whether an element of a list field is a wrapper around
// items, like <lines><line/></lines>, and not an item itself. The result
// depends on names and on the item's shape, never on the number of elements.
func (e *xmlElement) wrapsItems(item *Shape) bool {
	switch {
	case len(e.children) == 0 || e.hasText() || e.isNil:
		return false
	case item.describesObject():
	case item.Allows(ArrayType):
		return slices.ContainsFunc(e.children, func(child *xmlElement) bool {
			return child.wrapsItems(item.Items) || child.isEmptyWrapper(item.Items)
		})
	case item.Allows(scalarTypes):
		return true
	}

	hasChild := func(test func(*xmlElement) bool) bool { return slices.ContainsFunc(e.children, test) }
	switch {
	case e.hasElementOf(item):
		return false
	case hasChild(func(child *xmlElement) bool { return child.hasElementOf(item) || child.hasAttributeOf(item) }):
		return true
	case e.hasAttributeOf(item):
		return false
	case item.describesObject() && !item.Allows(scalarTypes) && hasChild((*xmlElement).isPlainText):
		return false
	}
	// The schema allows both interpretations, so the element names decide.
	childName := e.children[0].name.local
	hasOtherName := func(child *xmlElement) bool { return child.name.local != childName }
	return !hasChild(hasOtherName) && isCollectionName(e.name.local, childName)
}

func (e *xmlElement) isEmptyWrapper(item *Shape) bool {
	if len(e.children) > 0 || e.hasText() || e.isNil || e.hasAttributeOf(item) {
		return false
	}
	// Attributes are the item's data if the schema does not say what an item holds.
	isDescribed := item.Allows(scalarTypes|ArrayType) || item != nil && len(item.Fields) > 0
	return isDescribed || !slices.ContainsFunc(e.attributes, isDataAttribute) || isCollectionName(e.name.local, "")
}

func (e *xmlElement) isPlainText() bool {
	return e.hasText() && len(e.children) == 0 && !slices.ContainsFunc(e.attributes, isDataAttribute)
}

// hasElementOf reports whether the element's text, or one of its children, is a field of shape.
func (e *xmlElement) hasElementOf(shape *Shape) bool {
	return shape.hasField(textKey) && e.hasText() || slices.ContainsFunc(e.children, func(child *xmlElement) bool {
		if !shape.hasField(child.name.local) {
			return shape.hasField(child.name.String())
		}
		// In <lines><line><line>1</line></line></lines>, the outer <line> cannot be the number.
		field := shape.Field(child.name.local)
		return len(child.children) == 0 || !field.Allows(scalarTypes) || field.Allows(ObjectType|ArrayType)
	})
}

// hasAttributeOf reports whether one of the element's attributes is a field of shape.
func (e *xmlElement) hasAttributeOf(shape *Shape) bool {
	return slices.ContainsFunc(e.attributes, func(attribute xmlAttribute) bool {
		name := attribute.name
		return shape.hasField(attributePrefix+name.local) || shape.hasField(attributePrefix+name.String())
	})
}

// isCollectionName reports whether name follows a convention for lists: lines,
// lineList, ArrayOfLine, or itemName with a suffix.
func isCollectionName(name, itemName string) bool {
	name, itemName = strings.ToLower(name), strings.ToLower(itemName)
	isPlural := strings.HasSuffix(name, "s") && !strings.HasSuffix(name, "ss") && !strings.HasSuffix(name, "us")
	extendsItemName := itemName != "" && name != itemName && strings.HasPrefix(name, itemName)
	return isPlural || extendsItemName || strings.HasSuffix(name, "list") || strings.HasPrefix(name, "arrayof")
}

// decodeScalar gives text the type that the shape requires. Text that does not
// fit stays text, so that validation reports it.
func decodeScalar(text string, shape *Shape) any {
	if shape == nil || shape.Allows(StringType) {
		return text
	}
	trimmed := strings.TrimSpace(text)
	if trimmed == "" && shape.Allows(NullType) {
		return nil
	}
	if shape.Allows(NumberType) {
		if number, err := ParseNumber(trimmed); err == nil {
			return number
		}
	}
	if shape.Allows(BooleanType) {
		switch strings.ToLower(trimmed) {
		case "true", "1":
			return true
		case "false", "0":
			return false
		}
	}
	return text
}
