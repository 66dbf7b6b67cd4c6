package expression

import (
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"sluice/message"
)

var csvFunctions = map[string]*function{
	"toCSV": {
		params: sig(aList, anything, aSeparator, aBoolean), optional: 3, returns: text, cost: costDeep, impl: toCSV,
	},
	"fromCSV":     {params: sig(aData, aSeparator, anInteger), optional: 2, returns: list, impl: fromCSV},
	"fromCSVRows": {params: sig(aData, aSeparator, anInteger), optional: 2, returns: list, impl: fromCSVRows},
}

var aSeparator = &parameter{name: "a separator", types: text, convert: assertType[rune], parse: parseSeparator}

func parseSeparator(source string) (any, error) {
	separator, size := utf8.DecodeRuneInString(source)
	if size != len(source) || separator == utf8.RuneError || strings.ContainsRune("\"\r\n\x00", separator) {
		return nil, errors.New("the separator must be one character, and no quote or line break")
	}
	return separator, nil
}

func fromCSV(e *evaluation, a arguments) (any, error) { return e.readCSV(a, true) }

func fromCSVRows(e *evaluation, a arguments) (any, error) { return e.readCSV(a, false) }

// readCSV returns the rows of the first argument, except titles and empty rows.
func (e *evaluation) readCSV(a arguments, hasHeader bool) (any, error) {
	const sampleCost, rowCost = 20, 20
	if err := e.addCost(sampleCost + min(len(a.text(0)), maxSampleBytes)/2); err != nil {
		return nil, err
	}
	options := CSVOptions{Separator: optionalArgument(a, 1, rune(0)), HasHeader: hasHeader}
	if len(a) > 2 {
		options.SkipLines = new(a.integer(2))
	}
	text := decodeText(a.text(0))
	if message.UsesCarriageReturns(text) {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	input, err := newCSVInput(text, options)
	if err != nil {
		return nil, err
	}
	if err := e.addCost(2 * strings.Count(input.text, string(input.separator))); err != nil {
		return nil, err
	}
	rows := []any{}
	for row, err := range buildCSVRows(input.selectTable(readRecords(input.text, input.separator)), hasHeader) {
		if err == nil {
			err = e.addCost(rowCost + 2*len(row.cells))
		}
		if err != nil {
			return nil, err
		}
		rows = append(rows, row.value)
	}
	return rows, nil
}

// csvRow is a record with its message data.
type csvRow struct {
	csvRecord
	value any
}

// buildCSVRows yields each record of a table as an object if hasHeader is set, and otherwise as a list. It ends after
// the first error.
func buildCSVRows(table iter.Seq2[csvRecord, error], hasHeader bool) iter.Seq2[csvRow, error] {
	return func(yield func(csvRow, error) bool) {
		var header []string
		for record, err := range table {
			row := csvRow{csvRecord: record}
			switch {
			case err != nil:
			case !hasHeader:
				row.value = toAnySlice(record.cells)
			case header != nil:
				row.value, err = buildCSVRow(header, record)
			default:
				if header, err = parseCSVHeader(record); err == nil {
					continue
				}
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

func parseCSVHeader(record csvRecord) ([]string, error) {
	header := make([]string, len(record.cells))
	seen := map[string]bool{}
	for index, cell := range record.cells {
		name := strings.TrimSpace(cell)
		if seen[name] {
			return nil, fmt.Errorf("line %d: column %d of the header repeats an earlier name", record.line, index+1)
		}
		header[index] = name
		seen[name] = name != ""
	}
	return header, nil
}

func buildCSVRow(header []string, record csvRecord) (*message.Object, error) {
	if len(record.cells) != len(header) {
		noun := "fields"
		if len(record.cells) == 1 {
			noun = "field"
		}
		err := fmt.Errorf("line %d has %d %s, but the header has %d", record.line, len(record.cells), noun, len(header))
		if len(record.cells) > len(header) {
			err = skipHint.newError("%v; a value that contains the separator must be quoted", err)
		}
		return nil, err
	}
	row := message.NewRow(len(header))
	for index, name := range header {
		if name != "" {
			row.Set(name, record.cells[index])
		} else if !isBlank(record.cells[index]) {
			return nil, skipHint.newError("line %d has a value in column %d, which has no name in the header",
				record.line, index+1)
		}
	}
	return row, nil
}

func toCSV(e *evaluation, a arguments) (any, error) {
	columns, err := findCSVColumns(a)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	writer := csv.NewWriter(&out)
	writer.Comma = optionalArgument(a, 2, ',')
	escapesFormulas := optionalArgument(a, 3, true)
	writeRecord := func(cells []string) {
		for index, cell := range cells {
			if escapesFormulas && isFormula(cell) {
				cells[index] = "'" + cell
			}
		}
		_ = writer.Write(cells) // A Builder cannot fail, and the separator is valid.
	}
	if len(columns) > 0 {
		writeRecord(slices.Clone(columns))
	}
	for _, row := range a.list(0) {
		cells, err := formatCSVCells(row, columns)
		if err != nil {
			return nil, err
		}
		if err := e.addCost(len(cells)); err != nil {
			return nil, err
		}
		writeRecord(cells)
		if out.Len() > message.MaxSize {
			return nil, errTooLarge
		}
	}
	writer.Flush()
	return out.String(), nil
}

// signedNumber matches a lone sign, or a signed number with either kind of decimal and group separator.
var signedNumber = regexp.MustCompile(`^[+-](?:[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?%?)?\s*$`)

// isFormula reports whether a spreadsheet would evaluate cell. Some ignore leading white space, and some accept
// the full-width forms of the signs.
func isFormula(cell string) bool {
	cell = strings.TrimLeftFunc(cell, unicode.IsSpace)
	first, _ := utf8.DecodeRuneInString(cell)
	return strings.ContainsRune("=+-@＝＋－＠", first) && !signedNumber.MatchString(cell)
}

// findCSVColumns returns the columns that were given, or else every key of the rows, in order.
func findCSVColumns(a arguments) ([]string, error) {
	if len(a) > 1 && a[1] != nil {
		if _, ok := a[1].([]any); !ok {
			return nil, newTypeError("toCSV", "a list of column names", a[1])
		}
		return formatCSVCells(a[1], nil)
	}
	names := message.NewObject(0)
	for _, row := range a.list(0) {
		fields, _ := message.AsObject(row)
		for name := range fields.All() {
			names.Set(name, nil)
		}
	}
	return names.Keys(), nil
}

func formatCSVCells(row any, columns []string) (cells []string, err error) {
	values, ok := row.([]any)
	if fields, isObject := message.AsObject(row); isObject {
		for _, column := range columns {
			values = append(values, fields.Value(fields.FindKey(column)))
		}
	} else if !ok {
		return nil, newTypeError("toCSV", "every row to be an object or a list", row)
	}
	cells = make([]string, len(values))
	for i, value := range values {
		if value != nil {
			if cells[i], err = message.Text(value); err != nil {
				return nil, err
			}
		}
	}
	return cells, nil
}
