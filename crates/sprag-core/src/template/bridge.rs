//! Our values inside minijinja and back. Lists and objects are wrapped, not copied.

use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{ErrorKind, State, Value as Jinja};

use super::Need;
use crate::value::{MAX_DEPTH, MAX_SIZE, from_object, kind_of, preview};
use crate::{Code, Error, Map, Value};

pub(super) type Result<T> = std::result::Result<T, minijinja::Error>;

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

/// A value inside longer text: a string as it is, anything else as JSON.
pub(super) fn text(state: &State, value: &Jinja) -> Result<String> {
    Ok(from_jinja(&settle(state, value)?)?.to_text().into_owned())
}

/// A value as a message names it.
pub(super) fn describe(value: &Jinja) -> String {
    match (value.kind(), value.downcast_object_ref()) {
        (ValueKind::Seq | ValueKind::Iterable, _) => "a list".into(),
        (ValueKind::Map, _) => "an object".into(),
        (_, Some(Shared(value))) => kind_of(value).into(),
        (kind, None) => from_jinja(value).map_or_else(|_| format!("a value that is {kind}"), |value| preview(&value)),
    }
}

/// The value with nothing lazy or changeable in it, held to the limits of a value and paid for with fuel.
///
/// minijinja charges for the top level of a list alone. Without this, a few lines could build one that holds the same
/// part a billion times, or holds itself, and then compare or print it.
pub(super) fn settle(state: &State, value: &Jinja) -> Result<Jinja> {
    let mut weight = Weight::default();
    let settled = weight.copy(state, value, 0)?;
    state.consume_fuel((weight.parts / 8 + weight.bytes / 1024) as u64)?;
    Ok(settled)
}

#[derive(Default)]
struct Weight {
    parts: usize,
    bytes: usize,
}

impl Weight {
    fn add(&mut self, depth: usize, bytes: usize) -> Result<()> {
        (self.parts, self.bytes) = (self.parts + 1, self.bytes + bytes);
        if depth > MAX_DEPTH || self.parts * 8 + self.bytes > MAX_SIZE {
            let why =
                format!("the value is nested more than {MAX_DEPTH} levels deep, or larger than {} MB", MAX_SIZE >> 20);
            return Err(raise(Error::new(Code::InvalidValue, why)));
        }
        Ok(())
    }

    fn weigh(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::String(text) => return self.add(depth, text.len()),
            Value::Bytes(bytes) => return self.add(depth, bytes.data().len()),
            Value::List(list) => list.iter().try_for_each(|element| self.weigh(element, depth + 1))?,
            Value::Object(map) => map.iter().try_for_each(|(_, field)| self.weigh(field, depth + 1))?,
            _ => {}
        }
        self.add(depth, 0)
    }

    fn copy(&mut self, state: &State, value: &Jinja, depth: usize) -> Result<Jinja> {
        if let Some(Shared(shared)) = value.downcast_object_ref() {
            return self.weigh(shared, depth).map(|()| value.clone());
        }
        self.add(depth, value.as_str().map_or(0, str::len))?;
        if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            return Ok(value.clone());
        }
        state.consume_fuel(2 + value.len().unwrap_or(0) as u64 / 2)?;
        let mut inner = |part: &Jinja| self.copy(state, part, depth + 1);
        if value.kind() == ValueKind::Map {
            let fields = value.try_iter()?.map(|key| Ok((inner(&key)?, inner(&value.get_item(&key)?)?)));
            return Ok(Jinja::from_pairs(fields.collect::<Result<Vec<_>>>()?));
        }
        let elements = value.try_iter()?.checked().map(|element| inner(&element?)).collect::<Result<Vec<_>>>()?;
        // A group of `groupby` is a pair with names for its halves, and was made of settled values.
        Ok(if value.get_attr("grouper")?.is_undefined() { elements.into() } else { value.clone() })
    }
}

pub(super) fn from_jinja(value: &Jinja) -> Result<Value> {
    convert(value, 0, &mut Weight::default())
}

fn convert(value: &Jinja, depth: usize, size: &mut Weight) -> Result<Value> {
    size.add(depth, value.as_str().map_or(0, str::len))?;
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
            value.try_iter()?.map(field).collect::<Result<Map>>().map(from_object)
        }
        _ => Err(invalid("a macro is no value: call it, as in `name()`")),
    }
}
