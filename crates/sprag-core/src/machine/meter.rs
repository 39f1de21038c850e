//! Limits and timeouts: what a node and all below it have consumed, and the alarms that end their time.

use std::time::Duration;

use super::Machine;
use super::node::{Id, Part, Phase, Purpose, ROOT, Soft};
use crate::journal::{Body, StopReason, Wait};
use crate::plan::Limits;
use crate::{Code, Error, Spent, Time, Usage, format_duration};

/// What a step is doing, as far as clocks and `concurrency` go.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Activity {
    #[default]
    None,
    /// Its op runs.
    Working,
    /// It waits for a timer or a message. That counts against a `timeout`, and against `limits.time` until the run parks.
    Idling,
    /// It waits for a person, a slot, a provider or a consumer. That counts against neither.
    Excused,
    /// Its op waits for a rate limit. That is excused too, but the op keeps its slot and the run stays.
    Throttled,
}

#[derive(Debug)]
pub(super) struct Meter {
    pub limits: Limits,
    pub spent: Spent,
    pub events: u64,
    /// How many writes its limit has dropped.
    pub dropped: u64,
    timeout: Option<Duration>,
    clocks: Soft<Clocks>,
}

#[derive(Default)]
struct Clocks {
    /// How many steps have each activity.
    counts: [u64; 5],
    attempt: Clock,
    total: Clock,
}

#[derive(Clone, Copy, Default)]
struct Clock {
    used: Duration,
    since: Option<Time>,
}

impl Clock {
    fn run(&mut self, runs: bool, now: Time) {
        self.used += self.since.map_or(Duration::ZERO, |since| now.since(since));
        self.since = runs.then_some(now);
    }

    fn reaches(&self, limit: Option<Duration>) -> Option<Time> {
        Some(self.since?.after(limit?.saturating_sub(self.used)))
    }
}

impl Meter {
    pub fn new(limits: Limits, timeout: Option<Duration>, now: Time) -> Box<Self> {
        let mut meter =
            Box::new(Self { limits, spent: Spent::default(), events: 0, dropped: 0, timeout, clocks: Soft::default() });
        meter.run_clocks(now);
        meter
    }

    pub fn count(&self, activity: Activity) -> u64 {
        self.clocks.counts[activity as usize]
    }

    pub fn running_ops(&self) -> u64 {
        self.count(Activity::Working) + self.count(Activity::Throttled)
    }

    fn is_timed(&self) -> bool {
        self.timeout.is_some() || self.limits.time_ms.is_some()
    }

    fn run_clocks(&mut self, now: Time) {
        let [working, idling] = [Activity::Working, Activity::Idling].map(|it| self.count(it) > 0);
        let excused = self.count(Activity::Excused) + self.count(Activity::Throttled) > 0;
        let runs = working || idling || !excused;
        self.clocks.attempt.run(runs, now);
        self.clocks.total.run(runs, now);
    }
}

impl Machine {
    /// The nodes whose meters cover this one, from the inside out.
    pub(super) fn meters(&self, id: Id) -> impl Iterator<Item = (Id, &Meter)> {
        let ids = std::iter::successors(Some(id), |id| self.nodes[*id].outer_meter);
        ids.filter_map(|id| Some((id, self.nodes[id].meter.as_deref()?)))
    }

    /// Changes each meter that covers a node, and wakes its owner where `change` says so.
    fn update_meters(&mut self, id: Id, mut change: impl FnMut(&mut Meter, u32) -> bool) {
        let mut next = Some(id);
        while let Some(id) = next {
            let node = &mut self.nodes[id];
            next = node.outer_meter;
            if node.meter.as_deref_mut().is_some_and(|meter| change(meter, node.depth)) {
                self.wake(id);
            }
        }
    }

    pub(super) fn working(&self) -> u64 {
        self.nodes[ROOT].meter.as_ref().map_or(0, |meter| meter.running_ops())
    }

    pub(super) fn set_activity(&mut self, id: Id, activity: Activity) {
        let (old, now) = (std::mem::replace(&mut self.nodes[id].live.activity, activity), self.live.now);
        if old != activity {
            self.update_meters(id, |meter, _| {
                let counts = &mut meter.clocks.counts;
                counts[old as usize] = counts[old as usize].saturating_sub(1);
                counts[activity as usize] += 1;
                meter.run_clocks(now);
                meter.is_timed()
            });
        }
    }

    pub(super) fn count_event(&mut self, id: Id) {
        self.update_meters(id, |meter, _| {
            meter.events += 1;
            meter.limits.events.is_some_and(|most| meter.events > most)
        });
    }

    /// The writes of a `finally` are outside the limits of its block and of those around it.
    pub(super) fn count_write(&mut self, id: Id, change: i64) {
        let in_finally_of = self.nodes[id].in_finally_of;
        self.totals.writes = self.totals.writes.saturating_add_signed(change);
        self.update_meters(id, |meter, depth| {
            if in_finally_of.is_none_or(|block| depth > block) {
                meter.spent.writes = meter.spent.writes.saturating_add_signed(change);
            }
            false
        });
    }

    /// The node whose `limits.writes` leaves no room for a write of this one.
    pub(super) fn spent_write_limit(&self, id: Id) -> Option<Id> {
        let in_finally_of = self.nodes[id].in_finally_of;
        let mut covering =
            self.meters(id).filter(|(owner, _)| in_finally_of.is_none_or(|block| self.nodes[*owner].depth > block));
        covering
            .find(|(_, meter)| meter.limits.writes.is_some_and(|most| meter.spent.writes >= most))
            .map(|(owner, _)| owner)
    }

    pub(super) fn charge(&mut self, id: Id, usage: &Usage) {
        self.totals.add_usage(usage);
        self.update_meters(id, |meter, _| {
            meter.spent.add_usage(usage);
            false
        });
    }

    pub(super) fn change_limits(&mut self, limits: Limits) {
        self.nodes[ROOT].meter.iter_mut().for_each(|meter| meter.limits = limits.or(meter.limits));
        self.wake_all();
    }

    /// The error of a node whose limit has dropped writes.
    pub(super) fn exhausted_writes(&self, id: Id) -> Option<Error> {
        let meter = self.nodes[id].meter.as_ref().filter(|meter| meter.dropped > 0)?;
        let limit = match meter.limits.writes {
            Some(most) if meter.spent.writes >= most => format!("the limit of {most} writes"),
            // It has been raised since, or the batch's was the lower.
            Some(_) => "a lower limit on writes".to_owned(),
            None => "the batch's limit on writes".to_owned(),
        };
        let dropped =
            if meter.dropped == 1 { "1 write was".to_owned() } else { format!("{} writes were", meter.dropped) };
        let error = Error::new(Code::BudgetExhausted, format!("{limit} is spent, and {dropped} not started"));
        Some(error.hint("the `intent_dropped` events name them"))
    }

    pub(super) fn reset_timeout(&mut self, id: Id) {
        let now = self.live.now;
        if let Some(meter) = &mut self.nodes[id].meter {
            meter.clocks.attempt = Clock::default();
            meter.run_clocks(now);
        }
    }

    /// The time during which nobody drove the run counts only for a timeout around a timer or a message.
    pub(super) fn restart_clocks(&mut self) {
        let (stopped_at, now) = (self.driven_until, self.live.now);
        let is_first_start = self.started_at == Some(now) && self.nodes.len() == 1;
        for meter in self.nodes.iter_mut().filter_map(|(_, node)| node.meter.as_mut()) {
            if meter.count(Activity::Idling) == 0 {
                meter.clocks.attempt.run(false, stopped_at);
            }
            meter.clocks.total.run(false, stopped_at);
            if is_first_start {
                meter.clocks.total = Clock::default();
            }
            meter.run_clocks(now);
        }
    }

    /// Whether the node is at its own work, which its timeout and limits may cut short.
    fn is_on_the_clock(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        let is_past_its_work = match &node.phase {
            Phase::Waiting(wait, purpose) => *purpose == Purpose::Retry || wait.kind() == "uncertain",
            Phase::Inside => node.scope(Part::Body).is_some_and(|scope| scope.ending.is_some()),
            Phase::Ready | Phase::Running => false,
            Phase::Cut | Phase::Returned | Phase::Failing(_) | Phase::Handling | Phase::Ended => true,
        };
        !is_past_its_work && node.stop.as_ref().is_none_or(|stop| !stop.is_hard)
    }

    /// Stops a node whose time or events are spent, and returns whether it did.
    pub(super) fn enforce_limits(&mut self, id: Id) -> bool {
        let Some(meter) = self.nodes[id].meter.as_deref().filter(|_| self.is_on_the_clock(id)) else { return false };
        let passed = |clock: &Clock, limit: Option<Duration>| {
            limit.filter(|_| clock.reaches(limit).is_some_and(|at| at <= self.live.now))
        };
        let spent = |what: String| {
            (StopReason::Limit, Error::new(Code::BudgetExhausted, format!("the limit of {what} is spent")))
        };
        let (reason, error) = if let Some(timeout) = passed(&meter.clocks.attempt, meter.timeout) {
            (
                StopReason::Timeout,
                Error::new(Code::Timeout, format!("it did not end within {}", format_duration(timeout))),
            )
        } else if let Some(time) = passed(&meter.clocks.total, meter.limits.time()) {
            spent(format_duration(time))
        } else if let Some(most) = meter.limits.events.filter(|most| meter.events > *most) {
            spent(format!("{most} events"))
        } else {
            return false;
        };
        let error = Some(error.at(&self.nodes[id].address));
        self.record(id, Body::StopRequested { reason, by: None, error });
        true
    }

    /// Sets the node's alarm to the first moment at which time alone changes something for it.
    pub(super) fn arm_alarm(&mut self, id: Id) {
        let Some(node) = self.nodes.get(id) else { return };
        let wait = if let Phase::Waiting(wait, _) = &node.phase { wait.until() } else { None };
        let clocks = node.meter.as_deref().filter(|meter| meter.is_timed() && self.is_on_the_clock(id)).map(|meter| {
            [meter.clocks.attempt.reaches(meter.timeout), meter.clocks.total.reaches(meter.limits.time())]
        });
        self.set_alarm(id, clocks.into_iter().flatten().chain([wait]).flatten().min());
    }

    pub(super) fn set_alarm(&mut self, id: Id, alarm: Option<Time>) {
        let old = std::mem::replace(&mut self.nodes[id].live.alarm, alarm);
        if old != alarm {
            old.map(|time| self.live.alarms.remove(&(time, id)));
            self.live.alarms.extend(alarm.map(|time| (time, id)));
        }
    }

    /// The next deadline that is worth staying for. The run parks for an op that was put off for long, and for a
    /// person who has more than a second left.
    pub fn next_timer(&self) -> Option<Time> {
        let counts = |(time, id): &&(Time, Id)| match &self.nodes[*id].phase {
            Phase::Waiting(_, Purpose::Again { is_brief }) => *is_brief,
            Phase::Waiting(_, Purpose::Poll) => false,
            Phase::Waiting(wait, _) if matches!(wait.kind(), "question" | "approval") => {
                time.since(self.live.now) < Duration::from_secs(1)
            }
            Phase::Waiting(wait, _) if wait.until().is_some() => !matches!(**wait, Wait::Job(_)),
            // Parking stops the clock of `limits.time`, so that is no reason to stay.
            _ => self.nodes[*id].meter.as_ref().is_some_and(|meter| meter.timeout.is_some()),
        };
        self.live.alarms.iter().find(counts).map(|(time, _)| *time)
    }

    /// The first `timeout` whose clock parking does not stop.
    pub fn parked_deadline(&self) -> Option<Time> {
        let timed = self.live.alarms.iter().filter(|(_, id)| self.is_on_the_clock(*id));
        let meters = timed.filter_map(|(_, id)| self.nodes[*id].meter.as_deref());
        let idling = meters.filter(|meter| meter.count(Activity::Idling) > 0);
        idling.filter_map(|meter| meter.clocks.attempt.reaches(meter.timeout)).min()
    }

    pub(super) fn ring_alarms(&mut self) {
        while let Some(&(_, id)) = self.live.alarms.first().filter(|(time, _)| *time <= self.live.now) {
            self.set_alarm(id, None);
            self.wake(id);
        }
    }
}
