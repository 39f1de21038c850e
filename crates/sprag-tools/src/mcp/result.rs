//! Turns a tool's result into a step's value, with every part of it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use sprag_core::{Bytes, Map, Value};

use crate::arguments::given;
use crate::text::UNKNOWN_MIME;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// `{text, output, content}`, or what is wrong with the result.
pub fn value(result: &Value) -> Result<Value, String> {
    let output = result.get("structuredContent");
    let parts = match (given(result, "content"), output) {
        (Some(content), _) => content.as_list().ok_or("its `content` is no list")?,
        (None, Some(_)) => &[],
        (None, None) => return Err("it has neither `content` nor `structuredContent`".into()),
    };
    let content = parts.iter().map(part).collect::<Result<Vec<_>, _>>()?;
    let words = content.iter().filter_map(words).collect::<Vec<_>>().join("\n");
    let text = match given(result, "structuredContent") {
        _ if !words.is_empty() => words,
        Some(output) => output.to_string(),
        None => content.iter().filter_map(label).collect::<Vec<_>>().join("\n"),
    };
    Ok(Value::object([("text", text.into()), ("output", output.cloned().into()), ("content", content.into())]))
}

fn kind(part: &Value) -> Option<&str> {
    part.get("type")?.as_str()
}

/// The part as it came, with bytes in place of base64.
fn part(part: &Value) -> Result<Value, String> {
    match (kind(part).ok_or("a part of it has no `type`")?, part.get("resource")) {
        ("text", _) if part.get("text").and_then(Value::as_str).is_none() => Err("a text part has no `text`".into()),
        ("image" | "audio", _) => with_bytes(part, "data"),
        ("resource", Some(resource)) if given(resource, "blob").is_some() => {
            Ok(with(part, "resource", with_bytes(resource, "blob")?))
        }
        _ => Ok(part.clone()),
    }
}

fn with_bytes(holder: &Value, key: &str) -> Result<Value, String> {
    let text = holder.get(key).and_then(Value::as_str).ok_or_else(|| format!("a part of it has no `{key}`"))?;
    let data =
        BASE64.decode(text.replace(['\r', '\n'], "")).map_err(|_| format!("the `{key}` of a part is not base64"))?;
    let mime = holder.get("mimeType").and_then(Value::as_str).unwrap_or(UNKNOWN_MIME);
    Ok(with(holder, key, Bytes::new(data, mime).into()))
}

fn with(object: &Value, key: &str, value: Value) -> Value {
    let mut fields = object.as_object().map_or_else(Map::new, Map::clone);
    fields.insert(key, value);
    fields.into()
}

fn bytes(part: &Value) -> Option<&Bytes> {
    let data = part.get("data").or_else(|| part.get("resource")?.get("blob"))?;
    if let Value::Bytes(bytes) = data { Some(bytes) } else { None }
}

/// What a part says, unless it is binary. A link, or a kind that is unknown here, says its JSON.
fn words(part: &Value) -> Option<String> {
    let text = match kind(part) {
        Some("text") => part.get("text"),
        Some("resource") => part.get("resource").and_then(|resource| given(resource, "text")),
        _ => None,
    };
    text.or(bytes(part).is_none().then_some(part)).map(|text| text.to_text().into_owned())
}

fn label(part: &Value) -> Option<String> {
    bytes(part).map(|bytes| format!("[{}, {} bytes]", bytes.mime(), bytes.data().len()))
}
