//! Makes text of the bytes of tokens. What may be the start of a character or of a stop string is held back.

pub struct Text<'a> {
    stops: &'a [String],
    bytes: Vec<u8>,
    held: String,
    is_stopped: bool,
}

impl<'a> Text<'a> {
    pub fn new(stops: &'a [String]) -> Self {
        Self { stops, bytes: Vec::new(), held: String::new(), is_stopped: false }
    }

    /// Whether a stop string has come. Neither it nor anything after it is given.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Gives what is now certain. Bytes that make no character become U+FFFD, as they do in transformers.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> String {
        self.bytes.extend(bytes);
        let tail = self.bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = !is_last && str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.bytes.len() - if may_go_on { tail.len() } else { 0 };
        self.held.push_str(&String::from_utf8_lossy(self.bytes.drain(..whole).as_slice()));

        let stop = self.stops.iter().filter_map(|stop| self.held.find(stop.as_str())).min();
        self.is_stopped = stop.is_some();
        let begins_stop = |at: &usize| !is_last && self.stops.iter().any(|stop| stop.starts_with(&self.held[*at..]));
        let doubtful = || self.held.char_indices().map(|(at, _)| at).find(begins_stop);
        let certain = stop.or_else(doubtful).unwrap_or(self.held.len());
        self.held.drain(..certain).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(stops: &[&str], tokens: &[&[u8]]) -> Vec<String> {
        let stops: Vec<String> = stops.iter().map(ToString::to_string).collect();
        let mut text = Text::new(&stops);
        tokens.iter().enumerate().map(|(at, bytes)| text.push(bytes, at + 1 == tokens.len())).collect()
    }

    #[test]
    fn a_character_is_given_once_it_is_whole() {
        assert_eq!(pieces(&[], &[b"a\xF0\x9F", b"\x98", b"\x80b"]), ["a", "", "😀b"]);
        assert_eq!(pieces(&[], &[b"\x80", b"\xC3", b"a\xC3"]), ["\u{FFFD}", "", "\u{FFFD}a\u{FFFD}"]);
    }

    #[test]
    fn the_start_of_a_stop_string_is_held_until_it_is_decided() {
        assert_eq!(pieces(&["END"], &[b"a E", b"N", b"d E", b"ND b"]), ["a ", "", "ENd ", ""]);
        assert_eq!(pieces(&["END"], &[b"a", b" EN"]), ["a", " EN"]);
        assert_eq!(pieces(&["c", "bcd"], &[b"abcd"]), ["a"]);
    }
}
