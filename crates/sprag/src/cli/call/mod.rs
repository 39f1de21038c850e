//! A call of a tool as a person reads it: on one line for a log, and whole for a decision.

mod diff;
mod exact;

use std::path::Path;

use sprag_core::Value;
use sprag_core::redact::redact;
use sprag_core::value::shorten;

use super::text;
pub use exact::{Row, exact, hides_structure, rows};

/// Arguments without line breaks that fit in this many characters of JSON stay on one line.
const SHORT: usize = 160;
/// How many characters a call or a result gets in a log.
const BRIEF: usize = 100;

/// The tool, and the argument that says most.
pub fn brief(tool: &str, args: &Value) -> String {
    format!("{} {}", text::one_line(tool), about(tool, args)).trim_end().to_owned()
}

pub fn about(tool: &str, args: &Value) -> String {
    let given = |name| args.get(name).and_then(Value::as_str);
    let only = args.as_object().filter(|all| all.len() == 1).and_then(|all| all.iter().next()?.1.as_str());
    let main = match tool {
        "bash" => given("command"),
        "read_file" | "write_file" | "edit_file" => given("path"),
        "glob" | "grep" => given("pattern"),
        _ => only,
    };
    match main {
        Some(main) => start_of(main),
        None if args.as_object().is_some_and(|all| all.is_empty()) => String::new(),
        None => text::value(args, BRIEF),
    }
}

/// The start of a text on one line.
pub fn start_of(whole: &str) -> String {
    let start = text::shown(&shorten(whole, 4096));
    let lines: Vec<String> = start.lines().map(text::one_line).filter(|line| !line.is_empty()).collect();
    shorten(&lines.join(" ⏎ "), BRIEF)
}

/// The text that a result amounts to, if it has one.
pub fn text_of(result: &Value) -> Option<&str> {
    result.as_str().or_else(|| ["text", "stdout"].iter().find_map(|name| result.get(name)?.as_str()))
}

/// A result in a few words.
pub fn gist(result: &Value) -> String {
    match text_of(result).map(|text| (text, text.trim().lines().count())) {
        Some((text, ..=1)) => start_of(text),
        Some((_, lines)) => text::count(lines as u64, "line"),
        None => text::value(result, BRIEF),
    }
}

/// Every argument of a call: a heading, and the rows under it. Nothing is cut.
pub struct Whole {
    pub heading: String,
    pub rows: Vec<Row>,
}

impl Whole {
    /// Without what looks like a credential. With `workspace`, a write is compared with the file that it replaces.
    pub fn of(tool: &str, args: &Value, workspace: Option<&Path>) -> Self {
        Self::through(redact, tool, args, workspace)
    }

    pub fn revealed(tool: &str, args: &Value, workspace: Option<&Path>) -> Self {
        Self::through(Value::clone, tool, args, workspace)
    }

    fn through(veil: fn(&Value) -> Value, tool: &str, args: &Value, workspace: Option<&Path>) -> Self {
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
                let file = workspace.zip(real.get("path").and_then(Value::as_str)).map(|(at, path)| at.join(path));
                let (how, rows) = diff::of_file(file.as_deref(), content, veil);
                (format!(" on {}{how}", exact(path)), rows, vec!["path", "content"])
            }
            _ => (String::new(), Vec::new(), Vec::new()),
        };
        let is_text = |field: &Value| field.as_str().is_some_and(|text| text.contains('\n'));
        let is_long =
            text::is_longer(&args, SHORT) || args.as_object().is_some_and(|it| it.iter().any(|it| is_text(it.1)));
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
