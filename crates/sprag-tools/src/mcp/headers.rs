//! The HTTP headers in which revision 2026-07-28 repeats parts of a request, for gateways to route by.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use sprag_core::Value;
use sprag_core::value::preview;

use crate::arguments::fields;

pub fn add(headers: &mut HeaderMap, name: &str, text: &str) -> Result<(), String> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let text = if is_plain { text.to_owned() } else { format!("=?base64?{}?=", STANDARD.encode(text)) };
    let (Ok(known), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) else {
        return Err(format!("wants a header that cannot be named {}", preview(&name.into())));
    };
    headers.try_insert(known, value).map(drop).map_err(|_| "wants too many headers".into())
}

/// Adds the arguments that a tool's schema marks with `x-mcp-header`.
pub fn add_arguments(headers: &mut HeaderMap, schema: &Value, args: &Value) -> Result<(), String> {
    for (name, property) in fields(schema.get("properties")) {
        match (args.get(name), property.get("x-mcp-header")) {
            (Some(inner @ Value::Object(_)), _) => add_arguments(headers, property, inner)?,
            (Some(value @ (Value::String(_) | Value::Integer(_) | Value::Float(_) | Value::Bool(_))), Some(header)) => {
                add(headers, &format!("mcp-param-{}", header.to_text()), &value.to_text())?;
            }
            _ => {}
        }
    }
    Ok(())
}
