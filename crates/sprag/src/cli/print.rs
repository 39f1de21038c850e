//! Writes to stdout and stderr. A reader that has gone is no error, and nothing here panics.

use std::io::{self, IsTerminal, Write};

use console::Style;
use serde::Serialize;
use sprag_core::{Code, Error};

use super::text;

/// Lines for stdout, held back until `flush` or until there are many.
#[derive(Default)]
pub struct Lines {
    held: String,
    is_closed: bool,
}

impl Lines {
    pub fn push(&mut self, line: &str) -> Result<(), Error> {
        self.held.push_str(line);
        self.push_part("\n")
    }

    pub fn push_part(&mut self, part: &str) -> Result<(), Error> {
        self.held.push_str(part);
        if self.held.len() >= 64 << 10 { self.flush() } else { Ok(()) }
    }

    pub fn push_json(&mut self, data: &impl Serialize) -> Result<(), Error> {
        self.push(&to_json(data)?)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let (held, mut stdout) = (std::mem::take(&mut self.held), io::stdout().lock());
        match stdout.write_all(held.as_bytes()).and_then(|()| stdout.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.is_closed = true,
            Err(error) => return Err(Error::new(Code::OutputFailed, format!("cannot write to stdout: {error}"))),
        }
        Ok(())
    }

    /// Whether the reader has gone, as `head` does when it has enough.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}

pub fn to_json(data: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(data).map(text::harmless_json).map_err(|why| Error::new(Code::Internal, why.to_string()))
}

pub fn out(line: &str) -> Result<(), Error> {
    let mut lines = Lines::default();
    lines.push(line)?;
    lines.flush()
}

pub fn json(data: &impl Serialize) -> Result<(), Error> {
    let mut lines = Lines::default();
    lines.push_json(data)?;
    lines.flush()
}

/// Writes to stderr as it is. If that fails, there is nowhere left to say so.
pub fn raw(text: &str) {
    drop(io::stderr().write_all(text.as_bytes()));
}

/// A line on stderr.
pub fn aside(line: &str) {
    raw(&format!("{line}\n"));
}

pub fn note(message: &str) {
    aside(&format!("{} {}", paint(Style::new().cyan().bold(), "note:"), text::clean(message)));
}

pub fn warning(error: &Error) {
    aside(&format!("{} {}", paint(Style::new().yellow().bold(), "warning:"), text::error(error)));
}

pub fn error(error: &Error) {
    aside(&format!("{} {}", paint(Style::new().red().bold(), "error:"), text::error(error)));
}

/// `text` in `style`, if stderr takes colours.
pub fn paint(style: Style, text: &str) -> String {
    style.force_styling(has_colour(&io::stderr())).apply_to(text).to_string()
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    takes_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether it is a terminal that can move its cursor.
pub fn takes_escapes(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}
