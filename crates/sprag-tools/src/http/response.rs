//! Reads a response within a limit, and makes a step's value from it.

use encoding_rs::Encoding;
use mime_guess::Mime;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, SET_COOKIE};
use reqwest::{Response, StatusCode};
use sprag_core::value::from_json;
use sprag_core::{Bytes, Code, Error, Value};

use super::client::causes;
use crate::arguments::choice;
use crate::text::{self, UNKNOWN_MIME};

/// Types of text outside `text/*` that have no `+xml` suffix.
const TEXT_SUBTYPES: [&str; 9] =
    ["xml", "javascript", "yaml", "x-yaml", "toml", "x-ndjson", "jsonl", "sql", "x-www-form-urlencoded"];

#[derive(Clone, Copy, PartialEq)]
pub enum Parse {
    Json,
    Text,
    Bytes,
}

impl Parse {
    pub fn read(word: &Value) -> Result<Self, Error> {
        choice("parse", word, &[("json", Self::Json), ("text", Self::Text), ("bytes", Self::Bytes)])
    }
}

/// What comes before the body.
#[derive(Clone)]
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let too_large = || {
        Error::new(Code::OutputTooLarge, format!("its body is larger than {} MiB", limit >> 20))
            .hint("ask for a part of it, or download it to a file with `run` and curl")
    };
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(too_large());
    }
    let cut = |error| Error::new(Code::HttpFailed, format!("its body was cut: {}", causes(error)));
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(cut)? {
        if body.len() + piece.len() > limit {
            return Err(too_large());
        }
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

impl Head {
    /// The step's value. Without an `output`, it is only fit for an error.
    pub fn value(&self, output: Option<Value>) -> Value {
        let headers = self.headers.keys().map(|name| {
            let values: Vec<String> = self.headers.get_all(name).iter().map(header_text).collect();
            // A cookie may hold a comma.
            (name.as_str(), values.join(if name == SET_COOKIE { "\n" } else { ", " }).into())
        });
        let fields = [("status", u32::from(self.status.as_u16()).into()), ("headers", Value::object(headers))];
        Value::object(fields.into_iter().chain(output.map(|output| ("output", output))))
    }

    /// The body as `parse` says, or else as its content type does.
    pub fn output(&self, body: &[u8], parse: Option<Parse>) -> Result<Value, Error> {
        let unreadable = |why: String| {
            Error::new(Code::InvalidOutput, format!("its body is {why}"))
                .hint("`parse: text` or `parse: bytes` takes it as it is")
        };
        let compression = self.headers.get(CONTENT_ENCODING).filter(|name| *name != "identity" && !body.is_empty());
        let has_no_content = matches!(self.status.as_u16(), 204 | 205 | 304);
        match (parse.or_else(|| self.natural_parse()), compression) {
            (Some(Parse::Bytes), _) if parse.is_some() => Ok(self.bytes(body)),
            (_, Some(name)) => Err(unreadable(format!("compressed with {}", header_text(name)))
                .hint("sprag does not ask for compression; `parse: bytes` takes the body as it is")),
            (Some(Parse::Text), _) if parse.is_some() => {
                self.text(body).map(Value::from).map_err(|why| unreadable(format!("not text: {why}")))
            }
            (Some(Parse::Json) | None, _) if body.is_empty() && (has_no_content || parse.is_none()) => Ok(Value::Null),
            (Some(Parse::Json), _) => {
                self.text(body).and_then(|text| from_json(&text)).map_err(|why| unreadable(format!("not JSON: {why}")))
            }
            (Some(Parse::Bytes), _) => Ok(self.bytes(body)),
            (Some(Parse::Text) | None, _) => Ok(self.text_or_bytes(body)),
        }
    }

    pub fn text_or_bytes(&self, body: &[u8]) -> Value {
        self.text(body).map_or_else(|_| self.bytes(body), Value::from)
    }

    pub fn mime(&self) -> Option<Mime> {
        self.headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()
    }

    pub fn natural_parse(&self) -> Option<Parse> {
        let mime = self.mime()?;
        let (subtype, suffix) = (mime.subtype().as_str(), mime.suffix().map(|suffix| suffix.as_str()));
        Some(if subtype == "json" || suffix == Some("json") {
            Parse::Json
        } else if mime.type_() == "text" || matches!(suffix, Some("xml" | "yaml")) || TEXT_SUBTYPES.contains(&subtype) {
            Parse::Text
        } else {
            Parse::Bytes
        })
    }

    fn text(&self, body: &[u8]) -> Result<String, String> {
        let label = self.mime().and_then(|mime| Some(mime.get_param("charset")?.to_string()));
        let known =
            |label: String| Encoding::for_label(label.as_bytes()).ok_or(format!("`{label}` is no known charset"));
        text::decode(body, label.map(known).transpose()?)
    }

    fn bytes(&self, body: &[u8]) -> Value {
        Bytes::new(body, self.mime().as_ref().map_or(UNKNOWN_MIME, Mime::essence_str)).into()
    }
}

/// UTF-8 if it is, and otherwise Latin-1, which headers once were and which loses nothing.
pub fn header_text(value: &HeaderValue) -> String {
    let latin = |_| value.as_bytes().iter().copied().map(char::from).collect();
    str::from_utf8(value.as_bytes()).map_or_else(latin, Into::into)
}
