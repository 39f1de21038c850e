//! Finds the one JSON value in a reply, among prose, fences and reasoning, in one pass. Nothing is ever mended.

use serde::de::IgnoredAny;
use sprag_core::Value;
use sprag_core::value::from_json;

use super::found::{Found, REASONING_TAGS, closer_length, reasoning_length};

/// The value, or why there is none. Tags and braces inside the strings of a value are just text.
pub fn read(reply: &str) -> Result<Value, String> {
    let mut search = Search::default();
    let mut rest = reply;
    while let Some(start) = rest.find(['<', '{', '[']) {
        let before;
        (before, rest) = rest.split_at(start);
        search.prose(before);
        let mut length = 1;
        if let Some(reasoning) = reasoning_length(rest) {
            length = reasoning;
        } else if closer_length(rest).is_some() {
            search = Search::default();
        } else if rest.starts_with('[') || opens_object(rest) {
            let (json, verdict) = json_prefix(rest);
            length = json.len();
            if json.match_indices('{').any(|(at, _)| opens_object(&rest[at..])) {
                search.candidate(before, verdict.and_then(|()| from_json(json).map_err(malformed)), &rest[length..]);
            } else if REASONING_TAGS.iter().any(|(_, close)| json.contains(close)) {
                // Brackets without an object in them are prose, such as a citation, so they hide no tag.
                search = Search::default();
            } else if verdict.is_err() {
                search.prose(json);
            }
        } else {
            search.prose(&rest[..length]);
        }
        rest = &rest[length..];
    }
    search.prose(rest);
    search.found.answer("JSON object")
}

/// Broken JSON can hold a piece that is valid, or start with one. The brackets and quotes around it give that away.
#[derive(Default)]
struct Search {
    found: Found,
    /// Brackets of prose that are open: those since the last candidate, and of them those in this paragraph.
    open: usize,
    open_nearby: usize,
}

impl Search {
    fn prose(&mut self, text: &str) {
        for (at, mark) in text.match_indices(['{', '[', '}', ']', '\n', '`']) {
            match mark {
                "{" | "[" => (self.open, self.open_nearby) = (self.open + 1, self.open_nearby + 1),
                "}" if self.open == 0 && matches!(self.found, Found::One(_)) => {
                    self.found.add(Err(malformed("a `}` after it closes nothing")));
                }
                "}" | "]" => {
                    (self.open, self.open_nearby) = (self.open.saturating_sub(1), self.open_nearby.saturating_sub(1));
                }
                _ if ["\n\n", "\n\r\n", "```"].iter().any(|gap| text[at..].starts_with(gap)) => self.open_nearby = 0,
                _ => {}
            }
        }
    }

    fn candidate(&mut self, before: &str, value: Result<Value, String>, after: &str) {
        let next = after.trim_start();
        let goes_on = next.starts_with(']')
            || next.strip_prefix(',').is_some_and(|more| more.trim_start().starts_with('"'))
            || after.starts_with('"') && !before.ends_with('"');
        self.found.add(value.and_then(|value| match value {
            _ if self.open_nearby > 0 => Err(malformed("the object stands inside brackets that are no JSON")),
            _ if goes_on => Err(malformed("more of it follows its closing bracket")),
            value => Ok(value),
        }));
        (self.open, self.open_nearby) = (0, 0);
    }
}

/// Whether `text` starts like an object, valid or not. A `{placeholder}` in prose does not.
fn opens_object(text: &str) -> bool {
    let Some(inside) = text.strip_prefix('{').map(str::trim_start) else { return false };
    let after_key = inside.trim_start_matches(|c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | ' '));
    inside.is_empty() || inside.starts_with(['"', '\'', '“', '\\', '/', '#', '}']) || after_key.starts_with(':')
}

/// The start of `text` for as long as it is JSON, which is at least its bracket, and whether that is a whole value.
fn json_prefix(text: &str) -> (&str, Result<(), String>) {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => (&text[..values.byte_offset()], Ok(())),
        Some(Err(error)) if !error.is_eof() => {
            let lines: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let end = text.floor_char_boundary((lines + error.column()).saturating_sub(1));
            (&text[..end.max(1)], Err(malformed(error)))
        }
        _ => (text, Err("its JSON is cut off before the end".into())),
    }
}

fn malformed(why: impl std::fmt::Display) -> String {
    format!("its JSON is malformed: {why}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_found_among_prose_fences_and_reasoning() {
        for reply in [
            r#"{"n": 2}"#,
            "Sure [1], é [see below]:\n```json\n{\"n\": 2}\n```\nFill in {name} and {{ this }} :-{ if a < b.",
            r#"<think>maybe {"n": 1}</think>{"n": 2}"#,
            r#"<thinking>{"n": </thinking>{"n": 2}<think>or {"n": 3}</think>"#,
            r#"maybe {"n": 1} or {"n": 3}</think>{"n": 2}"#,
            "start with {\"n\": \"é and\n</think>\n{\"n\": 2}",
            r#"start with {"n": </think>{"n": 2}"#,
            r#"{"n": 2} That is: { "n":2 }"#,
            r#"Use the [{name}] form: "{"n": 2}", as in f() { g() }"#,
            "It lies in [0, 3).\n\n{\"n\": 2}",
        ] {
            assert_eq!(read(reply), from_json(r#"{"n": 2}"#), "{reply}");
        }
    }

    #[test]
    fn what_a_string_holds_is_only_text() {
        let answer = r#"{"a": "} ``` </think> {\"n\": 1} <think>", "b": [{"c": "\\"}]}"#;
        assert_eq!(read(&format!("Here: {answer}.")), from_json(answer));
    }

    #[test]
    fn a_reply_without_exactly_one_whole_answer_is_invalid() {
        for (reply, why) in [
            ("", "no JSON object"),
            ("[1, 2]", "no JSON object"),
            (r#"<think>{"n": 1}"#, "no JSON object"),
            (r#"{"n": 1}</think>I cannot say."#, "no JSON object"),
            (r#"{"n": 1} or ["a</think>I cannot say."#, "no JSON object"),
            (r#"{"n": 1} or else {"n": 2}"#, "differ"),
            (r#"{"n": 1} no, wait: {"n": 2"#, "cut off"),
            (r#"[{"n": 1}, "#, "cut off"),
            (r#"["a", {"n": 1}"#, "cut off"),
            (r#"{"a": "</think>", "b": {"n": 1}, "c": "tr"#, "cut off"),
            ("```json\n{\"a\": {\"n\": 1},\n```", "malformed"),
            (r#"Like {"n": 1}: {"n": 2,}"#, "malformed"),
            (r#"{a: {"n": 1}}"#, "malformed"),
            (r#"{'a': {"n": 1}}"#, "malformed"),
            (r#"{"code": "print("}")"}"#, "malformed"),
            (r#"{"code": "print("}")"#, "malformed"),
            (r#"{"u": {"id": 1}}, "note": "urg"#, "malformed"),
            (r#"{"u": {"id": 1}} note: 2}"#, "malformed"),
            (r#"[first, {"n": 1}]"#, "malformed"),
            (r#"[first, {"n": 1}"#, "malformed"),
            (r#"{a.b: {"n": 1}"#, "malformed"),
            ("{a.b: 1,\n\nc: {\"n\": 1}}", "malformed"),
            (r#"{"n": 1, "n": 2}"#, "twice"),
            (r#"{"n": 123456789012345678901234567890}"#, "64 bits"),
        ] {
            assert!(read(reply).is_err_and(|error| error.contains(why)), "{reply}: {:?}", read(reply));
        }
    }

    #[test]
    fn an_object_in_a_list_is_not_taken_out_of_it() {
        assert_eq!(read(r#"[{"n": 1}]"#), from_json(r#"[{"n": 1}]"#));
    }

    #[test]
    fn no_cut_of_an_answer_gives_a_value() {
        let answer = r#"{"a": {"n": 1}, "b": [{"n": 1}, {}], "c": "é {} </think> {\"n\": 1}", "d": -1.5e3, "e": true}"#;
        for (cut, _) in answer.char_indices() {
            for ending in ["", "\n```"] {
                assert!(read(&format!("```json\n{}{ending}", &answer[..cut])).is_err(), "{}", &answer[..cut]);
            }
        }
    }

    #[test]
    fn any_jumble_is_judged_without_a_panic() {
        let atoms = ["{", "}", "[", "]", "\"", "\\", ":", ",", "1", "é", "🦀", "\n", " ", "<think>", "</think>", "\\u"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let reply: String = (0..random.usize(..12)).map(|_| atoms[random.usize(..atoms.len())]).collect();
            assert!(!matches!(read(&reply), Ok(Value::Object(_))) || reply.contains('}'), "{reply}");
        }
    }

    #[test]
    fn long_runs_of_openers_are_passed_over_once() {
        for unit in ["{", "[", "[x", "{\"a\":", "{\"a\" ", "{ ", "{a ", "<think>", "[\"", "{\"</think>"] {
            assert!(read(&unit.repeat(100_000)).is_err(), "{unit}");
        }
    }
}
