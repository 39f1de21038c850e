//! Reads an op's arguments, so that the checker and a running step judge them by the same code.

use std::ops::RangeInclusive;

use sprag_core::catalog::Site;
use sprag_core::value::{preview, shorten};
use sprag_core::{Code, Error, Value, suggest};

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidArguments, message)
}

/// The argument `name`, unless it is absent or null.
pub fn given<'a>(args: &'a Value, name: &str) -> Option<&'a Value> {
    args.get(name).filter(|value| **value != Value::Null)
}

pub fn string<'a>(args: &'a Value, name: &str) -> Result<&'a str, Error> {
    args.get(name).and_then(Value::as_str).ok_or_else(|| invalid(format!("`{name}` must be a string")))
}

/// Whether the argument `name` is true.
pub fn flag(args: &Value, name: &str) -> bool {
    args.get(name) == Some(&Value::Bool(true))
}

/// The fields of an argument that is an object.
pub fn fields(argument: Option<&Value>) -> impl Iterator<Item = (&str, &Value)> {
    argument.and_then(Value::as_object).into_iter().flat_map(|map| map.iter()).map(|(name, value)| (&**name, value))
}

/// What the word in the argument `name` stands for.
pub fn choice<T: Copy>(name: &str, word: &Value, choices: &[(&str, T)]) -> Result<T, Error> {
    let word = word.to_text();
    choices.iter().find(|(known, _)| *known == word).map(|(_, meaning)| *meaning).ok_or_else(|| {
        invalid(format!("`{name}` cannot be `{}`", shorten(&word, 40)))
            .maybe_hint(suggest::hint(&word, choices.iter().map(|(known, _)| *known)))
    })
}

/// The numbers in an `ok` argument. `what` names one of them, as in "an exit code".
pub fn ok_list(list: &Value, what: &str, range: RangeInclusive<i64>) -> Result<Vec<i64>, Error> {
    let number = |value: &Value| {
        value.as_i64().filter(|number| range.contains(number)).ok_or_else(|| {
            invalid(format!("`ok` holds {}, but {what} is from {} to {}", preview(value), range.start(), range.end()))
        })
    };
    match list.as_list() {
        Some(list) if !list.is_empty() => list.iter().map(number).collect(),
        _ => Err(invalid("`ok` is empty, so the step could never succeed").hint("leave it out for the default")),
    }
}

/// Reads the argument `name` at check time if it holds no template, and reports what is wrong with it.
pub fn check<T>(site: &mut Site<'_>, name: &str, read: impl FnOnce(&Value) -> Result<T, Error>) -> Option<T> {
    let value = site.known.get(name).filter(|value| **value != Value::Null)?;
    read(value).map_err(|error| report(site, name, error)).ok()
}

/// Fails the check at the argument `name`.
pub fn report(site: &mut Site<'_>, name: &str, error: Error) {
    let span = site.args.get(name).unwrap_or(site.args).span;
    site.diagnostics.error(span, error.message).maybe_hint(error.hint.map(String::from));
}

/// Whether the step gives the argument `name` as something other than null, with or without a template.
pub fn is_written(site: &Site<'_>, name: &str) -> bool {
    site.args.get(name).is_some_and(|node| node.as_scalar() != Some(&Value::Null))
}
