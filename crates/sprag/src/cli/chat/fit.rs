//! Whether a workflow can be chatted with, where a message goes in, and where the reply comes out.

use std::sync::Arc;

use sprag_core::plan::{OpUse, Workflow};
use sprag_core::{Error, Map, Type, Value, suggest};

use crate::cli::{invalid, text};

const MESSAGE: &str = "message";

pub fn agents(workflow: &Workflow) -> impl Iterator<Item = &OpUse> {
    workflow.ops.iter().filter(|used| used.signature.is_agent)
}

/// The input that takes each message: `message`, or else the one required text that `given` leaves open.
pub fn message_input(workflow: &Workflow, given: &Map) -> Result<Arc<str>, Error> {
    let refuse = |why: String| invalid(format!("`{}` cannot be chatted with: {why}", workflow.name));
    if agents(workflow).next().is_none() {
        return Err(
            refuse("it has no `agent` step".into()).hint("only an agent keeps a conversation; use `run` for this")
        );
    }
    let fields = workflow.inputs().fields().unwrap_or(&[]);
    let is_text = |ty: &Type| matches!(ty.shape(), Type::String | Type::Any);
    if let Some(field) = fields.iter().find(|field| &*field.name == MESSAGE) {
        return match given.get(MESSAGE) {
            _ if !is_text(&field.ty) => Err(refuse(format!("its input `{MESSAGE}` is not text"))),
            Some(_) => Err(invalid(format!("the input `{MESSAGE}` is what you say, so it cannot be given beforehand"))),
            None => Ok(field.name.clone()),
        };
    }
    let open = fields.iter().filter(|it| is_text(&it.ty) && !it.optional && it.default().is_none());
    let open: Vec<_> = open.filter(|field| given.get(&field.name).is_none()).map(|field| &field.name).collect();
    match open.as_slice() {
        [only] => Ok(Arc::clone(only)),
        [] => Err(refuse("no input is left to take a message".into())
            .hint(format!("declare `inputs: {{{MESSAGE}: string}}`, and use it in the agent's `prompt`"))),
        several => {
            let names = suggest::list(several.iter().map(|name| &***name));
            Err(refuse(format!("each of {names} could take the message"))
                .hint(format!("give all but one with `-i NAME=VALUE`, or call one `{MESSAGE}`")))
        }
    }
}

/// The output `reply`, or the only output if it is text, or what the agent said last, or all outputs.
pub fn reply(outputs: &Value, answer: Option<&str>) -> String {
    let only = outputs.as_object().filter(|all| all.len() == 1).and_then(|all| all.iter().next()?.1.as_str());
    match outputs.get("reply") {
        Some(reply) => reply.as_str().map_or_else(|| text::pretty(reply), str::to_owned),
        None => only.or(answer).map_or_else(|| text::pretty(outputs), str::to_owned),
    }
}
