//! The values of built-in tools: what a model reads, and the notes that its later calls get.

pub use sprag_core::value::showable;
use sprag_core::{Bytes, Error, Map, Value};

use crate::arguments::invalid;

/// The most text that a tool returns. The agent shows less at once, and keeps the rest readable.
pub const MAX_TEXT: usize = 1 << 20;
/// The largest image that every provider takes, once it is in Base64.
const MAX_ATTACHMENT: usize = 3_750_000;

pub struct Told {
    text: String,
    attachments: Vec<Value>,
    notes: Map,
}

impl Told {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), attachments: Vec::new(), notes: Map::new() }
    }

    /// Text of any length, in which secrets are masked already.
    pub fn bounded(mut text: String) -> Self {
        if text.len() <= MAX_TEXT {
            return Self::new(text);
        }
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        Self::new(text).remark(format!("cut here: the text is longer than {} MiB", MAX_TEXT >> 20))
    }

    /// Names data that is not text. With `attach`, the model gets the image or the PDF itself.
    pub fn binary(name: &str, data: &[u8], claimed_mime: &str, attach: bool) -> Result<Self, Error> {
        let shown = showable(data);
        let mime = shown.unwrap_or(claimed_mime);
        let what = format!("`{name}` is binary ({mime}, {} bytes)", data.len());
        match (attach, shown.filter(|_| data.len() <= MAX_ATTACHMENT)) {
            (true, Some(mime)) => Ok(Self { attachments: vec![Bytes::new(data, mime).into()], ..Self::new(what) }),
            (true, None) => Err(invalid(format!("{what}, and cannot be attached"))
                .hint(format!("only a PNG, JPEG, GIF, WebP or PDF of at most {MAX_ATTACHMENT} bytes can"))),
            (false, Some(_)) => Ok(Self::new(format!("{what}; `attach` shows it"))),
            (false, None) => Ok(Self::new(what)),
        }
    }

    /// Adds a line of sprag's own, in brackets.
    pub fn remark(mut self, remark: impl AsRef<str>) -> Self {
        let newline = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { "\n" };
        self.text += &format!("{newline}[{}]", remark.as_ref());
        self
    }

    pub fn note(mut self, key: String, note: Value) -> Self {
        self.notes.insert(key, note);
        self
    }
}

impl From<Told> for Value {
    fn from(Told { text, attachments, notes }: Told) -> Self {
        let attachments = (!attachments.is_empty()).then(|| ("attachments", attachments.into()));
        let notes = (!notes.is_empty()).then(|| ("notes", notes.into()));
        Value::object([("text", text.into())].into_iter().chain(attachments).chain(notes))
    }
}
