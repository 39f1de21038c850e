//! Keeps output whole up to a limit, and past it only its start and its end.

use sprag_core::Value;

use crate::text::text_or_bytes;

/// How much of each end is left of output that was cut, unless the capture says otherwise.
const END: usize = 32 << 10;

pub struct Capture {
    limit: usize,
    /// How much of each end is left after a cut.
    end: usize,
    /// Everything, or after a cut the first `end` bytes and then the latest ones.
    kept: Vec<u8>,
    /// How many bytes are missing after the first `end`.
    dropped: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, end: END, kept: Vec::new(), dropped: 0 }
    }

    /// One that keeps `limit` bytes also after a cut.
    pub fn filling(limit: usize) -> Self {
        Self { end: limit / 2, ..Self::new(limit) }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.kept.extend_from_slice(piece);
        if self.kept.len() > self.limit {
            self.cut();
        }
    }

    /// Keeps only the two ends from now on.
    pub fn cut(&mut self) {
        self.limit = 2 * self.end;
        let excess = self.kept.len().saturating_sub(self.limit);
        if excess > 0 {
            self.kept.drain(self.end..self.end + excess);
            self.kept.shrink_to(4 * self.end);
            self.dropped += excess as u64;
        }
    }

    pub fn whole(&self) -> Option<&[u8]> {
        (self.dropped == 0).then_some(&self.kept)
    }

    /// The output exactly if it is whole, and otherwise as `text`.
    pub fn value(&self) -> Value {
        self.whole().map_or_else(|| self.text().into(), text_or_bytes)
    }

    /// The output for a person to read, with a note where it was cut.
    pub fn text(&self) -> String {
        match self.kept.split_at_checked(self.end) {
            Some((head, tail)) if self.dropped > 0 => {
                let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
                format!("{head}\n[… sprag cut {} bytes here …]\n{tail}", self.dropped)
            }
            _ => String::from_utf8_lossy(&self.kept).into_owned(),
        }
    }

    /// The last lines, for a message.
    pub fn ending(&self) -> String {
        const SHOWN: usize = 2000;
        let kept = self.kept.trim_ascii();
        let start = kept.len().saturating_sub(SHOWN);
        format!("{}{}", if start > 0 { "…" } else { "" }, String::from_utf8_lossy(&kept[start..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_at_the_limit_is_whole_and_one_more_byte_states_the_cut() {
        let mut capture = Capture::new(4 * END);
        capture.push(&[b'a'; 4 * END]);
        assert_eq!(capture.whole().map(<[u8]>::len), Some(4 * END));
        capture.push(b"z");
        assert_eq!(capture.whole(), None);
        let (head, tail) = ("a".repeat(END), "a".repeat(END - 1));
        assert_eq!(capture.text(), format!("{head}\n[… sprag cut {} bytes here …]\n{tail}z", 2 * END + 1));
    }

    #[test]
    fn endless_output_takes_no_more_memory() {
        let mut capture = Capture::new(4 * END);
        (0..1000).for_each(|_| capture.push(&[b'a'; 10_000]));
        assert!(capture.kept.capacity() <= 4 * END);
        assert_eq!(capture.dropped as usize + capture.kept.len(), 10_000_000);
    }
}
