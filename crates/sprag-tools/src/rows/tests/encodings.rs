//! Text that is not plain UTF-8.

use encoding_rs::{GBK, MACINTOSH, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use super::*;

fn encoding(name: &str) -> Options {
    Options { encoding: Some(name.into()), ..Options::default() }
}

#[test]
fn wide_encodings_are_read_with_or_without_a_mark() {
    for mark in ["", "\u{feff}"] {
        for text in ["name\tqty\r\nZoë\t1\r\n007\t2\r\n".to_owned(), CLEAN.join("\n")] {
            let text = format!("{mark}{text}");
            let files: [Vec<u8>; 4] = [
                text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
                text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
            ];
            files.iter().for_each(|file| assert_eq!(read(file, STOCK).rows, CLEAN, "{file:?}"));
        }
    }
}

#[test]
fn a_code_page_is_guessed_and_said() {
    let names = [
        (WINDOWS_1252, "Zoë Müller, Straße"),
        (WINDOWS_1251, "Мария Иванова"),
        (SHIFT_JIS, "山田さんの注文です"),
        (GBK, "这是一个中文的订单"),
    ];
    for (encoding, name) in names {
        let read = read(encoding.encode(&format!("name;qty\n{name};1\n")).0, STOCK);
        assert_eq!(read.rows, [format!(r#"{{"name":"{name}","qty":1}}"#)]);
        says(&read.notes, &[encoding.name(), "line 2", "--encoding"]);
    }
}

#[test]
fn a_named_encoding_is_used_without_a_note() {
    let read = read_with(MACINTOSH.encode("name,qty\rZoë,1\r007,2").0, STOCK, &encoding("mac-roman"));
    assert_eq!(read.rows, CLEAN);
    assert_eq!(read.notes, "");
    says(&refused_with("a", ANY, &encoding("klingon")), &["klingon", "windows-1252"]);
    says(&refused_with("\u{feff}a", ANY, &encoding("latin1")), &["mark of UTF-8"]);
}

#[test]
fn damaged_or_mixed_text_is_refused_with_its_line() {
    says(&refused(b"name,qty\nZo\xC3\xAB,1\nJos\xE9,2\n", STOCK), &["line 3", "Jos"]);
    says(&refused_with(b"a\r\nJos\xE9\r\n", ANY, &encoding("utf8")), &["line 2"]);
    says(&refused(b"\xFF\xFEa\0\n\0b", ANY), &["line 2", "UTF-16LE"]);
}

#[test]
fn characters_and_quotes_survive_the_edges_of_blocks() {
    let content = format!("name,qty\r\n{}", "\"é€\"\"😀\",1\r\n".repeat(30_000));
    let rows = read(content, STOCK).rows;
    assert_eq!(rows.len(), 30_000);
    assert!(rows.iter().all(|row| row == r#"{"name":"é€\"😀","qty":1}"#));
}
