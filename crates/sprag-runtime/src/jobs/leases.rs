//! Finds the job that a claim or a lease is about.

use sprag_core::journal::{Summary, Wait};
use sprag_core::{Address, Code, Error, Time};

use crate::queues::may_work;

/// The job that a worker gets: `wanted`, or else the one that has been on offer longest.
pub(crate) fn offered(summary: &Summary, wanted: Option<&Address>) -> Result<Address, Error> {
    let is_open = |wait: &Wait| may_work(summary) && matches!(wait, Wait::Job(attempt) if !attempt.handed_out);
    let open = summary.waits.iter().filter(|(job, (_, wait))| is_open(wait) && wanted.is_none_or(|it| it == *job));
    let (job, _) = open
        .min_by_key(|(_, (opened, _))| *opened)
        .ok_or_else(|| Error::new(Code::NotPending, "the run has no such job on offer"))?;
    Ok(job.clone())
}

/// The job that is held under the lease which the event `seq` granted, and who holds it.
pub(crate) fn leased(summary: &Summary, seq: u64, now: Time) -> Result<(Address, String), Error> {
    let found = summary.waits.iter().find_map(|(job, (_, wait))| match wait {
        Wait::Job(attempt) => Some((job, attempt.lease.as_ref().filter(|lease| lease.seq == seq)?)),
        _ => None,
    });
    let why = match found {
        _ if summary.status.is_final() => format!("the run has ended as `{}`", summary.status),
        _ if summary.is_held() => "the run was marked as a duplicate or as superseded".to_owned(),
        Some((job, lease)) if now < lease.until => return Ok((job.clone(), lease.by.clone())),
        Some((_, lease)) => format!("its lease ran out at {}", lease.until),
        None => "its attempt is closed".to_owned(),
    };
    Err(Error::new(Code::StaleClaim, format!("the claim no longer holds: {why}"))
        .hint("stop this work, and claim another job"))
}
