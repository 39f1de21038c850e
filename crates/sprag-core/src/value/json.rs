//! Values as JSON, without loss.
//!
//! Bytes are `{"$bytes": BASE64, "mime": …}`. A user's object of exactly that shape is written with one more `$`, and
//! read with one fewer. Every other key stays as it is.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Bytes, Map, Value, check_limits, kind_of, share, shorten};

/// Reads one JSON value. A repeated key, an integer past 64 bits and a value past the limits are errors.
pub fn from_json(text: &str) -> Result<Value, String> {
    let value: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    check_limits(&value)?;
    match oversized_integer(text) {
        Some(digits) => Err(format!("the integer {} does not fit in 64 bits; quote it", shorten(digits, 40))),
        None => Ok(value),
    }
}

/// The parser would round such an integer to a float. `text` is valid JSON.
fn oversized_integer(text: &str) -> Option<&str> {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        let start = at;
        at += 1;
        match bytes[start] {
            b'"' => {
                while bytes.get(at).is_some_and(|&byte| byte != b'"') {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
            }
            b'-' | b'0'..=b'9' => {
                while bytes.get(at).is_some_and(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')) {
                    at += 1;
                }
                let number = &text[start..at];
                let whole = number.len() > 18 && !number.contains(['.', 'e', 'E']);
                if whole && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
                    return Some(number);
                }
            }
            _ => {}
        }
    }
    None
}

/// The marker key, the data and the media type of an object that has the shape of encoded bytes.
fn bytes_shape(map: &Map) -> Option<(&str, Vec<u8>, &str)> {
    if map.len() != 2 {
        return None;
    }
    let marker = map.keys().find(|key| key.starts_with('$') && key.trim_start_matches('$') == "bytes")?;
    let mime = map.get("mime")?.as_str()?;
    Some((marker, STANDARD.decode(map.get(marker)?.as_str()?).ok()?, mime))
}

/// An object as it was written, which is bytes if it has their shape.
pub(crate) fn from_object(map: Map) -> Value {
    match bytes_shape(&map) {
        Some(("$bytes", data, mime)) => Bytes::new(data, mime).into(),
        _ => map.into(),
    }
}

fn rename(map: &Map, old: &str, new: &str) -> Map {
    map.iter().map(|(key, value)| (if &**key == old { new } else { key }, value.clone())).collect()
}

/// The fields that stand for bytes.
pub(super) fn encoded(bytes: &Bytes) -> [(&'static str, String); 2] {
    [("$bytes", STANDARD.encode(bytes.data())), ("mime", bytes.mime().to_owned())]
}

/// The fields that stand for an object.
pub(super) fn escape(map: &Map) -> Cow<'_, Map> {
    match bytes_shape(map) {
        Some((marker, ..)) => Cow::Owned(rename(map, marker, &format!("${marker}"))),
        None => Cow::Borrowed(map),
    }
}

/// The bytes or the object that these fields stand for.
pub(crate) fn unescape(map: Map) -> Value {
    match bytes_shape(&map) {
        Some(("$bytes", data, mime)) => Bytes::new(data, mime).into(),
        Some((marker, ..)) => rename(&map, marker, &marker[1..]).into(),
        None => map.into(),
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::Bytes(self.clone()).serialize(serializer)
    }
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(escape(self).iter())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null | Value::Bool(_) | Value::Integer(_) | Value::Float(_) => write(self, serializer),
            _ => serializer.serialize_newtype_struct(share::NAME, &share::Offer(self)),
        }
    }
}

pub(super) fn write<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Value::Null => serializer.serialize_unit(),
        Value::Bool(flag) => serializer.serialize_bool(*flag),
        Value::Integer(number) => match (value.as_i64(), value.as_u64()) {
            (Some(signed), _) => serializer.serialize_i64(signed),
            (None, Some(unsigned)) => serializer.serialize_u64(unsigned),
            (None, None) => serializer.serialize_i128(*number),
        },
        Value::Float(number) => serializer.serialize_f64(*number),
        Value::String(text) => serializer.serialize_str(text),
        Value::Bytes(bytes) => serializer.collect_map(encoded(bytes)),
        Value::List(list) => serializer.collect_seq(list.iter()),
        Value::Object(map) => map.serialize(serializer),
    }
}

/// Compact JSON; `{:#}` indents it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = if f.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        f.write_str(&json.map_err(|_| fmt::Error)?)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(share::take().unwrap_or(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if map.insert(key.as_str(), value).is_some() {
                return Err(de::Error::custom(format!("the key `{}` appears twice", shorten(&key, 80))));
            }
        }
        Ok(unescape(map))
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(share::NAME, ValueVisitor)
    }
}

impl<'de> Deserialize<'de> for Map {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Object(map) => Ok(std::sync::Arc::unwrap_or_clone(map)),
            other => Err(de::Error::custom(format!("expected an object, found {}", kind_of(&other)))),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bytes(bytes) => Ok(bytes),
            other => Err(de::Error::custom(format!("expected bytes, found {}", kind_of(&other)))),
        }
    }
}
