//! The reader, on small files that each test writes.

mod encodings;
mod json;
mod tables;
mod values;
mod workbooks;

use sprag_core::value::from_json;
use sprag_core::{Code, Error, Type};

use super::{Options, Rows, open};

const STOCK: &str = r#"{"name": "string", "qty": "integer"}"#;
const CLEAN: [&str; 2] = [r#"{"name":"Zoë","qty":1}"#, r#"{"name":"007","qty":2}"#];
/// No declared fields.
const ANY: &str = "";

/// Each row as JSON or as the message of its error, and the notes.
#[derive(Debug)]
struct Read {
    rows: Vec<String>,
    notes: String,
}

fn open_bytes(content: &[u8], fields: &str, options: &Options) -> Result<Rows, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows");
    std::fs::write(&path, content).unwrap();
    let fields = (fields != ANY).then(|| Type::declared_fields(&from_json(fields).unwrap()).unwrap());
    super::open_for(super::Caller::CommandLine, "rows", &path, fields.as_ref(), options)
}

fn told(error: &Error) -> String {
    format!("{} [{}]", error.message, error.hint.as_deref().unwrap_or(""))
}

#[track_caller]
fn read_with(content: impl AsRef<[u8]>, fields: &str, options: &Options) -> Read {
    let rows = open_bytes(content.as_ref(), fields, options).unwrap();
    let notes = rows.notes().join("\n");
    let show = |row: super::Row| match row {
        Ok(row) => row.to_string(),
        Err(error) => {
            assert_eq!(error.code, Code::InvalidInput);
            told(&error)
        }
    };
    Read { rows: rows.map(|row| show(row.unwrap())).collect(), notes }
}

#[track_caller]
fn read(content: impl AsRef<[u8]>, fields: &str) -> Read {
    read_with(content, fields, &Options::default())
}

#[track_caller]
fn refused_with(content: impl AsRef<[u8]>, fields: &str, options: &Options) -> String {
    let Err(error) = open_bytes(content.as_ref(), fields, options) else { panic!("the file was accepted") };
    assert_eq!(error.code, Code::InvalidRows);
    told(&error)
}

#[track_caller]
fn refused(content: impl AsRef<[u8]>, fields: &str) -> String {
    refused_with(content, fields, &Options::default())
}

#[track_caller]
fn says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

#[test]
fn other_formats_are_refused_by_name() {
    says(&refused(b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", STOCK), &[".xls", "password"]);
    says(&refused(b"\x1F\x8B\x08\0", STOCK), &["gzip"]);
    says(&refused("<!DOCTYPE html><title>Sign in</title>", ANY), &["HTML"]);
    says(&refused((0..=255).collect::<Vec<u8>>(), ANY), &["not a text file"]);
    says(&refused("", STOCK), &["empty"]);
    says(&refused(" \n\n", ANY), &["empty"]);
}

#[test]
fn an_option_that_would_do_nothing_is_refused() {
    let sheet = Options { sheet: Some("a".into()), ..Options::default() };
    says(&refused_with("a\n1", ANY, &sheet), &["`sheet` means nothing"]);
    let delimiter = Options { delimiter: Some(';'), ..Options::default() };
    says(&refused_with("[{}]", ANY, &delimiter), &["`delimiter` means nothing"]);
    says(
        &refused_with("a\n1", ANY, &Options { decimal: Some(','), ..Options::default() }),
        &["`decimal` means nothing"],
    );
    says(&refused_with("a\n1", ANY, &Options { delimiter: Some('"'), ..Options::default() }), &["cannot be"]);
}

#[test]
fn a_pipe_is_read_like_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| std::fs::write(&path, "a;b\n1;2\n").unwrap());
        let rows: Vec<_> = open(&path, None, &Options::default()).unwrap().collect();
        assert_eq!(rows, [Ok(Ok(from_json(r#"{"a":"1","b":"2"}"#).unwrap()))]);
    });
}

#[test]
fn a_file_that_shrinks_ends_with_an_error_and_nothing_after() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.csv");
    std::fs::write(&path, "a\n1\n2\n").unwrap();
    let mut rows = open(&path, None, &Options::default()).unwrap();
    std::fs::write(&path, "a\n1\n").unwrap();
    assert!(matches!(rows.next(), Some(Ok(Ok(_)))));
    says(&rows.next().unwrap().unwrap_err().message, &["rows.csv", "changed"]);
    assert!(rows.next().is_none());
}

#[test]
fn any_text_is_refused_or_read_to_its_end() {
    let parts = [
        "name",
        "qty",
        ",",
        ",",
        ";",
        "\t",
        "\n",
        "\n",
        "\r",
        "\"",
        " ",
        "1",
        "1,234",
        "e9",
        ".",
        "-",
        "Total",
        "# ",
        "```",
        "{",
        "}",
        "[",
        "]",
        ":",
        "\\",
        "\"qty\":",
        "\"name\":\"a\"",
        "é",
        "\0",
        "\u{feff}",
        "sep=",
        "(2 rows)",
    ];
    let starts = ["", "name,qty\n", "name;qty\n", "[{", "{\"name\":\"a\",\"qty\":1}\n", "{\"rows\":["];
    let mut random = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut content = random.choice(starts).unwrap().as_bytes().to_vec();
        (0..random.usize(..30)).for_each(|_| content.extend(random.choice(parts).unwrap().as_bytes()));
        if random.u8(..10) == 0 {
            content.insert(random.usize(..=content.len()), random.u8(..));
        }
        for fields in [STOCK, ANY] {
            if let Ok(mut rows) = open_bytes(&content, fields, &Options::default()) {
                assert!(rows.all(|row| row.is_ok()), "{:?}", String::from_utf8_lossy(&content));
                accepted += 1;
            }
        }
    }
    assert!(accepted > 500, "{accepted}");
}
