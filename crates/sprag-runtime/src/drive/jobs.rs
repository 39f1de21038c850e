//! What a driver does for jobs: it takes back what was handed out as it starts, and hands out as it parks.

use sprag_core::Address;
use sprag_core::journal::{Body, Decision, Permitted, Wait};

use super::Driver;

impl Driver {
    /// Any drive ends the repairs, but only a `step` knows that the workers have stopped, so only it closes attempts.
    pub(super) fn take_jobs_back(&mut self) {
        self.take_events();
        let (summary, stepper) = (&self.log.summary, &self.options.hands_out_for);
        let is_over = |opened: u64, wait: &Wait| match wait {
            Wait::Job(_) => stepper.is_some(),
            // If the driver that opened it died, nobody has had the chance to repair anything.
            Wait::Block { permitted, .. } => *permitted == Permitted::Repair && opened < summary.blocked_at,
            _ => false,
        };
        let by = stepper.clone().unwrap_or_else(|| "resume".into());
        for job in self.waits_where(is_over) {
            self.machine.record_outside(self.now, &job, Body::WaitDecided { decision: Decision::Over, by: by.clone() });
        }
    }

    pub(super) fn hand_jobs_out(&mut self) {
        let Some(by) = self.options.hands_out_for.clone() else { return };
        for job in self.waits_where(|_, wait| matches!(wait, Wait::Job(_))) {
            self.machine.record_outside(self.now, &job, Body::JobHandedOut { by: by.clone() });
        }
    }

    /// In the order in which they were opened.
    fn waits_where(&self, fits: impl Fn(u64, &Wait) -> bool) -> Vec<Address> {
        let waits = self.log.summary.waits.iter().filter(|(_, (opened, wait))| fits(*opened, wait));
        let mut found: Vec<_> = waits.map(|(step, (opened, _))| (*opened, step.clone())).collect();
        found.sort();
        found.into_iter().map(|(_, step)| step).collect()
    }

    /// The run does not park under a live worker, so the caller would not hear of its approvals otherwise.
    pub(super) fn tell_relayed(&mut self) {
        let (Some(listener), summary) = (&self.options.on_stay, &self.log.summary) else { return };
        let opened = self.machine.relayed_approvals().filter_map(|step| Some(summary.waits.get(step)?.0));
        // An approval must be on disk before another process can be asked to decide it.
        let Some(newest) = opened.max().filter(|seq| *seq > self.told_until && *seq <= self.log.on_disk()) else {
            return;
        };
        let mut report = summary.report(&self.owned.run, true);
        report.pending.retain(|entry| self.machine.relayed_approvals().any(|step| *step == entry.id));
        if listener.try_send(report).is_ok() {
            self.told_until = newest;
        }
    }
}
