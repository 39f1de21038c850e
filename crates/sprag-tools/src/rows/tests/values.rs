//! Cells as their declared types.

use super::*;

/// The cells, one a row, as the type `ty` in a file with this delimiter.
fn column(ty: &str, delimiter: char, cells: &[&str]) -> Vec<String> {
    let lines: String = cells.iter().map(|cell| format!("x{delimiter}\"{cell}\"\n")).collect();
    let rows = read(format!("id{delimiter}v\n{lines}"), &format!(r#"{{"v": {ty}}}"#)).rows;
    let value =
        |row: &String| row.strip_prefix(r#"{"v":"#).and_then(|rest| rest.strip_suffix('}')).unwrap_or(row).into();
    rows.iter().map(value).collect()
}

#[test]
fn numbers_are_read_as_people_write_them() {
    let cells = ["1.234,5", "1\u{a0}234,5", "−0,25", "(3)", "4-", "+5", "１２", "1,5E+3", "1.000", "2,0"];
    let numbers = ["1234.5", "1234.5", "-0.25", "-3", "-4", "5", "12", "1500.0", "1000", "2.0"];
    assert_eq!(column(r#""number""#, ';', &cells), numbers);
    let cells = ["1,234", "1,234,567", "12,34,567", "1'000", "12.0", "1.2e3", "007", "18446744073709551615"];
    let integers = ["1234", "1234567", "1234567", "1000", "12", "1200", "7", "18446744073709551615"];
    assert_eq!(column(r#""integer""#, ',', &cells), integers);
}

#[test]
fn what_is_no_number_fails_its_row() {
    let cells = ["NaN", "inf", "n/a", "#DIV/0!", "$5", "5%", "1,2,3", "1_000", "1e999", "1 2", "-", "01.02.2024"];
    for (cell, row) in cells.iter().zip(column(r#""number""#, ',', &cells)) {
        says(&row, &["column `v` must be a number", cell]);
    }
    let rows = column(r#""integer""#, ',', &["1.5", "1.23457E+15", "18446744073709551616", "1e2000000000"]);
    for (row, why) in rows.iter().zip(["\"1.5\"", "rounded", "too large", "too large"]) {
        says(row, &[why]);
    }
}

#[test]
fn a_number_with_two_readings_needs_evidence_or_the_option() {
    let fields = r#"{"a": "number", "b": "number?"}"#;
    says(&refused("a,c\n5,x\n\"1,234\",x\n", fields), &["line 3", "\"1,234\"", "`a`", "--decimal ','"]);
    says(&refused("a;c\n1.234;x\n", fields), &["\"1.234\""]);
    says(&refused("a;c\n1.234;x\n1,5;x\n2.5;x\n", fields), &["\"1.234\""]);
    says(&refused("name,qty\na,1.000\n", STOCK), &["\"1.000\""]);
    assert_eq!(read("a,c\n1.234,x\n", fields).rows, [r#"{"a":1.234}"#]);
    assert_eq!(read("a;b\n1,234;0,5\n", fields).rows, [r#"{"a":1.234,"b":0.5}"#]);
    assert_eq!(read("a;b\n1,234;1,234\n0,5;0.5\n", fields).rows[0], r#"{"a":1.234,"b":1234}"#);
    let rows = read_with("a;c\n1,234;x\n2.5;x\n", fields, &Options { decimal: Some(','), ..Options::default() }).rows;
    assert_eq!(rows[0], r#"{"a":1.234}"#);
    says(&rows[1], &["\"2.5\"", "comma"]);
}

#[test]
fn evidence_far_down_decides_the_first_row() {
    let content = format!("a;c\n1,234;x\n{}0,5;x\n", "7;x\n".repeat(20_000));
    assert_eq!(read(content, r#"{"a": "number"}"#).rows[0], r#"{"a":1.234}"#);
}

#[test]
fn booleans_choices_and_lists_are_read_from_text() {
    let flags = column(r#""boolean""#, ',', &["TRUE", "yes", "1", "WAHR", "No", "0", "f", "maybe"]);
    assert_eq!(flags[..7], ["true", "true", "true", "true", "false", "false", "false"]);
    says(&flags[7], &["maybe"]);
    let choices = column(r#"{"enum": ["bug", "refund"]}"#, ',', &["Bug ", "other"]);
    assert_eq!(choices[0], r#""bug""#);
    says(&choices[1], &["one of", "other"]);
    assert_eq!(column(r#"["integer"]"#, ',', &["[1, 2]"]), ["[1,2]"]);
    assert_eq!(column(r#""any""#, ',', &["007", "7"]), [r#""007""#, "7"]);
}

#[test]
fn an_empty_cell_is_absent_or_the_default_or_the_empty_string() {
    let fields = r#"{"d": {"type": "integer", "default": 3}, "s": "string", "o": "string?", "n": "integer"}"#;
    let rows = read("n,o,s,d\n1,,,\n,x,x,1\n", fields).rows;
    assert_eq!(rows[0], r#"{"d":3,"s":"","n":1}"#);
    says(&rows[1], &["line 3", "`n` is empty"]);
    assert_eq!(read("n,s\n1,a\n", fields).rows, [r#"{"d":3,"s":"a","n":1}"#]);
}

#[test]
fn fields_may_be_a_json_schema() {
    let schema = r#"{"type": "object", "required": ["n"], "dependentRequired": {"a": ["b"]},
        "properties": {"n": {"type": "integer", "minimum": 1}, "a": {"type": "string"}, "b": {"type": "string"}}}"#;
    let rows = read("N,a,other\n2,,x\n0,,x\n1,y,x\n", schema).rows;
    assert_eq!(rows[0], r#"{"n":2}"#);
    says(&rows[1], &["line 3", "minimum"]);
    says(&rows[2], &["line 4", "required"]);
}
