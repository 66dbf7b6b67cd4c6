package message

// RepeatedElementHint is the fix for an XML element that is a list only in the documents where it repeats.
const RepeatedElementHint = "if the element can repeat, declare it as an array in bodySchema, or write flatten([...])"

// DescribeNonList is TypeName for a value that should have been a list.
func DescribeNonList(value any) string {
	if object, _ := value.(*Object); object.IsChildElement() {
		return "a single XML element; " + RepeatedElementHint
	}
	return TypeName(value)
}

// IsChildElement reports whether the object was read or derived from an XML
// element other than the root. Such an element may repeat in another document.
func (o *Object) IsChildElement() bool {
	return o != nil && o.source != nil && !o.source.isRoot()
}

// IsUntypedElementText reports whether the value of key is the text of a single XML element whose type no schema gave.
// Had the element been repeated, the value would be a list.
func (o *Object) IsUntypedElementText(key string) bool {
	text, _ := o.Value(key).(string)
	if text == "" {
		return false
	}
	elements := o.source.findChildren(key)
	return len(elements) == 1 && elements[0].isUntyped && elements[0].text == text
}
