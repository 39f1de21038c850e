//! A JSON Schema of workflow files, for editors. It knows keys and plain types; the checker knows the rest.

use serde_json::{Value as Json, json};

use crate::catalog::{Arguments, Catalog, Param, Reading};
use crate::source::{self, Diagnostics};
use crate::{Code, Error, Type};

pub fn workflow_schema(catalog: &Catalog) -> Result<Json, Error> {
    let broken = || Error::new(Code::Internal, "the built-in schema cannot be read");
    let mut diagnostics = Diagnostics::default();
    let file = diagnostics.add_source("schema.yaml", include_str!("schema.yaml").into());
    let mut schema = json!(source::parse(file, &mut diagnostics).ok_or_else(broken)?.to_value());

    let definitions = schema["definitions"].as_object_mut().ok_or_else(broken)?;
    let Some(Json::Object(mut shared)) = definitions.shift_remove("shared") else { return Err(broken()) };
    for (name, signature) in &catalog.kinds {
        if let Arguments::Named(params) = &signature.arguments {
            shared.insert(name.to_string(), arguments(params));
        }
    }
    for (key, definition) in shared {
        let name = format!("step.{key}");
        for user in ["step", "tool"] {
            definitions[user]["properties"][&key] = json!({"$ref": format!("#/definitions/{name}")});
        }
        definitions.insert(name, definition);
    }
    for section in &catalog.sections {
        schema["properties"][section.name] = json!({"type": "object", "description": "Resources, by name."});
    }
    Ok(schema)
}

/// Without a `type` it also takes the short form, in which the first argument stands alone.
fn arguments(params: &[Param]) -> Json {
    let properties: serde_json::Map<String, Json> = params.iter().map(|it| (it.name.into(), argument(it))).collect();
    let required: Vec<&str> = params.iter().filter(|it| it.required).map(|it| it.name).collect();
    json!({"properties": properties, "required": required, "additionalProperties": false})
}

/// Any argument may be a template, and one that is null is left out.
fn argument(param: &Param) -> Json {
    let name = match param.ty.shape() {
        _ if param.reading != Reading::Template => return json!({}),
        Type::Integer | Type::Number => "number",
        Type::Boolean => "boolean",
        Type::List(_) => "array",
        Type::Object | Type::Record(_) => "object",
        Type::String => return json!({"type": ["string", "null"]}),
        _ => return json!({}),
    };
    json!({"type": [name, "string", "null"]})
}
