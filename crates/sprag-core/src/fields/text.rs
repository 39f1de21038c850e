//! Reads typed values from what people type: flags, answers and cells.

use super::{Problem, Type};
use crate::value::{check_limits, from_json, shorten};
use crate::{Bytes, Value};

impl Type {
    /// The value that `text` spells, held to this type. A string stays exactly as it is, so `007` is not 7.
    pub fn read_text(&self, text: &str) -> Result<Value, String> {
        let conform = |value: Value| self.conform(&value).map_err(|problems| Problem::summary(&problems));
        let word = text.trim();
        let refuse = || format!("must be {}, not \"{}\"", self.describe(), shorten(text, 80));
        match self.shape() {
            Self::String => conform(text.into()),
            Self::Bytes => conform(Bytes::new(text, "text/plain").into()),
            Self::Integer | Self::Number => conform(number(word).ok_or_else(refuse)?),
            Self::Boolean => match word.to_lowercase().as_str() {
                "true" | "yes" | "y" | "1" => conform(true.into()),
                "false" | "no" | "n" | "0" => conform(false.into()),
                _ => Err(format!("{}: write true or false", refuse())),
            },
            Self::List(_) | Self::Object | Self::Record(_) => {
                conform(from_json(word).map_err(|why| format!("{}: write it as JSON ({why})", refuse()))?)
            }
            Self::Any | Self::Schema(_) => from_json(word).and_then(conform).or_else(|_| conform(text.into())),
        }
    }
}

fn number(word: &str) -> Option<Value> {
    let value = match word.parse::<i128>() {
        Ok(integer) => Value::Integer(integer),
        Err(_) if word.contains(['.', 'e', 'E']) => Value::Float(word.parse().ok()?),
        Err(_) => return None,
    };
    check_limits(&value).is_ok().then_some(value)
}
