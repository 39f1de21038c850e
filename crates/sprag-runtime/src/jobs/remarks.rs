//! Finds the job that a remark of the run's driver is about.

use sprag_core::journal::{Permitted, RemarkKind, Summary, Wait};
use sprag_core::{Address, Code, Error, suggest};

/// The job to record a remark at. A stop that names none is about the run.
pub(crate) fn addressee(summary: &Summary, job: Option<Address>, kind: RemarkKind) -> Result<Address, Error> {
    if summary.status.is_final() {
        return Err(crate::request::has_ended(summary));
    }
    let (fits, wanted): (fn(&Wait) -> bool, _) = match kind {
        RemarkKind::Stop if job.as_ref().is_none_or(Address::is_root) => return Ok(Address::root()),
        RemarkKind::Stop => (|wait| matches!(wait, Wait::Job(_) | Wait::Block { .. }), "an open attempt or a block"),
        RemarkKind::LaunchFailed => (|wait| matches!(wait, Wait::Job(it) if it.handed_out), "been handed out"),
        RemarkKind::Repair => {
            (|wait| matches!(wait, Wait::Block { permitted: Permitted::Repair, .. }), "a block that permits a repair")
        }
    };
    let found: Vec<&Address> = summary.waits.iter().filter(|(_, (_, wait))| fits(wait)).map(|(id, _)| id).collect();
    let names = (!found.is_empty())
        .then(|| format!("name one of {}", suggest::list(found.iter().take(10).map(|id| id.as_str()))));
    let error = match (job, found.as_slice()) {
        (Some(job), _) if found.contains(&&job) => return Ok(job),
        (None, [only]) => return Ok(Address::clone(only)),
        (Some(job), _) => Error::new(Code::NotPending, format!("`{job}` is no job that has {wanted}")),
        (None, []) => Error::new(Code::NotPending, format!("no job has {wanted}")),
        (None, several) => Error::new(Code::InvalidRequest, format!("{} jobs have {wanted}", several.len())),
    };
    Err(error.maybe_hint(names))
}
