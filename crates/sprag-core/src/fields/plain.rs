//! Tells without a validator that a value fits the schema of an ordinary Rust type.
//!
//! Building the first validator takes a process milliseconds and megabytes. Whatever does not plainly fit is left to it.

use crate::Value;

const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];

/// Whether it has only keywords that `fits` knows, each in its proper form.
pub(super) fn is_plain(schema: &Value) -> bool {
    let is_known = |(keyword, value): (&std::sync::Arc<str>, &Value)| match &**keyword {
        "description" => value.as_str().is_some(),
        "type" => value.as_str().is_some_and(|name| TYPES.contains(&name)),
        // That of a number only names the Rust type.
        "format" => matches!(schema.get("type").and_then(Value::as_str), Some("integer" | "number")),
        "minimum" | "maximum" => matches!(value, Value::Integer(_)),
        "items" => is_plain(value),
        "properties" => value.as_object().is_some_and(|all| all.iter().all(|(_, property)| is_plain(property))),
        "required" => value.as_list().is_some_and(|names| {
            names.iter().enumerate().all(|(at, name)| name.as_str().is_some() && !names[..at].contains(name))
        }),
        _ => false,
    };
    schema.get("format").is_none_or(|format| format.as_str().is_some())
        && schema.as_object().is_some_and(|keywords| keywords.iter().all(is_known))
}

/// `schema` is plain. False also where only the validator can tell.
pub(super) fn fits(schema: &Value, value: &Value) -> bool {
    let holds = |(keyword, given): (&std::sync::Arc<str>, &Value)| match (&**keyword, given, value) {
        ("description" | "format", ..) => true,
        ("type", Value::String(name), _) => matches!(
            (&**name, value),
            ("string", Value::String(_))
                | ("integer", Value::Integer(_))
                | ("number", Value::Integer(_) | Value::Float(_))
                | ("boolean", Value::Bool(_))
                | ("array", Value::List(_))
                | ("object", Value::Object(_))
        ),
        ("minimum", Value::Integer(least), Value::Integer(number)) => number >= least,
        ("maximum", Value::Integer(most), Value::Integer(number)) => number <= most,
        ("items", _, Value::List(list)) => list.iter().all(|element| fits(given, element)),
        ("properties", Value::Object(properties), Value::Object(fields)) => {
            fields.iter().all(|(name, field)| properties.get(name).is_some_and(|property| fits(property, field)))
        }
        ("required", Value::List(names), _) => names.iter().all(|name| value.get(&name.to_text()).is_some()),
        _ => false,
    };
    schema.as_object().is_some_and(|keywords| keywords.iter().all(holds))
}
