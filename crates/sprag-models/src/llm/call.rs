//! One start of an `llm` step, which is one request.
//!
//! A retry or a re-ask is another start, so it is recorded, outlives the process and passes the budget gate.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprag_core::fields::Problem;
use sprag_core::value::{from_serde, to_serde};
use sprag_core::{Code, Error, Type, Usage, Value};
use sprag_runtime::{Context, Failure};

use super::arguments::Arguments;
use crate::chunk::Chunker;
use crate::exchange::{Exchange, Next};
use crate::message::{Message, Part, Role};
use crate::meter;
use crate::model::{Entry, Model, SchemaMode};
use crate::output::Output;
use crate::wire::{Class, Finish, Reply, Request, WireError};

/// What the earlier requests of this attempt leave to the next. It is in journals, so it only ever gains fields.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// Failed requests since the last reply.
    failures: u32,
    rejected: Vec<Rejected>,
    /// `None` until a request may have consumed something.
    usage: Option<Usage>,
}

#[derive(Serialize, Deserialize)]
struct Rejected {
    reply: String,
    reasons: String,
}

pub struct Call<'a> {
    context: &'a Context,
    model: Model,
    arguments: Arguments,
    output: Option<Output>,
    memo: Memo,
}

impl<'a> Call<'a> {
    #[allow(clippy::result_large_err, reason = "it is the op's own result, made once a request")]
    pub fn new(context: &'a Context, args: &Value) -> Result<Self, Failure> {
        let invalid = |message: &str| Error::new(Code::InvalidArguments, message);
        let refuse = |problems: Vec<Problem>| invalid(&Problem::summary(&problems));
        let (Some(map), Some(name)) = (args.as_object(), args.get("model").and_then(Value::as_str)) else {
            return Err(invalid("`model` is missing").into());
        };
        let arguments = Arguments::read(map).map_err(refuse)?;
        if ["prompt", "messages"].iter().all(|name| args.get(name).is_none_or(|value| *value == Value::Null)) {
            return Err(invalid("there is nothing to ask: `prompt` or `messages` is null").into());
        }
        let output = args.get("output").map(Type::declared_fields).transpose().map_err(refuse)?.map(Output::new);
        let model = Entry::find(name, context.resources())?.open().map_err(Failure::Fault)?;
        let memo = context.memo().map_or_else(|| Ok(Memo::default()), to_serde).map_err(|why| {
            Failure::Fault(Error::new(
                Code::StoreDamaged,
                format!("the record of earlier requests is unreadable: {why}"),
            ))
        })?;
        Ok(Self { context, model, arguments, output, memo })
    }

    pub async fn run(mut self) -> Result<Value, Failure> {
        let mut chunker = Chunker::new(self.arguments.chunk, self.context.secrets());
        let (outcome, usage) = self.ask(&mut chunker).await?;
        self.memo.usage = self.memo.usage.into_iter().chain(usage).reduce(meter::add);
        let text = match outcome {
            Ok(reply) => self.answer(reply)?,
            Err(error) => return Err(self.retry(error)),
        };
        let output = match self.output.as_ref().map(|output| output.read(&text)).transpose() {
            Ok(output) => output,
            Err(reasons) => return Err(self.reask(text, reasons)),
        };
        if let Some(last) = chunker.finish() {
            self.context.emit(last.into()).await?;
        }
        let usage = self.memo.usage.as_ref();
        let usage = Value::object([
            ("input_tokens", usage.and_then(|usage| usage.input_tokens).into()),
            ("output_tokens", usage.and_then(|usage| usage.output_tokens).into()),
            ("cached_tokens", usage.and_then(|usage| usage.cached_tokens).into()),
            ("cost", usage.and_then(|usage| usage.cost).into()),
        ]);
        Ok(Value::object([
            ("text", text.into()),
            ("output", output.into()),
            ("finish", "stop".into()),
            ("usage", usage),
            ("model", self.model.name.into()),
        ]))
    }

    /// Makes the request, and streams the answer as it comes.
    async fn ask(&self, chunker: &mut Chunker<'_>) -> Result<(Result<Reply, WireError>, Option<Usage>), Failure> {
        let mut exchange = Exchange::start(&self.model, &self.request(), self.context).await;
        loop {
            let pieces = match exchange.next().await {
                Next::Text(pieces) => pieces,
                Next::End(outcome) => return Ok((outcome, exchange.settle())),
            };
            for item in pieces.into_iter().flat_map(|piece| chunker.push(piece)) {
                self.context.emit(item.into()).await?;
            }
        }
    }

    fn request(&self) -> Request {
        let mut request = Request {
            messages: self.arguments.messages.clone(),
            sampling: self.arguments.sampling.clone(),
            ..Request::default()
        };
        let Some(output) = &self.output else { return request };
        match (self.model.schema_mode, request.messages.first_mut()) {
            (SchemaMode::Native, _) => request.schema = Some(output.schema().clone()),
            // Many chat templates take only one system message.
            (SchemaMode::Prompt, Some(Message { role: Role::System, parts })) => {
                parts.push(Part::Text(format!("\n\n{}", output.instruction())));
            }
            (SchemaMode::Prompt, _) => request.messages.insert(0, Message::new(Role::System, output.instruction())),
        }
        for Rejected { reply, reasons } in &self.memo.rejected {
            // The schema is spelled out, since a server that ignores it natively has never shown it to the model.
            let again = format!("That reply cannot be used: {reasons}.\n{}", output.instruction());
            request.messages.extend([Message::new(Role::Assistant, reply), Message::new(Role::User, again)]);
        }
        request
    }

    /// The text of a reply in which the model has said all that it meant to.
    fn answer(&self, reply: Reply) -> Result<String, Error> {
        let text = reply.message.text();
        let (code, message, hint) = match reply.finish {
            Finish::Stop => return Ok(text),
            Finish::Length => (
                Code::ModelTruncated,
                "the reply was cut at the token limit".into(),
                "raise `max_tokens`, or ask for less",
            ),
            Finish::Refused(words) => (Code::ModelRefused, format!("refused: {words}"), "change the prompt"),
            Finish::ToolCalls => {
                let hint = "check that neither the prompt nor the server offers tools";
                (Code::ModelFailed, "the reply calls a tool, and none was offered".into(), hint)
            }
        };
        Err(self.error(code, &message).hint(hint).value(text.into()))
    }

    fn retry(mut self, failed: WireError) -> Failure {
        self.memo.failures += 1;
        let Memo { failures, .. } = self.memo;
        let code = if failed.class == Class::Refused { Code::ModelRefused } else { Code::ModelFailed };
        let mut error = self.error(code, &failed.message).hint(failed.hint);
        if failed.class.is_transient() && failures < self.model.retry.attempts {
            let after = failed.retry_after.unwrap_or_else(|| self.model.retry.backoff(failures));
            return self.again(after, error);
        }
        if failures > 1 {
            error.message += &format!(" (after {failures} tries)");
        }
        error.into()
    }

    fn reask(mut self, reply: String, reasons: String) -> Failure {
        let message = format!("the reply of model `{}` does not fit `output`: {reasons}", self.model.name);
        let error = Error::new(Code::InvalidOutput, message);
        if self.memo.rejected.len() >= self.arguments.reasks {
            let hint = "describe the fields in the prompt, raise `reasks`, or use a stronger model";
            return error.hint(hint).value(reply.into()).into();
        }
        self.memo.failures = 0;
        self.memo.rejected.push(Rejected { reply, reasons });
        self.again(Duration::ZERO, error)
    }

    fn again(self, after: Duration, reason: Error) -> Failure {
        match from_serde(&self.memo) {
            Ok(memo) => Failure::Again { after, reason, memo },
            Err(why) => Error::new(Code::Internal, format!("the requests so far cannot be recorded: {why}")).into(),
        }
    }

    fn error(&self, code: Code, message: &str) -> Error {
        self.model.error(code, message, self.context.secrets())
    }
}
