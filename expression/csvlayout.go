package expression

import (
	"regexp"
	"slices"
	"strings"
)

// The separator and the header are found from a sample at the start of the text.
const (
	maxSampleBytes   = 64 << 10
	maxSampleRecords = 50
)

// readSample returns the first records, up to any error.
func readSample(text string, separator rune) (sample []csvRecord) {
	if len(text) > maxSampleBytes {
		text = text[:maxSampleBytes]
		if end := strings.LastIndexByte(text, '\n'); end > 0 {
			text = text[:end]
		}
	}
	for record, err := range readRecords(text, separator) {
		if err != nil || len(sample) == maxSampleRecords {
			break
		}
		sample = append(sample, record)
	}
	return sample
}

// separatorFit ranks how consistently a separator splits a sample into a table. A higher value is better.
type separatorFit uint8

const (
	fitsNothing separatorFit = iota
	// fitsLaterRows gives a table under rows that may or may not be titles.
	fitsLaterRows
	// fitsFirstRow splits the first row, but the rows differ in length.
	fitsFirstRow
	// fitsWithBareQuotes gives a table, in which a quote may show that another separator is meant.
	fitsWithBareQuotes
	fitsUnderTitles
	fitsAllRows
)

func measureFit(sample []csvRecord, hasHeader bool) separatorFit {
	start := slices.IndexFunc(sample, func(record csvRecord) bool { return len(record.cells) > 1 })
	if start < 0 {
		return fitsNothing
	}
	titleCount := start
	if hasHeader {
		titleCount, _ = countTitles(sample)
		start = max(start, titleCount)
	}
	table := sample[start:]
	isTable := (start == 0 || len(table) > 1) && !slices.ContainsFunc(table, func(record csvRecord) bool {
		return len(record.cells) == 1 || hasHeader && len(record.cells) != len(table[0].cells)
	})
	switch {
	case !isTable && start == 0 && (hasHeader || len(sample[0].cells) > 2):
		return fitsFirstRow
	case !isTable:
		return fitsNothing
	case start > titleCount:
		return fitsLaterRows
	case slices.ContainsFunc(table, hasUnbalancedQuote):
		return fitsWithBareQuotes
	case start > 0:
		return fitsUnderTitles
	}
	return fitsAllRows
}

func hasUnbalancedQuote(record csvRecord) bool {
	return slices.ContainsFunc(record.cells, func(cell string) bool {
		return strings.Count(cell, `"`)%2 == 1 && !strings.Contains(record.source, `""`)
	})
}

// chooseSeparator returns the separator of text. The parameter given is the separator argument, or 0 if omitted.
func chooseSeparator(text string, given rune, hasHeader bool) (rune, error) {
	if given != 0 && measureFit(readSample(text, given), hasHeader) >= fitsFirstRow {
		return given, nil
	}
	best, bestFit, tied := ',', fitsNothing, rune(0)
	for _, candidate := range ",;\t|" {
		if !strings.ContainsRune(text[:min(len(text), maxSampleBytes)], candidate) {
			continue
		}
		if fit := measureFit(readSample(text, candidate), hasHeader); fit > bestFit {
			best, bestFit, tied = candidate, fit, 0
		} else if fit == bestFit && fit >= fitsWithBareQuotes && candidate != '|' {
			tied = candidate
		}
	}
	switch {
	case given == 0 && tied != 0:
		return 0, giveSeparatorHint.newError("the separator could be %q or %q", best, tied)
	case given == 0:
		return best, nil
	// Without a header, one column of values such as 1,5 is not evidence of a comma separator.
	case best != given && bestFit >= fitsWithBareQuotes && (hasHeader || best != ','):
		return 0, correctSeparatorHint.newError("the separator is given as %q, but the text is separated by %q",
			given, best)
	}
	return given, nil
}

// countTitles returns the number of records above the header. It returns zero unless the evidence is clear; a
// title that is then taken for the header has too few names, which fails later.
func countTitles(sample []csvRecord) (int, error) {
	header, width := 0, 0
	for index, record := range sample {
		if count := record.countValues(); count > width {
			header, width = index, count
		}
	}
	if header == 0 {
		if isAmbiguousTitle(sample) {
			return 0, titleHint.newError("line %d could be the header or a title", sample[0].line)
		}
		return 0, nil
	}
	areTitlesShort := !slices.ContainsFunc(sample[:header], func(record csvRecord) bool {
		return record.countValues() > max(1, width/2)
	})
	table := sample[header:]
	// Any two of these three indicators suffice.
	followsGap, hasNumbers := table[0].followsEmptyRow, hasNumericColumn(table)
	if hasOnlyNames(table[0]) && (areTitlesShort && (followsGap || hasNumbers) || followsGap && hasNumbers) {
		return header, nil
	}
	return 0, nil
}

// isAmbiguousTitle reports whether the first record, although it is as wide as the table, may be a title such as
// "Orders, January" or "Exported,2030-01-31".
func isAmbiguousTitle(sample []csvRecord) bool {
	if len(sample) < 3 || len(sample[0].cells) < 2 || !hasOnlyNames(sample[1]) {
		return false
	}
	table := sample[1:]
	isProse := strings.Contains(sample[0].source, ", ") && !strings.Contains(table[0].source, ", ")
	if isProse || !hasOnlyNames(sample[0]) {
		return table[0].followsEmptyRow || hasNumericColumn(table)
	}
	// The first record is a plausible header, so the second must differ from the rows below it.
	if table[0].countValues() < len(table[0].cells) {
		return false
	}
	hasOnlyGap := table[0].followsEmptyRow &&
		!slices.ContainsFunc(table[1:], func(record csvRecord) bool { return record.followsEmptyRow })
	return hasOnlyGap || namesNumericColumns(table)
}

var (
	columnName = regexp.MustCompile(`^_*\pL[^,;|]*$`)
	// missingValue matches the words that people write for a number that they do not have.
	missingValue = regexp.MustCompile(`(?i)^(?:n\.?/?a\.?|nan|nil|null|none|unknown|tb[acd])$`)
)

// namesNumericColumns reports whether table has columns of numbers, and its first record has a name above each.
func namesNumericColumns(table []csvRecord) (hasNames bool) {
	for column, cell := range table[0].cells {
		if isNumericColumn(table[1:], column) {
			if hasNames = columnName.MatchString(cell) && !missingValue.MatchString(cell); !hasNames {
				return false
			}
		}
	}
	return hasNames
}

// numericCell matches a number, an amount, a date or a time.
var numericCell = regexp.MustCompile(`^\PL*\d(?:\PL|[TZ]|[eE]\PL)*$`)

// hasOnlyNames reports whether a record could be a header.
func hasOnlyNames(record csvRecord) bool {
	return !slices.ContainsFunc(record.cells, numericCell.MatchString)
}

// hasNumericColumn reports whether some column has only numbers below the first record.
func hasNumericColumn(table []csvRecord) bool {
	for column := range table[0].cells {
		if isNumericColumn(table[1:], column) {
			return true
		}
	}
	return false
}

// isNumericColumn reports whether a column of records has a number, and nothing else but blanks.
func isNumericColumn(records []csvRecord, column int) (isNumeric bool) {
	for _, record := range records {
		if column >= len(record.cells) || isBlank(record.cells[column]) {
			continue
		}
		if isNumeric = numericCell.MatchString(record.cells[column]); !isNumeric {
			return false
		}
	}
	return isNumeric
}

// hasUnitsRow reports whether the row under the header is incomplete, has no number, and has text only in columns
// whose other values are numbers.
func hasUnitsRow(table []csvRecord) bool {
	if len(table) < 4 || !hasOnlyNames(table[1]) || table[1].countValues() == len(table[0].cells) {
		return false
	}
	for column, cell := range table[1].cells {
		if !isBlank(cell) && !isNumericColumn(table[2:], column) {
			return false
		}
	}
	return true
}

var totalLabel = regexp.MustCompile(`(?i)^(?:(?:grand )?totals?|summe|gesamt|totaal|totale):?$`)

// isTotalRow reports whether a record has the label Total, then numbers, and nothing else.
func isTotalRow(record csvRecord) bool {
	values := slices.DeleteFunc(slices.Clone(record.cells), isBlank)
	isText := func(cell string) bool { return !numericCell.MatchString(cell) }
	return len(values) > 1 && totalLabel.MatchString(values[0]) && !slices.ContainsFunc(values[1:], isText)
}
