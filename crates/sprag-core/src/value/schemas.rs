//! The JSON Schemas of values, so that they can stand in the types of ops.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Bytes, Map, Value};
use crate::Time;

macro_rules! schemas {
    ($($name:ident => $schema:tt,)*) => {$(
        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                concat!("sprag.", stringify!($name)).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Value => {},
    Time => {"type": "string", "format": "date-time"},
    Map => {"type": "object"},
    Bytes => {
        "type": "object",
        "properties": {"$bytes": {"type": "string"}, "mime": {"type": "string"}},
        "required": ["$bytes", "mime"]
    },
}
