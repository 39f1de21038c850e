//! The `rerank` op.

use std::sync::Arc;

use sprag_core::catalog::{Arguments, Param, Signature, Site};
use sprag_core::resources::Resources;
use sprag_core::{Effect, Error, Map, Type, Value};
use sprag_models::texts::{self, MAX_TEXTS, Task};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::embed::{check_model, model_of};
use super::{check_known, check_one_of, invalid, number, one_of, text};

const TASK: Task<'static> = Task::Rerank("");
const KINDS: [&str; 2] = ["hits", "texts"];

pub struct Rerank;

/// Each with its text. A plain text becomes a hit that has its place among the texts.
fn candidates(args: &Value) -> Result<Vec<(Arc<str>, Map)>, Error> {
    let (kind, list) = one_of(args, &KINDS)?;
    if kind == "texts" {
        let hit = |(at, text): (u64, Arc<str>)| {
            (text.clone(), Map::from_iter([("text", Value::String(text)), ("index", at.into())]))
        };
        return Ok((0..).zip(super::texts(list, kind)?).map(hit).collect());
    }
    let hit = |(at, hit): (usize, &Value)| {
        let found = hit.get("text").and_then(Value::as_str).zip(hit.as_object());
        found
            .map(|(text, fields)| (text.into(), fields.clone()))
            .ok_or_else(|| invalid(format!("`hits[{at}]` has no string `text`")))
    };
    list.as_list().into_iter().flatten().enumerate().map(hit).collect()
}

impl Op for Rerank {
    fn signature(&self) -> Signature {
        let params = vec![
            Param::required("model", Type::String),
            Param::required("query", Type::String),
            Param::optional("hits", Type::list(Type::Object)),
            Param::optional("texts", Type::list(Type::String)),
            Param::optional("top", Type::Integer),
        ];
        let refine = |site: &mut Site<'_>| {
            check_model(site, TASK);
            check_one_of(site, &KINDS);
            check_known(site, "top", |args| number(args, "top", 1..=MAX_TEXTS));
        };
        let plain = Signature::new("rerank", Arguments::Named(params), Effect::Read, Type::list(Type::Object));
        Signature { calls_model: true, refine: Some(refine), ..plain }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let (top, (all, hits)): (_, (Vec<_>, Vec<_>)) =
                (number(&args, "top", 1..=MAX_TEXTS)?, candidates(&args)?.into_iter().unzip());
            let scores = texts::rerank(&context, text(&args, "model")?, text(&args, "query")?, &all).await?;
            let mut scored: Vec<(f64, Map)> = scores.into_iter().zip(hits).collect();
            scored.sort_by(|one, other| other.0.total_cmp(&one.0));
            let rescored = |(score, mut hit): (f64, Map)| {
                hit.insert("score", score);
                Value::from(hit)
            };
            Ok(scored.into_iter().take(top.unwrap_or(usize::MAX)).map(rescored).collect())
        })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        model_of(known).map_or(Ok(()), |name| texts::preflight(name, resources, TASK))
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        Some(texts::identity(model_of(args), resources))
    }
}
