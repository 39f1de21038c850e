//! Our values inside minijinja and back. Lists and objects are wrapped, not copied.

use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{ErrorKind, Value as Jinja};

use super::Need;
use crate::value::{MAX_DEPTH, MAX_SIZE};
use crate::{Code, Error, Map, Value};

/// The name under which a template finds its `Scope`.
pub(super) const SCOPE: &str = "__scope";

/// The names of one rendering, and the place where an expression leaves its typed value.
#[derive(Debug)]
pub(super) struct Scope {
    names: Vec<(Box<str>, Value)>,
    kept: OnceLock<Value>,
}

impl Scope {
    pub(super) fn new<'a>(names: impl Iterator<Item = (&'a Need, Value)>) -> Self {
        Self { names: names.map(|(need, value)| (need.name().into(), value)).collect(), kept: OnceLock::new() }
    }

    pub(super) fn keep(&self, value: Value) {
        self.kept.get_or_init(|| value);
    }

    pub(super) fn kept(&self) -> Option<Value> {
        self.kept.get().cloned()
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Jinja> {
        match self.names.iter().find(|(name, _)| &**name == key) {
            Some((_, value)) => Some(to_jinja(value)),
            None => (key == SCOPE).then(|| Jinja::from_dyn_object(self.clone())),
        }
    }
}

#[derive(Debug)]
struct Shared(Value);

impl Object for Shared {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.0 {
            Value::List(_) => ObjectRepr::Seq,
            Value::Object(_) => ObjectRepr::Map,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        match (&self.0, key.as_str()) {
            (Value::List(list), _) => list.get(key.as_usize()?).map(to_jinja),
            (Value::Object(map), Some(key)) => map.get(key).map(to_jinja),
            (Value::Bytes(bytes), Some("mime")) => Some(bytes.mime().into()),
            (Value::Bytes(bytes), Some("size")) => Some(bytes.data().len().into()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &self.0 {
            Value::List(list) => Enumerator::Seq(list.len()),
            Value::Object(map) => Enumerator::Values(map.iter().map(|(key, _)| key.into()).collect()),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        match &self.0 {
            Value::List(list) => Some(list.len()),
            Value::Object(map) => Some(map.len()),
            Value::Bytes(bytes) => Some(bytes.data().len()),
            _ => None,
        }
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)
    }
}

pub(super) fn to_jinja(value: &Value) -> Jinja {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Integer(number) => value.as_i64().map_or_else(|| (*number).into(), Jinja::from),
        Value::Float(number) => (*number).into(),
        Value::String(text) => text.into(),
        Value::Bytes(_) | Value::List(_) | Value::Object(_) => Jinja::from_object(Shared(value.clone())),
    }
}

/// Carries one of our errors out through minijinja.
pub(super) fn raise(error: Error) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, "").with_source(error)
}

pub(super) fn invalid(why: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.into())
}

pub(super) fn from_jinja(value: &Jinja) -> Result<Value, minijinja::Error> {
    convert(value, 0, &mut 0)
}

fn convert(value: &Jinja, depth: usize, size: &mut usize) -> Result<Value, minijinja::Error> {
    *size += 8 + value.as_str().map_or(0, str::len);
    if depth > MAX_DEPTH || *size > MAX_SIZE {
        let why =
            format!("the value is nested more than {MAX_DEPTH} levels deep, or larger than {} MB", MAX_SIZE >> 20);
        return Err(raise(Error::new(Code::InvalidValue, why)));
    }
    if let Some(Shared(value)) = value.downcast_object_ref() {
        return Ok(value.clone());
    }
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool => Ok(value.is_true().into()),
        ValueKind::Number if value.is_integer() => i128::try_from(value.clone()).map(Value::Integer),
        ValueKind::Number => match f64::try_from(value.clone())? {
            number if number.is_finite() => Ok(number.into()),
            number => Err(invalid(format!("{number} is not a finite number"))),
        },
        ValueKind::String => Ok(value.to_str().map_or(Value::Null, Value::String)),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.checked().map(|element| convert(&element?, depth + 1, size)).collect()
        }
        ValueKind::Map => {
            let field = |key: Jinja| {
                let name: Arc<str> = from_jinja(&key)?.to_text().into();
                Ok((name, convert(&value.get_item(&key)?, depth + 1, size)?))
            };
            value.try_iter()?.map(field).collect::<Result<Map, _>>().map(Value::from)
        }
        kind => Err(invalid(format!("a {kind} is not data"))),
    }
}
