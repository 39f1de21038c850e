//! When a driver stops, and how it leaves its run: final, parked or paused.

use std::time::Duration;

use sprag_core::journal::{Body, Ending, Event, Status, Wait};
use sprag_core::plan::Durability;
use sprag_core::redact::redact_error;
use sprag_core::{Address, Code, Error, Time};

use super::{Driven, Driver, end_leftovers};

/// What running steps get when the host has a fault.
const GRACE: Duration = Duration::from_secs(5);
/// An op that waits for children may be about to ask for another, so it gets this long before the run parks.
const QUIET: Duration = Duration::from_millis(5);
/// A run that needs a person waits out no timer that is further away than this.
const PATIENCE: Duration = Duration::from_secs(60);
/// A server parks a run for any timer that is further away than this.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);
/// A shorter stay is not worth a word.
const NOTICEABLE: Duration = Duration::from_millis(1500);

pub(super) enum Stage {
    Going {
        parks_at: Option<Time>,
    },
    /// Nothing new starts. What still runs at `until` is interrupted.
    Pausing {
        until: Time,
    },
    /// The ops have been interrupted.
    Leaving {
        is_paused: bool,
    },
}

impl Stage {
    pub fn is_going(&self) -> bool {
        matches!(self, Self::Going { .. })
    }

    pub fn deadline(&self) -> Option<Time> {
        match self {
            Self::Going { parks_at } => *parks_at,
            Self::Pausing { until } => Some(*until),
            Self::Leaving { .. } => None,
        }
    }

    /// Something has happened, so the run is not quiet.
    pub fn stir(&mut self) {
        if let Self::Going { parks_at } = self {
            *parks_at = None;
        }
    }
}

/// If this can be recorded, a store that was out of reach is back, and a server can go on without anybody's help.
pub(crate) fn paused_for(fault: Error, is_served: bool) -> Body {
    let unasked = is_served && fault.code == Code::StoreUnreachable;
    Body::RunPaused { error: (!unasked).then_some(fault), unasked }
}

impl Driver {
    pub(super) fn pause(&mut self, grace: Duration) {
        let until = self.now.after(grace);
        self.stage = match self.stage {
            Stage::Going { .. } => Stage::Pausing { until },
            Stage::Pausing { until: earlier } => Stage::Pausing { until: until.min(earlier) },
            Stage::Leaving { .. } => return,
        };
        self.machine.pause();
        self.put_ops_aside(false);
    }

    pub(super) fn fail_host(&mut self, error: Error) {
        self.fault.get_or_insert(error);
        self.pause(GRACE);
    }

    /// Moves on to the next stage where it is time, and returns whether the driver is done.
    pub(super) fn is_over(&mut self, has_more: bool) -> bool {
        if let Some(error) = self.log.fault().filter(|_| self.fault.is_none()) {
            self.fail_host(error.clone());
            return self.is_over(has_more);
        }
        match self.stage {
            Stage::Leaving { .. } => {}
            _ if self.machine.is_final() => self.leave(false),
            Stage::Pausing { until } if until <= self.now => self.leave(true),
            _ if has_more => {}
            Stage::Pausing { .. } if self.ops.is_empty() || self.machine.can_park() => self.leave(true),
            Stage::Pausing { .. } => {}
            Stage::Going { .. } if !self.may_park() => {
                self.stage.stir();
                self.tell_stay();
            }
            Stage::Going { parks_at } if self.ops.is_empty() || parks_at.is_some_and(|at| at <= self.now) => {
                self.leave(false)
            }
            Stage::Going { parks_at } => {
                self.stage = Stage::Going { parks_at: parks_at.or(Some(self.now.after(QUIET))) }
            }
        }
        matches!(self.stage, Stage::Leaving { .. }) && self.ops.is_empty() && (!has_more || self.machine.is_final())
    }

    fn may_park(&self) -> bool {
        if !self.machine.can_park() || !self.chores.is_empty() || !self.control.is_empty() {
            return false;
        }
        let waits = &self.log.summary.waits;
        if waits.is_empty() {
            return true;
        }
        if self.options.keep_live || self.is_asking() {
            return false;
        }
        let needs_operator = waits.values().any(|(_, wait)| {
            matches!(wait, Wait::Uncertain { .. } | Wait::Limit { .. } | Wait::Job(_) | Wait::Block { .. })
        });
        // Such a run cannot be resumed, so it is live or nothing.
        if self.log.durability == Durability::None && !needs_operator {
            return false;
        }
        let is_near = |at: Time| match self.options.unattended {
            true => at.since(self.now) <= SERVER_PATIENCE,
            false => !needs_operator || at.since(self.now) <= PATIENCE,
        };
        !(self.options.wait_for_timers && self.machine.next_timer().is_some_and(is_near))
    }

    fn is_asking(&self) -> bool {
        self.options.stay_for_people && self.log.summary.waits.values().any(|(_, wait)| wait.asks())
    }

    fn tell_stay(&mut self) {
        self.tell_relayed();
        if self.options.on_stay.is_none() || !self.machine.can_park() || self.is_asking() {
            return;
        }
        let is_live_only = self.log.durability == Durability::None;
        let holds = |wait: &Wait| matches!(wait, Wait::Thread { .. }) || (is_live_only && wait.asks());
        let is_long = match self.machine.next_timer() {
            Some(at) => at.since(self.now) >= NOTICEABLE,
            None => self.log.summary.waits.values().any(|(_, wait)| holds(wait)),
        };
        if let Some(listener) = self.options.on_stay.take_if(|_| is_long) {
            // A listener that is full has heard it from another row, and one that has gone does not care.
            drop(listener.try_send(self.log.summary.report(&self.owned.run, true)));
        }
    }

    /// Requests that come from now on go to whoever owns the run next.
    fn leave(&mut self, is_paused: bool) {
        if !is_paused && !self.machine.is_final() && self.log.summary.waits.is_empty() {
            let error = Error::new(Code::Internal, "the run went idle: it has not ended, and waits for nothing");
            self.fault.get_or_insert(error.hint("this is a bug in sprag; please report it"));
        }
        self.stage = Stage::Leaving { is_paused };
        self.control.close();
        self.machine.pause();
        self.put_ops_aside(true);
    }

    /// The report of a run that has failed or was cancelled has no place for a failure of its `finally`.
    pub(super) fn note_cleanup(&mut self, event: &Event) {
        match &event.body {
            Body::FinallyStarted { ending } if event.step.is_root() => {
                self.is_cleaning_up = !matches!(ending, Ending::Completed { .. });
            }
            Body::StepFailed { error } if self.is_cleaning_up && event.step.is_top_level() => {
                let message = format!("`finally` did not finish: {}", error.message);
                self.warnings.push(redact_error(&Error { message, ..error.clone() }));
            }
            _ => {}
        }
    }

    fn record_stop(&mut self) {
        self.take_events();
        let (is_served, only_stops) = (self.log.summary.is_served, self.options.only_stops);
        // Cancelling a step leaves a run as it was, and a server takes up one that is not paused.
        let stays_paused = !only_stops || (is_served && self.is_pause_asked);
        let is_paused = matches!(self.stage, Stage::Leaving { is_paused: true }) && stays_paused;
        let (deadline, paused) = (self.machine.parked_deadline(), is_served && self.is_pause_asked);
        let parked = |status| Body::RunParked { status, deadline, paused };
        let body = match (self.log.summary.parked_status(), self.fault.take()) {
            _ if self.machine.is_final() => return,
            (_, Some(error)) => self.paused_here(error),
            (Status::Uncertain, None) => parked(Status::Uncertain),
            _ if is_paused || self.log.summary.waits.is_empty() => {
                Body::RunPaused { error: None, unasked: !self.is_pause_asked }
            }
            (status, None) => parked(status),
        };
        if matches!(body, Body::RunParked { status: Status::Waiting, .. }) {
            self.hand_jobs_out();
        }
        let is_queued = only_stops && is_served && !self.is_pause_asked && matches!(body, Body::RunParked { .. });
        for body in [body].into_iter().chain(is_queued.then_some(Body::RunQueued)) {
            self.machine.record_outside(crate::now(), &Address::root(), body);
        }
        self.take_events();
    }

    pub(super) async fn finish(mut self: Box<Self>) -> Result<Driven, Error> {
        self.record_stop();
        if self.machine.is_final() {
            self.warnings.extend(end_leftovers(&self.host.registry, &self.log.summary).await);
        }
        let committed = self.log.commit().await;
        self.release();
        if self.options.batch.is_none() {
            self.warnings.extend(self.host.registry.let_go(&self.owned.run).await);
        }
        Ok(Driven { warnings: self.warnings, ..self.owned.conclude(&self.log, committed).await? })
    }
}
