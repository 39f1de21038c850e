//! Which index is meant: its key in a back end, and the errors that name it.

use std::fmt;
use std::sync::Arc;

use sprag_core::value::{digest, from_json, shorten};
use sprag_core::{Code, Error, Map, Value};
use sprag_runtime::Failure;

use super::Space;

#[derive(Clone)]
pub struct Label {
    name: Arc<str>,
    /// Hexadecimal digits that differ for each name and tenant, so that neither reaches a path or a query.
    pub key: Arc<str>,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the index `{}`", self.name)
    }
}

impl Label {
    pub fn new(name: &str, tenant: Option<&str>) -> Self {
        Self { name: shorten(name, 100).into(), key: digest([name].into_iter().chain(tenant)).into() }
    }

    pub fn error(&self, why: impl fmt::Display, hint: &str) -> Error {
        Error::new(Code::IndexFailed, format!("{self}: {why}")).hint(hint)
    }

    pub fn damaged(&self, why: impl fmt::Display) -> Failure {
        self.error(format!("it is damaged: {why}"), "restore it, or remove it and index its sources again").into()
    }

    pub fn never_filled(&self) -> Failure {
        let error = Error::new(Code::IndexEmpty, format!("{self} was never filled"));
        error.hint("run a step with `upsert` first, with the same store and tenant").into()
    }

    pub fn check_format(&self, found: i64, known: i64) -> Result<(), Failure> {
        if found > known {
            let why = format!("it has format {found}, and this release reads format {known}");
            return Err(self.error(why, "upgrade sprag").into());
        }
        if found == known { Ok(()) } else { Err(self.damaged(format!("no release has written format {found}"))) }
    }

    /// Whether chunks of the space `given` may join those that are held.
    pub fn check_put(&self, held: Option<&Space>, given: &Space) -> Result<(), Failure> {
        held.filter(|held| *held != given).map_or(Ok(()), |held| Err(self.mismatch(held, given)))
    }

    /// Whether a vector of the space `given` can be compared with those that are held.
    pub fn check_query(&self, held: &Space, given: &Space) -> Result<(), Failure> {
        let fits = held.dimension == given.dimension && (given.model.is_none() || held.model == given.model);
        if fits { Ok(()) } else { Err(self.mismatch(held, given)) }
    }

    fn mismatch(&self, held: &Space, given: &Space) -> Failure {
        let message = format!("{self} holds {}, and was given {}", describe(held), describe(given));
        let hint = "use the model that filled it, or another index, or empty it with `delete` and fill it again";
        Error::new(Code::IndexMismatch, message).hint(hint).into()
    }

    /// Metadata is kept as its JSON, which no back end may reorder or round.
    pub fn metadata(&self, json: &str) -> Result<Map, Failure> {
        match from_json(json) {
            Ok(Value::Object(map)) => Ok(Arc::unwrap_or_clone(map)),
            _ => Err(self.damaged("the metadata of a chunk is not a JSON object")),
        }
    }
}

pub fn metadata_json(metadata: &Map) -> String {
    Value::from(metadata.clone()).to_string()
}

fn describe(space: &Space) -> String {
    match (&space.model, space.dimension) {
        (_, 0) => "text without vectors".to_owned(),
        (Some(model), dimension) => format!("vectors of {dimension} dimensions from `{model}`"),
        (None, dimension) => format!("vectors of {dimension} dimensions from no named model"),
    }
}
