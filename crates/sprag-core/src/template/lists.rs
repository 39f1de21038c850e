//! Filters that go through a list or an object.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, ErrorKind, State, Value as Jinja};

use super::bridge::{Result, describe, invalid, raise, settle, text};
use super::filters::apply;
use super::strict::{check_order, follow, lacks};
use crate::{Code, Error};

pub(super) fn install(env: &mut Environment<'static>) {
    env.add_filter("join", join);
    env.add_filter("map", |state: &mut State, args: Rest<ValueOrKwargs>| map(state, &args.into_values(), false));
    env.add_filter("__map_or_absent", |state: &mut State, args: Rest<ValueOrKwargs>| {
        map(state, &args.into_values(), true)
    });
    env.add_filter("keys", |object: &Jinja| keys(object).map(Jinja::from));
    env.add_filter("values", |object: &Jinja| {
        keys(object)?.iter().map(|key| object.get_item(key)).collect::<Result<Jinja>>()
    });
}

fn keys(object: &Jinja) -> Result<Vec<Jinja>> {
    match object.kind() {
        ValueKind::Map => Ok(object.try_iter()?.collect()),
        _ => Err(invalid(format!("only an object has keys and values, not {}", describe(object)))),
    }
}

/// Refuses what one of minijinja's filters would pass over. `args` starts with the filter's input.
pub(super) fn prepare(state: &State, name: &str, args: &mut [Jinja]) -> Result<()> {
    match name {
        "sort" | "min" | "max" => by_attribute(state, args, false, true),
        "unique" => by_attribute(state, args, false, false),
        "selectattr" | "rejectattr" if matches!(args.get(2).and_then(Jinja::as_str), Some("defined" | "undefined")) => {
            Ok(())
        }
        "sum" | "groupby" | "selectattr" | "rejectattr" => by_attribute(state, args, true, false),
        "chain" | "zip" if args.iter().any(Jinja::is_none) => Err(invalid(format!("`{name}` takes lists, not null"))),
        // These allocate a value for each piece before they pay for it.
        "split" | "lines" => state.consume_fuel(args[0].as_str().map_or(0, str::len) as u64 / 2),
        _ => Ok(()),
    }
}

/// Every element must have the attribute, or a slip in its name would give an empty or unsorted list.
fn by_attribute(state: &State, args: &mut [Jinja], positional: bool, orders: bool) -> Result<()> {
    if let Some(keywords) = args.last_mut().filter(|last| last.is_kwargs()) {
        // minijinja takes an attribute only as text.
        let spelt = |key: Jinja| {
            let value = settle(state, &keywords.get_item(&key)?)?;
            let is_index = key.as_str() == Some("attribute") && value.is_integer();
            Ok((text(state, &key)?, if is_index { value.to_string().into() } else { value }))
        };
        *keywords = keywords.try_iter()?.map(spelt).collect::<Result<Kwargs>>()?.into();
    }
    let keywords = args.last().filter(|last| last.is_kwargs());
    let keyword = |name| keywords?.get_attr(name).ok().filter(|value| !value.is_undefined());
    let attribute = keyword("attribute").or_else(|| args.get(1).filter(|it| positional && !it.is_kwargs()).cloned());
    let paths = attribute.map_or(Ok(String::new()), |attribute| text(state, &attribute))?;
    if keyword("default").is_some() || (paths.is_empty() && !orders) {
        return Ok(());
    }
    for path in paths.split(',').map(str::trim) {
        let found = pluck(state, &args[0], path, None)?;
        found.array_windows().filter(|_| orders).try_for_each(|[left, right]| check_order(left, right))?;
    }
    Ok(())
}

/// What each element has at a dotted path.
fn pluck(state: &State, list: &Jinja, path: &str, default: Option<&Jinja>) -> Result<Vec<Jinja>> {
    let key = |key: &str| key.parse::<i64>().map_or_else(|_| key.into(), Jinja::from);
    let keys: Vec<Jinja> = path.split('.').filter(|_| !path.is_empty()).map(key).collect();
    state.consume_fuel(list.len().unwrap_or(0) as u64 / 2)?;
    let one = |(index, element)| match (follow(element, &keys), default) {
        (Ok(found), _) => Ok(found),
        (Err(_), Some(default)) => Ok(default.clone()),
        (Err((parent, key)), None) => {
            let absent = Error::new(Code::UndefinedValue, format!("`{path}` is not there in element {index}"));
            Err(lacks(absent, &parent, key))
        }
    };
    list.try_iter()?.enumerate().map(one).collect()
}

/// With `may_lack`, the next filter deals with the elements that have no value.
fn map(state: &mut State, args: &[Jinja], may_lack: bool) -> Result<Vec<Jinja>> {
    match args {
        [list, ..] if list.is_none() => Err(invalid("`map` takes a list, not null")),
        [list, name, rest @ ..] if let Some(name) = name.as_str() => {
            let one = |(index, element)| {
                let mapped = apply(state, name, element, rest.to_vec())?;
                state.consume_fuel(1 + mapped.len().unwrap_or(0) as u64 / 64)?;
                if mapped.is_undefined() && !may_lack {
                    return Err(raise(Error::new(Code::UndefinedValue, format!("element {index} has no `{name}`"))));
                }
                Ok(mapped)
            };
            list.try_iter()?.enumerate().map(one).collect()
        }
        [list, rest @ ..] => {
            let (keywords,): (Kwargs,) = from_args(rest)?;
            let path = text(state, &keywords.get::<Jinja>("attribute")?)?;
            let default = keywords.has("default").then(|| keywords.get::<Jinja>("default")).transpose()?;
            keywords.assert_all_used()?;
            pluck(state, list, &path, default.or(may_lack.then_some(Jinja::UNDEFINED)).as_ref())
        }
        [] => Err(ErrorKind::MissingArgument.into()),
    }
}

fn join(state: &State, list: &Jinja, joiner: Option<&str>, keywords: Kwargs) -> Result<String> {
    let path = keywords.get::<Option<Jinja>>("attribute")?.map_or(Ok(String::new()), |path| text(state, &path))?;
    let joiner = joiner.or(keywords.get("d")?).unwrap_or("");
    keywords.assert_all_used()?;
    let one = |element: &Jinja| {
        let text = text(state, element)?;
        state.consume_fuel((text.len() + joiner.len()) as u64 / 64).map(|()| text)
    };
    Ok(pluck(state, list, &path, None)?.iter().map(one).collect::<Result<Vec<_>>>()?.join(joiner))
}
