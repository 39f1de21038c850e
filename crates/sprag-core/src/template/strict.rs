//! What lowered templates call in place of Jinja's own lookups, comparisons and functions.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, ErrorKind, State, Value as Jinja, functions};

use super::bridge::{Result, SCOPE, Scope, describe, from_jinja, invalid, raise, settle, text, to_jinja};
use super::url;
use crate::{Code, Error, Value, suggest};

const MAX_RANGE: i128 = 1_000_000;

pub(super) fn install(env: &mut Environment<'static>) {
    env.set_formatter(|out, state, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&text(state, value)?)?),
    });
    env.add_filter("__need", need);
    env.add_filter("__try", |value: Jinja, keys: Rest<Jinja>| follow(value, &keys).unwrap_or(Jinja::UNDEFINED));
    env.add_filter("__keep", keep);
    env.add_filter("__compare", compare);
    env.add_filter("__settle", settle);
    env.add_filter("__elements", |value: Jinja| match value.is_none() {
        true => Err(invalid("null has no elements; to read it as none, write `| default([], true)`")),
        false => Ok(value),
    });
    // minijinja's `loop.cycle` divides by the number of its arguments, even if that is 0.
    env.add_filter("__cycle", |index: usize, choices: Rest<Jinja>| {
        index.checked_rem(choices.len()).map(|at| choices[at].clone()).ok_or_else(|| invalid("`cycle` has no values"))
    });
    // minijinja negates the step of a slice, which the lowest integer does not survive.
    env.add_filter("__step", |step: Option<i64>| step.unwrap_or(1).max(-i64::MAX));
    env.add_filter("__url", |state: &State, value: &Jinja| {
        text(state, value).map(|text| if value.is_safe() { text } else { url::mark(&text) })
    });
    // Under their own names, these would stand in for a step of that name which has no value.
    for name in ["debug", "dict", "namespace", "range"] {
        env.remove_global(name);
    }
    env.add_function("__dict", functions::dict);
    env.add_function("__namespace", functions::namespace);
    env.add_function("__range", range);
}

/// The value at a path of keys, or the last one on the way and the key that it lacks.
pub(super) fn follow(mut value: Jinja, keys: &[Jinja]) -> std::result::Result<Jinja, (Jinja, &Jinja)> {
    for key in keys {
        value = match key.as_object().is_none().then(|| value.get_item(key)) {
            Some(Ok(next)) if !next.is_undefined() => next,
            _ => return Err((value, key)),
        };
    }
    Ok(value)
}

fn need(value: Jinja, place: &str, keys: Rest<Jinja>) -> Result<Jinja> {
    let absent = || {
        Error::new(Code::UndefinedValue, format!("`{place}` is not there"))
            .hint("to allow that, use `| default(…)` or `is defined`")
    };
    match follow(value, &keys) {
        Ok(found) if !found.is_undefined() => Ok(found),
        Err((parent, key)) if !parent.is_undefined() => Err(lacks(absent(), &parent, key)),
        _ => Err(raise(absent())),
    }
}

/// Adds to `error` why `parent` has no `key`.
pub(super) fn lacks(mut error: Error, parent: &Jinja, key: &Jinja) -> minijinja::Error {
    match (parent.kind(), key.as_str(), parent.len()) {
        (ValueKind::Map, Some(key), _) => {
            let keys: Vec<Jinja> = parent.try_iter().into_iter().flatten().take(10_000).collect();
            error.message += &format!(": the object has no field `{}`", crate::value::shorten(key, 80));
            error = error.maybe_hint(suggest::hint(key, keys.iter().filter_map(Jinja::as_str)));
        }
        (ValueKind::Seq | ValueKind::Iterable, None, Some(length)) if key.is_integer() => {
            error.message += &format!(": the list's length is {length}");
        }
        _ => error.message += &format!(": {} has no part named by {}", describe(parent), describe(key)),
    }
    raise(error)
}

fn keep(state: &State, value: &Jinja) -> Result<&'static str> {
    let scope = state.lookup(SCOPE).and_then(|scope| scope.downcast_object::<Scope>());
    scope.ok_or_else(|| invalid("the scope is missing"))?.keep(from_jinja(value)?);
    Ok("")
}

pub(super) fn compare(state: &State, left: &Jinja, operator: &str, right: &Jinja) -> Result<bool> {
    if left.is_undefined() || right.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    if operator == "in" {
        return contains(state, right, &settle(state, left)?);
    }
    let (left, right) = match left.as_object().and(right.as_object()) {
        Some(_) => (settle(state, left)?, settle(state, right)?),
        None => (left.clone(), right.clone()),
    };
    if !matches!(operator, "==" | "!=") {
        check_order(&left, &right)?;
    }
    Ok(match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        _ => left >= right,
    })
}

fn contains(state: &State, whole: &Jinja, part: &Jinja) -> Result<bool> {
    match (whole.kind(), whole.as_str().zip(part.as_str())) {
        (_, Some((whole, part))) => state.consume_fuel(whole.len() as u64 / 64).map(|()| whole.contains(part)),
        (ValueKind::Map, _) => Ok(!whole.get_item(part)?.is_undefined()),
        (ValueKind::Seq | ValueKind::Iterable, _) => {
            Ok(settle(state, whole)?.try_iter()?.any(|element| element == *part))
        }
        _ => Err(invalid(format!("`in` cannot look for {} in {}", describe(part), describe(whole)))),
    }
}

/// minijinja would order any two values, so that `"10" > 5` holds, and so does `"1" > 5`.
pub(super) fn check_order(left: &Jinja, right: &Jinja) -> Result<()> {
    match (left.kind(), right.kind()) {
        (ValueKind::Seq, ValueKind::Seq) => {
            let differing = left.try_iter()?.zip(right.try_iter()?).find(|(left, right)| left != right);
            differing.map_or(Ok(()), |(left, right)| check_order(&left, &right))
        }
        (one @ (ValueKind::Number | ValueKind::String | ValueKind::Bool), other) if one == other => Ok(()),
        _ => {
            let why = format!("{} is neither more nor less than {}", describe(left), describe(right));
            let is_text = left.as_str().or(right.as_str()).is_some();
            let hint = is_text.then(|| "`| int` and `| float` turn text into a number".to_owned());
            Err(raise(Error::new(Code::TemplateFailed, why).maybe_hint(hint)))
        }
    }
}

fn range(state: &State, first: i64, end: Option<i64>, step: Option<i64>) -> Result<Jinja> {
    let (first, end) = end.map_or((0, i128::from(first)), |end| (first.into(), end.into()));
    let step = i128::from(step.unwrap_or(1));
    let length = (end - first + step - step.signum()).checked_div(step).ok_or_else(|| invalid("the step is 0"))?.max(0);
    if length > MAX_RANGE {
        return Err(invalid(format!("a `range` may have {MAX_RANGE} elements, and this one has {length}")));
    }
    state.consume_fuel(length as u64)?;
    Ok(to_jinja(&(0..length).map(|at| Value::Integer(first + at * step)).collect()))
}
