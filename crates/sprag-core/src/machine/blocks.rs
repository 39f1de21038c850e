//! Begins and concludes blocks.

use super::env::{Env, conform};
use super::node::{Id, Part, ROOT, Scope, SlotState};
use super::{Host, Machine};
use crate::compile::{MAX_CONCURRENCY, MAX_PASSES};
use crate::journal::{Body, Ending, Opening};
use crate::plan::{Kind, Source};
use crate::{Code, Error, Type, Value};

impl Machine {
    pub(super) fn begin_block(&mut self, id: Id) {
        match self.opening(id) {
            Ok(opening) => self.record(id, Body::BlockStarted(Box::new(opening))),
            Err(error) => self.fail_for_good(id, error),
        }
    }

    fn opening(&self, id: Id) -> Result<Opening, Error> {
        let (env, kind) = (Env::at(self, id), &self.nodes[id].step.kind);
        let mut opening = Opening { kind: kind.name().into(), ..Opening::default() };
        match kind {
            Kind::Do(block) => opening.state = env.initial_state(block)?,
            Kind::Switch(cases) => {
                let holds = |when: &Option<_>| when.as_ref().map_or(Ok(true), |when| env.condition(when, "when"));
                let first = cases
                    .iter()
                    .enumerate()
                    .find_map(|(at, (when, _))| holds(when).map(|it| it.then_some(at)).transpose());
                let none = Error::new(Code::NoCaseMatched, "no case of the `switch` matched");
                opening.case = first.unwrap_or(Err(none.hint("a last case without `when` takes all the rest")))?;
                opening.state = env.initial_state(&cases[opening.case].1)?;
            }
            Kind::Workflow { file, .. } if id == ROOT => {
                opening.state = env.with(&[("inputs", &self.given.creation.inputs)]).initial_state(&file.block)?;
                for key in file.block.state.iter().filter(|key| key.keep) {
                    if let Some(kept) = self.live.kept.get(&key.name) {
                        let what = format!("`state.{}`, as the thread holds it,", key.name);
                        opening.state.insert(key.name.clone(), conform(kept, &key.merge.holds(), &what)?);
                    }
                }
            }
            Kind::Workflow { file, inputs } => {
                let refuse = |error| Error { code: Code::InvalidArguments, ..error };
                opening.args = conform(&env.eval(inputs)?, &file.inputs, "the workflow's inputs").map_err(refuse)?;
                opening.state = env.with(&[("inputs", &opening.args)]).initial_state(&file.block)?;
            }
            Kind::Loop { max, .. } => opening.bound = env.count(max, "max", MAX_PASSES)?,
            Kind::ForEach(each) => {
                opening.bound = env.count(&each.concurrency, "concurrency", MAX_CONCURRENCY)?;
                if let Source::List(list) = &each.source {
                    opening.args = env.typed(list, &Type::list(Type::Any), "`in`")?;
                }
            }
            _ => {}
        }
        Ok(opening)
    }

    /// Goes on from a block in which nothing runs any more.
    pub(super) fn conclude(&mut self, id: Id, part: Part, host: &dyn Host) {
        let node = &self.nodes[id];
        let Some(scope) = node.scope(part) else { return };
        let ending = match (scope.ending.as_deref(), &scope.failure) {
            (None, _) if node.stop.is_some() => return self.end_stopped(id),
            (None, _) => self.ending(id, part, scope),
            (Some(Ending::Completed { .. } | Ending::Dropped), _) if self.is_cancelled_node(id) => Ending::Cancelled,
            (Some(Ending::Completed { .. } | Ending::Dropped), Some(error)) => {
                return self.fail(id, Error::clone(error));
            }
            (Some(Ending::Failed { error }), _) => return self.fail_for_good(id, error.clone()),
            (Some(ending), _) => ending.clone(),
        };
        self.end_as(id, part, ending, host);
    }

    pub(super) fn end_as(&mut self, id: Id, part: Part, ending: Ending, host: &dyn Host) {
        let exhausted = self.exhausted_writes(id).filter(|_| part == Part::Body);
        match (ending, exhausted) {
            (Ending::Failed { error }, _) => self.fail(id, error),
            (Ending::Cancelled, _) => self.end_cancelled(id, None),
            (_, Some(error)) => self.fail(id, error),
            (ending, None) if self.owes_finally(id) => self.record(id, Body::FinallyStarted { ending }),
            (Ending::Dropped, None) => self.record(id, Body::StepDropped),
            (Ending::Completed { value, last }, None) => self.complete(id, value, last, host),
        }
    }

    fn ending(&self, id: Id, part: Part, scope: &Scope) -> Ending {
        let is_dropped = |at: &usize| matches!(scope.slots[*at].state, SlotState::Dropped);
        let result = match (&scope.failure, scope.winner) {
            (_, Some(winner)) => self.slot_value(id, scope, winner).map(|value| {
                (
                    Value::object([("winner", Value::String(scope.block.steps[winner].id.clone())), ("value", value)]),
                    false,
                )
            }),
            (None, None) if scope.block.result_reads.iter().any(is_dropped) => return Ending::Dropped,
            (_, None) if scope.is_race && (0..scope.slots.len()).any(|at| is_dropped(&at)) => return Ending::Dropped,
            (Some(error), None) => Err(Error::clone(error)),
            (None, None) if scope.is_race => {
                Err(Error::new(Code::RaceFailed, "every step of the race was skipped or cancelled"))
            }
            (None, None) => self.result(id, part, scope).and_then(|value| {
                let until =
                    scope.block.test.as_ref().map(|until| Env::at(self, id).inside(part).condition(until, "until"));
                Ok((value, until.transpose()?.unwrap_or(false)))
            }),
        };
        result.map_or_else(|error| Ending::Failed { error }, |(value, last)| Ending::Completed { value, last })
    }

    pub(super) fn result(&self, id: Id, part: Part, scope: &Scope) -> Result<Value, Error> {
        match (&scope.block.result, scope.block.main.checked_sub(1)) {
            (Some(result), _) => Env::at(self, id).inside(part).eval(result),
            (None, Some(last)) => self.slot_value(id, scope, last),
            (None, None) => Ok(Value::Null),
        }
    }

    fn slot_value(&self, id: Id, scope: &Scope, at: usize) -> Result<Value, Error> {
        match &scope.slots[at].state {
            SlotState::Done(value) => Ok(value.clone()),
            SlotState::Skipped => Ok(Value::Null),
            _ => Err(Self::no_value(&self.nodes[id].address.child(&scope.block.steps[at].segment))
                .hint("give the block a `result` that allows for that")),
        }
    }
}
