//! The kinds of step that split, embed and rerank texts, and that fill and search indexes.

mod delete;
mod embed;
mod named;
mod rerank;
mod search;
mod split;
mod tool;
mod upsert;

use std::ops::RangeInclusive;
use std::sync::Arc;

use sprag_core::catalog::Site;
use sprag_core::value::kind_of;
use sprag_core::{Code, Error, Value, suggest};
use sprag_runtime::Registry;

pub fn register(registry: &mut Registry) {
    registry.add(split::Split);
    registry.add(embed::Embed);
    registry.add(rerank::Rerank);
    registry.add(upsert::Upsert);
    registry.add(delete::Delete);
    registry.add(search::Search);
    registry.add(tool::SearchTool);
    registry.add_section(named::SECTION);
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidArguments, message)
}

/// An argument that is null is not given.
fn given<'a>(args: &'a Value, name: &str) -> Option<&'a Value> {
    args.get(name).filter(|value| **value != Value::Null)
}

fn text<'a>(args: &'a Value, name: &str) -> Result<&'a str, Error> {
    given(args, name).and_then(Value::as_str).ok_or_else(|| invalid(format!("`{name}` is missing")))
}

fn texts(list: &Value, name: &str) -> Result<Vec<Arc<str>>, Error> {
    let list = list.as_list().ok_or_else(|| invalid(format!("`{name}` is {}, and must be a list", kind_of(list))))?;
    let one = |(at, it): (usize, &Value)| {
        it.as_str()
            .map(Arc::from)
            .ok_or_else(|| invalid(format!("`{name}[{at}]` is {}, and must be a string", kind_of(it))))
    };
    list.iter().enumerate().map(one).collect()
}

fn number(args: &Value, name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, Error> {
    let read = |value: &Value| value.as_u64().and_then(|it| it.try_into().ok()).filter(|it| range.contains(it));
    let wrong = || invalid(format!("`{name}` is a whole number from {} to {}", range.start(), range.end()));
    given(args, name).map(|value| read(value).ok_or_else(wrong)).transpose()
}

/// The one of these arguments that is given.
fn one_of<'a, 'n>(args: &'a Value, names: &[&'n str]) -> Result<(&'n str, &'a Value), Error> {
    match Vec::from_iter(names.iter().filter_map(|name| Some((*name, given(args, name)?))))[..] {
        [only] => Ok(only),
        _ => Err(invalid(format!("give exactly one of {}", suggest::list(names.iter().copied())))),
    }
}

/// Reports a step that has not exactly one of these arguments, whatever their values.
fn check_one_of(site: &mut Site<'_>, names: &[&str]) {
    let written =
        Value::object(names.iter().filter(|name| site.args.get(name).is_some()).map(|name| (*name, true.into())));
    if let Err(error) = one_of(&written, names) {
        site.diagnostics.error(site.args.span, error.message);
    }
}

/// Reports at the argument `name` what `read` finds wrong with those that hold no template.
fn check_known<T>(site: &mut Site<'_>, name: &str, read: impl FnOnce(&Value) -> Result<T, Error>) {
    if let Some(node) = site.args.get(name).filter(|_| site.known.get(name).is_some())
        && let Err(error) = read(&site.known.clone().into())
    {
        site.diagnostics.error(node.span, error.message).maybe_hint(error.hint.map(Into::into));
    }
}
