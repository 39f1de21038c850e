//! The filters that lowered templates rely on, and those that replace or add to minijinja's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value as Jinja, filters as builtin};

use super::bridge::{SCOPE, Scope, from_jinja, invalid, raise, to_jinja};
use super::url;
use crate::value::{from_json, kind_of, preview};
use crate::{Bytes, Code, Error, Value, suggest};

type Result<T> = std::result::Result<T, minijinja::Error>;

pub(super) const FILTERS: &[&str] = &[
    "abs",
    "attr",
    "b64decode",
    "b64encode",
    "batch",
    "bool",
    "capitalize",
    "chain",
    "count",
    "d",
    "default",
    "dictsort",
    "e",
    "escape",
    "first",
    "float",
    "format",
    "fromjson",
    "groupby",
    "indent",
    "int",
    "items",
    "join",
    "last",
    "length",
    "lines",
    "list",
    "lower",
    "map",
    "max",
    "min",
    "pprint",
    "reject",
    "rejectattr",
    "replace",
    "reverse",
    "round",
    "safe",
    "select",
    "selectattr",
    "slice",
    "sort",
    "split",
    "string",
    "sum",
    "title",
    "tojson",
    "trim",
    "truncate",
    "unique",
    "upper",
    "urlencode",
    "wordcount",
    "zip",
];
pub(super) const TESTS: &[&str] = &[
    "boolean",
    "defined",
    "divisibleby",
    "endingwith",
    "eq",
    "equalto",
    "escaped",
    "even",
    "false",
    "filter",
    "float",
    "ge",
    "greaterthan",
    "gt",
    "in",
    "int",
    "integer",
    "iterable",
    "le",
    "lessthan",
    "lower",
    "lt",
    "mapping",
    "ne",
    "none",
    "number",
    "odd",
    "safe",
    "sameas",
    "sequence",
    "startingwith",
    "string",
    "test",
    "true",
    "undefined",
    "upper",
];
pub(super) const FUNCTIONS: &[&str] = &["dict", "namespace", "range"];

pub(super) fn install(env: &mut Environment<'static>) {
    env.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&text(value)?)?),
    });
    env.add_filter("__need", need);
    env.add_filter("__try", |value: Jinja, keys: Rest<Jinja>| follow(value, &keys).unwrap_or(Jinja::UNDEFINED));
    env.add_filter("__keep", keep);
    env.add_filter("__order", order);
    env.add_filter("__url", |value: &Jinja| Ok(if value.is_safe() { text(value)? } else { url::mark(&text(value)?) }));

    env.add_filter("string", text);
    env.add_filter("join", join);
    env.add_filter("tojson", to_json);
    env.add_filter("urlencode", |value: &Jinja| builtin::urlencode(value).map(Jinja::from_safe_string));
    env.add_filter("fromjson", |json: &str| from_json(json).map(|value| to_jinja(&value)).map_err(invalid));
    env.add_filter("truncate", truncate);
    env.add_filter("wordcount", |text: &str| text.split_whitespace().count());
    env.add_filter("b64encode", b64encode);
    env.add_filter("b64decode", b64decode);

    let by_attribute = [
        ("map", Jinja::from_function(builtin::map), false),
        ("sort", Jinja::from_function(builtin::sort), false),
        ("unique", Jinja::from_function(builtin::unique), false),
        ("min", Jinja::from_function(builtin::min), false),
        ("max", Jinja::from_function(builtin::max), false),
        ("sum", Jinja::from_function(builtin::sum), true),
        ("groupby", Jinja::from_function(builtin::groupby), true),
        ("selectattr", Jinja::from_function(builtin::selectattr), true),
        ("rejectattr", Jinja::from_function(builtin::rejectattr), true),
    ];
    for (name, filter, positional) in by_attribute {
        env.add_filter(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            let args = args.into_values();
            require_attribute(&args, positional)?;
            filter.call(state, &args)
        });
    }
}

/// A value inside longer text: a string as it is, anything else as JSON.
fn text(value: &Jinja) -> Result<String> {
    Ok(from_jinja(value)?.to_text().into_owned())
}

/// The value at a path of keys, or the last one on the way and the key that it lacks.
fn follow(mut value: Jinja, keys: &[Jinja]) -> std::result::Result<Jinja, (Jinja, &Jinja)> {
    for key in keys {
        value = match value.get_item(key) {
            Ok(next) if !next.is_undefined() => next,
            _ => return Err((value, key)),
        };
    }
    Ok(value)
}

fn need(value: Jinja, place: &str, keys: Rest<Jinja>) -> Result<Jinja> {
    let absent = Error::new(Code::UndefinedValue, format!("`{place}` is not there"))
        .hint("to allow that, use `| default(…)` or `is defined`");
    match follow(value, &keys) {
        Ok(found) if !found.is_undefined() => Ok(found),
        Err((parent, key)) if !parent.is_undefined() => Err(raise(lacks(absent, &from_jinja(&parent)?, key))),
        _ => Err(raise(absent)),
    }
}

fn lacks(mut error: Error, parent: &Value, key: &Jinja) -> Error {
    match (parent, key.as_str()) {
        (Value::Object(map), Some(key)) => return error.maybe_hint(suggest::hint(key, map.keys())),
        (Value::List(list), None) => error.message += &format!(": the list has {} elements", list.len()),
        _ => error.message += &format!(": {} has no `{key}`", kind_of(parent)),
    }
    error
}

fn keep(state: &State, value: &Jinja) -> Result<&'static str> {
    let scope = state.lookup(SCOPE).and_then(|scope| scope.downcast_object::<Scope>());
    scope.ok_or_else(|| invalid("the scope is missing"))?.keep(from_jinja(value)?);
    Ok("")
}

/// minijinja would order any two values, so that `"10" > 5` holds, and so does `"1" > 5`.
fn order(left: &Jinja, operator: &str, right: &Jinja) -> Result<bool> {
    let class = |value: &Jinja| if value.kind() == ValueKind::Iterable { ValueKind::Seq } else { value.kind() };
    if class(left) != class(right) || matches!(left.kind(), ValueKind::None | ValueKind::Map) {
        let (left, right) = (from_jinja(left)?, from_jinja(right)?);
        let (kinds, values) = ((kind_of(&left), kind_of(&right)), (preview(&left), preview(&right)));
        let why = format!("`{} {operator} {}` compares {} with {}", values.0, values.1, kinds.0, kinds.1);
        return Err(raise(Error::new(Code::TemplateFailed, why).hint("`| int` and `| float` turn text into a number")));
    }
    Ok(match operator {
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        _ => left >= right,
    })
}

/// These filters would pass over an element that lacks the attribute, and a slip in its name would give an empty list.
fn require_attribute(args: &[Jinja], positional: bool) -> Result<()> {
    let keyword =
        |name| args.last().filter(|last| last.is_kwargs())?.get_attr(name).ok().filter(|it| !it.is_undefined());
    let attribute = keyword("attribute").or_else(|| args.get(1).filter(|_| positional).cloned());
    let tests_presence = matches!(args.get(2).and_then(Jinja::as_str), Some("defined" | "undefined"));
    let (Some(list), Some(paths)) = (args.first(), attribute.as_ref().and_then(Jinja::as_str)) else { return Ok(()) };
    if tests_presence || keyword("default").is_some() {
        return Ok(());
    }
    for path in paths.split(',').map(str::trim) {
        let keys: Vec<Jinja> = path.split('.').map(|key| key.parse::<i64>().map_or(key.into(), Jinja::from)).collect();
        for (index, element) in list.try_iter()?.enumerate() {
            if let Err((parent, key)) = follow(element, &keys) {
                let absent = Error::new(Code::UndefinedValue, format!("`{path}` is not there in element {index}"));
                return Err(raise(lacks(absent, &from_jinja(&parent)?, key)));
            }
        }
    }
    Ok(())
}

fn join(state: &mut State, list: &Jinja, joiner: Option<&str>, keywords: Kwargs) -> Result<Jinja> {
    let list = match keywords.get::<Option<Jinja>>("attribute")? {
        Some(attribute) => {
            state.apply_filter("map", &[list.clone(), Kwargs::from_iter([("attribute", attribute)]).into()])?
        }
        None => list.clone(),
    };
    let joiner = joiner.or(keywords.get("d")?).unwrap_or("");
    keywords.assert_all_used()?;
    let texts =
        list.try_iter()?.checked().map(|element| text(&element?).map(Jinja::from)).collect::<Result<Jinja>>()?;
    Jinja::from_function(builtin::join).call(state, &[texts, joiner.into()])
}

/// Plain JSON. minijinja's own escapes it for HTML, which a prompt or a command does not want.
fn to_json(value: &Jinja, indent: Option<Jinja>, keywords: Kwargs) -> Result<String> {
    let indent = indent.or(keywords.get("indent")?).is_some_and(|indent| indent.is_true());
    keywords.assert_all_used()?;
    let value = from_jinja(value)?;
    Ok(if indent { format!("{value:#}") } else { value.to_string() })
}

/// At most `length` characters, ending in `...` if it was cut, which is at a space unless `killwords` is set.
fn truncate(text: &str, length: Option<usize>, killwords: Option<bool>, keywords: Kwargs) -> Result<String> {
    let length = length.or(keywords.get("length")?).unwrap_or(255);
    let killwords = killwords.or(keywords.get("killwords")?).unwrap_or(false);
    let end = keywords.get::<Option<&str>>("end")?.unwrap_or("...");
    keywords.assert_all_used()?;
    if text.chars().nth(length).is_none() {
        return Ok(text.to_owned());
    }
    let kept: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
    let kept = kept.rsplit_once(' ').filter(|_| !killwords).map_or(kept.as_str(), |(words, _)| words);
    Ok(format!("{kept}{end}"))
}

fn b64encode(value: &Jinja) -> Result<String> {
    match from_jinja(value)? {
        Value::Bytes(bytes) => Ok(STANDARD.encode(bytes.data())),
        Value::String(text) => Ok(STANDARD.encode(&*text)),
        other => Err(invalid(format!("`b64encode` takes a string or bytes, not {}", kind_of(&other)))),
    }
}

/// Text, or with a media type bytes.
fn b64decode(encoded: &str, mime: Option<&str>) -> Result<Jinja> {
    let data = STANDARD.decode(encoded.trim()).map_err(|why| invalid(format!("this is not base64: {why}")))?;
    match mime {
        Some(mime) => Ok(to_jinja(&Bytes::new(data, mime).into())),
        None => String::from_utf8(data)
            .map(Jinja::from)
            .map_err(|_| invalid("the data is not text: for bytes, give a media type, as in `b64decode('image/png')`")),
    }
}
