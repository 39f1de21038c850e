//! The JSON Schema that clients get of a workflow's inputs or a question's answer.

use serde_json::{Value as Json, json};
use sprag_core::fields::Field;
use sprag_core::plan::Workflow;
use sprag_core::{Type, Value};

pub(crate) fn input_schema(workflow: &Workflow) -> Json {
    let mut schema = schema_of(workflow.inputs());
    schema["type"] = "object".into();
    schema
}

pub(crate) fn schema_of(ty: &Type) -> Json {
    schema_at(ty, "#")
}

/// The schema of what the engine takes for a type. `at` is where it will stand in the whole schema, as a `$ref`.
fn schema_at(ty: &Type, at: &str) -> Json {
    match ty {
        Type::List(element) => json!({"type": "array", "items": schema_at(element, &format!("{at}/items"))}),
        Type::Record(fields) => {
            let property = |field: &Field| (field.name.to_string(), field_schema(field, at));
            let required = fields.iter().filter(|field| !field.optional).map(|field| &*field.name);
            let (properties, required) = (fields.iter().map(property).collect::<Json>(), required.collect::<Json>());
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
        }
        _ => {
            let mut schema = json!(ty.json_schema());
            move_references(&mut schema, at);
            schema
        }
    }
}

fn field_schema(field: &Field, record: &str) -> Json {
    let escape = |byte: u8| match byte {
        b'~' => "~0".into(),
        b'/' => "~1".into(),
        _ if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-') => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let at = format!("{record}/properties/{}", field.name.bytes().map(escape).collect::<String>());
    let takes_null = field.optional && field.default().is_none_or(|default| *default == Value::Null);
    if !takes_null || matches!(field.ty, Type::Any) {
        return schema_at(&field.ty, &at);
    }
    let inner = schema_at(&field.ty, &format!("{at}/anyOf/0"));
    let mut schema = json!({"anyOf": [inner, {"type": "null"}]});
    inner.get("description").into_iter().for_each(|description| schema["description"] = description.clone());
    schema
}

/// A field's `$ref` starts at the field's own schema, and a client's starts at the whole.
fn move_references(schema: &mut Json, at: &str) {
    if let Json::Array(list) = schema {
        list.iter_mut().for_each(|each| move_references(each, at));
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (&**keyword, value) {
            ("$ref", Json::String(to)) if to == "#" || to.starts_with("#/") => to.replace_range(..1, at),
            ("const" | "enum" | "default" | "examples", _) => {}
            (
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
                Json::Object(named),
            ) => {
                named.values_mut().for_each(|each| move_references(each, at));
            }
            (_, inner) => move_references(inner, at),
        }
    }
}
