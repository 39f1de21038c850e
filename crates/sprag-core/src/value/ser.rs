//! Makes a value of a Rust type, in the shape that its JSON would have.

use serde::de::value::Error;
use serde::ser::{self, Error as _, Serialize};

use super::{Map, Value, json, kind_of, share, shorten};

type Made = Result<Value, Error>;

/// The value of anything that serde can write. A number that no value can hold, such as NaN, is an error. A `Value`
/// inside `data` is shared as it is.
pub fn from_serde<T: Serialize + ?Sized>(data: &T) -> Result<Value, String> {
    data.serialize(Maker).map_err(|error| error.to_string())
}

/// Says in which field or element an error lies.
pub(super) fn within(place: impl std::fmt::Display, error: Error) -> Error {
    Error::custom(format!("in `{}`: {error}", shorten(&place.to_string(), 80)))
}

struct Maker;

fn tagged(variant: Option<&str>, value: Value) -> Value {
    match variant {
        Some(variant) => Value::object([(variant, value)]),
        None => value,
    }
}

macro_rules! integers {
    ($($method:ident: $source:ty,)*) => {$(
        fn $method(self, number: $source) -> Made {
            Ok(Value::Integer(number.into()))
        }
    )*};
}

impl ser::Serializer for Maker {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Elements;
    type SerializeTuple = Elements;
    type SerializeTupleStruct = Elements;
    type SerializeTupleVariant = Elements;
    type SerializeMap = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    integers! {
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64,
    }

    fn serialize_i128(self, number: i128) -> Made {
        match i64::try_from(number).is_ok() || u64::try_from(number).is_ok() {
            true => Ok(Value::Integer(number)),
            false => Err(too_large(number)),
        }
    }

    fn serialize_u128(self, number: u128) -> Made {
        u64::try_from(number).map(Value::from).map_err(|_| too_large(number))
    }

    fn serialize_f32(self, number: f32) -> Made {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Made {
        match number.is_finite() {
            true => Ok(number.into()),
            false => Err(Error::custom(format!("{number} is not a finite number"))),
        }
    }

    fn serialize_bool(self, flag: bool) -> Made {
        Ok(flag.into())
    }

    fn serialize_char(self, letter: char) -> Made {
        Ok(letter.to_string().into())
    }

    fn serialize_str(self, text: &str) -> Made {
        Ok(text.into())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Made {
        Ok(bytes.iter().map(|byte| Value::Integer((*byte).into())).collect())
    }

    fn serialize_none(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Made {
        inner.serialize(self)
    }

    fn serialize_unit(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Made {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Made {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, inner: &T) -> Made {
        if name == share::NAME { share::accept(|| inner.serialize(self)) } else { inner.serialize(self) }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, inner: &T) -> Made {
        Ok(tagged(Some(variant), inner.serialize(self).map_err(|error| within(variant, error))?))
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Elements, Error> {
        Ok(Elements { variant: None, list: Vec::with_capacity(length.unwrap_or(0)) })
    }

    fn serialize_tuple(self, length: usize) -> Result<Elements, Error> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_struct(self, _: &str, length: usize) -> Result<Elements, Error> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Elements, Error> {
        Ok(Elements { variant: Some(variant), list: Vec::new() })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Fields, Error> {
        Ok(Fields::default())
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Fields, Error> {
        Ok(Fields::default())
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Fields, Error> {
        Ok(Fields { variant: Some(variant), ..Fields::default() })
    }
}

fn too_large(number: impl std::fmt::Display) -> Error {
    Error::custom(format!("the integer {number} does not fit in 64 bits"))
}

struct Elements {
    variant: Option<&'static str>,
    list: Vec<Value>,
}

macro_rules! elements {
    ($($kind:ident::$method:ident,)*) => {$(
        impl ser::$kind for Elements {
            type Ok = Value;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<(), Error> {
                let element = element.serialize(Maker).map_err(|error| within(self.list.len(), error))?;
                self.list.push(element);
                Ok(())
            }

            fn end(self) -> Made {
                Ok(tagged(self.variant, self.list.into()))
            }
        }
    )*};
}

elements! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field,
}

#[derive(Default)]
struct Fields {
    variant: Option<&'static str>,
    map: Map,
    /// The key whose value comes next.
    key: Value,
}

impl Fields {
    fn add<T: Serialize + ?Sized>(&mut self, key: &str, field: &T) -> Result<(), Error> {
        match self.map.insert(key, field.serialize(Maker).map_err(|error| within(key, error))?) {
            Some(_) => Err(Error::custom(format!("the key `{}` appears twice", shorten(key, 80)))),
            None => Ok(()),
        }
    }

    fn finish(self) -> Made {
        Ok(tagged(self.variant, json::unescape(self.map)))
    }
}

impl ser::SerializeMap for Fields {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = key.serialize(Maker)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, field: &T) -> Result<(), Error> {
        match std::mem::take(&mut self.key) {
            key @ (Value::String(_) | Value::Integer(_) | Value::Bool(_)) => self.add(&key.to_text(), field),
            other => Err(Error::custom(format!("a key is text, an integer or a boolean, not {}", kind_of(&other)))),
        }
    }

    fn end(self) -> Made {
        self.finish()
    }
}

macro_rules! fields {
    ($($kind:ident,)*) => {$(
        impl ser::$kind for Fields {
            type Ok = Value;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, field: &T) -> Result<(), Error> {
                self.add(key, field)
            }

            fn end(self) -> Made {
                self.finish()
            }
        }
    )*};
}

fields! { SerializeStruct, SerializeStructVariant, }
