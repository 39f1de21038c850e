//! Delimiters, headers, quotes and footers.

use super::*;

const MESSY: [&str; 20] = [
    "name,qty\n,(pcs)\nZoë,1\n007,2\n",
    "name,qty\nZoë,1\n007,2\n",
    "\u{feff}name ; qty\r\nZoë;1\r\n\r\n007;2\r\n;\r\n",
    "name\tqty\rZoë\t1\r007\t2",
    "| name | qty |\n|---|--:|\n| Zoë | 1 |\n| 007 | 2 |\n",
    " name | qty\n------+-----\n Zoë  |   1\n 007  |   2\n(2 rows)\n",
    "sep=;\nname;qty\nZoë;1\n007;2\n",
    "\"sep=^\"\nname^qty\nZoë^1\n007^2\n",
    "\"name\", \"qty\"\n \"Zoë\" , \"1\"\n\"007\", 2\n",
    "name,qty,,\nZoë,1,,\n  \n007,2,,\n,,,\n",
    "name,qty\nZoë,1,\n007,2,\n\x1A",
    "Stock list\n\nname,qty\nZoë,1\n007,2\n",
    "Stock list\nname,qty\nZoë,1\n007,2\n",
    "Stock, by shelf;\nExported:;today\n;\nname;qty\nZoë;1\n007;2\n",
    "# made by a script\nname,qty\nZoë,1\n# a remark\n007,2\n",
    "```csv\nname,qty\nZoë,1\n007,2\n```\n",
    "\u{feff}\"name\",\"qty\"\nZoë,1\n\u{feff}\"name\",\"qty\"\n007,2\n",
    "name,qty\nZoë,1\n007,2\nTotal,3\n",
    "name,qty\nZoë,1\n007,2\n,\nTotal:,3\n,\nPrinted on 1 May,\n",
    "name,qty\nZoe\u{308}\u{a0},1\n=\"007\",2\n",
];

#[test]
fn a_messy_file_gives_the_rows_of_a_clean_one() {
    for content in MESSY {
        assert_eq!(read(content, STOCK).rows, CLEAN, "{content:?}");
    }
}

#[test]
fn without_fields_the_same_files_give_text() {
    for content in MESSY {
        let rows = [r#"{"name":"Zoë","qty":"1"}"#, r#"{"name":"007","qty":"2"}"#];
        assert_eq!(read(content, ANY).rows, rows, "{content:?}");
    }
}

#[test]
fn what_is_passed_over_is_noted() {
    let read = read("Stock\n\nQTY,shelf,Name,\n1,a,Zoë,x\n2,b,007,\n3,,Total,\n\nEnd of the list\n", STOCK);
    says(&read.notes, &["above the header: line 1", "`shelf`, `column_4`", "below the data: line 8"]);
    assert_eq!(read.rows[..2], CLEAN);
}

#[test]
fn names_match_loosely_and_an_exact_one_wins() {
    let fields = r#"{"first_name": "string", "e_mail": "string?"}"#;
    assert_eq!(read("E-Mail, First  Name\nb,a", fields).rows, [r#"{"first_name":"a","e_mail":"b"}"#]);
    assert_eq!(read("First name,first_name\na,b", fields).rows, [r#"{"first_name":"b"}"#]);
    says(&refused("First name,FIRST_NAME\na,b", fields), &["line 1", "`First name`, `FIRST_NAME`"]);
    says(&refused("first_name,first_name\na,b", fields), &["all stand for"]);
    says(&refused("a,a\n1,2", ANY), &["two columns are named `a`"]);
    says(&read("first_name,email\na,b", fields).notes, &["was `email` meant as `e_mail`?"]);
}

#[test]
fn a_missing_column_refuses_the_file() {
    says(&refused("Stock\nname;qtty\na;1", STOCK), &["no column `qty` in line 2", "did you mean `qtty`?"]);
    says(&refused("x;y\n1;2", STOCK), &["`name`, `qty`", "`x`, `y`"]);
    says(&refused("name^qty\na^1", STOCK), &["--delimiter"]);
    says(&refused("x,y\n1,2", r#"{"name": "string?"}"#), &["no column `name`"]);
    let options = Options { delimiter: Some('^'), ..Options::default() };
    assert_eq!(read_with("name^qty\nZoë^1\n007^2", STOCK, &options).rows, CLEAN);
}

#[test]
fn one_column_keeps_its_commas_and_semicolons() {
    let content = "text\nHi, there\na;b\n\"x, \"\"y\"\"\"\n\"Stop\", she said\n# one\n";
    let texts = ["Hi, there", "a;b", "x, \"y\"", "\"Stop\", she said", "# one"];
    let rows = texts.map(|text| format!("{{\"text\":{text:?}}}"));
    assert_eq!(read(content, r#"{"text": "string"}"#).rows, rows);
    assert_eq!(read(content, ANY).rows, rows);
    assert_eq!(read("price\n1,5\n2,25", r#"{"price": "number"}"#).rows, [r#"{"price":1.5}"#, r#"{"price":2.25}"#]);
}

#[test]
fn a_title_that_names_the_only_field_is_still_a_title() {
    assert_eq!(read("Ticket\n\nid,ticket\n1,a\n", r#"{"ticket": "string"}"#).rows, [r#"{"ticket":"a"}"#]);
}

#[test]
fn a_value_that_names_the_only_field_is_no_header() {
    let content = "kind,body\nbug,It fails\nquestion,Why?\nbug,Again\n";
    says(
        &refused(content, r#"{"question": "string"}"#),
        &["no column `question` in line 1", "`kind`, `body`", "if line 3 is"],
    );
}

#[test]
fn without_fields_an_unclear_shape_is_refused() {
    says(&refused("text\nHi, there\nBye, now\n", ANY), &["line 1", "title", "declare the fields"]);
    says(&refused("a,b;c\n1,2;3\n", ANY), &["--delimiter ','", "--delimiter ';'"]);
    assert_eq!(read("a;b\n1,5;2,5\n", ANY).rows, [r#"{"a":"1,5","b":"2,5"}"#]);
    assert_eq!(read("text\nHello\nWhy; oh why\n", ANY).rows[1], r#"{"text":"Why; oh why"}"#);
    assert_eq!(read(",a\n0,x\n1,y\n", ANY).rows[0], r#"{"column_1":"0","a":"x"}"#);
}

#[test]
fn quotes_keep_line_breaks_and_padding() {
    let read = read("name,qty\r\n\" a\r\n\r\nb \",1\r\n12\" pipe,2\r\nc,x\r\n", STOCK);
    assert_eq!(read.rows[..2], [r#"{"name":" a\n\nb ","qty":1}"#, r#"{"name":"12\" pipe","qty":2}"#]);
    says(&read.rows[2], &["line 6", "`qty`", "\"x\""]);
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    says(&refused("name,qty\na,1\n\"b,2\nc,3\n", STOCK), &["line 3", "`b,2`", "not closed"]);
    says(&refused("name,qty\n\"b,2\nc,3\n\"d\",4\n", STOCK), &["line 2", "runs into line 4"]);
    says(&read("name,qty\n\"a \\\"b\\\" c\",1\n", STOCK).rows[0], &["line 2", "twice"]);
}

#[test]
fn a_row_of_another_width_fails_alone() {
    let rows = read("name,qty\nSmith, Jo,1\nb\nc,3\n", STOCK).rows;
    says(&rows[0], &["line 2 has 3 cells", "\"1\"", "quotes"]);
    says(&rows[1], &["line 3 has 1 cell,", "`qty`"]);
    assert_eq!(rows[2], r#"{"name":"c","qty":3}"#);
    says(&read("name,qty,note\na,1,\nb,1,5,\n", STOCK).rows[1], &["line 3 has 4 cells"]);
    says(&read("name,qty,note\na,1\n", STOCK).notes, &["fewer cells than the header: line 2"]);
    says(&refused("name,qty\na,1\nqty,name\n2,b\n", STOCK), &["line 3", "another order"]);
}

#[test]
fn a_last_row_that_could_be_data_is_data() {
    let oil = read("name,qty\nShell,4\nTotal,3\n", STOCK);
    assert_eq!(oil.rows[1], r#"{"name":"Total","qty":3}"#);
    says(&oil.notes, &["line 3", "not the sum"]);
    says(&read("name,qty\na,1\n\nJo Smith,\n", STOCK).rows[1], &["line 4", "is empty"]);
    let optional = r#"{"name": "string", "qty": "integer?"}"#;
    assert_eq!(read("name,qty\na,1\n\nbox of 12 pens,\n", optional).rows.len(), 2);
    assert_eq!(read("name,qty\n# 1,1\n", STOCK).rows, [r##"{"name":"# 1","qty":1}"##]);
}

#[test]
fn a_header_alone_and_a_workflow_without_inputs_are_no_errors() {
    assert_eq!(read("name,qty\n", STOCK).rows, [""; 0]);
    assert_eq!(read("a,b\n1,2\n", "{}").rows, ["{}"]);
}

#[test]
fn rows_past_the_limits_are_refused() {
    says(&refused(format!("a{}", ",b".repeat(20_000)), r#"{"a": "string"}"#), &["16384"]);
    let options = Options { delimiter: Some(','), ..Options::default() };
    says(&refused_with(format!("a\n{}", "x".repeat(17 << 20)), ANY, &options), &["line 2", "16 MB"]);
}
