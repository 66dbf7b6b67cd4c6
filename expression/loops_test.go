package expression_test

import (
	"strings"
	"testing"
)

func TestErrorInALoopNamesItsItem(t *testing.T) {
	const body = `{"rows": ["1", "2", "x", "4"], "groups": [["1"], ["2", "3", "4", "x"]]}`
	for source, expectedSuffix := range map[string]string{
		`map(body.rows, number(#))`:                     "(at item 2)",
		`sum(body.rows, number(#))`:                     "(at item 2)",
		`filter(body.rows, number(#) > 1)`:              "(at item 2)",
		`sortBy(body.rows, number(#))`:                  "(at item 2)",
		`findLast(body.rows, number(#) == 1)`:           "(at item 2)",
		`reduce(body.rows, #acc + number(#), 0)`:        "(at item 2)",
		`map(body.groups, map(#, number(#)))`:           "(at item 1, in its item 3)",
		`len(map(body.rows, #)) + number(body.rows[2])`: "-1.5",
	} {
		_, err := evaluate(wrapExpression(source), body)
		if err == nil || !strings.HasSuffix(err.Error(), expectedSuffix) {
			t.Errorf("%s: got %v, expected the suffix %q", source, err, expectedSuffix)
		}
	}
}
