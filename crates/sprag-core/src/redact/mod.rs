//! Keeps credentials out of what is recorded and shown.
//!
//! `scrub` replaces known secrets before anything is recorded. `redact` hides, in views, what merely looks like one.

mod model;

use std::sync::{Arc, LazyLock};

pub use model::redact_for_model;
use regex_lite::Regex;

use crate::value::from_json;
use crate::{Bytes, Error, Value};

const HIDDEN: &str = "[redacted]";

/// A field with one of these endings in its name holds a credential.
const NAMES: [&str; 12] = [
    "authorization",
    "cookie",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "credentials",
];

/// What is kept of a match is in its groups.
const PATTERNS: [&str; 10] = [
    r"\b(?:sk|rk|pk)[-_](?:[A-Za-z]+[-_])?[A-Za-z0-9_-]{8,}[0-9][A-Za-z0-9_-]*",
    r"\b(?:sk-|gh[pousr]_|github_pat_|glpat-|hf_|npm_|xox[abeprs]-|AIza|ya29\.)[A-Za-z0-9_-]{16,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\beyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"\b((?i:bearer) )[A-Za-z0-9._~+/-]{12,}=*",
    r"\b((?i:authorization: *(?:basic|token)) )[A-Za-z0-9._~+/-]{8,}=*",
    // No character that a shell acts on is hidden, since a person approves what is left.
    r"(://[^\s/:@]+:)[^\s/@\[;|&`()<>]+(@)",
    r#"((?i:password|passwd)(?:=\\*["']?|\\*": ?\\*"))[A-Za-z0-9._~+/@!#%^*=-]{6,}"#,
    r#"(--(?i:password|secret|token|api-key) ["']?)[A-Za-z0-9._~+/@!#%^*=][A-Za-z0-9._~+/@!#%^*=-]{7,}"#,
    r#"((?i:password|passwd|secret|token|api[_-]?key|access[_-]?key)(?:=\\*["']?|\\*": ?\\*"|: ))[A-Za-z0-9._~+/-]{8,}=*"#,
];

/// Text without any of these cannot match, and skips the slow search.
const CUES: [&str; 27] = [
    "private key",
    "sk-",
    "sk_",
    "rk-",
    "rk_",
    "pk-",
    "pk_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "xox",
    "aiza",
    "ya29",
    "akia",
    "asia",
    "eyj",
    "bearer",
    "authorization",
    "@",
    "pass",
    "secret",
];

static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| fixed(&PATTERNS.join("|")));

/// A field of JSON that is text, or a part of one, also inside another string of JSON. As in `PATTERNS`, nothing that a
/// shell acts on is hidden.
static WORD_FIELD: LazyLock<Regex> = LazyLock::new(|| json_field(r#"[^\s"'\\$`;|&<>()\[]+"#, r#"\\*""#));

/// The same with any string, which may lack its end.
static STRING_FIELD: LazyLock<Regex> = LazyLock::new(|| json_field(r#"(?:[^"\\]|\\.)+"#, ""));

fn json_field(value: &str, end: &str) -> Regex {
    let names = NAMES.map(|name| name.replace("key", "[_-]?key")).join("|");
    fixed(&format!(r#"((?i:{names})\\*"\s*:\s*(?:\[\s*)?\\*"){value}({end})"#))
}

static KEY_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"));

/// The marks and the base64 of a key block. Other words in it stay, so that a script cannot pass for a key.
static KEY_LINES: LazyLock<Regex> = LazyLock::new(|| {
    let line = r"(?:-----[A-Z ]+-----|[A-Za-z0-9+/]{12,}=*|[A-Za-z0-9+/]+==?(?m:\r?$))";
    fixed(&format!(r"{line}(?:(?:\s|\\n)*{line})*"))
});

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap_or_else(|error| unreachable!("the patterns are fixed: {error}"))
}

/// The value with whatever looks like a credential hidden.
pub fn redact(value: &Value) -> Value {
    match value {
        Value::String(text) => redact_text(text).map_or_else(|| value.clone(), Value::from),
        Value::List(list) => {
            let is_flag = |word: &str| word.starts_with("--") && !word.contains([' ', '=']) && names_credential(word);
            let is_word = |word: &str| !word.starts_with('-') && !word.contains(char::is_whitespace);
            let flags = std::iter::once(false).chain(list.iter().map(|word| word.as_str().is_some_and(is_flag)));
            let redacted =
                |(word, follows_flag): (&Value, bool)| match follows_flag && word.as_str().is_some_and(is_word) {
                    true => hide(word),
                    false => redact(word),
                };
            list.iter().zip(flags).map(redacted).collect()
        }
        Value::Object(map) => Value::object(map.iter().map(|(key, field)| {
            let shown = match field {
                Value::String(text) if &**key == "arguments" => redact_arguments(text),
                _ if names_credential(key) => hide(field),
                _ => redact(field),
            };
            (key.clone(), shown)
        })),
        other => other.clone(),
    }
}

/// The arguments of a call as a model wrote them: JSON in a string, and possibly broken.
fn redact_arguments(text: &str) -> Value {
    match from_json(text).map(|args| (redact(&args), args)) {
        Ok((shown, args)) if shown == args => text.into(),
        Ok((shown, _)) => shown.to_string().into(),
        Err(_) => redact(&STRING_FIELD.replace_all(text, format!("${{1}}{HIDDEN}")).into_owned().into()),
    }
}

/// A value that its name marks as a credential.
fn hide(value: &Value) -> Value {
    match value {
        Value::String(text) if !text.is_empty() && !is_mask(text) => HIDDEN.into(),
        Value::List(list) => list.iter().map(hide).collect(),
        other => redact(other),
    }
}

/// An error quotes what a process or a server said, which may hold a credential.
pub fn redact_error(error: &Error) -> Error {
    Error {
        message: redact_text(&error.message).unwrap_or_else(|| error.message.clone()),
        value: error.value.as_deref().map(|value| Box::new(redact(value))),
        ..error.clone()
    }
}

fn has_cue(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    text.len() >= 12 && CUES.iter().chain(&["token", "key", "cookie", "credentials"]).any(|cue| lower.contains(cue))
}

fn redact_text(text: &str) -> Option<String> {
    if !has_cue(text) {
        return None;
    }
    let hide = |found: &regex_lite::Captures<'_>| {
        let mut kept = found.iter().skip(1).flatten().map(|group| group.as_str());
        format!("{}{HIDDEN}{}", kept.next().unwrap_or(""), kept.next().unwrap_or(""))
    };
    let hide_key = |block: &regex_lite::Captures<'_>| KEY_LINES.replace_all(&block[0], HIDDEN).into_owned();
    let text = KEY_BLOCK.replace_all(text, hide_key);
    let text = CREDENTIAL.replace_all(&text, hide);
    Some(if text.contains('"') { WORD_FIELD.replace_all(&text, hide).into_owned() } else { text.into_owned() })
}

/// A name in lower case, without what separates its words.
fn squeezed(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn names_credential(key: &str) -> bool {
    let name = squeezed(key);
    NAMES.iter().any(|ending| name.ends_with(ending))
}

/// What stands in the record where the secret `name` was placed.
pub fn mask(name: &str) -> String {
    format!("[secret {name}]")
}

fn is_mask(text: &str) -> bool {
    text.ends_with(']') && text.contains("[secret ")
}

/// The values of a run's secrets, each with its mask.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Also hides each value as a URL, a JSON string or a trimmed line would spell it.
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>) -> Self {
        let spellings = |(name, value): (String, String)| {
            let json = Value::from(value.as_str()).to_string();
            let form = value.split(' ').map(crate::template::encode_component).collect::<Vec<_>>().join("+");
            [
                json[1..json.len() - 1].to_owned(),
                crate::template::encode_component(&value),
                form,
                value.trim().to_owned(),
                value,
            ]
            .map(|spelling| (spelling, mask(&name)))
        };
        let mut all: Vec<_> =
            secrets.into_iter().flat_map(spellings).filter(|(value, _)| !value.trim().is_empty()).collect();
        // A secret that holds another is replaced first.
        all.sort_by(|one, other| other.0.len().cmp(&one.0.len()).then_with(|| one.cmp(other)));
        all.dedup_by(|one, other| one.0 == other.0);
        Self(all)
    }

    pub fn values(&self) -> Vec<String> {
        self.0.iter().map(|(value, _)| value.clone()).collect()
    }

    pub fn scrub(&self, value: Value) -> Value {
        if self.0.is_empty() { value } else { self.scrubbed(&value) }
    }

    pub fn scrub_error(&self, error: Error) -> Error {
        Error {
            message: self.text(&error.message).to_string(),
            hint: error.hint.map(|hint| self.text(&hint).as_ref().into()),
            value: error.value.map(|value| Box::new(self.scrub(*value))),
            ..error
        }
    }

    fn scrubbed(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => Value::String(self.text(text)),
            Value::Bytes(bytes) => {
                self.bytes(bytes.data()).map_or_else(|| value.clone(), |data| Bytes::new(data, bytes.mime()).into())
            }
            Value::List(list) => list.iter().map(|element| self.scrubbed(element)).collect(),
            Value::Object(map) => Value::object(map.iter().map(|(key, field)| (self.text(key), self.scrubbed(field)))),
            Value::Integer(number) => {
                let digits = number.to_string();
                self.0
                    .iter()
                    .find(|(secret, _)| *secret == digits)
                    .map_or_else(|| value.clone(), |(_, mask)| mask.as_str().into())
            }
            other => other.clone(),
        }
    }

    fn text(&self, text: &str) -> Arc<str> {
        let replaced = self.0.iter().any(|(secret, _)| text.contains(secret)).then(|| self.bytes(text.as_bytes()));
        replaced.flatten().and_then(|bytes| String::from_utf8(bytes).ok()).map_or_else(|| text.into(), Arc::from)
    }

    /// In one pass, so that no secret is found inside another's mask. `None` if there is nothing to replace.
    fn bytes(&self, mut rest: &[u8]) -> Option<Vec<u8>> {
        let (mut out, mut is_changed) = (Vec::with_capacity(rest.len()), false);
        while let [first, tail @ ..] = rest {
            match self.0.iter().find(|(secret, _)| rest.starts_with(secret.as_bytes())) {
                Some((secret, mask)) => {
                    out.extend_from_slice(mask.as_bytes());
                    (rest, is_changed) = (&rest[secret.len()..], true);
                }
                None => {
                    out.push(*first);
                    rest = tail;
                }
            }
        }
        is_changed.then_some(out)
    }
}
