//! Loosens the JSON Schema of a tool until providers take it. Calls are validated against the original.

use serde_json::{Map, Value as Json, json};

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Keywords whose value is a schema or a list of them.
const HOLD_SCHEMAS: [&str; 11] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
];
/// Keywords whose value has a schema under each name.
const NAME_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// OpenAI, Anthropic and Bedrock want a plain object at the top, and OpenAI wants `items` on every list.
pub fn parameters(original: &Json) -> Json {
    let mut root = original.as_object().cloned().unwrap_or_else(Map::new);
    let mut properties = match root.get("properties") {
        Some(Json::Object(properties)) => properties.clone(),
        _ => Map::new(),
    };
    let mut variants: Vec<&Json> = original.get("$ref").map(|_| original).into_iter().collect();
    variants.extend(COMBINATORS.iter().filter_map(|keyword| original[keyword].as_array()).flatten());
    for variant in variants {
        let variant = referent(original, variant.get("$ref")).unwrap_or(variant);
        for (name, schema) in variant["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| schema.clone());
            if known != schema {
                *known = json!({"anyOf": [known, schema]});
            }
        }
    }
    for keyword in COMBINATORS.into_iter().chain(["$ref", "$schema", "not", "enum", "const"]) {
        root.shift_remove(keyword);
    }
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());

    let mut adapted = Json::Object(root);
    let whole = adapted.clone();
    visit(&mut adapted, &mut |schema| {
        let is_list = |ty: &Json| ty == "array" || ty.as_array().is_some_and(|types| types.contains(&"array".into()));
        if schema.get("type").is_some_and(is_list) && !schema.get("items").is_some_and(Json::is_object) {
            schema.insert("items".into(), json!({}));
        }
        if referent(&whole, schema.get("$ref")).is_none() {
            schema.shift_remove("$ref");
        }
    });
    adapted
}

/// Calls `change` on a schema and on each one inside it, and never on data such as a default or a property's name.
pub fn visit(schema: &mut Json, change: &mut impl FnMut(&mut Map<String, Json>)) {
    match schema {
        Json::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, change)),
        Json::Object(keywords) => {
            change(keywords);
            for (keyword, value) in keywords {
                if HOLD_SCHEMAS.contains(&keyword.as_str()) {
                    visit(value, change);
                } else if let (true, Json::Object(named)) = (NAME_SCHEMAS.contains(&keyword.as_str()), value) {
                    named.values_mut().for_each(|schema| visit(schema, change));
                }
            }
        }
        _ => {}
    }
}

fn referent<'a>(root: &'a Json, reference: Option<&Json>) -> Option<&'a Json> {
    root.pointer(reference?.as_str()?.strip_prefix('#')?)
}
