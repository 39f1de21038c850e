//! Hides credentials in what a tool returns to a model.
//!
//! A view may hide too much. A model works with what it reads, so it keeps names in source code and paging tokens.

use std::ops::Range;

use regex_lite::Captures;

use super::{CREDENTIAL, HIDDEN, KEY_BLOCK, KEY_LINES, NAMES, has_cue, is_mask, names_credential, squeezed};
use crate::Value;

/// A token with one of these in its name marks a place, or makes a request idempotent. It grants nothing.
const PLACES: [&str; 10] =
    ["page", "paging", "pagination", "next", "prev", "continu", "cursor", "sync", "resum", "idempoten"];
const LONGEST_WORD: usize = 15;

/// The value with what looks like a credential hidden, unless it reads as code or as a paging token.
pub fn redact_for_model(value: &Value) -> Value {
    field("", value)
}

fn field(name: &str, value: &Value) -> Value {
    match value {
        Value::String(_) if is_place(name) => value.clone(),
        Value::String(text) if names_credential(name) && is_literal_secret(name, text) => HIDDEN.into(),
        Value::String(text) if has_cue(text) => hide_in(text).into(),
        Value::List(list) => {
            let is_flag = |word: &&str| word.starts_with("--") && !word.contains([' ', '=']);
            let flags = std::iter::once(None).chain(list.iter().map(|word| word.as_str().filter(is_flag)));
            let is_word = |word: &Value| word.as_str().is_some_and(|word| !word.starts_with('-'));
            list.iter()
                .zip(flags)
                .map(|(word, flag)| field(flag.filter(|_| is_word(word)).unwrap_or(name), word))
                .collect()
        }
        Value::Object(map) => Value::object(map.iter().map(|(key, inner)| (key.clone(), field(key, inner)))),
        other => other.clone(),
    }
}

fn hide_in(text: &str) -> String {
    let hide_key = |block: &Captures<'_>| {
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/');
        let has_key = block[0].split(|c| !is_base64(c)).any(|run| run.len() >= 20 && !is_wordy(run));
        if has_key { KEY_LINES.replace_all(&block[0], HIDDEN).into_owned() } else { block[0].to_owned() }
    };
    let text = KEY_BLOCK.replace_all(text, hide_key);
    let (mut shown, mut from) = (String::new(), 0);
    for found in CREDENTIAL.captures_iter(&text) {
        let mut groups = found.iter().flatten();
        let Some(whole) = groups.next() else { continue };
        let (head, tail) = (groups.next(), groups.next());
        let range = head.map_or(whole.start(), |head| head.end())..tail.map_or(whole.end(), |tail| tail.start());
        if is_secret(&text, range.clone(), head.map(|head| head.as_str())) {
            shown.extend([&text[from..range.start], HIDDEN]);
            from = range.end;
        }
    }
    shown + &text[from..]
}

/// Judges a match by what stands around it. `head` is the part of the match before the value, such as `token=`.
fn is_secret(text: &str, range: Range<usize>, head: Option<&str>) -> bool {
    let (before, value, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let named = before.trim_end_matches(['"', '\'', '\\', ':', '=', ' ']);
    let name = named.rsplit(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-')).next().unwrap_or("");
    match head {
        Some(head) if head.starts_with("://") => !value.starts_with(['$', '{', '%']),
        _ if is_place(name) => false,
        None => !is_wordy(value),
        Some(head) if head.to_ascii_lowercase().starts_with("authorization") => true,
        Some(_) if !names_credential(name) => !is_wordy(value),
        Some(head) if head.ends_with(['"', '\'']) || head.starts_with("--") => is_literal_secret(name, value),
        Some(head) => !is_code(name, value, head.ends_with('='), after),
    }
}

fn is_place(name: &str) -> bool {
    let name = squeezed(name);
    (name.ends_with("token") || name.ends_with("cursor"))
        && PLACES.iter().any(|place| name.contains(place))
        && !["auth", "access", "api", "secret"].iter().any(|word| name.contains(word))
}

/// For a string that `name` marks as a credential. Only a token is as often a word, as in a lexer.
fn is_literal_secret(name: &str, value: &str) -> bool {
    let is_word = !value.contains(|c: char| c.is_ascii_digit()) && (value.len() < 8 || is_wordy(value));
    let is_label = is_word && NAMES.contains(&squeezed(value).as_str()) && value.starts_with(char::is_uppercase);
    !(value.is_empty() || is_mask(value) || is_label || (is_word && squeezed(name).ends_with("token")))
}

/// Whether the unquoted value in `name=value` or `name: value` is a variable, a type or a call.
fn is_code(name: &str, value: &str, is_assigned: bool, after: &str) -> bool {
    let is_path = !value.starts_with(|c: char| c.is_ascii_digit()) && !value.contains('-') && is_wordy(value);
    if !is_path || after.starts_with(['(', '[', '<', ':', ',', ')', ';']) {
        return is_path;
    }
    let (has_digit, lower) = (value.contains(|c: char| c.is_ascii_digit()), squeezed(value));
    if value.contains('.') || (!has_digit && NAMES.iter().any(|word| lower.contains(word))) {
        return true;
    }
    let is_variable = is_assigned && !name.contains(char::is_lowercase);
    let is_plain = !value.contains('_') && !value.contains(char::is_uppercase);
    let is_password = squeezed(name).contains("passw");
    !(is_variable || (is_password && has_digit) || (is_plain && (has_digit || (is_password && value.len() >= 8))))
}

/// Whether it is made of words, as in `snake_case`, `camelCase` or `a.b`, with one number at most.
fn is_wordy(text: &str) -> bool {
    let is_word = |word: &str| {
        let capitals = word.bytes().filter(u8::is_ascii_uppercase).count();
        let has_humps = word.contains(char::is_lowercase) && capitals > 0;
        word.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && (!has_humps || capitals <= 1 + word.len() / 5)
            && word.split(|c: char| has_humps && c.is_ascii_uppercase()).all(|hump| hump.len() <= LONGEST_WORD)
    };
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
    numbers.len() <= 1 && numbers.iter().all(|run| run.len() <= 5) && text.split(['_', '-', '.']).all(is_word)
}
