//! Cuts a body into frames: each event of a stream, or the whole body if it is one JSON object.
//!
//! The first byte decides, since servers mislabel the content type and some ignore `stream`.

use std::mem::take;

use super::{MAX_REPLY, WireError, event_stream, failure};

/// JSON escapes make a frame longer than the text in it.
pub const MAX_FRAME: usize = 2 * MAX_REPLY;
const BYTE_ORDER_MARK: [u8; 3] = [0xEF, 0xBB, 0xBF];

#[derive(Debug, Default)]
pub struct Frame {
    /// The event's name, if it has one.
    pub event: String,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Framing {
    #[default]
    Undecided,
    Events,
    Binary,
    Whole,
}

#[derive(Default)]
pub struct Frames {
    takes_binary: bool,
    framing: Framing,
    /// The line, or the binary message, that is not complete yet.
    line: Vec<u8>,
    after_cr: bool,
    frame: Frame,
}

impl Frames {
    pub fn new(takes_binary: bool) -> Self {
        Self { takes_binary, ..Self::default() }
    }

    /// Takes bytes from the front of `bytes` until they complete a frame or run out.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Frame>, WireError> {
        while let (Framing::Undecided, [byte, rest @ ..]) = (self.framing, *bytes) {
            match byte {
                _ if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte) => *bytes = rest,
                b'{' => self.framing = Framing::Whole,
                // The high byte of a length.
                0 | 1 if self.takes_binary => self.framing = Framing::Binary,
                _ => self.framing = Framing::Events,
            }
        }
        if self.framing == Framing::Binary {
            return event_stream::next(&mut self.line, bytes);
        }
        while let Some(&byte) = bytes.split_off_first() {
            let after_cr = std::mem::replace(&mut self.after_cr, byte == b'\r');
            match byte {
                _ if self.line.len() + self.frame.data.len() > MAX_FRAME => return Err(WireError::too_large()),
                _ if self.framing == Framing::Whole => self.frame.data.push(byte),
                b'\n' if after_cr => {}
                b'\n' | b'\r' if self.line.is_empty() => return Ok(Some(take(&mut self.frame))),
                b'\n' | b'\r' => self.end_line()?,
                _ => self.line.push(byte),
            }
        }
        Ok(None)
    }

    /// The frame that the end of the body completes. If the body was cut inside it, its data will not parse.
    pub fn last(&mut self) -> Result<Frame, WireError> {
        if self.framing == Framing::Binary && !self.line.is_empty() {
            return Err(WireError::transient("the reply ended early, inside a chunk"));
        }
        self.end_line()?;
        Ok(take(&mut self.frame))
    }

    fn end_line(&mut self) -> Result<(), WireError> {
        let mut halves = self.line.splitn(2, |&byte| byte == b':');
        match (halves.next().unwrap_or(b""), halves.next()) {
            (b"data", Some(value)) => {
                self.frame.data.extend(value);
                self.frame.data.push(b'\n');
            }
            (b"event", Some(name)) => self.frame.event = name.trim_ascii().escape_ascii().to_string(),
            // As llama.cpp reports one.
            (b"error", Some(said)) => return Err(failure::read(None, None, said)),
            (b"" | b"id" | b"retry", _) => {}
            // A browser would skip such a line, but servers report errors this way, and it could hold lost text.
            _ => {
                let line = failure::quoted(&self.line);
                return Err(WireError::unreadable(format!("the reply holds a line that is no event: {line}")));
            }
        }
        self.line.clear();
        Ok(())
    }
}
