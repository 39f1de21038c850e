//! What templates see from one place in the tree.

use std::fmt::Display;
use std::sync::Arc;

use super::node::{Id, Part, Place, Scope, SlotState};
use super::{Host, Machine};
use crate::fields::Problem;
use crate::journal::Ending;
use crate::plan::{Block, Merge, Update};
use crate::redact::mask;
use crate::template::{Expr, Names, Need};
use crate::value::{check_limits, kind_of, preview};
use crate::{Code, Error, Map, Type, Value};

#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    machine: &'a Machine,
    node: Id,
    /// Inside this block of the node, below its last step. Without one, at the node's own place.
    part: Option<Part>,
    extra: &'a [(&'a str, &'a Value)],
    /// The arguments of a call that is not admitted yet.
    args: Option<&'a Value>,
    /// Without one, secrets are masked.
    host: Option<&'a dyn Host>,
}

impl<'a> Env<'a> {
    pub fn at(machine: &'a Machine, node: Id) -> Self {
        Self { machine, node, part: None, extra: &[], args: None, host: None }
    }

    pub fn inside(self, part: Part) -> Self {
        Self { part: Some(part), ..self }
    }

    pub fn with(self, extra: &'a [(&'a str, &'a Value)]) -> Self {
        Self { extra, ..self }
    }

    pub fn with_args(self, args: &'a Value) -> Self {
        Self { args: Some(args), ..self }
    }

    pub fn with_secrets(self, host: &'a dyn Host) -> Self {
        Self { host: Some(host), ..self }
    }

    pub fn eval(&self, expr: &Expr) -> Result<Value, Error> {
        self.machine.given.workflow.templates.eval(expr, self)
    }

    /// A value that must have a type. `what` names it in the error.
    pub fn typed(&self, expr: &Expr, ty: &Type, what: impl Display) -> Result<Value, Error> {
        conform(&self.eval(expr)?, ty, what)
    }

    pub fn condition(&self, expr: &Expr, key: &str) -> Result<bool, Error> {
        let value = self.eval(expr)?;
        value.as_bool().ok_or_else(|| {
            let message = format!("`{key}` must give a boolean, and gave {} ({})", kind_of(&value), preview(&value));
            Error::new(Code::InvalidValue, message).hint("compare it, as in `text != \"\"` or `list | length > 0`")
        })
    }

    /// A whole number from 1 to `most`.
    pub fn count(&self, expr: &Expr, key: &str, most: u64) -> Result<u64, Error> {
        let value = self.eval(expr)?;
        value.as_u64().filter(|count| (1..=most).contains(count)).ok_or_else(|| {
            Error::new(
                Code::InvalidValue,
                format!("`{key}` must be a whole number from 1 to {most}, not {}", preview(&value)),
            )
        })
    }

    pub fn initial_state(&self, block: &Block) -> Result<Map, Error> {
        let initial = |key: &crate::plan::StateKey| {
            Ok((key.name.clone(), self.typed(&key.initial, &key.merge.holds(), format_args!("`state.{}`", key.name))?))
        };
        block.state.iter().map(initial).collect()
    }

    pub fn update(&self, update: &Update) -> Result<Value, Error> {
        let value = self.eval(&update.value)?;
        let value = match update.merge {
            Merge::Replace | Merge::Append => value,
            merge => conform(&value, &merge.takes(), format_args!("the update of `state.{}`", update.key))?,
        };
        if let Some(mut sum) = self.state(&update.key).filter(|_| update.merge == Merge::Add) {
            super::state::merge(&mut sum, Merge::Add, value.clone());
            check_limits(&sum)
                .map_err(|why| Error::new(Code::InvalidValue, format!("`state.{}`: {why}", update.key)))?;
        }
        Ok(value)
    }

    /// The scopes around this place from the inside out, each with its node and the slot that leads here.
    fn scopes(&self) -> impl Iterator<Item = (Id, &'a Scope, usize)> + use<'a> {
        let nodes = &self.machine.nodes;
        let own =
            self.part.and_then(|part| nodes[self.node].scope(part)).map(|scope| (self.node, scope, scope.block.main));
        let own = own.map(|(id, scope, main)| (id, scope, main.saturating_sub(1)));
        own.into_iter().chain(self.machine.ancestry(self.node).filter_map(move |id| match nodes[id].place {
            Place::Slot(part, at) => Some((nodes[id].parent, nodes[nodes[id].parent].scope(part)?, at)),
            _ => None,
        }))
    }

    fn name(&self, name: &str) -> Option<Value> {
        if let Some((_, value)) = self.extra.iter().find(|(known, _)| *known == name) {
            return Some(Value::clone(value));
        }
        match name {
            "run" => return Some(self.run()),
            "inputs" => return self.inputs(),
            _ => {}
        }
        for (_, scope, _) in self.scopes() {
            if let Some(at) = scope.block.index.get(name) {
                return if let SlotState::Done(value) = &scope.slots[*at].state { Some(value.clone()) } else { None };
            }
            if let Some(value) = bound(scope, name) {
                return Some(value);
            }
        }
        None
    }

    /// Those of the nearest workflow, or for a hook those of the workflow that declares it.
    fn inputs(&self) -> Option<Value> {
        let nodes = &self.machine.nodes;
        let (owner, inputs) = self.scopes().find_map(|(owner, scope, _)| Some((owner, bound(scope, "inputs")?)))?;
        let mut nearer = self.machine.ancestry(self.node).take_while(|id| *id != owner);
        match nearer.find_map(|id| nodes[id].work.as_ref()?.home) {
            Some(home) => bound(nodes[home].scope(Part::Body)?, "inputs"),
            None => Some(inputs),
        }
    }

    fn run(&self) -> Value {
        let machine = self.machine;
        let mut run = Map::new();
        run.insert("id", machine.given.run.as_str());
        run.insert("started_at", machine.started_at.map(|time| time.to_string()));
        run.insert("scheduled_at", machine.given.creation.slot.as_ref().map(|slot| slot.at.to_string()));
        let ending =
            self.scopes().find_map(|(_, scope, at)| scope.ending.as_deref().filter(|_| at >= scope.block.main));
        if let Some(ending) = ending {
            let (status, error) = match ending {
                Ending::Completed { .. } => ("completed", Value::Null),
                Ending::Failed { error } => ("failed", error.to_value()),
                Ending::Cancelled => ("cancelled", Value::Null),
                Ending::Dropped => ("dropped", Value::Null),
            };
            run.insert("status", status);
            run.insert("error", error);
            run.insert("usage", machine.totals.to_value());
        }
        run.into()
    }

    fn args(&self, tool: &Arc<str>) -> Option<Value> {
        let nodes = &self.machine.nodes;
        let is_call = |id: &Id| nodes[*id].step.call.as_ref().is_some_and(|call| call.tool == *tool);
        let call = self.machine.ancestry(self.node).find(is_call)?;
        self.args.filter(|_| call == self.node).cloned().or_else(|| nodes[call].work.as_ref()?.call_args.clone())
    }
}

impl Names for Env<'_> {
    fn state(&self, key: &str) -> Option<Value> {
        super::state::view(self.scopes().map(|(_, scope, at)| (scope, at)), key)
    }

    fn get(&self, need: &Need) -> Option<Value> {
        let secret = |name: &Arc<str>| self.host.map_or_else(|| Some(mask(name)), |host| host.secret(name));
        match need {
            Need::Name(name) => self.name(name),
            Need::Args(tool) => self.args(tool),
            Need::State(keys) => {
                Some(Value::object(keys.iter().filter_map(|key| Some((key.clone(), self.state(key)?)))))
            }
            Need::Secrets(names) => {
                Some(Value::object(names.iter().filter_map(|name| Some((name.clone(), secret(name)?.into())))))
            }
        }
    }
}

impl Machine {
    /// A node and those above it, up to the root.
    pub(super) fn ancestry(&self, id: Id) -> impl Iterator<Item = Id> + '_ {
        std::iter::successors(Some(id), |id| (self.nodes[*id].place != Place::Root).then(|| self.nodes[*id].parent))
    }
}

fn bound(scope: &Scope, name: &str) -> Option<Value> {
    scope.bound.iter().find(|(known, _)| known.as_str() == name).map(|(_, value)| value.clone())
}

pub(super) fn conform(value: &Value, ty: &Type, what: impl Display) -> Result<Value, Error> {
    ty.conform(value).map_err(|problems| {
        let colon = if problems.iter().all(|problem| problem.path.is_empty()) { "" } else { ":" };
        Error::new(Code::InvalidValue, format!("{what}{colon} {}", Problem::summary(&problems)))
    })
}
