//! xlsx.

use std::io::{Cursor, Write};

use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook, Worksheet};

use super::*;

fn workbook(fill: impl FnOnce(&mut Workbook)) -> Vec<u8> {
    let mut workbook = Workbook::new();
    fill(&mut workbook);
    workbook.save_to_buffer().unwrap()
}

fn stock(sheet: &mut Worksheet, row: u32, column: u16) -> &mut Worksheet {
    sheet.write_column(row, column, ["name", "Zoë ", "007"]).unwrap();
    sheet.write(row, column + 1, "qty").unwrap().write_column(row + 1, column + 1, [1, 2]).unwrap()
}

fn format(code: &str) -> Format {
    Format::new().set_num_format(code)
}

/// The same archive with one part rewritten.
fn edited(file: &[u8], part: &str, edit: impl Fn(String) -> String) -> Vec<u8> {
    let mut old = zip::ZipArchive::new(Cursor::new(file)).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for at in 0..old.len() {
        let entry = old.by_index(at).unwrap();
        let name = String::from_utf8(entry.name_raw().to_vec()).unwrap();
        let text = std::io::read_to_string(entry).unwrap();
        new.start_file(&name, zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(if name.ends_with(part) { edit(text) } else { text }.as_bytes()).unwrap();
    }
    new.finish().unwrap().into_inner()
}

#[test]
fn the_table_is_found_among_titles_and_totals() {
    let file = workbook(|book| {
        let sheet = stock(book.add_worksheet(), 3, 1);
        sheet.write(1, 1, "Stock list").unwrap().write(6, 1, "Total").unwrap();
        sheet.write(6, 2, Formula::new("SUM(C5:C6)").set_result("3")).unwrap();
    });
    assert_eq!(read(&file, STOCK).rows, CLEAN);
    assert_eq!(read(&file, ANY).rows, CLEAN);
    says(&read(&file, STOCK).notes, &["above the header: row 2", "below the data: row 7"]);
}

#[test]
fn numbers_and_dates_become_the_text_that_they_stand_for() {
    let moment = |text| ExcelDateTime::parse_from_str(text).unwrap();
    let file = workbook(|book| {
        let sheet = book.add_worksheet();
        sheet.write(0, 0, "v").unwrap().write_column(1, 0, [12.0, 0.1 + 0.2, 123_456_789_012_345.0]).unwrap();
        sheet.write_with_format(4, 0, 7, &format("000")).unwrap();
        sheet.write_with_format(5, 0, 1_234_567, &format("000\\-00\\-0000")).unwrap();
        sheet.write_with_format(6, 0, moment("2024-03-01"), &format("dd/mm/yyyy")).unwrap();
        sheet.write_with_format(7, 0, moment("2024-03-01"), &Format::new().set_num_format_index(22)).unwrap();
        sheet.write_with_format(8, 0, moment("2024-03-01T09:30:01"), &format("d.m.yy h:mm")).unwrap();
        sheet.write_with_format(9, 0, moment("17:45:00"), &format("h:mm")).unwrap();
        sheet.write_with_format(10, 0, 1.5, &format("[h]:mm")).unwrap().write(11, 0, true).unwrap();
    });
    let texts = [
        "12",
        "0.3",
        "123456789012345",
        "007",
        "001-23-4567",
        "2024-03-01",
        "2024-03-01T00:00:00",
        "2024-03-01T09:30:01",
        "17:45:00",
        "36:00:00",
        "TRUE",
    ];
    assert_eq!(read(file, r#"{"v": "string"}"#).rows, texts.map(|text| format!(r#"{{"v":"{text}"}}"#)));
}

#[test]
fn a_cell_without_a_true_value_fails_its_row() {
    let file = workbook(|book| {
        let sheet = book.add_worksheet();
        sheet.write(0, 0, "v").unwrap().write(1, 0, Formula::new("1/0").set_result("#DIV/0!")).unwrap();
        sheet.write(2, 0, Formula::new("1+1").set_result("4242")).unwrap().write(3, 0, 4.111111111111111e15).unwrap();
        sheet.write_with_format(4, 0, -5, &format("yyyy-mm-dd")).unwrap();
    });
    let file = edited(&file, "sheet1.xml", |xml| xml.replace("<v>4242</v>", "<v></v>"));
    let rows = read(file, r#"{"v": "string?"}"#).rows;
    says(&rows[0], &["row 2", "`v`", "#DIV/0!"]);
    says(&rows[1], &["row 3", "never computed"]);
    says(&rows[2], &["row 4", "15 digits"]);
    says(&rows[3], &["row 5", "date"]);
}

#[test]
fn a_cell_merged_downwards_belongs_to_each_of_its_rows() {
    let file = workbook(|book| {
        let sheet = book.add_worksheet();
        sheet.write_row(0, 0, ["name", "qty"]).unwrap().write_column(1, 1, [1, 2, 3]).unwrap();
        sheet.merge_range(1, 0, 2, 0, "a", &Format::new()).unwrap();
    });
    let rows = [r#"{"name":"a","qty":1}"#, r#"{"name":"a","qty":2}"#, r#"{"name":null,"qty":3}"#];
    assert_eq!(read(file, ANY).rows, rows);
}

#[test]
fn the_one_sheet_that_fits_is_taken_and_two_need_a_choice() {
    let file = workbook(|book| {
        book.add_worksheet().set_name("Notes").unwrap().write_column(0, 0, ["Counted in May", "by Jo"]).unwrap();
        stock(book.add_worksheet().set_name("May").unwrap(), 0, 0);
        stock(book.add_worksheet().set_hidden(true), 0, 0);
    });
    assert_eq!(read(&file, STOCK).rows, CLEAN);
    assert_eq!(read(&file, ANY).rows, CLEAN);
    says(&read(&file, STOCK).notes, &["sheet `May`"]);
    says(&refused(&file, r#"{"name": "string", "price": "number"}"#), &["no column `price`", "`qty`"]);

    let file = workbook(|book| {
        stock(book.add_worksheet().set_name("May").unwrap(), 0, 0).write(1, 1, 9).unwrap();
        stock(book.add_worksheet().set_name("June").unwrap(), 0, 0);
    });
    says(&refused(&file, STOCK), &["`May`, `June`", "--sheet"]);
    let sheet = |name: &str| Options { sheet: Some(name.into()), ..Options::default() };
    assert_eq!(read_with(&file, STOCK, &sheet("june")).rows, CLEAN);
    assert_eq!(read_with(&file, STOCK, &sheet("2")).rows, CLEAN);
    says(&refused_with(&file, STOCK, &sheet("Juni")), &["did you mean `June`?"]);
}

#[test]
fn a_far_away_cell_costs_one_row() {
    let file = workbook(|book| {
        stock(book.add_worksheet(), 0, 0).write(1_048_575, 16_383, "x").unwrap();
    });
    let read = read(file, STOCK);
    assert_eq!(read.rows, CLEAN);
    says(&read.notes, &["row 1048576"]);
}

#[test]
fn a_bomb_or_a_damaged_archive_is_refused() {
    let file = workbook(|book| {
        stock(book.add_worksheet(), 0, 0);
    });
    let bomb = edited(&file, "sheet1.xml", |xml| xml + &" ".repeat(17 << 20));
    says(&refused(bomb, STOCK), &["too large", "sheet1.xml"]);
    says(&refused(&file[..file.len() / 2], STOCK), &["xlsx"]);
    let cut = edited(&file, "sheet1.xml", |xml| xml[..xml.find("<row r=\"3\"").unwrap()].to_owned());
    says(&refused(cut, STOCK), &["xlsx"]);
}
