//! Opens a file so that it can be read more than once, and tells its format from its content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use sprag_core::Error;

use super::scanner::{Mark, Scanner};
use super::{json_text, refuse, unreadable};

const MAX_FILE: u64 = 8 << 30;
/// A pipe is copied to a temporary file, which may live in memory.
const MAX_PIPE: u64 = 1 << 30;

const OTHER_FORMATS: [(&[u8], &str, &str); 6] = [
    (b"\xD0\xCF\x11\xE0", "an old .xls workbook, or one with a password", "save it as .xlsx without a password"),
    (b"\x1F\x8B", "compressed with gzip", "unpack it first"),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd", "unpack it first"),
    (b"%PDF-", "a PDF", EXPORT),
    (b"PAR1\x15", "a Parquet file", EXPORT),
    (b"SQLite format 3\0", "a SQLite database", EXPORT),
];
const EXPORT: &str = "export the rows as CSV, JSON Lines or xlsx";

pub enum Format {
    /// `lines`: the file's name says that each value is a row.
    Json {
        lines: bool,
    },
    Delimited,
}

pub fn open(path: &Path) -> Result<Arc<File>, Error> {
    let file = File::open(path).map_err(|error| unreadable(error).hint("check the path"))?;
    let about = file.metadata().map_err(unreadable)?;
    if about.is_dir() {
        return Err(refuse("this is a folder").hint("name a file in it"));
    }
    if about.is_file() {
        let too_large = || refuse(format!("the file is larger than {} GB", MAX_FILE >> 30)).hint("split it");
        return if about.len() > MAX_FILE { Err(too_large()) } else { Ok(file.into()) };
    }
    let mut copy = scratch()?;
    if io::copy(&mut file.take(MAX_PIPE + 1), &mut copy).map_err(unreadable)? > MAX_PIPE {
        return Err(refuse(format!("the pipe gave more than {} GB", MAX_PIPE >> 30)).hint("save the rows to a file"));
    }
    Ok(copy.into())
}

/// A file without a name, which goes when it is closed.
pub fn scratch() -> Result<File, Error> {
    tempfile::tempfile().map_err(scratch_failed)
}

pub fn scratch_failed(error: io::Error) -> Error {
    refuse(format!("cannot write a temporary copy: {error}")).hint("set TMPDIR to a folder that has room")
}

/// Whether the file is a zip archive, as workbooks are. Other binary formats are refused by name.
pub fn is_workbook(file: &Arc<File>) -> Result<bool, Error> {
    let mut scanner = Scanner::new(file, Mark::START);
    let head = scanner.ahead(16)?;
    match OTHER_FORMATS.iter().find(|(magic, ..)| head.starts_with(magic)) {
        Some((_, what, hint)) => Err(refuse(format!("this is {what}")).hint(*hint)),
        None => Ok(head.starts_with(b"PK\x03\x04")),
    }
}

/// The name only decides where the content could be either, as with a header `[id],[name]`.
pub fn text_format(file: &Arc<File>, path: &Path) -> Result<Format, Error> {
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    let lines = matches!(extension.as_deref(), Some("jsonl" | "ndjson"));
    let named_json = lines || extension.as_deref() == Some("json");
    let mut scanner = Scanner::new(file, Mark::START);
    json_text::skip_filler(&mut scanner)?;
    let head = scanner.ahead(1024)?.to_ascii_lowercase();
    if ["<?xml", "<!doctype", "<html", "<table"].iter().any(|tag| head.starts_with(tag.as_bytes())) {
        return Err(refuse("this is HTML or XML, as a failed download can be").hint(EXPORT));
    }
    let mut signs = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    Ok(match (signs.next(), signs.next()) {
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')) => Format::Json { lines },
        (Some(b'{' | b'['), _) if named_json => Format::Json { lines },
        _ => Format::Delimited,
    })
}
