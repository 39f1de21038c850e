//! The data that steps pass to each other. Clones share their contents.

mod de;
mod glance;
mod json;
mod map;
mod media;
mod schemas;
mod ser;
mod share;

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use map::Map;
pub use media::showable;

/// How deeply the lists and objects of one value may nest.
pub const MAX_DEPTH: usize = 100;
/// How large one value may be, counting its text and 8 bytes for each element.
pub const MAX_SIZE: usize = 256 << 20;

/// A step's argument or result: what JSON can hold, and bytes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `null`, which is a value like any other and not an absent one.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A whole number from `i64::MIN` to `u64::MAX`.
    Integer(i128),
    /// A finite number with a fraction. `2.0` is not the integer `2`.
    Float(f64),
    /// Text.
    String(Arc<str>),
    /// Binary data.
    Bytes(Bytes),
    /// Values in order.
    List(Arc<Vec<Value>>),
    /// Values by name, in the order in which they were given.
    Object(Arc<Map>),
}

/// Binary data with its media type. In JSON it is `{"$bytes": BASE64, "mime": …}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bytes(Arc<(Vec<u8>, Box<str>)>);

impl Bytes {
    /// Data of the media type `mime`, such as `audio/wav`.
    pub fn new(data: impl Into<Vec<u8>>, mime: &str) -> Self {
        Self(Arc::new((data.into(), mime.into())))
    }

    /// The data.
    pub fn data(&self) -> &[u8] {
        &self.0.0
    }

    /// The media type.
    pub fn mime(&self) -> &str {
        &self.0.1
    }
}

impl Value {
    /// An object of these entries, in this order.
    pub fn object<K: Into<Arc<str>>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        entries.into_iter().collect::<Map>().into()
    }

    /// The field `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_object()?.get(key)
    }

    /// The boolean, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// The integer, if this is one that fits.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Integer(number) = self { i64::try_from(*number).ok() } else { None }
    }

    /// The integer, if this is one that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Integer(number) = self { u64::try_from(*number).ok() } else { None }
    }

    /// The number, whether it is an integer or not.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The elements, if this is a list.
    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    /// The fields, if this is an object.
    pub fn as_object(&self) -> Option<&Map> {
        if let Self::Object(map) = self { Some(map) } else { None }
    }

    /// A string as it is, and any other value as JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::String(text) => Cow::Borrowed(text),
            other => Cow::Owned(other.to_string()),
        }
    }
}

pub use de::to_serde;
pub use glance::{is_longer, start_of};
pub use json::from_json;
pub(crate) use json::{from_object, unescape};
pub use ser::from_serde;

/// The kind of a value as a message names it: "a string", "null".
pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Integer(_) => "an integer",
        Value::Float(_) => "a number",
        Value::String(_) => "a string",
        Value::Bytes(_) => "bytes",
        Value::List(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// The start of a value's JSON, short enough for a message.
pub fn preview(value: &Value) -> String {
    shorten(&value.to_string(), 80)
}

/// At most `limit` characters of `text`, with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Says why a value cannot be recorded. It stops at the limit, so shared parts cannot make it slow.
pub fn check_limits(value: &Value) -> Result<(), String> {
    checked_size(value).map(drop)
}

/// The same, and otherwise its size as `MAX_SIZE` counts it.
pub fn checked_size(value: &Value) -> Result<usize, String> {
    fn visit(value: &Value, depth: usize, size: &mut usize) -> Result<(), String> {
        *size += 8;
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Integer(number) if (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(number) => {}
            Value::Integer(number) => return Err(format!("the integer {number} does not fit in 64 bits")),
            Value::Float(number) if number.is_finite() => {}
            Value::Float(number) => return Err(format!("{number} is not a finite number")),
            Value::String(text) => *size += text.len(),
            Value::Bytes(bytes) => *size += bytes.data().len(),
            Value::List(_) | Value::Object(_) if depth == MAX_DEPTH => {
                return Err(format!("the value is nested more than {MAX_DEPTH} levels deep"));
            }
            Value::List(list) => list.iter().try_for_each(|element| visit(element, depth + 1, size))?,
            Value::Object(map) => map.iter().try_for_each(|(key, field)| {
                *size += key.len();
                visit(field, depth + 1, size)
            })?,
        }
        if *size > MAX_SIZE { Err(format!("the value is larger than {} MB", MAX_SIZE >> 20)) } else { Ok(()) }
    }
    let mut size = 0;
    visit(value, 0, &mut size).map(|()| size)
}

/// Feeds a value to a hasher. Key order counts, since it is part of a value.
pub fn hash_into(value: &Value, hasher: &mut impl Hasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Null => {}
        Value::Bool(flag) => flag.hash(hasher),
        Value::Integer(number) => number.hash(hasher),
        Value::Float(number) => number.to_bits().hash(hasher),
        Value::String(text) => text.hash(hasher),
        Value::Bytes(bytes) => bytes.hash(hasher),
        Value::List(list) => {
            list.len().hash(hasher);
            list.iter().for_each(|element| hash_into(element, hasher));
        }
        Value::Object(map) => {
            map.len().hash(hasher);
            for (key, field) in map.iter() {
                key.hash(hasher);
                hash_into(field, hasher);
            }
        }
    }
}

/// A digest of some texts that is the same in every process and release: 32 hexadecimal digits.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part.as_ref());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

macro_rules! value_from {
    ($($source:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($it: $source) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |it| Value::Bool(it);
    i32 => |it| Value::Integer(it.into());
    i64 => |it| Value::Integer(it.into());
    u32 => |it| Value::Integer(it.into());
    u64 => |it| Value::Integer(it.into());
    usize => |it| Value::Integer(it as i128);
    f64 => |it| Value::Float(it);
    &str => |it| Value::String(it.into());
    String => |it| Value::String(it.into());
    Bytes => |it| Value::Bytes(it);
    Vec<Value> => |it| Value::List(Arc::new(it));
    Map => |it| Value::Object(Arc::new(it));
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}
