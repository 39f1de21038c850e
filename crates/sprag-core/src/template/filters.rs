//! The filters and tests that templates may name, and what each takes.
//!
//! minijinja reads null as an empty list, as 0 or as the text `None`, and orders any two values. So every filter is
//! called through `apply`, which refuses such input first.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, ErrorKind, State, Value as Jinja};

use super::bridge::{Result, describe, invalid, settle, text};
use super::strict::compare;
use super::{lists, scalars};

/// Filters whose input is text.
const OF_TEXT: &str = "b64decode capitalize center e escape forceescape fromjson indent lines lower replace split \
    striptags title trim truncate upper wordcount wordwrap";
/// Filters that go through all the elements of their input.
const OF_LISTS: &str = "batch chain dictsort groupby items join keys list map max min reject rejectattr reverse \
    select selectattr slice sort sum unique values zip";
const OTHERS: &str = "abs attr b64encode bool count d default filesizeformat first float format int last length pprint \
    round safe string tojson urlencode";
const TESTS: &str = "boolean defined divisibleby endingwith eq equalto even false float ge greaterthan gt in int \
    integer iterable le lessthan lower lt mapping ne none null number odd sameas sequence startingwith string true \
    undefined upper == != < <= > >=";
const FUNCTIONS: &str = "dict namespace range";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callable {
    Filter,
    Test,
    Function,
}

impl Callable {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Test => "test",
            Self::Function => "function",
        }
    }

    pub(super) fn names(self) -> impl Iterator<Item = &'static str> {
        let lists: &[&'static str] = match self {
            Self::Filter => &[OF_TEXT, OF_LISTS, OTHERS],
            Self::Test => &[TESTS],
            Self::Function => &[FUNCTIONS],
        };
        lists.iter().flat_map(|list| list.split(' '))
    }

    pub(super) fn has(self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }
}

#[derive(Clone, Copy)]
enum Input {
    Text,
    List,
    Any,
}

fn input_of(name: &str) -> Option<Input> {
    static INPUTS: std::sync::LazyLock<std::collections::BTreeMap<&str, Input>> = std::sync::LazyLock::new(|| {
        let groups = [(OF_TEXT, Input::Text), (OF_LISTS, Input::List), (OTHERS, Input::Any)];
        groups.into_iter().flat_map(|(names, input)| names.split(' ').map(move |name| (name, input))).collect()
    });
    INPUTS.get(name).copied()
}

pub(super) fn install(env: &mut Environment<'static>) {
    env.add_filter("__filter", |state: &mut State, input: Jinja, name: &str, args: Rest<ValueOrKwargs>| {
        apply(state, name, input, args.into_values())
    });
    env.add_filter("default", default);
    env.add_filter("d", default);
    scalars::install(env);
    lists::install(env);

    let comparisons = [
        ("==", "eq equalto"),
        ("!=", "ne"),
        ("<", "lt lessthan"),
        ("<=", "le"),
        (">", "gt greaterthan"),
        (">=", "ge"),
        ("in", "in"),
    ];
    for (operator, names) in comparisons {
        for name in names.split(' ').chain([operator]) {
            env.add_test(name, move |state: &State, left: &Jinja, right: &Jinja| compare(state, left, operator, right));
        }
    }
    let is_list = |value: &Jinja| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    env.add_test("null", |value: &Jinja| value.is_none());
    env.add_test("sequence", is_list);
    env.add_test("iterable", |value: &Jinja| !value.is_none() && value.try_iter().is_ok());
    env.add_test("number", |value: &Jinja| value.is_number());
    env.add_test("odd", |number: i128| number % 2 != 0);
    env.add_test("even", |number: i128| number % 2 == 0);
    env.add_test("startingwith", |text: &str, start: &str| text.starts_with(start));
    env.add_test("endingwith", |text: &str, end: &str| text.ends_with(end));
}

pub(super) fn apply(state: &mut State, name: &str, input: Jinja, mut args: Vec<Jinja>) -> Result<Jinja> {
    let refuse = |wanted: &str| invalid(format!("`{name}` takes {wanted}, not {}", describe(&input)));
    let input = match (input_of(name), input.kind()) {
        (None, _) => return Err(invalid(format!("unknown filter `{name}`"))),
        (_, ValueKind::Undefined) if !matches!(name, "default" | "d") => return Err(ErrorKind::UndefinedError.into()),
        (Some(Input::Any), _) | (Some(Input::Text), ValueKind::String) => input,
        (Some(Input::Text), ValueKind::Number | ValueKind::Bool) => text(state, &input)?.into(),
        (Some(Input::Text), _) => return Err(refuse("text")),
        (Some(Input::List), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::String) => {
            settle(state, &input)?
        }
        (Some(Input::List), _) => return Err(refuse("a list")),
    };
    match name {
        "default" | "d" => {}
        "replace" => {
            for word in args.iter_mut().take(2).filter(|word| !word.is_kwargs()) {
                *word = text(state, word)?.into();
            }
        }
        "format" => printable(state, &input, &mut args)?,
        _ => {
            for argument in args.iter_mut().filter(|argument| !argument.is_kwargs()) {
                *argument = settle(state, argument)?;
            }
        }
    }
    args.insert(0, input);
    lists::prepare(state, name, &mut args)?;
    state.apply_filter(name, &args).map_err(|error| match error.kind() {
        ErrorKind::MissingArgument | ErrorKind::TooManyArguments => {
            invalid(format!("the arguments of `{name}` do not fit: {error}"))
        }
        _ => error,
    })
}

/// Makes `%s` print a value as the rest of a template does.
fn printable(state: &State, format: &Jinja, args: &mut [Jinja]) -> Result<()> {
    let one = |value: &Jinja| if value.is_number() { Ok(value.clone()) } else { text(state, value).map(Jinja::from) };
    let by_name = format.as_str().is_some_and(|format| format.contains("%("));
    for argument in args {
        *argument = if by_name && argument.kind() == ValueKind::Map {
            let field = |key: Jinja| Ok((text(state, &key)?, one(&argument.get_item(&key)?)?));
            argument.try_iter()?.map(field).collect::<Result<Kwargs>>()?.into()
        } else {
            one(argument)?
        };
    }
    Ok(())
}

/// With `boolean`, also stands in for null, false, 0 and what is empty.
fn default(args: Rest<ValueOrKwargs>) -> Result<Jinja> {
    let args = args.into_values();
    let (args, keywords): (&[Jinja], Kwargs) = minijinja::value::from_args(&args)?;
    let named = |at: usize, name| match args.get(at) {
        Some(given) => Ok(Some(given.clone())),
        None => keywords.has(name).then(|| keywords.get::<Jinja>(name)).transpose(),
    };
    let (other, boolean) = (named(1, "default_value")?, named(2, "boolean")?.is_some_and(|flag| flag.is_true()));
    keywords.assert_all_used()?;
    match args {
        [_, _, _, _, ..] => Err(ErrorKind::TooManyArguments.into()),
        [value, ..] if !value.is_undefined() && (!boolean || value.is_true()) => Ok(value.clone()),
        _ => Ok(other.unwrap_or_else(|| "".into())),
    }
}
