package expression_test

import "testing"

func TestFromCSVReadsOrNamesTheCause(t *testing.T) {
	const rows = `[{"sku":"a","qty":"1"},{"sku":"b","qty":"2"}]`
	for _, test := range [][2]string{
		{"sep=;\r\nsku;qty\r\na;1\r\nb;2\r\n", rows},
		{"\xef\xbb\xbf\"SEP=|\"\nsku|qty\na|1\nb|2", rows},
		{"sep=\t\nsku\tqty\na\t1\nb\t2", rows},
		{"sep=;\nsku;qty\na;1;x", "error: line 3 has 3 fields"},

		{"sku,qty\ra,1\rb,2\r", rows},
		{"sku,qty\r\r\na,1\r\r\nb,2\r\r\n", rows},
		{"\"s\nku\",qty\r\"a\nb\",1\r", `[{"s\nku":"a\nb","qty":"1"}]`},

		{"sku;qty\na;1\nb;2", rows},
		{"\"sku\"\t\"qty\"\na\t1\nb\t2", rows},
		{"sku;price\na;1,5\nb;2,5", `[{"sku":"a","price":"1,5"},{"sku":"b","price":"2,5"}]`},
		{"sku,tags\na,x;y\nb,1;2", `[{"sku":"a","tags":"x;y"},{"sku":"b","tags":"1;2"}]`},
		{"sku,\"a;b\"\n1,\"2;3\"", `[{"sku":"1","a;b":"2;3"}]`},
		{"to\na;b\nc", `[{"to":"a;b"},{"to":"c"}]`},
		{"sku;price, net\na;1,5", `error: the separator could be ',' or ';'`},
		{"sku;qty\na;1;x\nb;2", "error: line 2 has 3 fields"},

		{"Orders\nsku,qty\na,1\nb,2", rows},
		{"Orders;\nJanuary 2030;\n;\nsku;qty\na;1\nb;2", rows},
		{"Orders, January\n\nsku;qty\na;1\nb;2", rows},
		{"People\n\nfirst,last\nJo,Doe", `[{"first":"Jo","last":"Doe"}]`},
		{"Exported,2030-01-31\n\na,b,c\n1,2,3", `[{"a":"1","b":"2","c":"3"}]`},
		{"sku,qty\n\na,1\n\nb,2", rows},
		{"name\nSmith, John\nDoe, Jane", "error: title rows"},
		{"sku,\na,1\nb,2", "error: no name in the header"},
		{"Orders, January\nsku,qty\na,1", "error: line 1 could be the header or a title"},
		{"Exported,2030-01-31\n\nsku,qty\na,1", "error: line 1 could be the header or a title"},
		{"Orders,January\nsku,qty\na,1\nb,2", "error: line 1 could be the header or a title"},
		{"Report;Orders;Draft\r\nsku;qty;day\r\na;1;2030-01-31", "error: line 1 could be the header or a title"},
		{"People,Sales\n\nfirst,last\nJo,Doe\nAl,Roe", "error: line 1 could be the header or a title"},
		{"People,Sales\n,\nfirst,last\nJo,Doe", "error: line 1 could be the header or a title"},
		{"first,last\n\nJo,Doe\n\nAl,Roe", `[{"first":"Jo","last":"Doe"},{"first":"Al","last":"Roe"}]`},
		{"sku,qty\na,N/A\nb,2", `[{"sku":"a","qty":"N/A"},{"sku":"b","qty":"2"}]`},
		{"sku,qty\na,-\nb,2", `[{"sku":"a","qty":"-"},{"sku":"b","qty":"2"}]`},
		{"sku,qty\na,\nb,2", `[{"sku":"a","qty":""},{"sku":"b","qty":"2"}]`},
		{"sku,size\na,XL\nb,42\nc,M", `[{"sku":"a","size":"XL"},{"sku":"b","size":"42"},{"sku":"c","size":"M"}]`},

		{"sku , qty\n a , 1 \nb,2", rows},
		{"sku,qty\n\" a \",1", `[{"sku":" a ","qty":"1"}]`},
		{"sku,qty\na,1\nb,2\nTotal,3", "error: line 4 looks like a row of totals"},
		{"sku,qty\n,kg\na,1\nb,2", "error: line 2 looks like a row of units"},

		{
			"name,qty\n27\" monitor,1\n24\" monitor,2",
			`[{"name":"27\" monitor","qty":"1"},{"name":"24\" monitor","qty":"2"}]`,
		},
		{"a;b\n27\";\"x;\"\"y\"\"\nz\"", `[{"a":"27\"","b":"x;\"y\"\nz"}]`},
		{"a,b\n1,\"x\n2,y", "error: line 2, column 2 starts with a quote that is never closed"},
		{"a,b\n1,\"x\n2,\"y\"", "error: line 2, column 2 has text after its closing quote"},
		{"a,b\n\"Big\" monitor,1", "error: line 2, column 1 has text after its closing quote"},
	} {
		assertResults(t, test[0], [][2]string{{"fromCSV(bytes)", test[1]}})
		assertStreamResult(t, test[0], test[1])
	}
}

func TestCSVArgumentsResolveAmbiguity(t *testing.T) {
	assertResults(t, "{}", [][2]string{
		{`fromCSV("a;b, c\n1;2,5", ";")`, `[{"a":"1","b, c":"2,5"}]`},
		{`fromCSV("People\nfirst,last\nJo,Doe", ",", 1)`, `[{"first":"Jo","last":"Doe"}]`},
		{`len(fromCSV("sku,qty\n,kg\na,1\nb,2\nTotal,3", ",", 0))`, `4`},
		{`fromCSV("sep=,\na,b\n1,2", ";")`, `[{"a":"1","b":"2"}]`},
		{`fromCSV("price\n1,5\n2,5", ";")`, `[{"price":"1,5"},{"price":"2,5"}]`},
		{`fromCSV("a\tb\n1\t2", ";")`, `error: the text is separated by '\t'`},
		{`fromCSV("a,b\n1,2", ";")`, `error: the text is separated by ','`},
		{`fromCSVRows("sep=;\na;1")`, `[["a","1"]]`},
		{`fromCSVRows("H;1\nL;a;1,5")`, `[["H","1"],["L","a","1,5"]]`},
		{`fromCSVRows("a;1,5\nb;2,5")`, "error: the separator could be"},
		{`fromCSVRows("1,5\n2,5", ";")`, `[["1,5"],["2,5"]]`},
	})
}

func TestToCSVKeepsTextFromBecomingAFormula(t *testing.T) {
	assertResults(t, "{}", [][2]string{
		{`toCSV([["=SUM(A1)", "+A1", "-2+3", "@cmd", "\t=1", "a=b"]])`, `"'=SUM(A1),'+A1,'-2+3,'@cmd,'\t=1,a=b\n"`},
		{
			`toCSV([[-5, -1.5, "-5", "-1.234,50", "+49301234", "-1e3", "-", ""]], nil, ";")`,
			`"-5;-1.5;-5;-1.234,50;+49301234;-1e3;-;\n"`,
		},
		{`toCSV([{"=a": 1, b: 2}])`, `"'=a,b\n1,2\n"`},
		{`toCSV([["=1"]], nil, ",", false)`, `"=1\n"`},
	})
}

func TestCSVColumnsAreFoundInAnyLetterCase(t *testing.T) {
	const rows = `let row = fromCSV("SKU,Größe,id,ID\na,2,3,4")[0]; `
	for source, expected := range map[string]string{
		`row`:                                              `{"SKU":"a","Größe":"2","id":"3","ID":"4"}`,
		`[row.sku, row["GRÖßE"], row.other]`:               `["a","2",null]`,
		`[row.id, row.ID, row.Id]`:                         `["3","4",null]`,
		`[get(row, "sku"), "sku" in row]`:                  `["a",true]`,
		`pick(row, "sku")`:                                 `{"SKU":"a"}`,
		`omit(row, "id").sku`:                              `"a"`,
		`merge(row, {a: 1}).sku`:                           `"a"`,
		`omit(merge(pick(row, "SKU"), {sku: "b"}), "SKU")`: `{"sku":"b"}`,
		`toCSV([row], ["sku"])`:                            `"sku\na\n"`,
		`fromJSON(toJSON(row)).sku`:                        `null`,
	} {
		if actual, err := evaluate(wrapExpression(rows+source), "{}"); actual != expected {
			t.Errorf("%s = %s, %v; expected %s", source, actual, err, expected)
		}
	}
}
