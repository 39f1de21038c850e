//! An owner that does not drive its run. It records the requests that need no scheduler.

use sprag_core::journal::{Body, Decision, Status, StopReason, Summary};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error};

use super::Owned;
use super::owner::record_pause;
use super::resume::not_resumable;
use crate::drive::{end_cut_ops, end_leftovers, is_repaired};
use crate::journal::{Log, Standing};
use crate::request::{Action, Caller, Done, Letter, Request, answer_letter};
use crate::{Driven, Driving};

/// Whether something new would let it go on: it has parked, or stopped without anyone's asking.
pub(super) fn is_idle(summary: &Summary) -> bool {
    let is_parked = matches!(summary.status, Status::Waiting | Status::Blocked | Status::Uncertain);
    (is_parked && !summary.is_pause_asked) || summary.is_interrupted
}

impl Owned {
    /// Records the request, after those that wait in the inbox.
    pub(super) async fn record(self, request: Request) -> Result<Done, Error> {
        let run = self.run.clone();
        let read = move |store: &_| Ok((Standing::read(store, &run)?, Letter::read(&**store, Some(&run))?));
        let (standing, letters) = self.engine.with_store(read).await?;
        let mut log = self.log(standing.summary.clone(), Durability::Sync);
        for (_, Letter { key, request }) in letters {
            if !matches!(request.action, Action::Cancel { .. } | Action::Pause { .. }) {
                let outcome = self.take(&standing, &mut log, request).await;
                answer_letter(&mut log, key, &outcome)?;
            }
        }
        let outcome = self.take(&standing, &mut log, request).await;
        log.commit().await.and(outcome)
    }

    async fn take(&self, standing: &Standing, log: &mut Log, request: Request) -> Result<Done, Error> {
        request.check_is_new(&log.summary, crate::now())?;
        let (root, is_served) = (Address::root(), log.summary.is_served || request.by.is_client);
        let event = request.event(&log.summary, false, crate::now())?;
        let step = event.as_ref().map_or(root.clone(), |(step, _)| step.clone());
        match (&request.action, event) {
            (Action::Pause { .. }, _) => self.pause(log, is_served).await?,
            (Action::Resume { .. }, _) if log.summary.status.is_final() => {}
            (Action::Resume { .. }, limits) => self.queue(standing, log, limits, &request.by)?,
            (_, Some((step, body))) => self.add(standing, log, &step, body).await?,
            (_, None) => {}
        }
        if is_served && request.action.wakes() && is_idle(&log.summary) {
            log.record(&root, Body::RunQueued);
        }
        request.by.sign_off(log, step)
    }

    async fn add(&self, standing: &Standing, log: &mut Log, step: &Address, body: Body) -> Result<(), Error> {
        let (root, cut) = (Address::root(), log.summary.intents.get(step).and_then(|intent| intent.cut()));
        let is_write = cut.is_some() || log.summary.waits.get(step).is_some_and(|(_, wait)| wait.kind() == "uncertain");
        if !standing.is_resumable() && !is_write {
            return Err(not_resumable(&self.run));
        }
        if let Some(wait) = cut {
            end_cut_ops(self.engine.registry(), &log.summary).await?;
            let is_orphan = log.summary.status == Status::Running;
            is_orphan.then(|| log.record(&root, Body::RunResumed));
            log.record(step, Body::WaitOpened(Box::new(wait)));
            is_orphan.then(|| log.record(&root, Body::RunPaused { error: None, unasked: true }));
        }
        log.record(step, body);
        Ok(())
    }

    /// The run has not stopped while the processes of a dead owner go on, or while a server would take it up.
    async fn pause(&self, log: &mut Log, is_served: bool) -> Result<(), Error> {
        end_cut_ops(self.engine.registry(), &log.summary).await?;
        match log.summary.status {
            status if !is_served || log.summary.is_pause_asked || status == Status::Held || status.is_final() => {}
            status @ Status::Uncertain => {
                log.record(&Address::root(), Body::RunParked { status, deadline: None, paused: true });
            }
            _ => record_pause(log, None),
        }
        Ok(())
    }

    /// What `resume` does before it drives. The driving is left to a server.
    fn queue(
        &self,
        standing: &Standing,
        log: &mut Log,
        limits: Option<(Address, Body)>,
        by: &Caller,
    ) -> Result<(), Error> {
        if log.summary.status == Status::Held {
            let error = Error::new(Code::RunHeld, "the run is marked as a duplicate or as superseded");
            return Err(error.hint("`admit` clears its mark and starts it"));
        }
        if !standing.is_resumable() {
            return Err(not_resumable(&self.run));
        }
        limits.into_iter().for_each(|(root, body)| log.record(&root, body));
        let repaired = log.summary.waits.iter().filter(|(_, (opened, wait))| is_repaired(&log.summary, *opened, wait));
        for job in repaired.map(|(job, _)| job.clone()).collect::<Vec<_>>() {
            log.record(&job, Body::WaitDecided { decision: Decision::Over, by: by.name.clone() });
        }
        // One that is queued is queued again, which reminds a cluster of it.
        if log.summary.status != Status::Running
            && (log.summary.status != Status::Queued || self.engine.lease().is_some())
        {
            log.record(&Address::root(), Body::RunQueued);
        }
        Ok(())
    }

    /// Cancels a run that no scheduler can take up again, or that was held before it began. Its `finally` does not run.
    pub(super) async fn close(self, standing: Standing, by: Caller) -> Result<Driving, Error> {
        let Standing { summary, .. } = standing;
        let (engine, root) = (self.engine.clone(), Address::root());
        end_cut_ops(engine.registry(), &summary).await?;
        let warnings = end_leftovers(engine.registry(), &summary).await;
        let mut log = self.log(summary.clone(), Durability::Sync);
        log.record(&root, Body::StopRequested { reason: StopReason::Operator, by: Some(by.name.clone()), error: None });
        for (step, intent) in &summary.intents {
            log.record(
                step,
                intent.cut().map_or(Body::StepCancelled { error: None }, |wait| Body::WaitOpened(Box::new(wait))),
            );
        }
        by.sign_off(&mut log, root.clone())?;
        log.record(&root, Body::RunCancelled);
        let committed = log.commit().await;
        let driven = Driven { warnings, ..self.conclude(&log, committed).await? };
        Ok(Driving::stopped(engine.store(), driven, log.on_disk()))
    }
}
