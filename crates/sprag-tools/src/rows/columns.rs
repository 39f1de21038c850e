//! The fields that rows must have: which column names stand for them, and how a row's cells become its object.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use sprag_core::fields::{Field, Problem};
use sprag_core::value::shorten;
use sprag_core::{Error, Map, Type, Value, suggest};

use super::cell::{Cell, composed, is_padding};
use super::decimals::Decimals;
use super::{Row, misfit, refuse};

#[derive(Clone, Default)]
pub struct Columns {
    pub fields: Vec<Field>,
    by_key: HashMap<String, Vec<usize>>,
    /// A type that holds for the row as a whole, beyond its fields.
    whole: Option<Type>,
    /// The row has only `fields`, even if there are none.
    closed: bool,
}

/// A name without what people vary: case, padding, and spaces or hyphens for underscores.
pub fn key(name: &str) -> String {
    let name = composed(name).to_lowercase();
    let words = name.split(|sign| is_padding(sign) || matches!(sign, '_' | '-')).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// Names for a message: the first few, in backticks.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(12).map(|name| shorten(name, 60)).collect();
    let shown = suggest::list(shown.iter().map(String::as_str));
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The properties of a JSON Schema, each with its own type where that can stand alone.
fn properties(schema: &Value) -> Option<Vec<Field>> {
    let required = schema.get("required").and_then(Value::as_list).unwrap_or(&[]);
    let field = |(name, property): (&Arc<str>, &Value)| {
        let typed = property.get("type").is_some() || property.get("enum").is_some();
        let ty = if typed { Type::declared(property).unwrap_or(Type::Any) } else { Type::Any };
        let needed = required.iter().any(|each| each.as_str() == Some(name)) && property.get("default").is_none();
        Field { name: name.clone(), ty, optional: !needed }
    };
    Some(schema.get("properties")?.as_object()?.iter().map(field).collect())
}

impl Columns {
    pub fn new(ty: Option<&Type>) -> Self {
        let (fields, whole) = match ty {
            None => (None, None),
            Some(Type::Record(fields)) => (Some(fields.to_vec()), None),
            Some(Type::Schema(schema)) => (properties(schema.json()), ty.cloned()),
            Some(_) => (None, ty.cloned()),
        };
        let mut columns = Self { closed: fields.is_some(), whole, ..Self::default() };
        for (at, field) in fields.into_iter().flatten().enumerate() {
            columns.by_key.entry(key(&field.name)).or_default().push(at);
            columns.fields.push(field);
        }
        columns
    }

    /// Whether there are names to look for.
    pub fn is_declared(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether rows keep every column of the file.
    pub fn is_open(&self) -> bool {
        !self.closed
    }

    /// The fields that a column of this name may stand for. More than one only if their own names differ so little.
    pub fn named_by(&self, name: &str) -> Vec<usize> {
        let Some(close) = self.by_key.get(&key(name)) else { return Vec::new() };
        let exact = close.iter().find(|at| *self.fields[**at].name == *name);
        exact.map_or_else(|| close.clone(), |at| vec![*at])
    }

    pub fn is_covered_by(&self, named: &BTreeSet<usize>) -> bool {
        !named.is_empty() && self.fields.iter().enumerate().all(|(at, field)| field.optional || named.contains(&at))
    }

    /// For each field, its place among `names`. The error says which names compete.
    pub fn assign(&self, names: &[&str]) -> Result<Vec<Option<usize>>, String> {
        let mut claims = vec![Vec::new(); self.fields.len()];
        for (column, name) in names.iter().enumerate() {
            match self.named_by(name).as_slice() {
                [] => {}
                [field] => claims[*field].push(column),
                several => {
                    let fields = listed(several.iter().map(|at| &*self.fields[*at].name));
                    return Err(format!("the column `{name}` could be any of {fields}"));
                }
            }
        }
        let choose = |(field, mut claims): (&Field, Vec<usize>)| {
            if claims.iter().any(|column| *names[*column] == *field.name) {
                claims.retain(|column| *names[*column] == *field.name);
            }
            match claims.as_slice() {
                [] | [_] => Ok(claims.first().copied()),
                _ => Err(format!(
                    "the columns {} all stand for `{}`",
                    listed(claims.iter().map(|at| names[*at])),
                    field.name
                )),
            }
        };
        self.fields.iter().zip(claims).map(choose).collect()
    }

    /// The column among `names` that may be a slip for a field.
    fn meant<'a>(&self, field: &Field, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let keys: Vec<(String, &str)> =
            names.filter(|name| self.named_by(name).is_empty()).map(|name| (key(name), name)).collect();
        let wanted = key(&field.name);
        let close = suggest::closest(&wanted, keys.iter().map(|(key, _)| key.as_str()));
        let slip = keys.iter().find(|(key, _)| Some(key.as_str()) == close);
        let longer = || keys.iter().find(|(key, _)| key.len() < 60 && key.split('_').any(|word| word == wanted));
        slip.or_else(longer).map(|(_, name)| *name)
    }

    /// The refusal of a file whose columns `names` stand for only the fields `named`.
    pub fn missing<'a>(&self, named: &BTreeSet<usize>, names: impl Iterator<Item = &'a str> + Clone) -> Error {
        let all_optional = self.fields.iter().all(|field| field.optional);
        let lacking = self
            .fields
            .iter()
            .enumerate()
            .filter(|(at, field)| !named.contains(at) && (all_optional || !field.optional));
        let lacking: Vec<&Field> = lacking.map(|(_, field)| field).collect();
        let slip = lacking.iter().find_map(|field| Some((field, self.meant(field, names.clone())?)));
        let hint = match slip {
            Some((field, meant)) => format!("did you mean `{meant}`? Rename that column to `{}`", field.name),
            None => format!("add or rename a column; the file has {}", listed(names)),
        };
        refuse(format!("there is no column {}", listed(lacking.iter().map(|field| &*field.name)))).hint(hint)
    }

    /// The note on columns that no field takes, given the fields that have none.
    pub fn passed_over(&self, unused: &[&str], unfilled: impl Iterator<Item = usize>) -> Option<String> {
        let slip = |at: usize| {
            let field = &self.fields[at];
            Some(format!("; was `{}` meant as `{}`?", self.meant(field, unused.iter().copied())?, field.name))
        };
        let slips: String = unfilled.filter_map(slip).collect();
        let plural = if unused.len() == 1 { "" } else { "s" };
        (!unused.is_empty())
            .then(|| format!("passed over the column{plural} {}{slips}", listed(unused.iter().copied())))
    }

    /// The row whose cell for each field `cell_of` gives, with its column's name.
    pub fn row<'a>(
        &self,
        place: &dyn Fn() -> String,
        decimals: &Decimals,
        cell_of: impl Fn(usize) -> (&'a str, Option<&'a Cell>),
    ) -> Row {
        let mut row = Map::new();
        let mut problems = Vec::new();
        for (at, field) in self.fields.iter().enumerate() {
            let (column, cell) = cell_of(at);
            let value = match cell.filter(|cell| !cell.is_empty_for(field)) {
                Some(cell) => cell.read(field, decimals.of(at)).map(Some),
                None if field.optional => Ok(field.default().cloned()),
                None => empty(field).map(Some),
            };
            match value {
                Ok(Some(value)) => drop(row.insert(field.name.clone(), value)),
                Ok(None) => {}
                Err(why) => problems.push(format!("column `{column}` {why}")),
            }
        }
        if !problems.is_empty() {
            problems.truncate(10);
            return Err(misfit(format!("{}: {}", place(), problems.join("; "))).hint("correct the row in the file"));
        }
        self.finish(row.into(), place)
    }

    /// Holds a row to what its type says beyond single fields.
    pub fn finish(&self, row: Value, place: &dyn Fn() -> String) -> Row {
        let Some(whole) = &self.whole else { return Ok(row) };
        whole.conform(&row).map_err(|problems| misfit(format!("{}: {}", place(), Problem::summary(&problems))))
    }
}

/// What an empty cell gives a required field: the empty string or null, if its type allows one.
fn empty(field: &Field) -> Result<Value, String> {
    let value = field.ty.conform(&"".into()).or_else(|_| field.ty.conform(&Value::Null));
    value.map_err(|_| format!("is empty, but it takes {}", field.ty.describe()))
}
