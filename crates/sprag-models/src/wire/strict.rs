//! Which schemas a provider holds a reply to strictly. It rejects a request with any other, so doubt means no.

use serde_json::Value as Json;

/// Bounds and patterns are left out, since fine-tuned models reject them, and defaults, which Anthropic's SDK removes.
const KEYWORDS: [&str; 10] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "description",
    "title",
];
const MAX_DEPTH: usize = 10;
const MAX_PROPERTIES: usize = 5000;
const MAX_CHOICES: usize = 1000;
/// Of all names and choices together.
const MAX_TEXT: usize = 120_000;
/// An enum with more choices than the first number may have no more text than the second.
const LONG_ENUM: (usize, usize) = (250, 15_000);

/// Where providers differ. The limits above are OpenAI's, and stand in for Anthropic's, which are not published.
pub struct Rules {
    optional: usize,
    unions: usize,
}

pub const OPENAI: Rules = Rules { optional: 0, unions: usize::MAX };
pub const ANTHROPIC: Rules = Rules { optional: 24, unions: 16 };

#[derive(Default)]
struct Size {
    optional: usize,
    unions: usize,
    properties: usize,
    choices: usize,
    text: usize,
}

pub fn qualifies(schema: &Json, rules: &Rules) -> bool {
    let mut size = Size::default();
    schema["type"] == "object"
        && schema.get("anyOf").is_none()
        && fits(schema, 0, &mut size)
        && size.optional <= rules.optional
        && size.unions <= rules.unions
        && size.properties <= MAX_PROPERTIES
        && size.choices <= MAX_CHOICES
        && size.text <= MAX_TEXT
}

fn fits(schema: &Json, depth: usize, size: &mut Size) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    if depth > MAX_DEPTH || !keywords.keys().all(|keyword| KEYWORDS.contains(&keyword.as_str())) {
        return false;
    }
    size.unions += usize::from(keywords.contains_key("anyOf") || schema["type"].is_array());
    if let Some(options) = schema["anyOf"].as_array() {
        let alone = keywords.keys().all(|keyword| matches!(keyword.as_str(), "anyOf" | "description" | "title"));
        return alone && options.iter().all(|option| fits(option, depth + 1, size));
    }
    let choices = as_slice(schema.get("enum").or(schema.get("const")));
    let text: usize = choices.iter().map(|choice| choice.to_string().len()).sum();
    size.choices += choices.len();
    size.text += text;
    if choices.len() > LONG_ENUM.0 && text > LONG_ENUM.1 {
        return false;
    }
    let types = as_slice(schema.get("type"));
    !types.is_empty()
        && types.iter().all(|ty| match ty.as_str() {
            Some("object") => is_closed(schema, depth, size),
            Some("array") => fits(&schema["items"], depth + 1, size),
            _ => true,
        })
}

/// Whether an object allows no properties but its own.
fn is_closed(schema: &Json, depth: usize, size: &mut Size) -> bool {
    let Some(properties) = schema["properties"].as_object() else { return false };
    let required = as_slice(schema.get("required"));
    size.properties += properties.len();
    size.text += properties.keys().map(String::len).sum::<usize>();
    size.optional += properties.keys().filter(|name| !required.iter().any(|required| required == *name)).count();
    schema["additionalProperties"] == false
        && required.iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)))
        && properties.values().all(|property| fits(property, depth + 1, size))
}

fn as_slice(one_or_many: Option<&Json>) -> &[Json] {
    one_or_many.map_or(&[], |json| json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice))
}
