//! What a schema wants at one place in a value. XML and YAML need it to tell `007` from 7, and one tag from a list.

use serde_json::Value as Json;

/// How many alternatives and references are followed at one place, which also ends a schema that refers to itself.
const MAX_SCHEMAS: usize = 256;

/// The schemas that may apply at one place. It only guides the reading: the user's type judges the result.
pub struct Guide<'a> {
    root: &'a Json,
    schemas: Vec<&'a Json>,
}

impl<'a> Guide<'a> {
    pub fn new(root: &'a Json) -> Self {
        Self::of(root, vec![root])
    }

    fn of(root: &'a Json, mut schemas: Vec<&'a Json>) -> Self {
        let mut next = 0;
        while let Some(&schema) = schemas.get(next).filter(|_| schemas.len() < MAX_SCHEMAS) {
            let target = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
            let branches = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
            for inner in target.into_iter().chain(branches) {
                if !schemas.iter().any(|known| std::ptr::eq(*known, inner)) {
                    schemas.push(inner);
                }
            }
            next += 1;
        }
        Self { root, schemas }
    }

    fn inside(&self, pick: impl Fn(&'a Json) -> Option<&'a Json>) -> Self {
        Self::of(self.root, self.schemas.iter().filter_map(|schema| pick(schema)).collect())
    }

    pub fn field(&self, name: &str) -> Self {
        self.inside(|schema| schema["properties"].get(name).or(schema.get("additionalProperties")))
    }

    pub fn element(&self, index: usize) -> Self {
        self.inside(|schema| schema["prefixItems"].get(index).or(schema.get("items")))
    }

    /// The names of the declared fields.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        let fields = self.schemas.iter().filter_map(|schema| schema["properties"].as_object());
        fields.flat_map(|fields| fields.keys().map(String::as_str))
    }

    pub fn declares(&self, name: &str) -> bool {
        self.schemas.iter().any(|schema| schema["properties"].get(name).is_some())
    }

    /// Whether every alternative that lists fields needs this one.
    pub fn requires(&self, name: &str) -> bool {
        let needs = |schema: &&Json| schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        self.schemas.iter().copied().filter(|schema| schema.get("properties").is_some()).all(|schema| needs(&schema))
    }

    /// The values of `enum` and `const`.
    pub fn choices(&self) -> impl Iterator<Item = &'a Json> {
        self.schemas
            .iter()
            .flat_map(|schema| schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")))
    }

    /// Whether a value of this JSON Schema type is asked for by name, or as a choice.
    pub fn wants(&self, kind: &str) -> bool {
        let names = |types: &Json| types == kind || types.as_array().is_some_and(|all| all.iter().any(|it| it == kind));
        self.schemas.iter().any(|schema| names(&schema["type"])) || self.choices().any(|choice| kind_of(choice) == kind)
    }

    /// Whether a number or a boolean is asked for.
    pub fn wants_literal(&self) -> bool {
        ["integer", "number", "boolean"].iter().any(|kind| self.wants(kind))
    }

    /// Whether nothing says what type belongs here.
    pub fn is_open(&self) -> bool {
        !self.wants_literal() && !["string", "array", "object", "null"].iter().any(|kind| self.wants(kind))
    }
}

fn kind_of(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}
