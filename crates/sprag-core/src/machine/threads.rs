//! An agent's thread: its run holds it against other runs, and one agent at a time has each of its conversations.

use std::collections::BTreeSet;

use super::gate::Hold;
use super::meter::Activity;
use super::node::{Id, Phase};
use super::{Command, Machine};
use crate::journal::{Body, Decision, Wait};
use crate::plan::check_thread;
use crate::{Address, Code, Error, Time, Value};

/// What this process knows of a thread that agents have asked for.
#[derive(Default)]
pub(super) struct Claim {
    is_granted: bool,
    held_by: Option<String>,
    steps: BTreeSet<Address>,
}

impl Machine {
    /// An agent's thread and its conversation in it. One that names none has a conversation of its own in the run's
    /// thread, unless it is an item or a call, whose address means nothing in the next run.
    pub(super) fn conversation(&self, id: Id, args: &Value) -> Option<(String, String)> {
        let address = self.nodes[id].address.as_str();
        match args.get("thread") {
            Some(Value::Bool(false)) => None,
            None | Some(Value::Null) => {
                let thread = self.given.creation.thread.as_ref().filter(|_| !address.contains('['))?;
                Some((thread.clone(), format!("{thread}\n{address}")))
            }
            Some(name) => Some((name.to_text().into_owned(), name.to_text().into_owned())),
        }
    }

    /// Whether an agent must wait for its thread.
    pub(super) fn awaits_thread(&mut self, id: Id, args: &Value) -> Result<bool, Error> {
        let Some((thread, conversation)) = self.conversation(id, args) else { return Ok(false) };
        let invalid = |why: String| Err(Error::new(Code::InvalidArguments, why));
        if let Some(Err(why)) = args.get("thread").map(check_thread) {
            return invalid(why);
        }
        match self.user_of(&conversation, id) {
            Some(user) if self.ancestry(id).any(|above| above == user) => invalid(format!(
                "the thread `{thread}` is that of `{}`, which called this agent",
                self.nodes[user].address
            )),
            Some(user) => {
                self.hold(id, Hold::Agent(user, self.nodes[user].serial));
                Ok(true)
            }
            None if self.has_thread(&thread) => Ok(false),
            None => {
                self.set_activity(id, Activity::Working);
                self.claim_thread(id, thread);
                Ok(true)
            }
        }
    }

    /// The agent other than `but` that has begun in this conversation and not ended.
    fn user_of(&self, conversation: &str, but: Id) -> Option<Id> {
        let others =
            self.nodes.iter().filter(|(id, node)| *id != but && node.step.agent().is_some() && !node.has_ended());
        let mut begun = others.filter_map(|(id, node)| Some((id, node.work.as_ref()?.args.as_ref()?)));
        begun
            .find(|(id, args)| self.conversation(*id, args).is_some_and(|(_, it)| it == conversation))
            .map(|(id, _)| id)
    }

    fn has_thread(&self, thread: &str) -> bool {
        self.live.claims.get(thread).is_some_and(|claim| claim.is_granted)
            || self.given.creation.thread.as_deref() == Some(thread)
    }

    fn claim_thread(&mut self, id: Id, thread: String) {
        if !self.live.claims.contains_key(&thread) {
            self.live.commands.push_back(Command::Claim { thread: thread.clone() });
        }
        let claim = self.live.claims.entry(thread.clone()).or_default();
        claim.steps.insert(self.nodes[id].address.clone());
        if let Some(by) = claim.held_by.clone() {
            self.wait_behind(id, &thread, &by);
        }
    }

    /// Answers a `Command::Claim`: the run has the thread, or the run `held_by` has. Returns whether a step still
    /// waits for it, in which case it may be answered again.
    pub fn claimed(&mut self, now: Time, thread: &str, held_by: Option<&str>) -> bool {
        self.live.now = now;
        let Some(claim) = self.live.claims.get_mut(thread) else { return false };
        (claim.is_granted, claim.held_by) = (held_by.is_none(), held_by.map(str::to_owned));
        let waiting: Vec<Id> = claim.steps.clone().iter().filter_map(|step| self.find(step)).collect();
        for id in waiting.iter().copied() {
            match held_by {
                Some(by) => self.wait_behind(id, thread, by),
                None => self.wake(id),
            }
            if matches!(self.nodes[id].phase, Phase::Ready) {
                self.set_activity(id, Activity::None);
            }
        }
        if held_by.is_some() && waiting.is_empty() {
            self.live.claims.remove(thread);
        }
        held_by.is_some() && !waiting.is_empty()
    }

    fn wait_behind(&mut self, id: Id, thread: &str, by: &str) {
        let wait = Wait::Thread { thread: thread.to_owned(), held_by: by.to_owned() };
        let is_news = match &self.nodes[id].phase {
            Phase::Waiting(open, _) => matches!(**open, Wait::Thread { .. }) && **open != wait,
            phase => matches!(phase, Phase::Ready),
        };
        if is_news {
            self.record(id, Body::WaitOpened(Box::new(wait)));
        }
    }

    pub(super) fn tend_thread(&mut self, id: Id, thread: String) {
        match self.has_thread(&thread) {
            true => self.record(id, Body::WaitDecided { decision: Decision::Over, by: "thread".into() }),
            false => self.claim_thread(id, thread),
        }
    }
}
