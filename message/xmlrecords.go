package message

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
)

// ReadXMLRecords yields the elements that path leads to, each read as ParseXML reads an item of a list. The path has
// the names of elements below the root. If it is empty, the records are the root's children, which must all have one
// name. The sequence ends after the first error.
func ReadXMLRecords(text io.Reader, path []string, shape *Shape, maxRecordSize int) iter.Seq2[Record, error] {
	return newRecordSequence(func(emit func(Record) error) error {
		buffer := NewRecordBuffer(newDeclaredEncodingReader(text), maxRecordSize)
		parser := newXMLParser(xmlTokenizer{source: buffer, readBuffer: make([]byte, xmlWindowSize)})
		reader := xmlRecordReader{parser: parser, buffer: buffer, path: path, shape: shape, emit: emit}
		return reader.readDocument()
	})
}

// xmlWindowSize is the size of each read. A record that is kept also keeps the windows that its text is sliced from.
const xmlWindowSize = 4 << 10

type xmlRecordReader struct {
	parser *xmlParser
	buffer *RecordBuffer
	path   []string
	shape  *Shape
	emit   func(Record) error

	// record is the open element that is a record, or nil.
	record *xmlElement
	// matchedDepth is the number of open elements, from the root down, that lead to the records.
	matchedDepth int
	// firstName is the name of the first record.
	firstName string
	// hasParent is set once an element has been seen that may contain records.
	hasParent bool
	// lastOtherName and repeatedOtherName describe the children of such an element that are not records.
	lastOtherName, repeatedOtherName string
}

func (r *xmlRecordReader) readDocument() error {
	for {
		err := r.parser.parseToken()
		if readErr := r.buffer.findReadError(err); readErr != nil {
			return readErr
		}
		if errors.Is(err, io.EOF) {
			return r.checkPathFound()
		}
		if err == nil && r.parser.token.kind == xmlStartTag && r.record == nil {
			err = r.matchElement(r.parser.current)
		}
		if err != nil {
			return r.parser.newSyntaxError(err)
		}
		if r.record != nil && r.parser.current == r.record.parent {
			if err := r.emitRecord(); err != nil {
				return err
			}
		}
		if r.record == nil {
			r.discardContent()
		}
	}
}

// matchElement decides whether an element that has just been opened is a record, or leads to records.
func (r *xmlRecordReader) matchElement(element *xmlElement) error {
	depth, recordDepth := r.parser.scope.depth(), max(len(r.path), 1)+1
	if depth == 1 && element.index > 0 {
		return errors.New("expected one root element, but a second one starts here")
	}
	if depth != r.matchedDepth+1 {
		return nil
	}
	name := element.name.local
	isMatch := depth == 1 || len(r.path) == 0 || r.path[depth-2] == name || r.path[depth-2] == element.name.String()
	switch {
	case depth < recordDepth && isMatch:
		r.matchedDepth = depth
		r.hasParent = r.hasParent || depth == recordDepth-1
	case depth < recordDepth:
	case !isMatch:
		if name == r.lastOtherName {
			r.repeatedOtherName = name
		}
		r.lastOtherName = name
	case r.firstName != "" && r.firstName != name:
		return fmt.Errorf("the root has both <%s> and <%s> elements; give the path of the right ones as records",
			r.firstName, name)
	default:
		r.record, r.firstName = element, name
	}
	return nil
}

func (r *xmlRecordReader) emitRecord() error {
	line := r.buffer.line
	source, err := r.buffer.Cut(r.parser.offset())
	if err != nil {
		return err
	}
	value := r.record.decodeItem(r.shape)
	r.record = nil
	return r.emit(NewRecord(value, source, line))
}

// discardContent drops what has been read outside a record. The open elements stay, for their namespaces.
func (r *xmlRecordReader) discardContent() {
	parser := r.parser
	r.buffer.discard(parser.offset())
	r.matchedDepth = min(r.matchedDepth, parser.scope.depth())
	parser.valueCount = 0
	if parser.current != parser.document {
		parser.discardContent()
	}
}

// checkPathFound distinguishes a path that is wrong from a document that has no records.
func (r *xmlRecordReader) checkPathFound() error {
	switch {
	case r.firstName != "":
	case !r.hasParent:
		return fmt.Errorf("the root contains no element %s", strings.Join(r.path[:len(r.path)-1], "."))
	case r.repeatedOtherName != "":
		return fmt.Errorf("no element matches records, %s, but there are several <%s> elements at that position",
			strings.Join(r.path, "."), r.repeatedOtherName)
	}
	return nil
}
