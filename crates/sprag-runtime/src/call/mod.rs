//! A call of a tool, whole, for a person who decides on it.

mod diff;
mod exact;

use std::path::PathBuf;

use sprag_core::redact::redact;
use sprag_core::value::is_longer;
use sprag_core::{Error, Value};

pub use exact::{Row, hides_structure};
use exact::{exact, rows};

/// Arguments without line breaks that fit in this many characters of JSON stay on one line.
const SHORT: usize = 160;

/// The text that a result amounts to, if it has one.
pub fn text_of(result: &Value) -> Option<&str> {
    result.as_str().or_else(|| ["text", "stdout"].iter().find_map(|name| result.get(name)?.as_str()))
}

/// Gives the file that a write's path leads to, if the write is to be compared with it.
pub type Locate<'a> = &'a dyn Fn(&str) -> Option<Result<PathBuf, Error>>;

/// Every argument of a call: a heading, and the rows under it. Nothing is cut.
pub struct Whole {
    pub heading: String,
    pub rows: Vec<Row>,
}

impl Whole {
    /// Without what looks like a credential.
    pub fn of(tool: &str, args: &Value, locate: Locate) -> Self {
        Self::through(redact, tool, args, locate)
    }

    pub fn revealed(tool: &str, args: &Value, locate: Locate) -> Self {
        Self::through(Value::clone, tool, args, locate)
    }

    fn through(veil: fn(&Value) -> Value, tool: &str, args: &Value, locate: Locate) -> Self {
        let (name, real, args) = (exact(tool), args, veil(args));
        let given = |name| args.get(name).and_then(Value::as_str);
        let script = |name, script| (String::new(), rows('│', script), vec![name]);
        let (about, mut all, taken) = match (tool, given("path")) {
            ("bash", _) if let Some(command) = given("command") => script("command", command),
            ("shell", _) if let Some(command) = given("script") => script("script", command),
            ("edit_file", Some(path)) if let (Some(old), Some(new)) = (given("old"), given("new")) => {
                (format!(" on {}", exact(path)), diff::of_piece(old, new), vec!["path", "old", "new"])
            }
            ("write_file", Some(path)) if let Some(content) = given("content") => {
                let file = real.get("path").and_then(Value::as_str).and_then(locate);
                let (how, rows) = diff::of_file(file, content, veil);
                (format!(" on {}{how}", exact(path)), rows, vec!["path", "content"])
            }
            _ => (String::new(), Vec::new(), Vec::new()),
        };
        let is_text = |field: &Value| field.as_str().is_some_and(|text| text.contains('\n'));
        let is_long = is_longer(&args, SHORT) || args.as_object().is_some_and(|it| it.iter().any(|it| is_text(it.1)));
        let Some(fields) = args.as_object().filter(|_| is_long || !taken.is_empty()) else {
            return Self { heading: format!("{name} {}", exact(&args.to_string())), rows: all };
        };
        for (key, field) in fields.iter().filter(|(key, _)| !taken.contains(&&***key)) {
            match field.as_str().filter(|_| is_text(field)) {
                Some(text) => all.extend([Row::new('·', &format!("{key}:"))].into_iter().chain(rows('│', text))),
                None => all.push(Row::new('·', &format!("{key}: {field}"))),
            }
        }
        Self { heading: name + &about, rows: all }
    }
}
