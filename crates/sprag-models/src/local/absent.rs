//! What a build without the feature `local` has in its place.

use std::sync::Arc;

use sprag_core::{Code, Error, Usage};
use sprag_runtime::{Context, Failure};

use super::Download;
use crate::exchange::Next;
use crate::model::Model;
use crate::wire::Request;
use crate::wire::texts::Task;

fn absent() -> Error {
    Error::new(Code::InvalidResource, "this sprag was built without the feature `local`")
        .hint("build it with `--features local`, or use another model, as with `--model NAME=openai/gpt-4o-mini`")
}

pub fn check_built() -> Result<(), Error> {
    Err(absent())
}

pub fn holds_schema(_: &serde_json::Value) -> bool {
    false
}

pub fn watch_downloads(_: fn(&Download<'_>)) {}

pub async fn numbers(_: &Context, _: &Model, _: (Task<'_>, &[Arc<str>]), _: bool) -> Result<Vec<Vec<f64>>, Failure> {
    Err(Failure::Fault(absent()))
}

pub enum Talk {}

impl Talk {
    pub async fn start(_: &Model, _: &Request, _: &Context, _: bool) -> Result<Self, Failure> {
        Err(Failure::Fault(absent()))
    }

    pub async fn next(&mut self) -> Next {
        match *self {}
    }

    pub fn settle(&mut self) -> Option<Usage> {
        match *self {}
    }
}
