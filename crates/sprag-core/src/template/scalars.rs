//! Filters that take or give text and numbers, where minijinja has none or its own would guess.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, State, Value as Jinja, filters as builtin};
use serde::Serialize;

use super::bridge::{Result, describe, from_jinja, invalid, settle, text, to_jinja};
use super::url::encode_component;
use crate::value::from_json;
use crate::{Bytes, Type, Value};

const MAX_JSON_INDENT: usize = 8;

pub(super) fn install(env: &mut Environment<'static>) {
    env.add_filter("string", text);
    env.add_filter("safe", |state: &State, value: &Jinja| text(state, value).map(Jinja::from_safe_string));
    env.add_filter("int", int);
    env.add_filter("float", float);
    env.add_filter("bool", boolean);
    env.add_filter("tojson", |state: &State, value: &Jinja, indent: Option<Jinja>, keywords: Kwargs| {
        let indent = indent.or(keywords.get("indent")?).filter(Jinja::is_true);
        keywords.assert_all_used()?;
        let width = |indent: Jinja| if indent.kind() == ValueKind::Bool { Ok(2) } else { usize::try_from(indent) };
        to_json(state, value, indent.map(width).transpose()?)
    });
    env.add_filter("pprint", |state: &State, value: &Jinja| to_json(state, value, Some(2)));
    env.add_filter("fromjson", |state: &State, json: &str| {
        state.consume_fuel(json.len() as u64 / 4)?;
        from_json(json).map(|value| to_jinja(&value)).map_err(|why| invalid(format!("this is not JSON: {why}")))
    });
    for name in ["e", "escape", "forceescape"] {
        // A safe string would go into a URL as it is.
        env.add_filter(name, |state: &mut State, text: &str| Ok(builtin::escape(state, &text.into())?.to_string()));
    }
    env.add_filter("urlencode", |state: &State, value: &Jinja| url_encode(state, value).map(Jinja::from_safe_string));
    env.add_filter("b64encode", b64encode);
    env.add_filter("b64decode", b64decode);
    env.add_filter("truncate", truncate);
    env.add_filter("wordcount", |text: &str| text.split_whitespace().count());
    env.add_filter("wordwrap", word_wrap);
    env.add_filter("center", center);
    env.add_filter("striptags", strip_tags);
    env.add_filter("filesizeformat", file_size);
}

/// The number that a value is or spells, spaces around it aside.
fn number(value: &Jinja) -> Option<f64> {
    let number = match value.kind() {
        ValueKind::Bool => u8::from(value.is_true()).into(),
        ValueKind::Number => from_jinja(value).ok()?.as_f64()?,
        _ => value.as_str()?.trim().parse().ok()?,
    };
    f64::is_finite(number).then_some(number)
}

fn no_number(name: &str, value: &Jinja) -> minijinja::Error {
    invalid(format!("`{name}` cannot make a number of {}; to allow that, write `| {name}(0)`", describe(value)))
}

fn int(value: &Jinja, default: Option<Jinja>, base: Option<u32>, keywords: Kwargs) -> Result<Jinja> {
    let (default, base) = (default.or(keywords.get("default")?), base.or(keywords.get("base")?).unwrap_or(10));
    keywords.assert_all_used()?;
    let prefix = match base {
        2 => "0b",
        8 => "0o",
        16 => "0x",
        3..=36 => "",
        _ => return Err(invalid("the base of `int` is from 2 to 36")),
    };
    let exact = match value.as_str().map(str::trim) {
        Some(text) => i128::from_str_radix(text.strip_prefix(prefix).unwrap_or(text), base).ok(),
        None => i128::try_from(value.clone()).ok().filter(|_| value.is_integer()),
    };
    let cut = || number(value).filter(|number| base == 10 && number.abs() < 1e30).map(|number| number as i128);
    let whole = exact.or_else(cut).map(|whole| to_jinja(&Value::Integer(whole)));
    whole.or(default).ok_or_else(|| no_number("int", value))
}

fn float(value: &Jinja, default: Option<Jinja>, keywords: Kwargs) -> Result<Jinja> {
    let default = default.or(keywords.get("default")?);
    keywords.assert_all_used()?;
    number(value).map(Jinja::from).or(default).ok_or_else(|| no_number("float", value))
}

/// Text is read as a word, so that `"false" | bool` is false.
fn boolean(value: &Jinja) -> Result<bool> {
    match value.as_str().filter(|text| !text.is_empty()) {
        Some(word) => match Type::Boolean.read_text(word) {
            Ok(flag) => Ok(flag == Value::Bool(true)),
            Err(_) => Err(invalid(format!("`bool` cannot read {} as true or false", describe(value)))),
        },
        None => Ok(value.is_true()),
    }
}

/// Plain JSON. minijinja's own escapes it for HTML, which a prompt or a command does not want.
fn to_json(state: &State, value: &Jinja, indent: Option<usize>) -> Result<String> {
    let value = from_jinja(&settle(state, value)?)?;
    let Some(width) = indent else { return Ok(value.to_string()) };
    let spaces = [b' '; MAX_JSON_INDENT];
    let spaces = spaces.get(..width).ok_or_else(|| invalid(format!("`indent` is {MAX_JSON_INDENT} at most")))?;
    let formatter = serde_json::ser::PrettyFormatter::with_indent(spaces);
    let mut writer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut writer).map_err(|why| invalid(why.to_string()))?;
    String::from_utf8(writer.into_inner()).map_err(|why| invalid(why.to_string()))
}

/// An object becomes a query string.
fn url_encode(state: &State, value: &Jinja) -> Result<String> {
    let one = |value: &Jinja| text(state, value).map(|text| encode_component(&text));
    if value.kind() != ValueKind::Map {
        return one(value);
    }
    let pair = |key: Jinja| Ok(format!("{}={}", one(&key)?, one(&value.get_item(&key)?)?));
    Ok(value.try_iter()?.map(pair).collect::<Result<Vec<_>>>()?.join("&"))
}

fn b64encode(state: &State, value: &Jinja) -> Result<String> {
    match from_jinja(&settle(state, value)?)? {
        Value::Bytes(bytes) => Ok(STANDARD.encode(bytes.data())),
        Value::String(text) => Ok(STANDARD.encode(&*text)),
        _ => Err(invalid(format!("`b64encode` takes text or bytes, not {}", describe(value)))),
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

/// As in Jinja: text that is over `length` by more than `leeway` is cut, at a space unless `killwords` is set.
fn truncate(text: &str, args: Rest<ValueOrKwargs>) -> Result<String> {
    let args = args.into_values();
    let (length, killwords, end, leeway, keywords): (Option<usize>, Option<bool>, Option<&str>, Option<usize>, Kwargs) =
        from_args(&args)?;
    let length = length.or(keywords.get("length")?).unwrap_or(255);
    let killwords = killwords.or(keywords.get("killwords")?).unwrap_or(false);
    let end = end.or(keywords.get("end")?).unwrap_or("...");
    let leeway = leeway.or(keywords.get("leeway")?).unwrap_or(5);
    keywords.assert_all_used()?;
    if text.chars().nth(length.saturating_add(leeway)).is_none() {
        return Ok(text.to_owned());
    }
    let kept: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
    let kept = kept.rsplit_once(' ').filter(|_| !killwords).map_or(kept.as_str(), |(words, _)| words);
    Ok(format!("{kept}{end}"))
}

/// Breaks lines at spaces. A word that is longer than `width` stays whole.
fn word_wrap(text: &str, width: Option<usize>, keywords: Kwargs) -> Result<String> {
    let width = width.or(keywords.get("width")?).unwrap_or(79);
    keywords.assert_all_used()?;
    let mut wrapped = String::new();
    for line in text.split('\n') {
        let mut used = 0;
        for word in line.split_whitespace() {
            let length = word.chars().count();
            if used > 0 {
                let fits = used + 1 + length <= width;
                wrapped.push(if fits { ' ' } else { '\n' });
                used = if fits { used + 1 } else { 0 };
            }
            wrapped.push_str(word);
            used += length;
        }
        wrapped.push('\n');
    }
    wrapped.pop();
    Ok(wrapped)
}

fn center(text: &str, width: Option<u16>) -> String {
    format!("{text:^0$}", usize::from(width.unwrap_or(80)))
}

/// Drops what stands between `<` and `>`, and joins the words with single spaces.
fn strip_tags(mut rest: &str) -> String {
    let mut kept = String::new();
    while let Some((before, after)) = rest.split_once('<')
        && let Some((_, after)) = after.split_once('>')
    {
        kept.push_str(before);
        rest = after;
    }
    (kept + rest).split_whitespace().fold(String::new(), |all, word| all + " " + word).trim_start().to_owned()
}

fn file_size(value: &Jinja, binary: Option<bool>) -> Result<String> {
    let mut size = number(value).ok_or_else(|| invalid(format!("a size is a number, not {}", describe(value))))?;
    let (base, units) = match binary {
        Some(true) => (1024.0, ["KiB", "MiB", "GiB", "TiB", "PiB"]),
        _ => (1000.0, ["kB", "MB", "GB", "TB", "PB"]),
    };
    let mut spelt = format!("{size:.0} {}", if size == 1.0 { "Byte" } else { "Bytes" });
    for unit in units {
        if size >= base {
            size /= base;
            spelt = format!("{size:.1} {unit}");
        }
    }
    Ok(spelt)
}
