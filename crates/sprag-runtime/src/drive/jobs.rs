//! What a driver does for jobs: it takes back what was handed out as it starts, and hands out as it parks.

use sprag_core::Address;
use sprag_core::journal::{Body, Decision, Permitted, Summary, Wait};

use super::Driver;

/// Whether it is a block that a `resume` ends. If the driver that opened it died, nobody has had the chance to repair
/// anything.
pub(crate) fn is_repaired(summary: &Summary, opened: u64, wait: &Wait) -> bool {
    matches!(wait, Wait::Block { permitted: Permitted::Repair, .. }) && opened < summary.blocked_at
}

/// A job under a lease is its claimant's business.
fn is_for_step(wait: &Wait) -> bool {
    matches!(wait, Wait::Job(attempt) if attempt.lease.is_none())
}

impl Driver {
    /// Any drive that a person asked for ends the repairs, but only a `step` knows that the workers have stopped, so only
    /// it closes attempts.
    pub(super) fn take_jobs_back(&mut self) {
        self.take_events();
        match self.options.hands_out_for.clone() {
            Some(by) => {
                let summary = &self.log.summary;
                let jobs = self.waits_where(|opened, wait| is_for_step(wait) || is_repaired(summary, opened, wait));
                self.close(jobs, &by);
            }
            None if self.options.unattended => {}
            None => self.end_repairs("resume"),
        }
    }

    pub(super) fn end_repairs(&mut self, by: &str) {
        self.close(self.waits_where(|opened, wait| is_repaired(&self.log.summary, opened, wait)), by);
    }

    fn close(&mut self, jobs: Vec<Address>, by: &str) {
        for job in jobs {
            self.machine.record_outside(self.now, &job, Body::WaitDecided { decision: Decision::Over, by: by.into() });
        }
    }

    pub(super) fn hand_jobs_out(&mut self) {
        let Some(by) = self.options.hands_out_for.clone() else { return };
        for job in self.waits_where(|_, wait| is_for_step(wait)) {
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
