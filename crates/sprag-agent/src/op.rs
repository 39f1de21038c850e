//! The `agent` op: all that `llm` takes and gives, and more.

use sprag_core::catalog::{Arguments, Param, Reading, Signature, Site};
use sprag_core::fields::{Field, Problem};
use sprag_core::resources::Resources;
use sprag_core::{Error, Map, Type, Value};
use sprag_models::Llm;
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use crate::settings::Settings;
use crate::turns::Turns;

pub struct Agent;

/// The arguments that `llm` does not have.
pub fn own_params() -> [Param; 10] {
    let verbatim = |name| Param::optional(name, Type::Any).reading(Reading::Verbatim);
    [
        verbatim("tools"),
        verbatim("policy"),
        verbatim("on_uncertain"),
        Param::optional("max_turns", Type::Integer),
        Param::optional("on_limit", Type::String),
        Param::optional("thread", Type::Any),
        Param::optional("memory", Type::String),
        Param::optional("skills", Type::String),
        Param::optional("context_tokens", Type::Integer),
        Param::optional("private_hosts", Type::list(Type::String)),
    ]
}

impl Op for Agent {
    fn signature(&self) -> Signature {
        let params = sprag_models::turn::params().into_iter().chain(own_params()).collect();
        let llm = Llm.signature();
        let signature = Signature::new("agent", Arguments::Named(params), llm.effect, with_turns(&llm.returns));
        Signature { yields: llm.yields, is_agent: true, refine: Some(refine), ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move { Turns::begin(&context, &args).await?.run().await })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        Llm.preflight(known, resources)
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        Llm.identity(args, resources)
    }

    fn files(&self, args: &Map) -> Vec<String> {
        Llm.files(args)
    }

    fn is_local(&self, args: &Map, _: &Resources) -> bool {
        args.get("skills").is_some()
    }
}

fn with_turns(of_llm: &Type) -> Type {
    let fields = of_llm.fields().into_iter().flatten().cloned();
    Type::Record(fields.chain([Field::required("turns", Type::Integer)]).collect())
}

fn refine(site: &mut Site<'_>) {
    Llm.signature().refine.into_iter().for_each(|refine| refine(site));
    site.returns = with_turns(&site.returns);
    for problem in Settings::read(site.known).err().into_iter().flatten() {
        let span = site.args.descend(&problem.path).span;
        site.diagnostics.error(span, Problem { hint: None, ..problem.clone() }.to_string()).maybe_hint(problem.hint);
    }
}
