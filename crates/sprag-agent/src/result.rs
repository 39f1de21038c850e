//! Turns the outcome of a call into what the model is told.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprag_core::plan::Offer;
use sprag_core::redact::redact_for_model;
use sprag_core::value::{from_json, showable};
use sprag_core::{Bytes, Code, Error, Map, Value};
use sprag_models::message::Attachment;

use crate::conversation::Told;

/// The size that the strictest provider takes.
const LARGEST_PICTURE: usize = 3_750_000;
const MOST_PICTURES: usize = 8;

/// What a tool's value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Plain,
    BuiltIn,
    Process,
    Http,
    Reply,
    Remote,
}

impl Form {
    pub fn of(offer: &Offer) -> Self {
        match &*offer.kind {
            _ if offer.is_built_in => Self::BuiltIn,
            "run" | "shell" => Self::Process,
            "http" => Self::Http,
            "llm" | "agent" => Self::Reply,
            "mcp" => Self::Remote,
            _ => Self::Plain,
        }
    }

    /// What a built-in tool leaves for later calls.
    pub fn notes(self, outcome: &Result<Value, Error>) -> Option<&Map> {
        let value = outcome.as_ref().map_or_else(|error| error.value.as_deref(), Some)?;
        value.get("notes")?.as_object().filter(|_| self == Self::BuiltIn)
    }

    /// The whole result, without what looks like a credential.
    pub fn tell(self, outcome: &Result<Value, Error>) -> Told {
        let mut teller = Teller { takes_documents: self == Self::BuiltIn, ..Teller::default() };
        let text = match outcome {
            Ok(value) => teller.value(self, value),
            Err(error) => teller.failure(self, error),
        };
        let mut text = teller.hide(&text.into()).to_text().into_owned();
        if teller.has_hidden {
            text += "\n\n[What looks like a credential is shown as [redacted]. Never write that mark back.]";
        }
        if text.trim().is_empty() {
            text = "(no output)".into();
        }
        Told { text, attachments: teller.attachments, is_error: outcome.is_err() }
    }
}

#[derive(Default)]
struct Teller {
    attachments: Vec<Attachment>,
    has_hidden: bool,
    /// A built-in tool gives a PDF only when the model has asked for it.
    takes_documents: bool,
}

impl Teller {
    /// `on_error` or `resolve` can give a tool a value of any shape, which is then told as it is.
    fn value(&mut self, form: Form, value: &Value) -> String {
        let field = |name| value.get(name).filter(|field| **field != Value::Null);
        let text = |name| field(name).and_then(Value::as_str);
        match form {
            Form::BuiltIn if let Some(text) = text("text") => join([text.into(), self.attached(field("attachments"))]),
            Form::Process if let (Some(stdout), Some(stderr)) = (text("stdout"), text("stderr")) => {
                let stdout = field("output").map_or(stdout.into(), |output| self.plain(output));
                let stderr = if stderr.trim().is_empty() { String::new() } else { format!("stderr:\n{stderr}") };
                let code = field("exit_code").filter(|code| code.as_i64() != Some(0));
                join([stdout, stderr, code.map_or(String::new(), |code| format!("exit code {code}"))])
            }
            Form::Http if let (Some(status), Some(output)) = (field("status"), value.get("output")) => {
                join([format!("HTTP {status}"), self.plain(output)])
            }
            Form::Reply if let Some(text) = text("text") => {
                let is_cut = field("finish").and_then(Value::as_str) == Some("limit");
                let note = if is_cut { "[It ran out of turns, so this may be incomplete.]" } else { "" };
                join([field("output").map_or(text.into(), |output| self.plain(output)), note.into()])
            }
            Form::Remote if let Some(text) = text("text") => {
                let output = field("output").filter(|output| from_json(text).as_ref() != Ok(*output));
                let output = output.map_or(String::new(), |output| self.plain(output));
                join([text.into(), output, self.attached(field("content"))])
            }
            _ => self.plain(value),
        }
    }

    fn failure(&mut self, form: Form, error: &Error) -> String {
        let advice = match error.code {
            Code::OutcomeUnknown => Some("Find out whether it took effect before you call it again."),
            Code::Cancelled => Some("It may have done part of its work."),
            _ => error.hint.as_deref(),
        };
        let partial = error.value.as_deref().filter(|value| form != Form::BuiltIn || value.get("text").is_some());
        let partial = partial.map_or(String::new(), |value| self.value(form, value));
        let partial = if error.message.contains(partial.trim()) { String::new() } else { partial };
        join([format!("Error ({}): {}", error.code, error.message), advice.unwrap_or("").into(), partial])
    }

    fn plain(&mut self, value: &Value) -> String {
        let value = self.without_bytes(value);
        self.hide(&value).to_text().into_owned()
    }

    fn hide(&mut self, value: &Value) -> Value {
        let hidden = redact_for_model(value);
        self.has_hidden |= hidden != *value;
        hidden
    }

    /// Attaches the pictures in `value`, and names all of its bytes.
    fn attached(&mut self, value: Option<&Value>) -> String {
        match value {
            Some(bytes @ Value::Bytes(_)) => self.plain(bytes),
            Some(Value::List(list)) => join(list.iter().map(|element| self.attached(Some(element)))),
            Some(Value::Object(map)) => join(map.iter().map(|(_, field)| self.attached(Some(field)))),
            _ => String::new(),
        }
    }

    fn without_bytes(&mut self, value: &Value) -> Value {
        match value {
            Value::Bytes(bytes) => {
                let (size, mime) = (bytes.data().len(), bytes.mime());
                let is_wanted = mime.starts_with("image/") || self.takes_documents;
                let real = showable(bytes.data()).filter(|real| real.starts_with("image/") || self.takes_documents);
                let fate = match real {
                    Some(real) if is_wanted && size <= LARGEST_PICTURE && self.attachments.len() < MOST_PICTURES => {
                        let bytes = if real == mime { bytes.clone() } else { Bytes::new(bytes.data(), real) };
                        self.attachments.push(Attachment::of(bytes));
                        "attached"
                    }
                    None if is_wanted => "not shown: they are no PNG, JPEG, GIF or WebP",
                    _ => "not shown",
                };
                format!("[{size} bytes of {mime}, {fate}]").into()
            }
            Value::List(list) => list.iter().map(|element| self.without_bytes(element)).collect(),
            Value::Object(map) => {
                Value::object(map.iter().map(|(key, field)| (Arc::clone(key), self.without_bytes(field))))
            }
            other => other.clone(),
        }
    }
}

fn join(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
