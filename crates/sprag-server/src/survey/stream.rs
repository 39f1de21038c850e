//! The end of what one step has streamed.

use std::collections::VecDeque;

use sprag_core::Value;
use sprag_core::redact::redact;

/// How many bytes of text are kept at least, once there are more.
const TEXT: usize = 32 << 10;
const ITEMS: usize = 20;

#[derive(Default)]
pub(crate) struct Stream {
    /// Its text items, joined. It is let go when the step has its value.
    text: String,
    is_cut: bool,
    /// The events of its latest items that are no text. A piece of text may be half a credential.
    pub items: VecDeque<u64>,
}

impl Stream {
    /// `between` follows an item that is text.
    pub fn add(&mut self, seq: u64, item: &Value, between: &str) {
        let Some(piece) = item.as_str() else {
            self.items.push_back(seq);
            self.items.drain(..self.items.len().saturating_sub(ITEMS));
            return;
        };
        self.text.push_str(piece);
        self.text.push_str(between);
        if self.text.len() > 2 * TEXT {
            // Half a credential would not be recognised, so the cut is between words.
            let least = self.text.ceil_char_boundary(self.text.len() - TEXT);
            let space = self.text[least..].find(|c: char| c.is_whitespace() || !c.is_ascii());
            self.text.drain(..space.map_or(self.text.len(), |space| least + space));
            self.is_cut = true;
        }
    }

    /// Its items are void, apart from the first `kept`.
    pub fn reset(&mut self, kept: u64) {
        *self = Self { is_cut: kept > 0, ..Self::default() };
    }

    pub fn finish(&mut self) {
        self.text = String::new();
    }

    /// As a view shows it. It is redacted whole, since a credential may arrive in pieces.
    pub fn text(&self) -> Option<String> {
        let start = if self.is_cut { "…" } else { "" };
        (!self.text.is_empty()).then(|| format!("{start}{}", redact(&self.text.as_str().into()).to_text()))
    }
}
