//! The job board.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sprag_core::journal::{Attempt, Delivery, Overview};
use sprag_core::redact::redact;
use sprag_core::{Address, Error, Time, Value, parse_duration};
use sprag_runtime::store::Queued;
use sprag_runtime::{Claimed, Offer};

use super::{Client, bad_cursor, check_length, page_size};
use crate::invalid;

const LEASE: Duration = Duration::from_secs(300);
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(86_400);
const MAX_WORKER: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Browse {
    /// Only the jobs of this workflow.
    pub workflow: Option<String>,
    /// How many at most. The default is 50.
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Claim {
    /// Only a job of this workflow.
    pub workflow: Option<String>,
    /// Only a job of this run.
    pub run: Option<String>,
    /// With `run`, only this job.
    pub id: Option<Address>,
    /// The worker's name, for the journal.
    pub worker: Option<String>,
    /// How long the claim lasts without a heartbeat, from `100ms` to `1d`. The default is `5m`.
    pub lease: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Heartbeat {
    /// How far the work has come. If this attempt fails, the next one is told.
    pub details: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Complete {
    /// The result, in place of writing the file at `output_path`.
    pub output: Option<String>,
    /// Why the job cannot be done, in place of writing the file at `problem_path`. It blocks the job.
    pub problem: Option<String>,
    /// Respond when the output has been judged, and the run has ended or parked.
    #[serde(default)]
    pub wait: bool,
}

/// An attempt at a job. It can be claimed unless it is `handed_out`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Job {
    pub run: String,
    pub workflow: String,
    pub id: Address,
    #[serde(flatten)]
    pub attempt: Attempt,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Jobs {
    /// Those of the oldest run first.
    pub jobs: Vec<Job>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// All of it is null if no job was free.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Grant {
    /// The id for heartbeats and for completing.
    pub claim: Option<String>,
    /// When the lease runs out.
    pub until: Option<Time>,
    /// What to do: the text of the file at `prompt_path`.
    pub prompt: Option<String>,
    pub job: Option<Job>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Renewal {
    pub claim: String,
    /// When the lease now runs out.
    pub until: Time,
}

impl From<Offer> for Job {
    fn from(Offer { run, workflow, job, attempt, .. }: Offer) -> Self {
        Self { run, workflow, id: job, attempt }
    }
}

fn read_cursor(cursor: &str) -> Option<(Queued, u64)> {
    let mut parts = cursor.splitn(3, '~');
    let (rank, opened) = (parts.next()?.parse().into_iter().next()?, parts.next()?.parse().into_iter().next()?);
    Some((Queued { rank, run: parts.next()?.to_owned() }, opened))
}

pub(crate) async fn list(client: Client, _: String, Browse { workflow, limit, cursor }: Browse) -> Result<Jobs, Error> {
    let (size, after) = (page_size(limit)?, cursor.map(|it| read_cursor(&it).ok_or_else(bad_cursor)).transpose()?);
    let mut offers = client.engine().board(workflow.as_deref(), after, size + 1).await?;
    let last = offers.get(size).map(|_| &offers[size - 1].place);
    let next = last.map(|(Queued { rank, run }, opened)| format!("{rank}~{opened}~{run}"));
    offers.truncate(size);
    offers.iter_mut().for_each(|offer| offer.attempt.details = offer.attempt.details.as_ref().map(redact));
    Ok(Jobs { jobs: offers.into_iter().map(Job::from).collect(), next })
}

pub(crate) async fn claim(client: Client, _: String, claim: Claim) -> Result<Grant, Error> {
    let Claim { workflow, run, id, worker, lease } = claim;
    check_length("worker", worker.as_deref(), MAX_WORKER)?;
    let lease = lease.as_deref().map_or(Ok(LEASE), parse_duration).map_err(invalid)?;
    if !LEASES.contains(&lease) {
        return Err(invalid("`lease` is from 100ms to 1d"));
    }
    if id.is_some() && run.is_none() {
        return Err(invalid("`id` needs the `run` that it is in"));
    }
    let done = client.once(|client| async move {
        let (engine, mut by, _turn) = (client.engine(), client.caller(), client.desk.claiming.lock().await);
        by.name = worker.map_or(by.name.clone(), |worker| format!("{worker}, for {}", by.name));
        match run {
            Some(run) => engine.claim_in((&run, id), workflow.as_deref(), lease, &by).await,
            None => engine.claim(workflow.as_deref(), lease, &by).await,
        }
    });
    let Some(done) = done.await? else { return Ok(Grant { claim: None, until: None, prompt: None, job: None }) };
    let Claimed { claim, offer, until, prompt } = client.engine().claimed(&done).await?;
    Ok(Grant { claim: Some(claim), until: Some(until), prompt: Some(prompt), job: Some(offer.into()) })
}

pub(crate) async fn heartbeat(client: Client, claim: String, beat: Heartbeat) -> Result<Renewal, Error> {
    let done = client.once_on_run(|it| async move { it.engine().heartbeat(&claim, beat.details, &it.caller()).await });
    let Claimed { claim, until, .. } = client.engine().claimed(&done.await?).await?;
    Ok(Renewal { claim, until })
}

pub(crate) async fn complete(client: Client, claim: String, complete: Complete) -> Result<Overview, Error> {
    let delivery = Delivery { output: complete.output.map(Into::into), problem: complete.problem.map(Into::into) };
    let write = client.once_on_run(|it| async move { it.engine().deliver(&claim, delivery, &it.caller()).await });
    client.report_after(complete.wait, write).await
}
