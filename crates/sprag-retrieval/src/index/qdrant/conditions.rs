//! Conditions on points, as Qdrant's filters. Each is a whole filter, and so may stand inside another too.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use crate::index::Filter;
use crate::index::filter::Condition;

pub fn all(conditions: impl IntoIterator<Item = Json>) -> Json {
    json!({"must": Vec::from_iter(conditions)})
}

pub fn either(first: Json, second: Json) -> Json {
    json!({"should": [first, second]})
}

pub fn not(condition: Json) -> Json {
    json!({"must_not": [condition]})
}

pub fn is(key: &str, value: impl Into<Json>) -> Json {
    all([json!({"key": key, "match": {"value": value.into()}})])
}

pub fn below(key: &str, bound: u64) -> Json {
    all([json!({"key": key, "range": {"lt": bound}})])
}

pub fn lacks(key: &str) -> Json {
    all([json!({"is_empty": {"key": key}})])
}

/// No value that is stored is the empty string, so that stands for a list of none, whose meaning the API leaves open.
pub fn any_of(key: &str, values: &[String]) -> Json {
    let values = BTreeSet::from_iter(values);
    if values.is_empty() { is(key, "") } else { all([json!({"key": key, "match": {"any": values}})]) }
}

/// The points that meet `scope` and whose metadata fits the filter.
pub fn fitting(scope: Json, filter: &Filter) -> Json {
    let tests = filter.conditions.iter().map(|condition| match condition {
        Condition::Any(terms) => any_of("terms", terms),
        Condition::NoneOf(terms) => not(any_of("terms", terms)),
        Condition::Within { field, bounds } => {
            let range: Json = bounds.iter().map(|bound| (bound.name, bound.number)).collect();
            let number =
                all([json!({"key": "field", "match": {"value": field}}), json!({"key": "value", "range": range})]);
            json!({"nested": {"key": "numbers", "filter": number}})
        }
    });
    all([scope].into_iter().chain(tests))
}
