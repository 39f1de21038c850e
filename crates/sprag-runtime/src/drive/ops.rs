//! The gate from the intent on (sync → cancelled? → run → scrub secrets → outcome), and what running ops ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sprag_core::machine::{Next, Outcome, Question, Start};
use sprag_core::plan::Durability;
use sprag_core::redact::Secrets;
use sprag_core::{Address, Code, Effect, Error, Value, format_duration};
use tokio::sync::{mpsc, oneshot};

use super::execute::{WIND_DOWN, execute};
use super::{AfterDisk, Driver};
use crate::context::{Job, Request, Surroundings};
use crate::{BoxFuture, Failure, Parcel};

type Ended = (Arc<Job>, Option<Result<Value, Failure>>);
type ChildOutcome = (Arc<str>, Result<Value, Error>);

pub(super) struct Ops {
    surroundings: Arc<Surroundings>,
    secrets: Secrets,
    started: HashMap<Address, Started, foldhash::fast::RandomState>,
    running: FuturesUnordered<BoxFuture<Ended>>,
    requests: mpsc::UnboundedReceiver<(Arc<Job>, Box<Request>)>,
    /// The ops that have children's outcomes to be given.
    with_outcomes: BTreeSet<Address>,
    /// For each child that has not ended, what its agent handed it.
    parcels: HashMap<Address, Parcel>,
}

/// An op from its intent to its outcome. Dropping a reply tells the op that it is being stopped.
struct Started {
    job: Arc<Job>,
    is_launched: bool,
    is_stopping: bool,
    is_throttled: bool,
    /// It was interrupted because the run parks or pauses, and not because its step is stopped.
    is_put_aside: bool,
    emitters: Vec<oneshot::Sender<()>>,
    readers: VecDeque<oneshot::Sender<Result<Option<Value>, Error>>>,
    children: BTreeMap<Arc<str>, oneshot::Sender<Result<Value, Error>>>,
    outcomes: BTreeMap<u64, ChildOutcome>,
}

impl Ops {
    pub fn new(
        surroundings: Surroundings,
        secrets: Secrets,
        requests: mpsc::UnboundedReceiver<(Arc<Job>, Box<Request>)>,
    ) -> Self {
        let (started, running, with_outcomes, parcels) = Default::default();
        Self { surroundings: Arc::new(surroundings), secrets, started, running, requests, with_outcomes, parcels }
    }

    pub fn is_empty(&self) -> bool {
        self.started.is_empty()
    }

    pub fn surroundings(&self) -> &Surroundings {
        &self.surroundings
    }

    /// An op's context may outlive it, and must not speak for the next start of its step.
    fn current(&mut self, job: &Arc<Job>) -> Option<&mut Started> {
        self.started.get_mut(&job.start.step).filter(|started| Arc::ptr_eq(&started.job, job))
    }
}

/// The op may have stopped listening, as when it raced this request against something else.
fn reply<T>(to: oneshot::Sender<T>, value: T) {
    drop(to.send(value));
}

impl Driver {
    pub(super) fn start_op(&mut self, mut start: Start) {
        let (needs, args) = (self.place(&start), std::mem::take(&mut start.args));
        let waits = start.effect != Effect::Read || self.log.durability == Durability::Sync;
        let parcel = self.ops.parcels.get(&start.step).cloned();
        let job = Arc::new(Job::new(self.ops.surroundings.clone(), start, parcel));
        let (emitters, readers, children, outcomes) = Default::default();
        let [is_launched, is_stopping, is_throttled, is_put_aside] = [false; 4];
        let started = Started {
            job: job.clone(),
            is_launched,
            is_stopping,
            is_throttled,
            is_put_aside,
            emitters,
            readers,
            children,
            outcomes,
        };
        self.ops.started.insert(job.start.step.clone(), started);
        match waits && self.stage.is_going() {
            true => self.once_on_disk(needs, AfterDisk::Launch(job, args)),
            false => self.launch(job, args),
        }
    }

    pub(super) fn launch(&mut self, job: Arc<Job>, args: Value) {
        if let Err(lost) = self.owned.engine.store().check_held(&self.owned.run) {
            self.fail_host(lost);
        }
        let Some(started) = self.ops.current(&job) else { return };
        let step = &job.start.step;
        let may_run = self.stage.is_going() && !self.machine.is_stopping(step);
        match self.host.registry.op(&job.start.signature).filter(|_| may_run) {
            Some(op) => {
                started.is_launched = true;
                self.ops.running.push(Box::pin(execute(op.clone(), job, args)));
            }
            None => self.end_op(step, Outcome::NotStarted),
        }
    }

    pub(super) fn stop_op(&mut self, step: &Address, interrupt: bool) {
        let Some(started) = self.ops.started.get_mut(step) else { return };
        started.is_stopping = true;
        if !started.is_launched {
            self.end_op(step, Outcome::NotStarted);
        } else if interrupt {
            started.job.interrupt();
            started.emitters.clear();
            started.readers.clear();
            started.children.clear();
        }
    }

    /// Stops the ops that have not begun their work, and with `all` the others too, to start again when the run resumes.
    pub(super) fn put_ops_aside(&mut self, all: bool) {
        let started =
            self.ops.started.iter_mut().filter(|(_, started)| all || !started.is_launched || started.is_throttled);
        let mark = |(step, started): (&Address, &mut Started)| {
            started.is_put_aside = true;
            step.clone()
        };
        let steps: BTreeSet<Address> = started.map(mark).collect();
        steps.iter().for_each(|step| self.stop_op(step, true));
    }

    fn end_op(&mut self, step: &Address, outcome: Outcome) {
        let Some(started) = self.ops.started.remove(step) else { return };
        if started.job.start.brief.is_some() {
            self.ops.parcels.retain(|child, _| child == step || !child.is_within(step));
        }
        self.machine.op_ended(self.now, step, outcome, &self.host);
        if started.job.start.effect != Effect::Read || self.log.durability == Durability::Sync {
            self.log.hurry();
        } else if started.is_stopping {
            // Whoever cancelled it may be watching the journal.
            self.log.soon(self.now);
        }
    }

    /// Returns whether any op asked for something or ended.
    pub(super) fn poll_ops(&mut self, cx: &mut Context<'_>) -> bool {
        let mut ended = Vec::new();
        while let Poll::Ready(Some(end)) = self.ops.running.poll_next_unpin(cx) {
            ended.push(end);
        }
        // All that an op asked for comes before its end, even where this task is due to yield.
        let mut requests = Vec::new();
        while let Poll::Ready(Some(request)) = self.ops.requests.poll_recv(cx) {
            requests.push(request);
        }
        requests.extend(std::iter::from_fn(|| self.ops.requests.try_recv().into_iter().next()));
        if ended.is_empty() && requests.is_empty() {
            return false;
        }
        self.now = crate::now();
        requests.into_iter().for_each(|(job, request)| self.serve(&job, *request));
        for (job, result) in ended {
            let outcome = self.outcome(&job, result);
            self.end_op(&job.start.step, outcome);
        }
        true
    }

    fn outcome(&mut self, job: &Arc<Job>, result: Option<Result<Value, Failure>>) -> Outcome {
        let is_put_aside = self.ops.current(job).is_some_and(|started| started.is_put_aside);
        let secrets = &self.ops.secrets;
        match result {
            None => {
                let message =
                    format!("it had not stopped after {}, and may still be at work", format_duration(WIND_DOWN));
                self.warnings.push(Error::new(Code::NotSettled, message).at(&job.start.step));
                Outcome::Stopped
            }
            Some(Err(Failure::NotStarted)) if job.is_stopped() => Outcome::NotStarted,
            // What it returns after it was told to stop may be a part of its value, or the echo of that stop.
            Some(_) if is_put_aside && job.start.effect != Effect::Once => Outcome::Stopped,
            Some(Ok(value)) => Outcome::Done(secrets.scrub(value)),
            Some(Err(Failure::Failed(error))) => Outcome::Failed(secrets.scrub_error(error)),
            Some(Err(Failure::Uncertain(error))) => Outcome::Uncertain(secrets.scrub_error(error)),
            Some(Err(Failure::Stopped)) if job.is_stopped() || self.machine.is_stopping(&job.start.step) => {
                Outcome::Stopped
            }
            // Taking its word would start it again, for ever.
            Some(Err(Failure::Stopped | Failure::NotStarted)) => {
                Outcome::Uncertain(Error::new(Code::Cancelled, "the op gave up, although nothing had cancelled it"))
            }
            Some(Err(Failure::Again { after, reason, memo })) => {
                Outcome::Again { after, reason: secrets.scrub_error(reason), memo: secrets.scrub(memo) }
            }
            Some(Err(Failure::Pending { after, reason, memo })) => {
                Outcome::Pending { after, reason: secrets.scrub_error(reason).message, memo: secrets.scrub(memo) }
            }
            Some(Err(Failure::Ask(question))) => Outcome::Ask(Box::new(Question {
                prompt: secrets.scrub(question.prompt.into()).to_text().into_owned(),
                answer_type: secrets.scrub(question.answer_type),
                memo: secrets.scrub(question.memo),
            })),
            Some(Err(Failure::Waits(wait))) => Outcome::Waits(wait),
            Some(Err(Failure::Fault(error))) => {
                self.fail_host(secrets.scrub_error(error).at(&job.start.step));
                Outcome::NotStarted
            }
        }
    }

    fn serve(&mut self, job: &Arc<Job>, request: Request) {
        let (step, now, is_write) = (&job.start.step, self.now, job.start.effect != Effect::Read);
        let Some(started) = self.ops.started.get_mut(step).filter(|started| Arc::ptr_eq(&started.job, job)) else {
            return;
        };
        match request {
            Request::Usage(usage) => {
                self.host.budget.iter().for_each(|budget| budget.charge(&usage));
                self.machine.report_usage(now, step, usage);
            }
            Request::Trace(trace) => self.machine.trace(now, step, trace),
            Request::Leave(trace) => self.machine.leave(now, step, trace),
            Request::Checkpoint(state, to) => {
                let seq = self.machine.checkpoint(now, step, self.ops.secrets.scrub(state));
                self.once_on_disk(if is_write { seq } else { 0 }, AfterDisk::Reply(Box::new(|| reply(to, ()))));
            }
            Request::Keep(changes) => {
                changes.into_iter().for_each(|change| self.log.change(change));
                self.log.soon(now);
            }
            _ if job.is_stopped() => {}
            Request::Sync(to) => {
                self.take_events();
                self.once_on_disk(self.log.summary.seq, AfterDisk::Reply(Box::new(|| reply(to, ()))));
            }
            Request::Item(item, to) => match self.machine.offer_item(now, step, self.ops.secrets.scrub(item)) {
                true => reply(to, ()),
                false => started.emitters.push(to),
            },
            Request::Throttle(reason) if self.stage.is_going() => {
                started.is_throttled = true;
                self.machine.throttle(now, step, reason);
                self.log.soon(now);
            }
            Request::Release(to) if self.machine.release(now, step, &self.host) => {
                started.is_throttled = false;
                reply(to, ());
            }
            Request::Commit(memo, deposit, to) => {
                let Some(seq) = self.machine.commit(now, step, self.ops.secrets.scrub(memo), deposit, &self.host)
                else {
                    started.is_put_aside = true;
                    return self.stop_op(step, true);
                };
                self.host.budget.iter().for_each(|budget| budget.charge(&deposit));
                self.once_on_disk(seq, AfterDisk::Reply(Box::new(|| reply(to, ()))));
            }
            Request::Throttle(_) | Request::Release(_) => {
                started.is_put_aside = true;
                self.stop_op(step, true);
            }
            Request::Withdraw(name) => self.machine.withdraw_child(now, step, &name),
            Request::Next(to) => {
                started.readers.push_back(to);
                self.serve_readers(step);
            }
            Request::Child(name, request, parcel, to) => match self.machine.request_child(now, step, &name, request) {
                Ok(()) => {
                    self.ops.parcels.extend(parcel.map(|parcel| (step.child(&name), parcel)));
                    started.children.insert(name.into(), to);
                }
                Err(error) => reply(to, Err(error)),
            },
        }
        if is_write {
            self.log.soon(now);
        }
    }

    pub(super) fn let_proceed(&mut self, step: &Address) {
        let emitters = self.ops.started.get_mut(step).into_iter().flat_map(|started| started.emitters.drain(..));
        emitters.for_each(|to| reply(to, ()));
    }

    pub(super) fn serve_readers(&mut self, step: &Address) {
        while let Some(started) = self.ops.started.get_mut(step)
            && let Some(to) = started.readers.pop_front()
        {
            // An op that no longer waits for the item must get it when it next asks.
            if to.is_closed() {
                continue;
            }
            let (next, seq) = match self.machine.next_item(self.now, step) {
                (Next::Later, _) if self.machine.is_stopping(step) => continue,
                (Next::Later, _) => return started.readers.push_front(to),
                (Next::Item(item), seq) => (Ok(Some(item)), seq),
                (Next::End, seq) => (Ok(None), seq),
                (Next::Cut(error), _) => (Err(error), 0),
            };
            let seq = if started.job.start.effect == Effect::Read { 0 } else { seq };
            self.once_on_disk(seq, AfterDisk::Reply(Box::new(|| reply(to, next))));
        }
    }

    pub(super) fn child_ended(&mut self, step: Address, outcome: ChildOutcome, order: u64) {
        if !self.ops.parcels.is_empty() {
            self.ops.parcels.remove(&step.child(&outcome.0));
        }
        if let Some(started) = self.ops.started.get_mut(&step) {
            started.outcomes.insert(order, outcome);
            self.ops.with_outcomes.insert(step);
        }
    }

    /// Gives each op the earliest outcome of its children. It runs on before it gets the next, so an op that starts
    /// again sees them in the order of the journal, whatever it asks for in between. Returns whether there was any.
    pub(super) fn deliver_children(&mut self) -> bool {
        let Ops { started, with_outcomes, .. } = &mut self.ops;
        let is_any = !with_outcomes.is_empty();
        with_outcomes.retain(|step| {
            let Some(started) = started.get_mut(step) else { return false };
            if let Some((_, (name, outcome))) = started.outcomes.pop_first()
                && let Some(to) = started.children.remove(&name)
            {
                reply(to, outcome);
            }
            !started.outcomes.is_empty()
        });
        is_any
    }
}
