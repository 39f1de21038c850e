//! Where a call stands whose server answered `input_required`. It is the op's memo, so it outlives the process.

use serde::{Deserialize, Serialize};
use sprag_core::machine::{Answer, Question};
use sprag_core::value::{from_serde, to_serde};
use sprag_core::{Code, Error, Map, Value};
use sprag_runtime::{Context, Failure};

use super::form;
use crate::arguments::{fields, given};

/// How often one call may be answered with `input_required`, and how many things one such answer may ask for.
const MAX_ROUNDS: u32 = 100;
const MAX_REQUESTS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub struct Dialogue {
    pub rounds: u32,
    /// The server's `requestState`, which goes back as it came.
    state: Option<Value>,
    /// The requests of this round that have no response yet, and the responses so far.
    open: Vec<(String, Value)>,
    responses: Map,
    /// Each request that has been answered, with its response.
    answered: Vec<(Value, Value)>,
    /// Those from before the call began anew, which need not be asked again.
    spare: Vec<(Value, Value)>,
    /// How the server refused its own state, while a person decides whether the call begins anew.
    refusal: Option<Error>,
}

impl Dialogue {
    /// Takes in the answer that the op was started with.
    pub fn resume(context: &Context) -> Result<Self, Failure> {
        let damaged = |why| Error::new(Code::StoreDamaged, format!("the record of an MCP call is damaged: {why}"));
        let memo = context.memo().map_or_else(|| Ok(Self::default()), to_serde);
        let mut dialogue = memo.map_err(|why| Failure::Fault(damaged(why)))?;
        let Some(answer) = context.answer() else { return Ok(dialogue) };
        match dialogue.refusal.take() {
            Some(_) if matches!(answer, Answer::Given(Value::Bool(true))) => dialogue.begin_anew(),
            Some(refusal) => return Err(Error { code: Code::Denied, ..refusal }.into()),
            None if dialogue.open.is_empty() => return Err(Failure::Fault(damaged("nothing was asked".into()))),
            None => {
                let (key, request) = dialogue.open.remove(0);
                let response = form::response(&request, answer);
                dialogue.respond(key, request, response);
            }
        }
        Ok(dialogue)
    }

    fn respond(&mut self, key: String, request: Value, response: Value) {
        self.responses.insert(key, response.clone());
        self.answered.push((request, response));
    }

    /// Takes in an `input_required` result. The error says what the server did.
    pub fn take(&mut self, result: &Value) -> Result<(), String> {
        let requests: Vec<_> = fields(result.get("inputRequests")).collect();
        (self.rounds, self.state) = (self.rounds + 1, given(result, "requestState").cloned());
        if self.rounds > MAX_ROUNDS {
            return Err(format!("asked for input more than {MAX_ROUNDS} times in one call"));
        }
        if requests.len() > MAX_REQUESTS {
            return Err(format!("asked more than {MAX_REQUESTS} questions at once"));
        }
        if requests.is_empty() && self.state.is_none() {
            return Err("asked for input, and did not say for what".into());
        }
        self.responses = Map::new();
        for (key, request) in requests {
            form::question(request)?;
            match self.spare.iter().position(|(earlier, _)| earlier == request).map(|at| self.spare.remove(at)) {
                Some((request, response)) => self.respond(key.into(), request, response),
                None => self.open.push((key.into(), request.clone())),
            }
        }
        Ok(())
    }

    /// Whether the server only wants to be asked again.
    pub fn is_polling(&self) -> bool {
        self.open.is_empty() && self.responses.is_empty()
    }

    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    pub fn begin_anew(&mut self) {
        let spare = self.answered.drain(..).chain(self.spare.drain(..)).collect();
        *self = Self { rounds: self.rounds, spare, ..Self::default() };
    }

    /// The server may have acted before it asked, so a `once` write does not begin anew without a decision.
    pub fn ask_to_begin_anew(&mut self, refusal: Error) {
        self.refusal = Some(refusal);
    }

    /// What a person must answer before the call of `name` goes on.
    pub fn question(&self, name: &str) -> Result<Option<Question>, Error> {
        let internal = |why| Error::new(Code::Internal, why);
        let (prompt, answer_type) = match (&self.refusal, self.open.first()) {
            (Some(refusal), _) => {
                let prompt = format!(
                    "Call `{name}` again from the start, with the same answers? What it did before it asked may \
                     happen twice. It cannot go on where it was: {}",
                    refusal.message
                );
                (prompt, "boolean".into())
            }
            (None, Some((_, request))) => {
                let (message, answer_type) = form::question(request).map_err(internal)?;
                (format!("`{name}`: {message}"), answer_type)
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Question { prompt, answer_type, memo: from_serde(self).map_err(internal)? }))
    }

    /// What the next request of the call says beside its arguments.
    pub fn params(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let responses = (!self.responses.is_empty()).then(|| ("inputResponses", self.responses.clone().into()));
        responses.into_iter().chain(self.state.clone().map(|state| ("requestState", state)))
    }
}
