//! Structured output: the schema that a model is given, and the judging of its reply.

mod extract;

use serde_json::{Value as Json, json};
use sprag_core::fields::Problem;
use sprag_core::{Type, Value};

pub struct Output {
    ty: Type,
    schema: Json,
}

impl Output {
    pub fn new(ty: Type) -> Self {
        let mut schema = json!(ty.json_schema());
        embed(&ty, &mut schema, "#");
        name_string_choices(&mut schema);
        Self { ty, schema }
    }

    pub fn schema(&self) -> &Json {
        &self.schema
    }

    /// The schema, for a prompt.
    pub fn instruction(&self) -> String {
        format!("Reply with one JSON object and nothing else. It must fit this JSON Schema:\n{}", self.schema)
    }

    /// The value in a reply, or what is wrong with it. The user's own type decides, whatever the provider enforced.
    pub fn read(&self, reply: &str) -> Result<Value, String> {
        self.ty.conform(&extract::json(reply)?).map_err(|problems| Problem::summary(&problems))
    }
}

/// A field's schema refers to its own root, which is at `pointer` once it is part of the whole.
fn embed(ty: &Type, schema: &mut Json, pointer: &str) {
    let mut inside = |ty: &Type, path: &str| {
        if let Some(inner) = schema.pointer_mut(path) {
            embed(ty, inner, &format!("{pointer}{path}"));
        }
    };
    match ty {
        Type::List(element) => inside(element, "/items"),
        Type::Record(fields) => fields.iter().for_each(|field| {
            inside(&field.ty, &format!("/properties/{}", field.name.replace('~', "~0").replace('/', "~1")));
        }),
        Type::Schema(_) => move_references(schema, pointer),
        _ => {}
    }
}

fn move_references(schema: &mut Json, root: &str) {
    if let Some(Json::String(target)) = schema.get_mut("$ref")
        && (target == "#" || target.starts_with("#/"))
    {
        target.replace_range(..1, root);
    }
    match schema {
        Json::Object(map) => map.values_mut().for_each(|inner| move_references(inner, root)),
        Json::Array(list) => list.iter_mut().for_each(|inner| move_references(inner, root)),
        _ => {}
    }
}

/// Gives `{enum: [a, b]}` the `type` that providers ask for.
fn name_string_choices(schema: &mut Json) {
    let only_strings = schema["enum"].as_array().is_some_and(|choices| choices.iter().all(Json::is_string));
    let is_string = only_strings || schema["const"].is_string();
    let Some(keywords) = schema.as_object_mut() else { return };
    if is_string {
        keywords.entry("type").or_insert("string".into());
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("items", inner) => name_string_choices(inner),
            ("properties" | "$defs", Json::Object(map)) => map.values_mut().for_each(name_string_choices),
            ("anyOf" | "oneOf", Json::Array(list)) => list.iter_mut().for_each(name_string_choices),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use sprag_core::value::from_json;

    use super::*;

    #[test]
    fn a_reference_inside_a_field_still_finds_its_target() {
        let fields = r##"{"a/b": [{"$ref": "#/$defs/kind", "$defs": {"kind": {"enum": ["x"]}}}]}"##;
        let output = Output::new(Type::declared_fields(&from_json(fields).unwrap()).unwrap());
        let reference = output.schema()["properties"]["a/b"]["items"]["$ref"].as_str().unwrap();
        assert_eq!(output.schema().pointer(&reference[1..]), Some(&json!({"enum": ["x"], "type": "string"})));
    }
}
