//! The job board: outside workers find the jobs that are handed out, claim them under a lease, and deliver.

use std::time::Duration;

use sprag_core::journal::{Attempt, Delivery, Event, Status, Wait};
use sprag_core::value::{check_limits, shorten};
use sprag_core::{Address, Code, Error, Time, Value};

use super::Engine;
use crate::jobs::{MAX_OUTPUT, prompt_of};
use crate::queues::{JOBS, OFFERS};
use crate::request::{Action, Caller, Done};
use crate::store::{Queued, Stretch};

const MAX_DETAILS: usize = 64 << 10;
/// How many runs are read from a queue at once.
const PAGE: usize = 64;
/// No id of a run holds it.
const SEPARATOR: char = '~';

/// An attempt that is open for a worker.
pub struct Offer {
    pub run: String,
    pub workflow: String,
    pub job: Address,
    pub attempt: Attempt,
    /// Where it stands on the board: by its run's age, and then by when it was opened.
    pub place: (Queued, u64),
}

pub struct Claimed {
    /// What heartbeats and the delivery name it by.
    pub claim: String,
    pub offer: Offer,
    pub until: Time,
    pub prompt: String,
}

fn read_claim(claim: &str) -> Result<(&str, u64), Error> {
    let read = claim.split_once(SEPARATOR).and_then(|(run, seq)| Some((run, seq.parse().into_iter().next()?)));
    read.ok_or_else(|| Error::new(Code::UnknownRun, format!("there is no claim `{}`", shorten(claim, 80))))
}

impl Engine {
    /// Up to `limit` open jobs, claimed or not, from the place after `after`.
    pub async fn board(
        &self,
        workflow: Option<&str>,
        after: Option<(Queued, u64)>,
        limit: usize,
    ) -> Result<Vec<Offer>, Error> {
        let (mut offers, mut cursor) = (Vec::new(), after.clone().map(|(run, _)| run));
        let mut runs: Vec<Queued> = cursor.iter().cloned().collect();
        loop {
            for queued in runs {
                if self.is_on_board(&queued.run, workflow).await? {
                    let all = self.offers_of(queued).await?.into_iter();
                    offers.extend(all.filter(|offer| after.as_ref().is_none_or(|after| offer.place > *after)));
                }
                if offers.len() >= limit {
                    offers.truncate(limit);
                    return Ok(offers);
                }
            }
            runs = self.page_of(JOBS, cursor).await?;
            let Some(last) = runs.last() else { return Ok(offers) };
            cursor = Some(last.clone());
        }
    }

    async fn page_of(&self, queue: &'static str, after: Option<Queued>) -> Result<Vec<Queued>, Error> {
        self.with_store(move |store| store.queue(queue, &Stretch { after, ..Stretch::first(PAGE) })).await
    }

    /// The rows of a batch that is paused or marked offer nothing.
    async fn is_on_board(&self, run: &str, workflow: Option<&str>) -> Result<bool, Error> {
        let row = self.row(run).await?;
        match row.parent {
            _ if workflow.is_some_and(|name| name != row.workflow) => Ok(false),
            Some(batch) => Ok(!matches!(self.listed(&batch).await?.status, Status::Paused | Status::Held)),
            None => Ok(true),
        }
    }

    async fn offers_of(&self, queued: Queued) -> Result<Vec<Offer>, Error> {
        let (summary, mut offers) = (self.standing(&queued.run).await?.summary, Vec::new());
        for (job, (opened, wait)) in summary.waits.iter().filter(|_| crate::queues::may_work(&summary)) {
            if let Wait::Job(attempt) = wait {
                let (run, workflow, place) = (queued.run.clone(), summary.workflow.clone(), (queued.clone(), *opened));
                offers.push(Offer { run, workflow, job: job.clone(), attempt: attempt.clone(), place });
            }
        }
        offers.sort_by_key(|offer| offer.place.1);
        Ok(offers)
    }

    /// Claims a job of one run: `job`, or the one that has been on offer longest. `None` if there is no such.
    pub async fn claim_in(
        &self,
        (run, job): (&str, Option<Address>),
        workflow: Option<&str>,
        lease: Duration,
        by: &Caller,
    ) -> Result<Option<Done>, Error> {
        if !self.is_on_board(run, workflow).await? {
            return Ok(None);
        }
        match self.ask(run, Action::Claim { job, lease_ms: lease.as_millis() as u64 }.by(by)).await {
            Err(error) if matches!(error.code, Code::NotPending | Code::NotResumable) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Claims the first job on the board that is free.
    pub async fn claim(&self, workflow: Option<&str>, lease: Duration, by: &Caller) -> Result<Option<Done>, Error> {
        let mut cursor = None;
        loop {
            let runs = self.page_of(OFFERS, cursor).await?;
            for Queued { run, .. } in &runs {
                if let Some(done) = self.claim_in((run, None), workflow, lease, by).await? {
                    return Ok(Some(done));
                }
            }
            let Some(last) = runs.last() else { return Ok(None) };
            cursor = Some(last.clone());
        }
    }

    /// The claim as it stood when it, or a heartbeat under it, was done. The prompt comes from the journal, since an
    /// earlier worker may have changed its file.
    pub async fn claimed(&self, done: &Done) -> Result<Claimed, Error> {
        let job = done.step.clone();
        let pick = move |event: &Event| prompt_of(&job, event).map(str::to_owned);
        let (summary, prompt) = self.summary_at(&done.run, done.seq, pick).await?;
        let (Some((opened, Wait::Job(attempt @ Attempt { lease: Some(lease), .. }))), Some(prompt)) =
            (summary.waits.get(&done.step), prompt)
        else {
            return Err(Error::new(Code::StoreDamaged, format!("the journal of `{}` lacks the claim", done.run)));
        };
        let (run, job) = (done.run.clone(), done.step.clone());
        let place = (Queued { rank: summary.origin.time.0, run: run.clone() }, *opened);
        let claim = format!("{run}{SEPARATOR}{}", lease.seq);
        let offer = Offer { run, workflow: summary.workflow.clone(), job, attempt: attempt.clone(), place };
        Ok(Claimed { claim, offer, until: lease.until, prompt })
    }

    /// Starts the lease afresh. The details are kept for the job's next attempt.
    pub async fn heartbeat(&self, claim: &str, details: Option<Value>, by: &Caller) -> Result<Done, Error> {
        let (run, lease) = read_claim(claim)?;
        details.iter().try_for_each(check_limits).map_err(|why| Error::new(Code::InvalidInput, why))?;
        if details.as_ref().is_some_and(|details| details.to_string().len() > MAX_DETAILS) {
            return Err(Error::new(Code::TooLarge, format!("`details` is longer than {MAX_DETAILS} bytes as JSON")));
        }
        self.ask(run, Action::Heartbeat { lease, details }.by(by)).await
    }

    /// Closes the claim's attempt, which is then judged.
    pub async fn deliver(&self, claim: &str, delivery: Delivery, by: &Caller) -> Result<Done, Error> {
        let (run, lease) = read_claim(claim)?;
        if delivery.output.iter().chain(&delivery.problem).any(|text| text.len() as u64 > MAX_OUTPUT) {
            return Err(Error::new(Code::TooLarge, format!("a job's output has {} MiB at most", MAX_OUTPUT >> 20)));
        }
        self.ask(run, Action::Deliver { lease, delivery }.by(by)).await
    }
}
