//! Makes a process's items and its `output` from its stdout.

use memchr::memchr;
use sprag_core::{Code, Error, Value};

use super::capture::Capture;
use crate::arguments::choice;
use crate::text::{self, excerpt, text_or_bytes};

/// How much stdout can become `output`.
#[derive(Clone, Copy)]
struct Bound {
    bytes: usize,
    lines: u64,
}

const FOR_A_VALUE: Bound = Bound { bytes: 64 << 20, lines: 2_000_000 };
/// Small, because a stream that a step consumes has to run in flat memory. Passing it is no failure.
const FOR_A_STREAM: Bound = Bound { bytes: 4 << 20, lines: 100_000 };
const MAX_LINE: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Parse {
    Text,
    Json,
    Lines,
    Jsonl,
}

impl Parse {
    pub fn read(word: &Value) -> Result<Self, Error> {
        let choices = [("text", Self::Text), ("json", Self::Json), ("lines", Self::Lines), ("jsonl", Self::Jsonl)];
        choice("parse", word, &choices)
    }

    fn streams(self) -> bool {
        matches!(self, Self::Lines | Self::Jsonl)
    }

    /// The item in the line `number`. A blank line of JSON Lines has none.
    fn item(self, line: &[u8], number: u64) -> Result<Option<Value>, Error> {
        let line = without_newline(line);
        match self {
            Self::Jsonl if line.trim_ascii().is_empty() => Ok(None),
            Self::Jsonl => text::json(line).map(Some).map_err(|why| not_json(&format!("line {number}"), &why, line)),
            _ => Ok(Some(text_or_bytes(line))),
        }
    }
}

pub struct Stdout {
    parse: Parse,
    consumed: bool,
    capture: Capture,
    /// The bytes from `start` on have not been made into items, and those before `searched` hold no newline.
    pending: Vec<u8>,
    start: usize,
    searched: usize,
    lines: u64,
    /// The first thing that was wrong. There are no items after it.
    problem: Option<Error>,
}

impl Stdout {
    pub fn new(parse: Parse, consumed: bool) -> Self {
        let consumed = consumed && parse.streams();
        let capture = Capture::new(bound(consumed).bytes);
        Self { parse, consumed, capture, pending: Vec::new(), start: 0, searched: 0, lines: 0, problem: None }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.capture.push(piece);
        if self.capture.whole().is_none() && !self.consumed {
            self.fail(too_large(&format!("stdout is larger than {} MiB", FOR_A_VALUE.bytes >> 20)));
        }
        if self.parse.streams() && self.problem.is_none() {
            self.pending.drain(..self.start);
            self.searched -= self.start;
            self.start = 0;
            self.pending.extend_from_slice(piece);
        }
    }

    /// The next item that is complete. With `ended`, a last line without a newline is complete too.
    pub fn next_item(&mut self, ended: bool) -> Option<Value> {
        while self.problem.is_none() {
            let newline = memchr(b'\n', &self.pending[self.searched..]);
            self.searched = newline.map_or(self.pending.len(), |at| self.searched + at + 1);
            let line = &self.pending[self.start..self.searched];
            if line.len() > MAX_LINE {
                self.fail(too_large(&format!("line {} is longer than {} MiB", self.lines + 1, MAX_LINE >> 20)));
                break;
            }
            if newline.is_none() && (!ended || line.is_empty()) {
                break;
            }
            self.start = self.searched;
            self.lines += 1;
            let mut item = self.parse.item(line, self.lines);
            if self.lines == bound(self.consumed).lines + 1 {
                self.capture.cut();
                if !self.consumed {
                    item = Err(too_large(&format!("stdout has more than {} lines", FOR_A_VALUE.lines)));
                }
            }
            match item {
                Ok(Some(item)) => return Some(item),
                Ok(None) => {}
                Err(error) => self.fail(error),
            }
        }
        None
    }

    pub fn has_failed(&self) -> bool {
        self.problem.is_some()
    }

    /// The values of `stdout` and `output`. A consumed stream past its bound has no `output`.
    pub fn finish(self) -> (Value, Result<Option<Value>, Error>) {
        let output = match self.problem {
            Some(problem) => Err(problem),
            None => self.capture.whole().map(|whole| output(self.parse, whole)).transpose(),
        };
        (self.capture.value(), output)
    }

    fn fail(&mut self, error: Error) {
        self.problem.get_or_insert(error);
    }
}

fn bound(consumed: bool) -> Bound {
    if consumed { FOR_A_STREAM } else { FOR_A_VALUE }
}

fn output(parse: Parse, whole: &[u8]) -> Result<Value, Error> {
    match parse {
        Parse::Text if str::from_utf8(whole).is_ok() => Ok(text_or_bytes(without_newline(whole))),
        Parse::Text => Ok(text_or_bytes(whole)),
        Parse::Json => text::json(whole).map_err(|why| not_json("stdout", &why, whole)),
        Parse::Lines | Parse::Jsonl => {
            let lines = whole.split_inclusive(|byte| *byte == b'\n').zip(1..);
            lines.filter_map(|(line, number)| parse.item(line, number).transpose()).collect()
        }
    }
}

fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}

fn not_json(what: &str, why: &str, data: &[u8]) -> Error {
    let message = match data.trim_ascii() {
        [] => format!("{what} is empty, which is not JSON"),
        data => format!("{what} is not JSON ({why}): {}", excerpt(data)),
    };
    Error::new(Code::InvalidOutput, message)
        .hint("print logs to stderr; `parse: json` takes one value, and `parse: jsonl` one on each line")
}

fn too_large(message: &str) -> Error {
    Error::new(Code::OutputTooLarge, message)
        .hint("write it to a file, or stream it with `parse: lines` to a `for_each` with `from`")
}

#[cfg(test)]
mod tests {
    use sprag_core::value::from_json;

    use super::*;

    fn items(stdout: &mut Stdout, data: &[u8], piece: usize) -> Value {
        let mut items = Vec::new();
        for piece in data.chunks(piece) {
            stdout.push(piece);
            items.extend(std::iter::from_fn(|| stdout.next_item(false)));
        }
        items.extend(std::iter::from_fn(|| stdout.next_item(true)));
        items.into()
    }

    #[test]
    fn items_and_output_agree_wherever_the_pieces_end() {
        let cases = [
            (Parse::Lines, "é\r\n\nb\nlast", r#"["é", "", "b", "last"]"#),
            (Parse::Lines, "\n", r#"[""]"#),
            (Parse::Jsonl, "\u{feff}1\r\n \n{\"é\": 2.0}\n", r#"[1, {"é": 2.0}]"#),
        ];
        for (parse, text, expected) in cases {
            let expected = from_json(expected).unwrap();
            for piece in 1..=text.len() {
                let mut stdout = Stdout::new(parse, false);
                assert_eq!(items(&mut stdout, text.as_bytes(), piece), expected);
                assert_eq!(stdout.finish(), (text.into(), Ok(Some(expected.clone()))));
            }
        }
    }

    #[test]
    fn no_item_follows_a_broken_line() {
        let mut stdout = Stdout::new(Parse::Jsonl, true);
        assert_eq!(items(&mut stdout, b"1\n{broken\n3\n", 100), from_json("[1]").unwrap());
        assert!(stdout.finish().1.unwrap_err().message.starts_with("line 2 is not JSON"));
    }

    #[test]
    fn a_consumed_stream_past_its_bound_gives_every_item_and_no_output() {
        for (lines, has_output) in [(FOR_A_STREAM.lines as usize, true), (FOR_A_STREAM.lines as usize + 1, false)] {
            let mut stdout = Stdout::new(Parse::Lines, true);
            assert_eq!(items(&mut stdout, &b"\n".repeat(lines), 4096).as_list().unwrap().len(), lines);
            let (text, output) = stdout.finish();
            assert_eq!(output.unwrap().is_some(), has_output);
            assert_eq!(text.as_str().unwrap().contains("sprag cut"), !has_output);
        }
    }

    #[test]
    fn a_line_without_an_end_is_refused() {
        let mut stdout = Stdout::new(Parse::Lines, true);
        assert_eq!(items(&mut stdout, &vec![b'a'; MAX_LINE + 1], 8 << 20), from_json("[]").unwrap());
        assert_eq!(stdout.finish().1.unwrap_err().code, Code::OutputTooLarge);
    }
}
