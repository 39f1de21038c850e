//! A range of lines, as `start_line` and `end_line` give it.

use sprag_core::{Code, Error, Value};

use crate::arguments::{given, invalid};

pub const ARGUMENTS: [&str; 2] = ["start_line", "end_line"];

/// Counted from 1, with both ends included.
#[derive(Clone, Copy)]
pub struct Lines {
    pub first: usize,
    last: usize,
}

impl Lines {
    pub const ALL: Self = Self { first: 1, last: usize::MAX };

    /// `None` if neither argument is given.
    pub fn read(args: &Value) -> Result<Option<Self>, Error> {
        let [first, last] = ARGUMENTS.map(|name| {
            let number = |value: &Value| {
                let number = value.as_u64().and_then(|it| usize::try_from(it).ok()).filter(|it| *it > 0);
                number.ok_or_else(|| invalid(format!("`{name}` is {value}, but lines are counted from 1")))
            };
            given(args, name).map(number).transpose()
        });
        match (first?, last?) {
            (None, None) => Ok(None),
            (Some(first), Some(last)) if first > last => Err(invalid("`start_line` is past `end_line`")),
            (first, last) => Ok(Some(Self { first: first.unwrap_or(1), last: last.unwrap_or(usize::MAX) })),
        }
    }

    /// These lines of the file `name`, with their line ends. The range may end past the last line, but not start there.
    pub fn of<'a>(self, name: &str, text: &'a str) -> Result<&'a str, Error> {
        let length = |text: &str, lines| text.split_inclusive('\n').take(lines).map(str::len).sum::<usize>();
        let rest = &text[length(text, self.first - 1)..];
        if rest.is_empty() && self.first > 1 {
            let message = format!("`start_line` is {}, but `{name}` ends with line {}", self.first, count(text));
            return Err(Error::new(Code::FileFailed, message));
        }
        Ok(&rest[..length(rest, self.last - self.first + 1)])
    }
}

pub fn count(text: &str) -> usize {
    text.split_inclusive('\n').count()
}
