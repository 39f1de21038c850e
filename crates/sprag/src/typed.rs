//! Between Rust types and the runtime's values and types.

use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::{Contract, SchemaSettings};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprag_core::fields::Schema;
use sprag_core::value::{from_serde, to_serde};
use sprag_core::{Code, Type};

use crate::{Error, Value};

/// `what` is the subject of the error's message.
pub(crate) fn to_value(data: &impl Serialize, code: Code, what: &str) -> Result<Value, Error> {
    from_serde(data).map_err(|why| Error::of(code, format!("{what} cannot be kept: {why}")))
}

pub(crate) fn from_value<T: DeserializeOwned>(value: &Value, code: Code, what: &str) -> Result<T, Error> {
    let refuse = |why| Error::of(code, format!("{what} cannot be read as `{}`: {why}", std::any::type_name::<T>()));
    to_serde(value).map_err(refuse)
}

/// `None` for a type that takes any value.
fn schema<T: JsonSchema>(contract: Contract) -> Result<Option<Value>, String> {
    let settings = SchemaSettings::draft2020_12().with(|it| (it.contract, it.meta_schema) = (contract, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let is_any = schema.as_object().is_some_and(|keywords| keywords.keys().all(|key| key == "description"));
    (!is_any).then(|| from_serde(&schema)).transpose()
}

/// What the checker knows of a type.
pub(crate) fn type_of<T: JsonSchema>(contract: Contract) -> Result<Type, String> {
    let derived = schema::<T>(contract).and_then(|schema| schema.map(Schema::derived).transpose());
    let derived = derived.map_err(|why| format!("the schema of `{}`: {why}", std::any::type_name::<T>()))?;
    Ok(derived.map_or(Type::Any, |schema| Type::Schema(Arc::new(schema))))
}

/// A type as the `type` of an `ask` step declares it.
pub(crate) fn declaration<T: JsonSchema>() -> Result<Value, Error> {
    let schema = schema::<T>(Contract::Deserialize).map_err(|why| Error::of(Code::InvalidArguments, why))?;
    let Some(schema) = schema else { return Ok("any".into()) };
    let only_type = schema.get("type").filter(|_| schema.as_object().is_some_and(|keywords| keywords.len() == 1));
    let name = only_type.filter(|name| matches!(name.as_str(), Some("string" | "boolean" | "object")));
    Ok(name.unwrap_or(&schema).clone())
}
