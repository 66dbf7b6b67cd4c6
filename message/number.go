package message

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/cockroachdb/apd/v3"
)

// A float64 in message data stands for the shortest decimal that rounds to it,
// so 0.1 is exactly one tenth.

// MaxDigits bounds the length of a number's text and the size of its exponent.
const MaxDigits = 400

const (
	// exactFloatDigits is the number of significant digits that a float64 always preserves.
	exactFloatDigits = 15
	// maxFloatDigits is the maximum number of significant digits in the shortest text of a float64.
	maxFloatDigits = 17
)

var (
	errNotNumber  = errors.New("not a number")
	errLongNumber = fmt.Errorf("a number has more than the limit of %d digits", MaxDigits)
)

// ParseNumber reads a decimal number and keeps its digits, so that 2500.00 is
// printed as 2500.00. A plus sign and leading zeros are accepted and dropped.
func ParseNumber(text string) (any, error) {
	if err := checkNumberLength(text); err != nil {
		return nil, err
	}
	if isJSONNumber(text) {
		return decodeNumber(text), nil
	}
	d, _, err := apd.NewFromString(text)
	if err != nil || d.Form != apd.Finite {
		return nil, errNotNumber
	}
	// Writing out an exponent or adding the zero in 0.5 makes the text longer.
	text = d.Text('f')
	if err := checkNumberLength(text); err != nil {
		return nil, err
	}
	return decodeNumber(text), nil
}

// isPlainDecimal reports whether text is a JSON number that has no sign and no exponent.
func isPlainDecimal(text string) bool {
	whole, fraction, hasPoint := strings.Cut(text, ".")
	return isDigits(whole) && (whole == "0" || whole[0] != '0') && (!hasPoint || isDigits(fraction))
}

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(char rune) bool { return char < '0' || char > '9' })
}

func isJSONNumber(text string) bool {
	if isPlainDecimal(text) {
		return true // The library's check takes several times as long.
	}
	value := jsontext.Value(text)
	return value.Kind() == '0' && strings.TrimSpace(text) == text && value.IsValid()
}

// checkNumberLength rejects a number that has more than MaxDigits digits when written out in full.
func checkNumberLength(text string) error {
	digitCount := len(text)
	if index := findExponent(text); index >= 0 {
		exponent, _ := strconv.Atoi(strings.TrimLeft(text[index+1:], "+-")) // Out of range gives the largest int.
		digitCount = index + min(exponent, MaxDigits)
	}
	if max(digitCount, len(text)) > MaxDigits {
		return errLongNumber
	}
	return nil
}

// findExponent returns the index of the e or E in a number, or -1.
func findExponent(text string) int {
	for index := range len(text) {
		if text[index] == 'e' || text[index] == 'E' {
			return index
		}
	}
	return -1
}

// decodeNumber converts a valid JSON number to the narrowest type that prints as text again.
func decodeNumber(text string) any {
	if number, ok := decodeShortNumber(text); ok {
		return number
	}
	hasTrailingZero := strings.HasSuffix(text, "0") && strings.Contains(text, ".")
	if hasTrailingZero || text == "-0" || findExponent(text) >= 0 {
		return json.Number(text)
	}
	return narrowNumber(text)
}

// decodeShortNumber is decodeNumber, in one pass, for the usual number: it has few digits, no sign, no exponent and no
// trailing zero in its fraction.
func decodeShortNumber(text string) (any, bool) {
	if len(text) > exactFloatDigits {
		return nil, false
	}
	var coefficient int64
	places := 0
	for index := range len(text) {
		switch char := text[index]; {
		case '0' <= char && char <= '9':
			coefficient = 10*coefficient + int64(char-'0')
		case char == '.' && text[len(text)-1] != '0':
			places = len(text) - index - 1
		default:
			return nil, false
		}
	}
	return FromScaledInteger(coefficient, int32(places))
}

// narrowNumber converts a valid JSON number to the narrowest type that holds its exact value.
func narrowNumber(text string) any {
	hasPoint, hasExponent := false, false
	for i := range len(text) {
		hasPoint = hasPoint || text[i] == '.'
		hasExponent = hasExponent || text[i]|0x20 == 'e'
	}
	if !hasPoint && !hasExponent {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n
		}
		return json.Number(text)
	}
	f, err := strconv.ParseFloat(text, 64)
	if f == 0 {
		f = 0 // This replaces a negative zero.
	}
	isShort := !hasExponent && len(text) <= exactFloatDigits+1
	if err == nil && (isShort || CompareNumbers(f, json.Number(text)) == 0) {
		return f
	}
	return json.Number(text)
}

// IsNumber reports whether v is one of the three types that hold a number.
func IsNumber(v any) bool {
	switch v.(type) {
	case int64, float64, json.Number:
		return true
	}
	return false
}

// ToInt64 returns v as an int64 if it is a whole number that fits one.
func ToInt64(v any) (int64, bool) {
	switch x := v.(type) {
	case int64:
		return x, true
	case float64, json.Number:
		var d apd.Decimal
		n, err := ToDecimal(&d, x).Int64()
		return n, err == nil
	}
	return 0, false
}

// ToDecimal sets d to the exact value of a number and returns it.
func ToDecimal(d *apd.Decimal, v any) *apd.Decimal {
	switch x := v.(type) {
	case int64:
		d.SetInt64(x)
	case float64:
		if coefficient, places, ok := ToScaledInteger(v); ok {
			return d.SetFinite(coefficient, -places)
		}
		return setShortestDecimal(d, x)
	case json.Number:
		_, _, _ = d.SetString(string(x)) // The text was validated when it was parsed.
	}
	return d
}

// ToScaledInteger returns v as coefficient divided by 10 to the power of places. It reports false unless v is an
// int64, or a float64 with at most 15 digits and 8 decimal places.
func ToScaledInteger(v any) (coefficient int64, places int32, ok bool) {
	switch x := v.(type) {
	case int64:
		return x, 0, true
	case float64:
		// Most numbers have few decimal places, and searching for their count is much cheaper than formatting.
		for scale := 1.0; places <= 8 && math.Abs(x*scale) < 1e15; scale *= 10 {
			if scaled := math.Round(x * scale); scaled/scale == x {
				return int64(scaled), places, true
			}
			places++
		}
	}
	return 0, 0, false
}

// FromScaledInteger is FromDecimal for coefficient divided by 10 to the power of places. It reports false for a
// fraction that a float64 might not hold exactly.
func FromScaledInteger(coefficient int64, places int32) (any, bool) {
	for places > 0 && coefficient%10 == 0 {
		coefficient /= 10
		places--
	}
	switch {
	case places == 0:
		return coefficient, true
	case places < 0 || places > 22 || coefficient <= -1e15 || coefficient >= 1e15:
		return nil, false
	}
	// Both operands are exact in a float64, so the quotient is correctly rounded.
	return float64(coefficient) / math.Pow10(int(places)), true
}

// setShortestDecimal sets d to the shortest decimal that rounds to f, which must be finite. Unlike d.SetFloat64, it
// does not allocate.
func setShortestDecimal(d *apd.Decimal, f float64) *apd.Decimal {
	text := strconv.AppendFloat(make([]byte, 0, 32), math.Abs(f), 'e', -1, 64) // An example is 1.25e+02.
	digits, exponentText, _ := bytes.Cut(text, []byte("e"))
	exponent, _ := strconv.Atoi(string(exponentText))
	coefficient := int64(digits[0] - '0')
	for _, digit := range digits[min(len("1."), len(digits)):] {
		coefficient = 10*coefficient + int64(digit-'0')
		exponent--
	}
	d.SetFinite(coefficient, int32(exponent))
	d.Negative = f < 0
	return d
}

// FromDecimal returns the narrowest type that holds d exactly.
func FromDecimal(d *apd.Decimal) (any, error) {
	var reduced apd.Decimal
	reduced.Reduce(d)
	digits, exponent := reduced.NumDigits(), int64(reduced.Exponent)
	if max(digits+exponent, digits, -exponent)+int64(len("-0.")) > MaxDigits {
		return nil, errLongNumber
	}
	if exponent < 0 && digits <= exactFloatDigits {
		if number, ok := FromScaledInteger(int64(reduced.Sign())*reduced.Coeff.Int64(), -reduced.Exponent); ok {
			return number, nil
		}
	}
	if exponent < 0 && digits > maxFloatDigits {
		return json.Number(reduced.Text('f')), nil
	}
	return narrowNumber(reduced.Text('f')), nil
}

// CompareNumbers orders two numbers by their exact values.
func CompareNumbers(a, b any) int {
	if x, ok := a.(int64); ok {
		if y, ok := b.(int64); ok {
			return cmp.Compare(x, y)
		}
	}
	if x, ok := ToExactFloat(a); ok {
		if y, ok := ToExactFloat(b); ok {
			return cmp.Compare(x, y)
		}
	}
	var x, y apd.Decimal
	return ToDecimal(&x, a).Cmp(ToDecimal(&y, b))
}

// ToExactFloat returns v as a float64, if it is a number that orders the same way as one.
func ToExactFloat(v any) (float64, bool) {
	if n, ok := v.(int64); ok {
		return float64(n), -1e15 < n && n < 1e15
	}
	f, ok := v.(float64)
	return f, ok
}

// ReduceNumber returns a number in the form that arithmetic gives it, without
// trailing zeros or an exponent, so that equal numbers print the same. It
// returns any other value unchanged.
func ReduceNumber(v any) any {
	number, ok := v.(json.Number)
	if !ok {
		return v
	}
	var d apd.Decimal
	d.Reduce(ToDecimal(&d, number))
	return narrowNumber(d.Text('f'))
}
