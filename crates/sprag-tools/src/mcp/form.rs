//! A server's request for input as a question, and a person's answer as the response to it.

use sprag_core::machine::Answer;
use sprag_core::value::preview;
use sprag_core::{Map, Type, Value};

use crate::arguments::{fields, given};

/// What the protocol lets a field say. The server itself checks anything else.
const KEYWORDS: [&str; 17] = [
    "type",
    "title",
    "description",
    "default",
    "enum",
    "const",
    "oneOf",
    "anyOf",
    "items",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

/// The prompt and the type of the answer, or why sprag cannot give what the server asks for.
pub fn question(request: &Value) -> Result<(String, Value), String> {
    let method = request.get("method").unwrap_or(&Value::Null);
    let params = request.get("params").filter(|_| method.as_str() == Some("elicitation/create"));
    let params = params.ok_or_else(|| format!("asked for {}, which sprag does not offer", preview(method)))?;
    let message = params.get("message").and_then(Value::as_str).ok_or("asked a question without a message")?;
    if let Some(url) = url(request) {
        return Ok((format!("{message}\nOpen {}, and approve when that is done.", url.to_text()), "boolean".into()));
    }
    let schema = params.get("requestedSchema").unwrap_or(&Value::Null);
    let properties: Map = fields(schema.get("properties")).map(|(name, field)| (name, known(field))).collect();
    if properties.is_empty() {
        return Ok((message.into(), "boolean".into()));
    }
    let declared = Value::object([
        ("type", "object".into()),
        ("properties", properties.into()),
        ("required", given(schema, "required").cloned().unwrap_or_else(|| Vec::new().into())),
        ("additionalProperties", false.into()),
    ]);
    match Type::declared(&declared) {
        Ok(_) => Ok((message.into(), declared)),
        Err(problems) => {
            let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
            Err(format!("asked a question whose form is not valid: {}", problems.join("; ")))
        }
    }
}

fn url(request: &Value) -> Option<&Value> {
    request.get("params").filter(|params| params.get("mode") == Some(&"url".into()))?.get("url")
}

fn known(field: &Value) -> Value {
    let keep = |(key, value): (&str, &Value)| {
        let value = match (key, value) {
            ("default", Value::Null) => return None,
            ("items", _) => known(value),
            ("oneOf" | "anyOf", Value::List(choices)) => choices.iter().map(known).collect(),
            _ => value.clone(),
        };
        KEYWORDS.contains(&key).then(|| (key.to_owned(), value))
    };
    Value::object(fields(Some(field)).filter_map(keep))
}

pub fn response(request: &Value, answer: &Answer) -> Value {
    let content = match answer {
        Answer::Denied | Answer::Given(Value::Bool(false)) => return Value::object([("action", "decline".into())]),
        Answer::Given(Value::Bool(true)) => url(request).is_none().then(|| Map::new().into()),
        Answer::Given(form) => Some(form.clone()),
    };
    Value::object([("action", "accept".into())].into_iter().chain(content.map(|content| ("content", content))))
}
