//! Conditions on metadata. Both sides are reduced here to digests and numbers, so that no back end sees a field's name
//! or has a say in what is equal.

use sprag_core::value::{digest, kind_of, shorten};
use sprag_core::{Map, Value, suggest};

const MAX_FIELDS: usize = 64;
const MAX_VALUES: usize = 10_000;
/// Below this, comparing as floats is exact even if the stored integer was rounded.
const MAX_BOUND: f64 = (1u64 << 53) as f64;
const OPERATORS: [&str; 8] = ["eq", "ne", "in", "not_in", "gt", "gte", "lt", "lte"];

/// Conditions on a chunk's metadata, all of which must hold.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(super) conditions: Vec<Condition>,
}

#[derive(Clone, Debug)]
pub(super) enum Condition {
    /// The chunk has one of these terms.
    Any(Vec<String>),
    /// It has none of them.
    NoneOf(Vec<String>),
    /// One of its numbers under this field keeps all the bounds.
    Within { field: String, bounds: Vec<Bound> },
}

#[derive(Clone, Debug)]
pub(super) struct Bound {
    /// `gt`, `gte`, `lt` or `lte`.
    pub name: &'static str,
    /// The same in SQL.
    pub sign: &'static str,
    pub number: f64,
}

/// What filters can see of a chunk's metadata.
#[derive(Default)]
pub(super) struct Facets {
    /// One for each field and scalar in it.
    pub terms: Vec<String>,
    /// Each number, after the digest of its field.
    pub numbers: Vec<(String, f64)>,
}

impl Facets {
    pub fn of(metadata: &Map) -> Self {
        let mut facets = Self::default();
        for (field, value) in metadata.iter() {
            for element in value.as_list().unwrap_or(std::slice::from_ref(value)) {
                facets.terms.extend(term(field, element));
                facets.numbers.extend(element.as_f64().map(|number| (digest([&**field]), number)));
            }
        }
        facets
    }
}

/// `None` for what is not a scalar. Equal numbers have one term, however they are written.
fn term(field: &str, value: &Value) -> Option<String> {
    let (kind, text) = match value {
        Value::Null | Value::Bool(_) => ("word", value.to_string()),
        Value::String(text) => ("string", text.to_string()),
        Value::Integer(number) => ("number", number.to_string()),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e30 => {
            ("number", (*number as i128).to_string())
        }
        Value::Float(number) => ("float", number.to_bits().to_string()),
        _ => return None,
    };
    Some(digest([field, kind, &text]))
}

impl Filter {
    /// Reads a map from each field to a scalar, a list of scalars or a map of operators.
    pub fn read(written: &Value) -> Result<Self, String> {
        let fields = written.as_object();
        let fields = fields.ok_or_else(|| format!("a filter is a map of metadata fields, not {}", kind_of(written)))?;
        if fields.len() > MAX_FIELDS {
            return Err(format!("a filter has at most {MAX_FIELDS} fields"));
        }
        let mut conditions = Vec::new();
        for (field, wanted) in fields.iter() {
            let read = match wanted {
                Value::Object(operators) => read_operators(field, operators),
                Value::List(values) => terms(field, values).map(|terms| vec![Condition::Any(terms)]),
                scalar => terms(field, std::slice::from_ref(scalar)).map(|terms| vec![Condition::Any(terms)]),
            };
            conditions.extend(read.map_err(|why| format!("the filter on `{}`: {why}", shorten(field, 80)))?);
        }
        let values = conditions.iter().map(|condition| match condition {
            Condition::Any(terms) | Condition::NoneOf(terms) => terms.len(),
            Condition::Within { .. } => 0,
        });
        if values.sum::<usize>() > MAX_VALUES {
            return Err(format!("a filter has at most {MAX_VALUES} values"));
        }
        Ok(Self { conditions })
    }

    /// Whether every chunk fits, since there is no condition.
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }
}

fn terms(field: &str, values: &[Value]) -> Result<Vec<String>, String> {
    let refusal = |value| format!("only a string, a number, a boolean or null can be compared, not {}", kind_of(value));
    values.iter().map(|value| term(field, value).ok_or_else(|| refusal(value))).collect()
}

fn read_operators(field: &str, operators: &Map) -> Result<Vec<Condition>, String> {
    if operators.is_empty() {
        return Err(format!("it has no operator: give one of {}", suggest::list(OPERATORS)));
    }
    let (mut conditions, mut bounds) = (Vec::new(), Vec::new());
    for (operator, value) in operators.iter() {
        let one = || terms(field, std::slice::from_ref(value));
        let not_a_list = || format!("`{operator}` takes a list, not {}", kind_of(value));
        let many = || terms(field, value.as_list().ok_or_else(not_a_list)?);
        match &**operator {
            "eq" => conditions.push(Condition::Any(one()?)),
            "ne" => conditions.push(Condition::NoneOf(one()?)),
            "in" => conditions.push(Condition::Any(many()?)),
            "not_in" => conditions.push(Condition::NoneOf(many()?)),
            "gt" => bounds.push(bound("gt", ">", value)?),
            "gte" => bounds.push(bound("gte", ">=", value)?),
            "lt" => bounds.push(bound("lt", "<", value)?),
            "lte" => bounds.push(bound("lte", "<=", value)?),
            unknown => {
                let hint = suggest::hint(unknown, OPERATORS).map_or_else(String::new, |hint| format!(" ({hint})"));
                return Err(format!("`{}` is not an operator{hint}", shorten(unknown, 40)));
            }
        }
    }
    if !bounds.is_empty() {
        conditions.push(Condition::Within { field: digest([field]), bounds });
    }
    Ok(conditions)
}

fn bound(name: &'static str, sign: &'static str, value: &Value) -> Result<Bound, String> {
    match value.as_f64() {
        Some(number) if number.abs() < MAX_BOUND => Ok(Bound { name, sign, number }),
        Some(_) => Err(format!("`{name}` takes a number between -2^53 and 2^53")),
        None => Err(format!("`{name}` takes a number, not {} (keep a date as one, such as 20250131)", kind_of(value))),
    }
}
