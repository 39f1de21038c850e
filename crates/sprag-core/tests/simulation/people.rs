//! What comes from outside a run: answers, approvals, resolutions, messages, new limits, cancels and time.

use sprag_core::Address;
use sprag_core::journal::{Body, Decision, Wait};
use sprag_core::plan::Limits;

use crate::catalog::{answer, message};
use crate::driver::Driver;
use crate::model::Kind;

impl Driver {
    /// Ends one of the waits that the report lists. Only with `skips_time` does the clock jump to a timer.
    pub fn end_a_wait(&mut self, skips_time: bool) {
        let waits = &self.ledger.summary.waits;
        let Some((step, (seq, wait))) = waits.iter().nth(self.rng.usize(..waits.len().max(1))) else { return };
        let (step, seq, wait) = (step.clone(), *seq, wait.clone());
        let decision = match &wait {
            Wait::Timer { until, .. } => {
                let deadline = self.machine.next_deadline().unwrap_or(*until).min(*until);
                return self.now = if skips_time { self.now.max(deadline) } else { self.now };
            }
            Wait::Message { channel, .. } => return self.send(channel),
            Wait::Limit { .. } => {
                let limits = Limits { tokens: Some(self.ledger.summary.spent.tokens + 15), ..Limits::default() };
                let body = Body::LimitsChanged { limits, by: "operator".into() };
                return self.machine.record_outside(self.now, &Address::root(), body);
            }
            Wait::Question { .. } => Decision::Answered { value: answer(step.as_str()) },
            Wait::Approval { .. } | Wait::Replay { .. } if self.is_wild && self.chance(20) => {
                self.is_disturbed = true;
                Decision::Denied { reason: None }
            }
            Wait::Approval { .. } | Wait::Replay { .. } => Decision::Approved,
            Wait::Uncertain { .. } => match self.world.results.get(&step) {
                Some((value, _)) => Decision::Completed { value: value.clone() },
                None => Decision::Absent,
            },
            Wait::Job(_) | Wait::Block { .. } => panic!("no run has a job"),
            Wait::Thread { .. } => panic!("no run has a thread"),
        };
        // A person sees a wait only once it is on disk.
        self.store.flush(seq, &mut self.rng);
        let decision = wait.accept(decision).expect("the decision fits the wait");
        self.machine.record_outside(self.now, &step, Body::WaitDecided { decision, by: "person".into() });
    }

    /// Sends the channel's next message, or closes it.
    fn send(&mut self, channel: &str) {
        let Kind::Receive { sent, .. } = self.setup.model.steps[channel].kind else { return };
        let index = self.ledger.messages.get(channel).copied().unwrap_or(0);
        if index <= sent {
            let value = (index < sent).then(|| message(channel, index));
            let body = Body::MessageReceived { channel: channel.into(), close: value.is_none(), value };
            self.machine.record_outside(self.now, &Address::root(), body);
        }
    }

    /// A message may come before any step waits for it.
    pub fn send_early(&mut self) {
        let model = self.setup.model.clone();
        if let Some(step) = model.steps.values().find(|step| matches!(step.kind, Kind::Receive { .. })) {
            self.send(&step.id);
        }
    }

    /// Cancels the run, or a step or an item that is running, has ended or is still to come.
    pub fn cancel_something(&mut self) {
        let (entries, steps) = (&self.ledger.entries, &self.setup.model.steps);
        let open: Vec<&Address> = entries.iter().filter(|(_, entry)| entry.is_open).map(|(at, _)| at).collect();
        let near = self.rng.choice(open).cloned().unwrap_or_else(Address::root);
        let target = match self.rng.u32(0..10) {
            0 => Address::root(),
            1 | 2 => near.item(self.rng.u64(0..3)),
            3..=5 => near.child(self.rng.choice(steps.keys()).expect("a workflow has steps")),
            _ => near,
        };
        let is_live = self.machine.is_live(&target);
        match self.machine.cancel(self.now, &target, "operator") {
            Ok(()) if is_live => self.count("cancel of a running step"),
            Ok(()) => self.count("cancel of a step to come"),
            Err(_) => assert!(!is_live || target.as_str().contains('.'), "the cancel of `{target}` is refused"),
        }
        self.take_events();
    }
}
