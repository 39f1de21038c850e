//! Text that a person decides on. Nothing is dropped from it: what would not show is spelt out.

use sprag_core::Value;

/// One line behind a mark, so that its text cannot pass for sprag's own words.
pub struct Row {
    pub mark: char,
    pub text: String,
}

impl Row {
    pub fn new(mark: char, text: &str) -> Self {
        Self { mark, text: exact(text) }
    }

    pub fn plain(&self) -> String {
        format!("{} {}", self.mark, self.text)
    }
}

pub fn rows(mark: char, text: &str) -> Vec<Row> {
    text.split_terminator('\n').map(|line| Row::new(mark, line)).collect()
}

/// Whether it shows as nothing, passes for a space, or acts on the terminal.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}')
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{2800}')
        || matches!(c, '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}')
        || matches!(c, '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// The text on one line, with each character that would not show as `<U+001B>` or the like.
pub fn exact(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        match c {
            '\t' => shown.push_str("→   "),
            '\r' => shown.push_str("<CR>"),
            c if is_unseen(c) => shown.push_str(&format!("<U+{:04X}>", u32::from(c))),
            c => shown.push(c),
        }
        shown
    })
}

/// Whether more than single words is gone from `redacted`: text that is dressed as a credential may hold commands.
pub fn hides_structure(real: &Value, redacted: &Value) -> bool {
    fn marks(value: &Value) -> usize {
        match value {
            Value::String(text) => text.chars().filter(|c| c.is_whitespace() || ";&|<>()`$'\"".contains(*c)).count(),
            Value::List(list) => list.iter().map(marks).sum(),
            Value::Object(map) => map.iter().map(|(_, field)| marks(field)).sum(),
            _ => 0,
        }
    }
    marks(real) != marks(redacted)
}
