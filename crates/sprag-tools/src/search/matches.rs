//! Finds the lines of a file that match a regular expression. It blocks.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use sprag_core::{Error, Value};
use sprag_runtime::{Context, Failure};

use super::pattern::Pattern;
use super::walk::{Reason, Visit};
use crate::arguments::{flag, given, invalid, string};
use crate::files;

const MAX_PATTERN: usize = 64 << 10;
const MAX_LINE: usize = 64 << 20;

pub struct Finder {
    matcher: RegexMatcher,
    searcher: Searcher,
}

/// What the lines of one file came to.
pub enum Found<T> {
    Lines(Vec<T>),
    /// The visit to report in their place.
    Skipped(Visit),
}

/// What the caller makes of a matching line.
pub enum Take<T> {
    Keep(T),
    /// It has all that it wants.
    Enough,
    NotText,
}

impl Finder {
    /// From the arguments `pattern`, `ignore_case` and `literal`.
    pub fn new(args: &Value) -> Result<Self, Error> {
        let pattern = string(args, "pattern")?;
        if pattern.len() > MAX_PATTERN {
            return Err(invalid(format!("`pattern` is longer than {} KiB", MAX_PATTERN >> 10)));
        }
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).crlf(true).ban_byte(Some(0));
        builder.case_insensitive(flag(args, "ignore_case")).fixed_strings(flag(args, "literal"));
        let matcher = builder.build(pattern).map_err(|error| {
            invalid(format!("`pattern` cannot be used: {error}")).hint(
                "it is matched within one line, without look-around or backreferences; `literal` takes plain text",
            )
        })?;
        let searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            // A binary file is searched too, since only one that matches is worth a word.
            .binary_detection(BinaryDetection::convert(0))
            .heap_limit(Some(MAX_LINE))
            .build();
        Ok(Self { matcher, searcher })
    }

    /// The files that the argument `glob` selects.
    pub fn files(args: &Value) -> Result<Pattern, Error> {
        Pattern::of_filter(given(args, "glob").unwrap_or(&"*".into()))
    }

    /// `take` gets each matching line without its line end, its number, and a function that finds the match in a text.
    pub fn search<T>(
        &mut self,
        context: &Context,
        path: &Path,
        mut take: impl FnMut(&[u8], u64, &dyn Fn(&str) -> Option<usize>) -> Take<T>,
    ) -> Result<Found<T>, Failure> {
        let matcher = &self.matcher;
        let find = |text: &str| matcher.find(text.as_bytes()).into_iter().flatten().next().map(|found| found.start());
        let take = |line: &[u8], number| take(line, number, &find);
        let mut lines = Lines { take, kept: Vec::new(), has_match: false, is_binary: false };
        let search = |(file, _)| self.searcher.search_reader(matcher, Watched(file, context), &mut lines);
        match files::open(path).and_then(search) {
            _ if context.is_cancelled() => Err(Failure::Stopped),
            Err(error) if error.to_string().contains("allocation limit") => {
                let why = format!("a line is longer than {} MiB", MAX_LINE >> 20);
                Ok(Found::Skipped(Visit::Skip(Reason::Unreadable, Some(why))))
            }
            Err(error) => Ok(Found::Skipped(Visit::Skip(Reason::Unreadable, Some(error.to_string())))),
            Ok(()) if lines.is_binary && lines.has_match => Ok(Found::Skipped(Visit::Skip(Reason::Binary, None))),
            Ok(()) => Ok(Found::Lines(lines.kept)),
        }
    }
}

struct Lines<T, F> {
    take: F,
    kept: Vec<T>,
    has_match: bool,
    is_binary: bool,
}

impl<T, F: FnMut(&[u8], u64) -> Take<T>> Sink for Lines<T, F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.has_match = true;
        if self.is_binary {
            return Ok(false);
        }
        let line = found.bytes();
        let line = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
        let number = found.line_number().ok_or_else(|| io::Error::other("its lines were not counted"))?;
        match (self.take)(line, number) {
            Take::Keep(item) => self.kept.push(item),
            Take::Enough => return Ok(false),
            Take::NotText => self.is_binary = true,
        }
        Ok(!self.is_binary)
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(!self.has_match)
    }
}

/// A file whose reading ends with a cancel.
struct Watched<'a>(File, &'a Context);

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("the search was stopped")) } else { self.0.read(buffer) }
    }
}
