//! The `search` op: by vector, by words, or by both with their ranks fused.

use std::collections::BTreeMap;

use sprag_core::catalog::{Arguments, Param, Signature, Site};
use sprag_core::resources::Resources;
use sprag_core::{Code, Effect, Error, Map, Type, Value};
use sprag_models::texts::{self, Purpose};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::named::{self, Named};
use super::{check_known, given, invalid, number, text};
use crate::index::{Hit, Space};

const TOP: usize = 5;
const MAX_TOP: usize = 1000;
const MAX_QUERY: usize = 64 << 10;
/// A hybrid search fuses this many of each kind, or `top` if that is more.
const DEPTH: usize = 100;
/// The usual constant of reciprocal rank fusion, which keeps one first place from outweighing two good ones.
const DAMPING: f64 = 60.0;

pub struct Search;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Vector,
    Text,
    Hybrid,
}

fn mode(args: &Value) -> Result<Option<Mode>, Error> {
    match given(args, "mode").map(Value::as_str) {
        None => Ok(None),
        Some(Some("vector")) => Ok(Some(Mode::Vector)),
        Some(Some("text")) => Ok(Some(Mode::Text)),
        Some(Some("hybrid")) => Ok(Some(Mode::Hybrid)),
        Some(_) => Err(invalid("`mode` is `vector`, `text` or `hybrid`")),
    }
}

/// Why these arguments do not go with the mode, if they do not.
fn misfit(mode: Option<Mode>, has_query: bool, has_vector: bool) -> Option<&'static str> {
    match (mode, has_query, has_vector) {
        (_, false, false) => Some("give `query` or `vector`"),
        (Some(Mode::Text | Mode::Hybrid), false, _) => Some("a search by words needs `query`"),
        (None | Some(Mode::Vector | Mode::Text), true, true) => {
            Some("`query` and `vector` go together only with `mode: hybrid`")
        }
        _ => None,
    }
}

fn refine(site: &mut Site<'_>) {
    let (has, known) = (|name| site.args.get(name).is_some(), Value::from(site.known.clone()));
    let is_mode_known = has("mode") == known.get("mode").is_some();
    let why = mode(&known).ok().filter(|_| is_mode_known).and_then(|mode| misfit(mode, has("query"), has("vector")));
    named::check(site, !has("vector") && !matches!(mode(&known), Ok(Some(Mode::Text))));
    if let Some(why) = why {
        site.diagnostics.error(site.args.span, why);
    }
    check_known(site, "mode", mode);
    check_known(site, "top", |args| number(args, "top", 1..=MAX_TOP));
    check_known(site, "filter", named::filter);
}

impl Op for Search {
    fn signature(&self) -> Signature {
        let params = vec![
            Param::required("index", Type::String),
            Param::optional("query", Type::String),
            Param::optional("vector", Type::list(Type::Number)),
            Param::optional("top", Type::Integer),
            // With another type, the gate would take null for no filter.
            Param::optional("filter", Type::Any),
            Param::optional("mode", Type::String),
        ];
        let fields =
            [("text", Type::String), ("source", Type::String), ("score", Type::Number), ("metadata", Type::Object)];
        let plain = Signature::new("search", Arguments::Named(params), Effect::Read, Type::list(Type::record(fields)));
        Signature { calls_model: true, reads_files: true, refine: Some(refine), ..plain }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let hits = search(&context, &Named::open(&context, text(&args, "index")?)?, &args, mode(&args)?).await?;
            let value = |Hit { text, source, score, metadata, .. }| {
                Value::object([
                    ("text", text.into()),
                    ("source", source.into()),
                    ("score", score.into()),
                    ("metadata", metadata.into()),
                ])
            };
            Ok(hits.into_iter().map(value).collect())
        })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        named::preflight(known, resources, known.get("mode").and_then(Value::as_str) != Some("text"))
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        named::identity(args, resources)
    }
}

pub(super) async fn search(
    context: &Context,
    target: &Named,
    args: &Value,
    mode: Option<Mode>,
) -> Result<Vec<Hit>, Failure> {
    let (query, vector) = (given(args, "query").and_then(Value::as_str), given(args, "vector"));
    misfit(mode, query.is_some(), vector.is_some()).map_or(Ok(()), |why| Err(invalid(why)))?;
    if query.is_some_and(|query| query.trim().is_empty() || query.len() > MAX_QUERY) {
        return Err(invalid(format!("`query` is blank, or longer than {MAX_QUERY} bytes")).into());
    }
    let (top, filter) = (number(args, "top", 1..=MAX_TOP)?.unwrap_or(TOP), named::filter(args)?);
    let query = query.unwrap_or("");
    let mode = mode.unwrap_or(if target.model.is_some() || vector.is_some() { Mode::Vector } else { Mode::Text });
    if mode == Mode::Text {
        return target.index.matching(query, top, &filter).await;
    }
    let vector = match vector {
        Some(vector) => named::vector(vector, "vector")?,
        None => embed(context, target, query).await?,
    };
    let space = Space { model: target.model_space(context)?, dimension: vector.len() };
    if mode == Mode::Vector {
        return target.index.nearest(&space, &vector, top, &filter).await;
    }
    let depth = top.max(DEPTH);
    let both = tokio::try_join!(
        target.index.nearest(&space, &vector, depth, &filter),
        target.index.matching(query, depth, &filter)
    )?;
    Ok(fuse(both.into(), top))
}

async fn embed(context: &Context, target: &Named, query: &str) -> Result<Vec<f32>, Failure> {
    let model = target.model.as_ref().ok_or_else(|| {
        invalid(format!("the index `{}` has no `model` to embed the query", target.name))
            .hint("give it one, give `vector`, or use `mode: text`")
    })?;
    let vector = texts::embed(context, model, &[query.into()], Purpose::Query).await?.concat();
    named::unit(&vector).map_err(|why| Error::new(Code::ModelFailed, format!("the vector of `{model}` {why}")).into())
}

/// The text is part of a hit's key, since its source may be replaced between the two searches.
fn fuse(rankings: [Vec<Hit>; 2], top: usize) -> Vec<Hit> {
    let mut fused = BTreeMap::new();
    for (rank, hit) in rankings.into_iter().flat_map(|ranking| (1..).zip(ranking)) {
        let key = (hit.source.clone(), hit.position, hit.text.clone());
        fused.entry(key).or_insert(Hit { score: 0.0, ..hit }).score += 1.0 / (DAMPING + f64::from(rank));
    }
    let mut hits: Vec<Hit> = fused.into_values().collect();
    hits.sort_by(|one, other| other.score.total_cmp(&one.score));
    hits.truncate(top);
    hits
}
