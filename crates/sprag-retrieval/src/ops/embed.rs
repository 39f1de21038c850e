//! The `embed` op.

use sprag_core::catalog::{Arguments, Param, Signature, Site};
use sprag_core::resources::Resources;
use sprag_core::{Effect, Error, Map, Type, Value};
use sprag_models::texts::{self, Purpose, Task};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::{check_known, given, invalid, text};

pub(super) const TASK: Task<'static> = Task::Embed(Purpose::Document);

pub struct Embed;

fn purpose(args: &Value) -> Result<Purpose, Error> {
    match given(args, "purpose").map(Value::as_str) {
        None | Some(Some("document")) => Ok(Purpose::Document),
        Some(Some("query")) => Ok(Purpose::Query),
        Some(_) => Err(invalid("`purpose` is `document` or `query`")),
    }
}

/// Checks the argument `model` of a step.
pub(super) fn check_model(site: &mut Site<'_>, task: Task<'_>) {
    let name = site.known_str("model").map(str::to_owned);
    site.args.get("model").inspect(|node| texts::check_use(site, name.as_deref(), node.span, task));
}

pub(super) fn model_of(args: &Map) -> Option<&str> {
    args.get("model").and_then(Value::as_str)
}

impl Op for Embed {
    fn signature(&self) -> Signature {
        let params = vec![
            Param::required("model", Type::String),
            Param::required("texts", Type::list(Type::String)),
            Param::optional("purpose", Type::String),
        ];
        let refine = |site: &mut Site<'_>| {
            check_model(site, TASK);
            check_known(site, "purpose", purpose);
        };
        let plain =
            Signature::new("embed", Arguments::Named(params), Effect::Read, Type::list(Type::list(Type::Number)));
        Signature { calls_model: true, refine: Some(refine), ..plain }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let all = super::texts(args.get("texts").unwrap_or(&Value::Null), "texts")?;
            let vectors = texts::embed(&context, text(&args, "model")?, &all, purpose(&args)?).await?;
            Ok(vectors.into_iter().map(|vector| vector.into_iter().map(Value::from).collect::<Value>()).collect())
        })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        model_of(known).map_or(Ok(()), |name| texts::preflight(name, resources, TASK))
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        Some(texts::identity(model_of(args), resources))
    }
}
