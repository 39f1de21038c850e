//! Splits CSV and its relatives into records.
//!
//! The `csv` crate is not used, since it accepts any quoting in silence: a stray quote would swallow rows unseen.

use std::fs::File;
use std::sync::Arc;

use sprag_core::Error;
use sprag_core::value::shorten;

use super::cell::{Cell, is_padding};
use super::scanner::{BOM, Mark, Scanner, is_line_end, too_long, utf8};
use super::table::{Record, Records};
use super::{MAX_COLUMNS, MAX_ROW, refuse};

pub const QUOTING: &str = "put the whole cell in double quotes, and write each quote inside it twice";

pub struct Delimited {
    file: Arc<File>,
    start: Mark,
    /// `None` in a file of one column, where each line is a cell.
    delimiter: Option<u8>,
    scanner: Scanner,
    text: Vec<u8>,
}

impl Delimited {
    pub fn new(file: &Arc<File>, start: Mark, delimiter: Option<u8>) -> Self {
        Self { file: file.clone(), start, delimiter, scanner: Scanner::new(file, start), text: Vec::new() }
    }

    fn cell(&mut self, record: &mut Record) -> Result<Option<Cell>, Error> {
        self.text.clear();
        self.skip_blanks()?;
        self.text.clear();
        let line = self.scanner.line;
        if self.scanner.eat(b"\"")? {
            self.quoted(line)?;
            let inside = self.text.len();
            self.skip_blanks()?;
            if self.scanner.peek()?.is_none_or(|next| is_line_end(next) || Some(next) == self.delimiter) {
                return Ok(Cell::quoted(utf8(&self.text[..inside], line)?));
            }
            self.not_quoted(inside, line, record)?;
        }
        let delimiter = self.delimiter;
        self.scanner.take_until(&mut self.text, |byte| is_line_end(byte) || Some(byte) == delimiter)?;
        if self.text.len() > MAX_ROW {
            return Err(too_long(line));
        }
        Ok(Cell::typed(without_formula(utf8(&self.text, line)?)))
    }

    fn skip_blanks(&mut self) -> Result<(), Error> {
        let delimiter = self.delimiter;
        let is_blank = |byte| matches!(byte, b' ' | b'\t') && Some(byte) != delimiter;
        self.scanner.take_until(&mut self.text, |byte| !is_blank(byte)).map(drop)
    }

    /// Reads up to and past the closing quote. Line ends become `\n`, so that the system that saved a file is no matter.
    fn quoted(&mut self, line: u64) -> Result<(), Error> {
        loop {
            let stop = self.scanner.take_until(&mut self.text, |byte| byte == b'"' || is_line_end(byte))?;
            if stop.is_none() || self.text.len() > MAX_ROW {
                let within = if stop.is_none() { String::new() } else { format!(" within {} MB", MAX_ROW >> 20) };
                let message = format!("line {line}: the quote before {} is not closed{within}", self.opening());
                return Err(refuse(message).hint(QUOTING));
            }
            if self.scanner.eat_line_end()? {
                self.text.push(b'\n');
            } else if self.scanner.eat(b"\"\"")? {
                self.text.push(b'"');
            } else {
                self.scanner.advance(1);
                return Ok(());
            }
        }
    }

    /// Text follows the closing quote, as in `"Hello" she said`. The quotes are then part of the cell, unless they
    /// may have been meant to hold cells or lines together.
    fn not_quoted(&mut self, inside: usize, line: u64, record: &mut Record) -> Result<(), Error> {
        if self.scanner.line > line {
            let (opening, last) = (self.opening(), self.scanner.line);
            let message = format!("line {line}: the quote before {opening} is not closed, and runs into line {last}");
            return Err(refuse(message).hint(QUOTING));
        }
        let (quoted, blanks) = self.text.split_at(inside);
        if quoted.ends_with(b"\\") || self.delimiter.is_some_and(|delimiter| quoted.contains(&delimiter)) {
            record.fault = Some(format!("text follows the quote that closes {}", self.opening()));
        }
        let quoted = utf8(quoted, line)?.replace('"', "\"\"");
        self.text = [b"\"", quoted.as_bytes(), b"\"", blanks].concat();
        Ok(())
    }

    fn opening(&self) -> String {
        let first_line = self.text.iter().take(200).take_while(|byte| **byte != b'\n').copied().collect::<Vec<_>>();
        format!("`{}`", shorten(&String::from_utf8_lossy(&first_line), 40))
    }
}

/// Exports write `="007"` to keep a spreadsheet from dropping the zeros.
fn without_formula(text: &str) -> &str {
    let inner = text.trim_matches(is_padding).strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).unwrap_or(text)
}

impl Records for Delimited {
    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let mut after_blank = false;
        loop {
            // Files that were joined end to end have a mark at each joint.
            self.scanner.eat(BOM)?;
            if self.scanner.peek()?.is_none() {
                return Ok(None);
            }
            let start = self.scanner.mark();
            let mut record = Record { line: start.line, after_blank, ..Record::default() };
            let mut width = 0;
            loop {
                if let Some(cell) = self.cell(&mut record)? {
                    record.cells.push((width, cell));
                }
                width += 1;
                if self.scanner.mark().offset - start.offset > MAX_ROW as u64 {
                    return Err(too_long(start.line));
                }
                if self.delimiter.is_none() || self.scanner.peek()? != self.delimiter {
                    break;
                }
                if width == MAX_COLUMNS {
                    let message = format!("line {}: the row has more than {MAX_COLUMNS} cells", start.line);
                    return Err(refuse(message).hint("keep only the columns that are needed"));
                }
                self.scanner.advance(1);
            }
            self.scanner.eat_line_end()?;
            if !record.cells.is_empty() {
                return Ok(Some(Record { width: Some(width), ..record }));
            }
            after_blank = true;
        }
    }

    fn rewind(&mut self) {
        self.scanner = Scanner::new(&self.file, self.start);
    }
}
