//! JSON-RPC messages, and the revision that a request is in.

use serde_json::{Value as Json, json};
use sprag_core::redact::redact_error;
use sprag_core::value::{kind_of, shorten};
use sprag_core::{Code, Error, Map, Value};

/// The revision without a handshake.
pub const MODERN: &str = "2026-07-28";
/// The revisions that begin with `initialize`, newest first.
pub const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Modern,
    Legacy,
}

/// The code of a JSON-RPC error.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Parse = -32700,
    InvalidRequest = -32600,
    UnknownMethod = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    HeaderMismatch = -32020,
    UnsupportedVersion = -32022,
}

/// Why a request has no result.
pub struct Fault {
    pub kind: Kind,
    message: String,
    data: Option<Json>,
}

pub struct Request {
    /// A string or an integer.
    pub id: Value,
    pub method: String,
    pub params: Map,
}

pub enum Incoming {
    Request(Request),
    Notification(String, Map),
    /// The server asks nothing, so it has no use for one.
    Response,
}

pub enum Outgoing {
    Notification(&'static str, Json),
    /// The id is null if the request had none that can be read.
    Response(Value, Result<Json, Fault>),
}

impl Fault {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), data: None }
    }

    pub fn params(message: impl Into<String>) -> Self {
        Self::new(Kind::InvalidParams, message)
    }

    pub fn version(requested: &str, supported: &[&str]) -> Self {
        let message = format!("sprag does not speak revision `{}` in this way", shorten(requested, 80));
        let data = Some(json!({"supported": supported, "requested": requested}));
        Self { kind: Kind::UnsupportedVersion, message, data }
    }

    /// An error of sprag's own, which is its `data`.
    pub fn of(kind: Kind, error: &Error) -> Self {
        let error = redact_error(error);
        Self { kind, message: error.to_string(), data: Some(json!({"code": error.code, "hint": error.hint})) }
    }

    /// The fault of a message that could not be read as JSON.
    pub fn unreadable(error: &Error) -> Self {
        Self::of(if error.code == Code::TooLarge { Kind::InvalidRequest } else { Kind::Parse }, error)
    }
}

/// Whether it can be the id of a request, or a progress token.
pub fn is_id(id: &Value) -> bool {
    id.as_str().is_some() || id.as_i64().is_some() || id.as_u64().is_some()
}

impl Incoming {
    /// The message, or the response that refuses it.
    pub fn read(message: &Value) -> Result<Self, Outgoing> {
        let id = message.get("id");
        let refuse = |fault| Err(Outgoing::Response(id.filter(|id| is_id(id)).cloned().into(), Err(fault)));
        let invalid = |why: &str| refuse(Fault::new(Kind::InvalidRequest, why));
        if message.as_object().is_none() {
            return invalid(&format!("a message is one object, and this is {}", kind_of(message)));
        }
        if message.get("jsonrpc").and_then(Value::as_str) != Some("2.0") {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        let method = match message.get("method") {
            Some(Value::String(method)) => method.to_string(),
            None if message.get("result").or(message.get("error")).is_some() => return Ok(Self::Response),
            _ => return invalid("`method` must be a string"),
        };
        let params = match message.get("params") {
            None | Some(Value::Null) => Some(Map::new()),
            Some(params) => params.as_object().cloned(),
        };
        match (id, params) {
            (None, params) => Ok(Self::Notification(method, params.unwrap_or(Map::new()))),
            (Some(id), _) if !is_id(id) => invalid("`id` must be a string or an integer"),
            (Some(id), Some(params)) => Ok(Self::Request(Request { id: id.clone(), method, params })),
            (Some(_), None) => refuse(Fault::params("`params` must be an object")),
        }
    }
}

impl Request {
    pub fn meta(&self, key: &str) -> Option<&Value> {
        self.params.get("_meta")?.get(key).filter(|value| **value != Value::Null)
    }

    /// Whether anything in it belongs to the modern revision alone.
    pub fn looks_modern(&self) -> bool {
        matches!(&*self.method, "server/discover" | "subscriptions/listen")
            || self.meta(VERSION).or(self.meta(CAPABILITIES)).is_some()
    }

    /// The revision that a modern request names, if it has all that takes the place of a handshake.
    pub fn envelope(&self) -> Result<&str, Fault> {
        let lacks = |key: &str, kind: &str| Fault::params(format!("`params._meta` needs `{key}`, as {kind}"));
        let version = self.meta(VERSION).and_then(Value::as_str).ok_or_else(|| lacks(VERSION, "a string"))?;
        self.meta(CAPABILITIES).and_then(Value::as_object).ok_or_else(|| lacks(CAPABILITIES, "an object"))?;
        Ok(version)
    }

    pub fn era(&self) -> Result<Era, Fault> {
        if self.params.get("_meta").is_some_and(|meta| !matches!(meta, Value::Object(_) | Value::Null)) {
            return Err(Fault::params("`params._meta` must be an object"));
        }
        match self.looks_modern().then(|| self.envelope()).transpose()? {
            None => Ok(Era::Legacy),
            Some(MODERN) => Ok(Era::Modern),
            Some(other) => Err(Fault::version(other, &[MODERN])),
        }
    }
}

impl Outgoing {
    /// JSON on one line.
    pub fn encode(self) -> String {
        let mut message = json!({"jsonrpc": "2.0"});
        match self {
            Self::Notification(method, params) => (message["method"], message["params"]) = (method.into(), params),
            Self::Response(id, Ok(result)) => (message["id"], message["result"]) = (json!(id), result),
            Self::Response(id, Err(Fault { kind, message: words, data })) => {
                (message["id"], message["error"]) = (json!(id), json!({"code": kind as i32, "message": words}));
                data.into_iter().for_each(|data| message["error"]["data"] = data);
            }
        }
        message.to_string()
    }
}
