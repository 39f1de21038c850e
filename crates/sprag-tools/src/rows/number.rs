//! Reads numbers as people write them: either decimal mark, thousands separators, any minus sign.

use sprag_core::Value;
use sprag_core::value::check_limits;

use super::cell::is_padding;

#[derive(Clone, Copy, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

/// What a text says about the decimal mark.
pub enum Spelling {
    /// Nothing: it is no number, or the same one with either mark.
    Silent,
    Shows(Decimal),
    /// It is one number with a decimal point and another with a decimal comma, as `1,234` is.
    Ambiguous,
}

/// A number in Rust's notation, in parts.
#[derive(PartialEq)]
struct Parts {
    negative: bool,
    whole: String,
    fraction: Option<String>,
    exponent: Option<i32>,
}

/// The text with ASCII for its digits and signs, and `_` for what can only separate thousands.
fn plain(text: &str) -> String {
    let ascii = |sign: char| match sign {
        '\u{2212}' | '\u{2010}'..='\u{2013}' => '-',
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(sign) - 0xfee0) as u8),
        ' ' | '\u{a0}' | '\u{2009}' | '\u{202f}' | '\'' | '\u{2019}' => '_',
        '_' => '?',
        other => other,
    };
    text.trim_matches(is_padding).chars().map(ascii).collect()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parts(text: &str, decimal: Decimal) -> Option<Parts> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    let negative = text.strip_prefix('-').or_else(|| text.strip_suffix('-')).or_else(in_brackets);
    let unsigned = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, Some(exponent.parse().ok()?)),
        None => (unsigned, None),
    };
    let (whole, fraction) = digits.split_once(mark).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let whole = match whole.chars().find(|sign| *sign == other || *sign == '_') {
        Some(separator) if exponent.is_none() => ungrouped(whole, separator)?,
        _ => whole.to_owned(),
    };
    let valid = is_digits(&whole) && fraction.is_none_or(is_digits) && whole.len() + fraction.map_or(0, str::len) > 0;
    valid.then(|| Parts { negative: negative.is_some(), whole, fraction: fraction.map(Into::into), exponent })
}

/// Groups are of three digits, or as in India of two before the last three.
fn ungrouped(whole: &str, separator: char) -> Option<String> {
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let are_of = |size: usize| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    (last.len() == 3 && !first.starts_with('0') && (are_of(3) || separator == ',' && are_of(2)))
        .then(|| groups.concat())
}

pub fn is_number(text: &str) -> bool {
    let text = plain(text);
    [Decimal::Point, Decimal::Comma].into_iter().any(|mark| parts(&text, mark).is_some())
}

/// Whether the text is like `12.5`, which most are: it needs no copy and has one reading.
fn is_plain_fraction(text: &str) -> bool {
    let is_short = |digits: &str| (1..=30).contains(&digits.len()) && is_digits(digits);
    text.split_once('.').is_some_and(|(whole, fraction)| is_short(whole) && is_short(fraction) && fraction.len() != 3)
}

pub fn spelling(text: &str) -> Spelling {
    if is_plain_fraction(text) {
        return Spelling::Shows(Decimal::Point);
    }
    if is_digits(text) {
        return Spelling::Silent;
    }
    let text = plain(text);
    match (parts(&text, Decimal::Point), parts(&text, Decimal::Comma)) {
        (Some(_), None) => Spelling::Shows(Decimal::Point),
        (None, Some(_)) => Spelling::Shows(Decimal::Comma),
        (point, comma) if point == comma => Spelling::Silent,
        _ => Spelling::Ambiguous,
    }
}

/// The number, or what to add to "must be a number, not …". Without `decimal`, only one reading may be possible.
pub fn read(text: &str, decimal: Option<Decimal>, whole: bool) -> Result<Value, &'static str> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(integer.into());
    }
    if !whole && decimal != Some(Decimal::Comma) && is_plain_fraction(text) {
        return text.parse().map(Value::Float).map_err(|_| "");
    }
    let text = plain(text);
    let found = match (decimal, parts(&text, Decimal::Point), parts(&text, Decimal::Comma)) {
        (_, None, None) if text.contains(|sign: char| sign.is_ascii_digit()) && !text.starts_with('#') => {
            return Err(": write the number alone, without a unit or a currency sign");
        }
        (_, None, None) => return Err(""),
        (Some(Decimal::Point), found, _) => found.ok_or(": the decimal mark is a point here")?,
        (Some(Decimal::Comma), _, found) => found.ok_or(": the decimal mark is a comma here")?,
        (None, Some(point), Some(comma)) if point != comma => return Err(": its decimal mark is not clear"),
        (None, Some(found), _) | (None, _, Some(found)) => found,
    };
    let is_integer = whole || (found.fraction.is_none() && found.exponent.is_none());
    let value = if is_integer { found.integer()? } else { found.float()? };
    check_limits(&value).map(|()| value).map_err(|_| TOO_LARGE)
}

const TOO_LARGE: &str = ": it is too large";

impl Parts {
    fn float(&self) -> Result<Value, &'static str> {
        let (sign, fraction) = (if self.negative { "-" } else { "" }, self.fraction.as_deref().unwrap_or(""));
        let text = format!("{sign}0{}.{fraction}0e{}", self.whole, self.exponent.unwrap_or(0));
        text.parse().map(Value::Float).map_err(|_| TOO_LARGE)
    }

    /// Works on the digits, since a float would round long ones.
    fn integer(&self) -> Result<Value, &'static str> {
        let digits = format!("0{}{}", self.whole, self.fraction.as_deref().unwrap_or(""));
        let point = (self.whole.len() as i64 + 1 + i64::from(self.exponent.unwrap_or(0))).max(1) as usize;
        let (kept, rest) = digits.split_at(point.min(digits.len()));
        if rest.bytes().any(|digit| digit != b'0') {
            return Err("");
        }
        let zeros = u32::try_from(point - kept.len()).map_err(|_| TOO_LARGE)?;
        let number = kept.parse::<i128>().ok().and_then(|kept| kept.checked_mul(10i128.checked_pow(zeros)?));
        let number = number.ok_or(TOO_LARGE)?;
        // From twelve digits on, a spreadsheet exports an id as 1.23457E+11.
        if zeros > 0 && self.fraction.is_some() && number >= 100_000_000_000 {
            return Err(": a spreadsheet has rounded its last digits away, so export the column as text");
        }
        Ok(Value::Integer(if self.negative { -number } else { number }))
    }
}
