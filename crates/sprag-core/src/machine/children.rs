//! Children: steps that a running op asks for by name, and hooks. They are journalled like any step.

use std::sync::Arc;

use super::apply::Applied;
use super::node::{Id, Phase, Place};
use super::tree::End;
use super::work::{Child, Role};
use super::{Command, Machine, Misfit};
use crate::catalog::{Arguments, Reach, Signature};
use crate::journal::{Body, ChildRequest};
use crate::plan::{Ask, Call, File, Kind, OpCall, Step};
use crate::source::{Diagnostics, Node};
use crate::template::Expr;
use crate::value::check_limits;
use crate::{Address, Code, Effect, Error, Time, Type, Value, fields::Problem, suggest};

/// The names of hooks start with these.
pub(super) const BEFORE: &str = "before.";
pub(super) const AFTER: &str = "after.";
/// How deep in the tree a child may stand, which ends an op that calls itself for ever.
const MAX_DEPTH: u32 = 200;

impl Machine {
    /// An op asks for a child. `Command::ChildEnded` follows, at once if the journal has the child's outcome.
    pub fn request_child(&mut self, now: Time, step: &Address, name: &str, request: ChildRequest) -> Result<(), Error> {
        self.live.now = now;
        let stopped = || Error::new(Code::Cancelled, "the step is being stopped");
        let is_open = |id: &Id| matches!(self.nodes[*id].phase, Phase::Running) && self.nodes[*id].stop.is_none();
        let id = self.find(step).filter(is_open).ok_or_else(stopped)?;
        let refuse =
            |why: &str| Error::new(Code::InvalidChild, format!("the child `{name}` cannot be asked for: {why}"));
        if !self.nodes[id].work().op.asked_for.insert(name.into()) {
            return Err(
                refuse("the op has used that name already").hint("give each child its own name, as in `page[3]`")
            );
        }
        match self.nodes[id].work().children.get(name) {
            Some(child) if child.is_bound && child.request != request => {
                return Err(refuse("it was asked for with other arguments before the op started again"));
            }
            Some(child) => {
                let (ended, node) = (child.outcome.clone(), child.node);
                node.filter(|_| ended.is_none()).into_iter().for_each(|child| self.wake(child));
                let ended = ended.map(|(outcome, order)| Command::ChildEnded {
                    step: step.clone(),
                    name: name.into(),
                    outcome,
                    order,
                });
                self.live.commands.extend(ended);
            }
            None => {
                let home = self.home_of(id);
                let child = self.child_step((id, home), &request)?;
                self.check_child(id, name, &child).map_err(refuse)?;
                self.record_child(id, name, request, home);
            }
        }
        let work = self.nodes[id].work();
        work.op.awaited += u32::from(work.children.get(name).is_some_and(|child| child.outcome.is_none()));
        self.refresh_op(id);
        Ok(())
    }

    fn check_child(&self, id: Id, name: &str, child: &Step) -> Result<(), &'static str> {
        let node = &self.nodes[id];
        let is_part = |part: &str| {
            let (word, index) = part.split_once('[').map_or((part, "0]"), |split| split);
            let is_index = index.strip_suffix(']').is_some_and(|digits| digits.parse::<u64>().is_ok());
            is_index && !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        };
        let mut asides = node.step.on_error.iter().flat_map(|handler| &handler.block.steps);
        match node.step.effect_of_op() {
            _ if node.step.agent().is_some() || node.step.is_job() || self.role(id) == Role::Part => Ok(()),
            _ if name.len() > 200 || !is_part(name) => {
                Err("a name is letters, digits, `_` and `-`, and may end in an index such as `[3]`")
            }
            _ if asides.any(|aside| name.split('[').next() == Some(&aside.segment)) => {
                Err("a step of `on_error` has that name")
            }
            _ if self.live.by_address.contains_key(&node.address.child(name)) => Err("a step has that address"),
            _ if node.depth >= MAX_DEPTH => Err("children are nested too deeply"),
            Effect::Once => Err(
                "an op with children starts again after a crash, so it cannot be `once`: make it `idempotent`, and its writes children",
            ),
            Effect::Read if child.effect != Effect::Read => {
                Err("it writes, and the op is a `read`: make the op `idempotent`")
            }
            Effect::Read | Effect::Idempotent => Ok(()),
        }
    }

    pub(super) fn record_child(&mut self, id: Id, name: &str, request: ChildRequest, home: Id) {
        let parent = self.nodes[id].address.clone();
        self.record_at(
            parent.child(name),
            Body::ChildStarted { parent, request, home: self.nodes[home].address.clone() },
        );
    }

    /// The node of the workflow whose tools a node's children call.
    pub(super) fn home_of(&self, id: Id) -> Id {
        let home = self.ancestry(id).find_map(|id| {
            let node = &self.nodes[id];
            let is_in_body = matches!(node.place, Place::Slot(super::node::Part::Body, _));
            node.work
                .as_ref()
                .and_then(|work| work.home)
                .or(self.file_of(node.parent).filter(|_| is_in_body).map(|_| node.parent))
        });
        home.unwrap_or(super::node::ROOT)
    }

    pub(super) fn file_of(&self, id: Id) -> Option<&Arc<File>> {
        if let Kind::Workflow { file, .. } = &self.nodes[id].step.kind { Some(file) } else { None }
    }

    fn child_step(&self, (owner, home): (Id, Id), request: &ChildRequest) -> Result<Step, Error> {
        let invalid = |why: String| Error::new(Code::InvalidArguments, why);
        let (file, catalog) = (self.file_of(home).unwrap_or(&self.given.workflow.file), &self.given.workflow.catalog);
        let unknown = |tool: &str| Error::new(Code::InvalidChild, format!("unknown tool `{tool}`"));
        let of_tools = |step: &Arc<Step>, args: &Value| {
            let call = step.call.clone().map(|call| Call { args: Expr::Literal(args.clone()), ..call });
            Step { call, ..Step::clone(step) }
        };
        let kind = match request {
            ChildRequest::Sleep { millis } => Kind::Sleep(Expr::Literal(format!("{millis}ms").into())),
            ChildRequest::Ask { prompt, answer_type } => {
                let ty = Type::declared(answer_type).map_err(|problems| invalid(Problem::summary(&problems)))?;
                let prompt = Expr::Literal(prompt.as_str().into());
                Kind::Ask(Ask { prompt, declared: answer_type.clone(), ty, timeout: None, default: None })
            }
            ChildRequest::Call { tool, args } => {
                check_limits(args).map_err(invalid)?;
                if let Some(step) = file.tools.get(tool) {
                    return Ok(of_tools(step, args));
                }
                let kind = catalog.kinds.get(tool).filter(|kind| !kind.is_agent);
                let Some(signature) = catalog.registered.get(tool).or(kind).cloned().or(catalog.remote(tool)) else {
                    let known = file.tools.keys().chain(catalog.registered.keys()).chain(catalog.kinds.keys());
                    let hint = match catalog.kinds.contains_key(tool) {
                        true => Some("declare the agent as an entry of `tools`, and call that".into()),
                        false => suggest::hint(tool, known.map(|name| &**name)),
                    };
                    return Err(unknown(tool).maybe_hint(hint));
                };
                Kind::Op(op_call(&signature, args, file).map_err(invalid)?)
            }
            ChildRequest::Tool { tool, args, effect } => {
                check_limits(args).map_err(invalid)?;
                let is_listed = self.nodes[owner].step.agent().is_some_and(|agent| agent.tools.contains(tool));
                if let Some(step) = file.tools.get(tool).filter(|_| is_listed) {
                    return Ok(of_tools(step, args));
                }
                let listed = catalog.registered.get(tool).or(catalog.tools.get(tool)).filter(|_| is_listed);
                let signature = listed.or(catalog.inner.get(tool)).cloned().or(catalog.remote(tool));
                let op = op_call(&signature.ok_or_else(|| unknown(tool))?, args, file).map_err(invalid)?;
                let hinted = effect.filter(|_| op.signature.reach == Reach::Server);
                Kind::Op(OpCall { effect: hinted.unwrap_or(op.effect), ..op })
            }
            ChildRequest::Permit { tool, args } => {
                return check_limits(args).map_err(invalid).map(|()| super::jobs::permit(tool, args));
            }
            ChildRequest::Refused { reason } => Kind::Fail(Expr::Literal(reason.as_str().into())),
            ChildRequest::Own { op, args, .. } => {
                Kind::Op(op_call(catalog.inner.get(op).ok_or_else(|| unknown(op))?, args, file).map_err(invalid)?)
            }
        };
        let owner = &self.nodes[owner].step;
        Ok(Step { timeout: owner.timeout.filter(|_| owner.is_job()), ..Step::new("", kind) })
    }

    pub(super) fn start_child(
        &mut self,
        address: &Address,
        parent: &Address,
        request: &ChildRequest,
        home: &Address,
    ) -> Applied {
        let (owner, home) = self.find(parent).zip(self.find(home)).ok_or(Misfit("its parent is not running"))?;
        let name = address.as_str().get(parent.as_str().len() + 1..).ok_or(Misfit("it is not below its parent"))?;
        let step = self
            .child_step((owner, home), request)
            .map_err(|_| Misfit("its tool is unknown, or takes other arguments"))?;
        let is_bound = step.effect != Effect::Read || matches!(request, ChildRequest::Ask { .. });
        let id = self.plant(owner, Place::Child(name.into()), address.clone(), Arc::new(step));
        let is_part = self.nodes[owner].step.is_job();
        if matches!(request, ChildRequest::Permit { .. }) {
            self.live.relayed.insert(address.clone());
        }
        let work = self.nodes[id].work();
        work.home = Some(home);
        work.role = match request {
            ChildRequest::Call { .. } | ChildRequest::Ask { .. } | ChildRequest::Sleep { .. } => Role::Plain,
            ChildRequest::Tool { .. } => Role::Chosen,
            ChildRequest::Permit { .. } => Role::Relayed,
            ChildRequest::Own { .. } if is_part => Role::Part,
            ChildRequest::Own { yields: true, .. } => Role::Voice,
            ChildRequest::Own { .. } | ChildRequest::Refused { .. } => Role::Errand,
        };
        self.count_event(id);
        let work = self.nodes[owner].work();
        work.children.insert(name.into(), Child { request: request.clone(), is_bound, node: Some(id), outcome: None });
        work.live_children += 1;
        Ok(())
    }

    pub(super) fn end_child(&mut self, id: Id, (owner, name): (Id, Arc<str>), end: End, is_kept: bool) {
        let (address, is_call) = (self.nodes[id].address.clone(), self.role(id) == Role::Chosen);
        self.live.relayed.remove(&address);
        let outcome = match end {
            End::Done { value, .. } => Ok(value),
            End::Failed(error) => Err(error),
            End::Dropped => {
                Err(Error::new(Code::BudgetExhausted, "it was not started, since the limit on writes is spent")
                    .at(&address))
            }
            End::Skipped | End::Cancelled => Err(Error::new(Code::Cancelled, "it was cancelled").at(&address)),
        };
        let outcome = match self.nodes[id].work.as_ref().and_then(|work| work.writes.as_ref()) {
            Some(writes) => writes.amend(&address, outcome),
            None => outcome,
        };
        if !is_kept {
            self.free(id);
        }
        let order = self.seq;
        let node = &mut self.nodes[owner];
        (node.needs, node.work().live_children) = (order, node.work().live_children - 1);
        let (step, is_running) = (node.address.clone(), matches!(node.phase, Phase::Running));
        let work = node.work();
        if is_running && work.op.asked_for.contains(&name) {
            work.op.awaited = work.op.awaited.saturating_sub(1);
            self.live.commands.push_back(Command::ChildEnded {
                step,
                name: name.clone(),
                outcome: outcome.clone(),
                order,
            });
        }
        if let Some(child) = work.children.get_mut(&name) {
            (child.node, child.outcome) = (is_kept.then_some(id), Some((outcome, order)));
        }
        if is_call {
            self.calls_beside(owner, &name).into_iter().for_each(|call| self.wake(call));
        }
        self.wake(owner);
    }

    pub(super) fn revive_children(&mut self, owner: Id) {
        let Some(work) = self.nodes[owner].work.as_ref() else { return };
        // An agent that went on after a failed request must meet that failure again, to take the same path.
        let order = |child: &Child| child.outcome.as_ref().map(|(_, order)| *order);
        let last = work.children.values().filter_map(order).max();
        let passed = work.children.values().filter(|child| order(child) < last).filter_map(|child| child.node);
        let passed: Vec<Id> = passed.filter(|child| self.role(*child) == Role::Voice).collect();
        let work = self.nodes[owner].work();
        let failed = work.children.values_mut().filter(|child| child.node.is_some_and(|id| !passed.contains(&id)));
        let failed: Vec<Id> = failed.filter_map(|child| child.outcome.take().and(child.node)).collect();
        work.live_children += failed.len() as u32;
        failed.into_iter().for_each(|child| self.revive(child));
    }
}

/// An op with arguments that are data. It is refined as a step would be, since its effect may depend on them.
fn op_call(signature: &Arc<Signature>, args: &Value, file: &File) -> Result<OpCall, String> {
    let args = match (&signature.arguments, args) {
        (Arguments::Named(params), Value::String(_) | Value::List(_)) => {
            Value::object(params.first().map(|it| (it.name, args.clone())))
        }
        _ => args.clone(),
    };
    let mut diagnostics = Diagnostics::default();
    diagnostics.add_source("", "".into());
    let refined = signature
        .refine
        .and(args.as_object())
        .map(|known| signature.refined(&Node::unplaced(&args), known, &file.resources, &mut diagnostics).effect);
    let effect = refined.unwrap_or(signature.effect);
    match diagnostics.located().into_iter().find(|found| found.level == crate::source::Level::Error) {
        Some(found) => Err(format!("the arguments of `{}`: {}", signature.name, found.message)),
        None => Ok(OpCall {
            signature: signature.clone(),
            args: Expr::Literal(args),
            effect,
            resources: file.resources.clone(),
            from: None,
            secrets: Vec::new(),
            agent: None,
        }),
    }
}
