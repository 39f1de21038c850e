//! What a cell holds, and its value as a declared type.

use std::borrow::Cow;
use std::sync::Arc;

use icu_normalizer::ComposingNormalizerBorrowed;
use serde::{Deserialize, Serialize};
use sprag_core::fields::{Field, Problem};
use sprag_core::value::shorten;
use sprag_core::{Type, Value};

use super::number::{self, Decimal};

/// A spreadsheet keeps 15 digits, so from here on the last ones of a whole number are lost.
const EXACT: f64 = 1e15;

/// The words of spreadsheets in several languages, besides those that any typed text may use.
const TRUE: [&str; 7] = ["t", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"];
const FALSE: [&str; 5] = ["f", "falsch", "faux", "falso", "onwaar"];

/// A cell that is not empty.
#[derive(Clone, Serialize, Deserialize)]
pub enum Cell {
    Text(Arc<str>),
    /// A workbook's number, with the text that it shows if its format pads it with zeros.
    Number(f64, Option<Arc<str>>),
    Bool(bool),
    /// A workbook's cell that has no value, and why, as the end of a sentence about its column.
    Broken(Arc<str>),
    Json(Value),
}

/// White space, and what is as invisible: marks of byte order and direction, NUL, the end-of-file sign of DOS.
pub fn is_padding(sign: char) -> bool {
    sign.is_whitespace() || matches!(sign, '\0' | '\x1A' | '\u{feff}' | '\u{200b}' | '\u{200e}' | '\u{200f}')
}

/// Joins letters with the accents that follow them, as macOS stores them. Other text stays as it is.
pub fn composed(text: &str) -> Cow<'_, str> {
    let joins = |sign| matches!(sign, '\u{300}'..='\u{36f}' | '\u{1161}'..='\u{11c2}' | '\u{3099}' | '\u{309a}');
    if !text.is_ascii() && text.contains(joins) {
        ComposingNormalizerBorrowed::new_nfc().normalize(text)
    } else {
        Cow::Borrowed(text)
    }
}

impl Cell {
    /// Text as someone typed it, whose padding means nothing.
    pub fn typed(text: &str) -> Option<Self> {
        Self::quoted(text.trim_matches(is_padding))
    }

    pub fn quoted(text: &str) -> Option<Self> {
        (!text.chars().all(is_padding)).then(|| Self::Text(composed(text).into()))
    }

    /// The cell as a spreadsheet would export it.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Number(_, Some(text)) | Self::Broken(text) => Cow::Borrowed(text),
            // Rounding to 15 digits drops the noise of binary fractions: 0.1 + 0.2 shows as 0.3.
            Self::Number(number, None) => {
                (format!("{number:.14e}").parse().unwrap_or(*number) + 0.0).to_string().into()
            }
            Self::Bool(flag) => if *flag { "TRUE" } else { "FALSE" }.into(),
            Self::Json(value) => value.to_text(),
        }
    }

    /// The text of a cell that is text, in which a number may be spelled.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Json(Value::String(text)) => Some(text),
            _ => None,
        }
    }

    /// JSON has no empty cell, so its null stands for one where there is a default, and "" where no text is wanted.
    pub fn is_empty_for(&self, field: &Field) -> bool {
        match self {
            Self::Json(Value::Null) => field.default().is_some(),
            Self::Json(Value::String(text)) => text.trim().is_empty() && field.ty.conform(&"".into()).is_err(),
            _ => false,
        }
    }

    /// The value where no type is declared.
    pub fn natural(&self) -> Result<Value, String> {
        Ok(match self {
            Self::Text(text) | Self::Number(_, Some(text)) => Value::String(text.clone()),
            Self::Number(number, None) => from_float(*number),
            Self::Bool(flag) => (*flag).into(),
            Self::Broken(why) => return Err(why.to_string()),
            Self::Json(value) => value.clone(),
        })
    }

    /// The value for a field, or the end of a sentence that says why there is none.
    pub fn read(&self, field: &Field, decimal: Option<Decimal>) -> Result<Value, String> {
        let ty = &field.ty;
        let value = match (self, ty.shape()) {
            (Self::Json(Value::Null), _) if field.optional => return Ok(Value::Null),
            (Self::Number(number, _), Type::String | Type::Integer) if number.abs() >= EXACT => {
                return Err(format!("holds {number:e}, of which a workbook keeps only 15 digits: store it as text"));
            }
            (Self::Number(number, _), Type::Integer | Type::Number) => from_float(*number),
            (Self::Number(..) | Self::Bool(_) | Self::Json(Value::Integer(_)), Type::String | Type::Boolean) => {
                return from_text(&self.text().into(), ty, decimal);
            }
            (Self::Json(Value::String(_)), Type::Any) => self.natural()?,
            (Self::Text(text) | Self::Json(Value::String(text)), _) => return from_text(text, ty, decimal),
            _ => self.natural()?,
        };
        conform(ty, &value)
    }
}

fn from_float(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < EXACT { Value::Integer(number as i128) } else { Value::Float(number) }
}

fn conform(ty: &Type, value: &Value) -> Result<Value, String> {
    ty.conform(value).map_err(|problems| Problem::summary(&problems))
}

fn from_text(text: &Arc<str>, ty: &Type, decimal: Option<Decimal>) -> Result<Value, String> {
    match ty.shape() {
        Type::String => conform(ty, &Value::String(text.clone())).or_else(|why| choice(text, ty).ok_or(why)),
        Type::Integer | Type::Number => {
            let value = number::read(text, decimal, matches!(ty.shape(), Type::Integer));
            let refuse = |why: &str| format!("must be {}, not \"{}\"{why}", ty.describe(), shorten(text, 80));
            conform(ty, &value.map_err(refuse)?)
        }
        Type::Boolean => {
            let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
            if is_among(&TRUE) || is_among(&FALSE) { conform(ty, &is_among(&TRUE).into()) } else { ty.read_text(text) }
        }
        _ => ty.read_text(text),
    }
}

/// The one value of an `enum` that the text spells, apart from case and padding.
fn choice(text: &str, ty: &Type) -> Option<Value> {
    let Type::Schema(schema) = ty else { return None };
    let word = text.trim_matches(is_padding).to_lowercase();
    let choices = schema.json().get("enum")?.as_list()?.iter();
    let mut close = choices.filter(|choice| choice.as_str().is_some_and(|choice| choice.to_lowercase() == word));
    close.next().filter(|_| close.next().is_none()).and_then(|choice| ty.conform(choice).ok())
}
