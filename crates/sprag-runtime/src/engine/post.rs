//! Gets a request to a run's owner, whoever that is: a driver in this process, another process, or nobody yet.

use std::time::Instant;

use sprag_core::journal::{Body, Status, StopReason, Summary};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error, format_duration};
use tokio::sync::oneshot;

use super::owner::POLL;
use super::requests::what_is_left;
use super::resume::not_resumable;
use super::{Engine, Owned, random};
use crate::drive::{Control, end_cut_ops, end_leftovers};
use crate::inbox::{Letter, PATIENCE, Request, answer_letter, judge, message, refusal_key};
use crate::journal::{Log, Standing, from_record, to_record};
use crate::store::{Append, RecordChange};
use crate::{Driven, Driving};

pub(super) enum Posted {
    /// The owner has recorded it.
    Taken,
    /// The run had no owner, so this process is the owner now and the request is still to be done.
    Unowned(Owned),
}

impl Engine {
    /// The outcome of a request, if a driver in this process takes it.
    pub(super) async fn post_here(&self, run: &str, request: &Request) -> Option<Result<Address, Error>> {
        let (reply, outcome) = oneshot::channel();
        let sender = self.driven().runs.get(run)?.0.clone();
        sender.send(Control::Request(request.clone(), reply)).ok()?;
        outcome.await.into_iter().next()
    }

    pub(super) async fn post(&self, run: &str, request: &Request) -> Result<Posted, Error> {
        if let Some(outcome) = self.post_here(run, request).await {
            return outcome.map(|_| Posted::Taken);
        }
        if let Some(owned) = self.try_own(run).await? {
            return Ok(Posted::Unowned(owned));
        }
        let key = Letter::key(run, &random(8)?);
        self.change(RecordChange { key: key.clone(), expect: None, value: Some(to_record(request)?) }).await?;
        let began = Instant::now();
        loop {
            tokio::time::sleep(POLL).await;
            let wanted = key.clone();
            if self.with_store(move |store| store.record(&wanted)).await?.is_none() {
                return self.take_refusal(&key).await.map(|()| Posted::Taken);
            }
            // Only the owner takes letters, so an owner can take its own back without a race.
            if let Some(owned) = self.try_own(run).await? {
                let is_back = self.change(RecordChange { key: key.clone(), expect: Some(1), value: None }).await?;
                if is_back {
                    return Ok(Posted::Unowned(owned));
                }
            } else if began.elapsed() > PATIENCE {
                return Err(not_taken(run, request, &self.standing(run).await?.summary));
            }
        }
    }

    /// Returns whether the record had the version that the change expects.
    async fn change(&self, change: RecordChange) -> Result<bool, Error> {
        Ok(self.writer().commit(Append { records: vec![change], ..Append::default() }).await?.is_ok())
    }

    async fn take_refusal(&self, letter: &str) -> Result<(), Error> {
        let key = refusal_key(letter);
        let Some(record) = self.with_store(move |store| store.record(&key)).await? else { return Ok(()) };
        let refusal = from_record(&record.value, || "the reply to the request".into())?;
        self.change(RecordChange { key: record.key, expect: None, value: None }).await?;
        Err(refusal)
    }
}

fn not_taken(run: &str, request: &Request, summary: &Summary) -> Error {
    let (left, for_whom) = match request {
        Request::Cancel { step, .. } => (what_is_left(summary, step), "for it or for the next owner"),
        Request::Pause { .. } => (what_is_left(summary, &Address::root()), "for when it wakes"),
        Request::Decide { .. } | Request::Send { .. } | Request::Report { .. } => {
            (String::new(), "for it or for the next owner")
        }
    };
    let message =
        format!("the process that owns `{run}` has not taken the request in {}{left}", format_duration(PATIENCE));
    Error::new(Code::NotSettled, message)
        .hint(format!("it may be suspended; the request stays in the run's inbox, {for_whom}"))
}

/// An owner that does not drive its run. It records decisions and messages, which need no scheduler.
impl Owned {
    /// Records the request, after those that wait in the inbox.
    pub(super) async fn record(self, request: Request) -> Result<Address, Error> {
        let (standing, run) = (self.engine.standing(&self.run).await?, self.run.clone());
        let letters = self.engine.with_store(move |store| Letter::read(&**store, Some(&run))).await?;
        let mut log = self.log(standing.summary.clone(), Durability::Sync);
        for (_, Letter { key, request }) in letters {
            if matches!(request, Request::Decide { .. } | Request::Send { .. } | Request::Report { .. }) {
                let outcome = self.take(&standing, &mut log, request).await;
                answer_letter(&mut log, key, outcome.as_ref().err())?;
            }
        }
        let outcome = self.take(&standing, &mut log, request).await;
        log.commit().await.and(outcome)
    }

    async fn take(&self, standing: &Standing, log: &mut Log, request: Request) -> Result<Address, Error> {
        let root = Address::root();
        let (step, body) = match request {
            Request::Decide { step, seen, verdict, by } => {
                let (step, decision) = judge(&log.summary, (step.as_ref(), seen), &verdict, false, crate::now())?;
                (step, Body::WaitDecided { decision, by })
            }
            Request::Send { channel, mut values, close } => {
                (root.clone(), message(&log.summary, channel, values.pop(), close)?)
            }
            Request::Report { job, remark } => {
                (crate::jobs::addressee(&log.summary, job, remark.kind)?, Body::JobReported(remark))
            }
            Request::Cancel { .. } | Request::Pause { .. } => return Ok(root),
        };
        let cut = log.summary.intents.get(&step).and_then(|intent| intent.cut());
        let is_write =
            cut.is_some() || log.summary.waits.get(&step).is_some_and(|(_, wait)| wait.kind() == "uncertain");
        if !standing.is_resumable() && !is_write {
            return Err(not_resumable(&self.run));
        }
        if let Some(wait) = cut {
            end_cut_ops(self.engine.registry(), &standing.creation.nonce, &log.summary).await?;
            let is_orphan = log.summary.status == Status::Running;
            is_orphan.then(|| log.record(&root, Body::RunResumed));
            log.record(&step, Body::WaitOpened(Box::new(wait)));
            is_orphan.then(|| log.record(&root, Body::RunPaused { error: None }));
        }
        log.record(&step, body);
        Ok(step)
    }

    /// Cancels a run that no scheduler can take up again. Its `finally` cannot run.
    pub(super) async fn close(self, standing: Standing, by: String) -> Result<Driving, Error> {
        let Standing { creation, summary, .. } = standing;
        let (engine, root) = (self.engine.clone(), Address::root());
        end_cut_ops(engine.registry(), &creation.nonce, &summary).await?;
        let warnings = end_leftovers(engine.registry(), &creation.nonce, &summary).await;
        let mut log = self.log(summary.clone(), Durability::Sync);
        log.record(&root, Body::StopRequested { reason: StopReason::Operator, by: Some(by), error: None });
        for (step, intent) in &summary.intents {
            log.record(
                step,
                intent.cut().map_or(Body::StepCancelled { error: None }, |wait| Body::WaitOpened(Box::new(wait))),
            );
        }
        log.record(&root, Body::RunCancelled);
        let committed = log.commit().await;
        let driven = Driven { warnings, ..self.conclude(&log, committed).await? };
        Ok(Driving::stopped(engine.store(), driven, log.on_disk()))
    }
}
