//! Requests to a run, and how its owner judges them.
//!
//! A process that cannot own the run leaves its request as a record. The owner deletes that in the commit that holds
//! its effect, and leaves a record of the reason if it refuses.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprag_core::journal::{Body, Decision, Remark, Summary, Wait};
use sprag_core::value::check_limits;
use sprag_core::{Address, Code, Error, Time, Value, suggest};

use crate::journal::{Log, from_record, to_record};
use crate::store::{RecordChange, Store};

const INBOX: &str = "inbox/";
/// How long a live owner may take to look at its inbox.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// What a person says to a wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Decision(Decision),
    /// An answer, to be read as the type that the question declares.
    Text(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Without `step`, the one wait that fits. A wait that opened after the event `seen` is another than was meant.
    Decide {
        step: Option<Address>,
        seen: u64,
        verdict: Verdict,
        by: String,
    },
    /// `values` is empty or holds one, which may be null.
    Send {
        channel: Arc<str>,
        values: Vec<Value>,
        close: bool,
    },
    /// Without `job`, the one that the remark fits.
    Report {
        job: Option<Address>,
        remark: Remark,
    },
    Cancel {
        step: Address,
        by: String,
    },
    Pause {
        grace_ms: u64,
    },
}

/// A request that waits in the store.
#[derive(Debug)]
pub(crate) struct Letter {
    pub key: String,
    pub request: Request,
}

impl Letter {
    /// The key of a new letter. Keys sort by the time of sending.
    pub fn key(run: &str, salt: &str) -> String {
        format!("{INBOX}{run}/{:020}-{salt}", jiff::Timestamp::now().as_nanosecond())
    }

    /// Whether its sender has stopped waiting for it.
    pub fn is_overdue(&self, now: Time) -> bool {
        let nanos = self.key.rsplit('/').next().and_then(|name| name.split('-').next()?.parse::<i64>().ok());
        nanos.is_some_and(|nanos| now.since(Time(nanos / 1_000_000)) >= PATIENCE)
    }

    /// The letters to one run, or with `None` to all, each with its run and oldest first.
    pub fn read(store: &dyn Store, run: Option<&str>) -> Result<Vec<(String, Self)>, Error> {
        let prefix = run.map_or(INBOX.to_owned(), |run| format!("{INBOX}{run}/"));
        let read = |record: crate::store::Record| {
            let request = from_record(&record.value, || format!("the request `{}`", record.key))?;
            let run = record.key[INBOX.len()..].rsplit_once('/').map_or("", |(run, _)| run).to_owned();
            Ok((run, Self { key: record.key, request }))
        };
        store.records(&prefix)?.into_iter().map(read).collect()
    }
}

pub(crate) fn refusal_key(letter: &str) -> String {
    format!("refusal/{letter}")
}

/// Takes a letter out of the inbox, in the commit of the events so far.
pub(crate) fn answer_letter(log: &mut Log, key: String, refusal: Option<&Error>) -> Result<(), Error> {
    if let Some(error) = refusal {
        log.change(RecordChange { key: refusal_key(&key), expect: None, value: Some(to_record(error)?) });
    }
    log.change(RecordChange { key, expect: None, value: None });
    log.hurry();
    Ok(())
}

impl Verdict {
    pub(crate) fn fits(&self, wait: &Wait) -> bool {
        match self {
            Self::Decision(decision) => wait.takes(decision),
            Self::Text(_) => matches!(wait, Wait::Question { .. }),
        }
    }

    fn decision(&self, wait: &Wait) -> Result<Decision, Error> {
        let decision = match (self, wait.answer_type()) {
            (Self::Decision(decision), _) => decision.clone(),
            (Self::Text(text), None) => Decision::Answered { value: text.as_str().into() },
            (Self::Text(text), Some(ty)) => {
                let refuse = |why| Error::new(Code::InvalidInput, format!("the answer does not fit: {why}"));
                Decision::Answered { value: ty.read_text(text).map_err(refuse)? }
            }
        };
        wait.accept(decision).map_err(|error| match error.code {
            Code::NotPending => error.hint(settled_by(wait)),
            _ => error,
        })
    }
}

fn settled_by(wait: &Wait) -> &'static str {
    match wait {
        Wait::Question { .. } => "use `answer`",
        Wait::Approval { .. } | Wait::Replay { .. } => "use `approve` or `deny`",
        Wait::Uncertain { .. } => "use `resolve`",
        Wait::Limit { .. } => "raise it with `resume --limit`",
        Wait::Message { .. } => "use `send`",
        Wait::Job(_) => "write its output, and then use `step`",
        Wait::Block { .. } => "use `release`",
        Wait::Timer { .. } | Wait::Thread { .. } => "it ends by itself, and `resume` then goes on",
    }
}

/// The wait that a verdict ends, and the decision to record. Without an owner at work, a cut write counts as a wait.
pub(crate) fn judge(
    summary: &Summary,
    (step, seen): (Option<&Address>, u64),
    verdict: &Verdict,
    is_driven: bool,
    now: Time,
) -> Result<(Address, Decision), Error> {
    let is_meant = |id: &Address, wait: &Wait| step.is_none_or(|step| step == id || *step == wait.id(id));
    let open = summary.waits.iter().filter(|(id, (opened, wait))| *opened <= seen && is_meant(id, wait));
    let cut = summary.intents.iter().filter(|_| !is_driven);
    let cut = cut.filter_map(|(id, intent)| Some((id, intent.cut()?))).filter(|(id, wait)| is_meant(id, wait));
    let mut waits: Vec<(&Address, Wait)> = open.map(|(id, (_, wait))| (id, wait.clone())).chain(cut).collect();
    if waits.len() > 1 {
        waits.retain(|(_, wait)| verdict.fits(wait));
    }
    match waits.as_slice() {
        [(id, wait)] if let Some(until) = wait.until().filter(|until| verdict.fits(wait) && *until <= now) => {
            let error = Error::new(Code::NotPending, format!("the time to decide ran out at {until}"));
            Err(error.at(id).hint("`resume` goes on from there"))
        }
        [(id, wait)] => Ok((Address::clone(id), verdict.decision(wait).map_err(|error| error.at(id))?)),
        [] if summary.status.is_final() => Err(has_ended(summary)),
        [] => {
            let what = step.map_or("nothing waits for that".into(), |step| format!("`{step}` is not waiting"));
            let open = suggest::list(summary.waits.keys().take(10).map(Address::as_str));
            let hint = (!summary.waits.is_empty()).then(|| format!("the run waits at {open}"));
            Err(Error::new(Code::NotPending, format!("{what}: it was decided already, or has not been asked"))
                .maybe_hint(hint))
        }
        several => {
            let names = suggest::list(several.iter().take(10).map(|(id, _)| id.as_str()));
            let error = Error::new(Code::InvalidRequest, format!("{} entries wait for that", several.len()));
            Err(error.hint(format!("name one: {names}")))
        }
    }
}

/// The event for a message, if the run can take it.
pub(crate) fn message(summary: &Summary, channel: Arc<str>, value: Option<Value>, close: bool) -> Result<Body, Error> {
    if summary.status.is_final() {
        return Err(has_ended(summary));
    }
    if summary.closed_channels.contains(&channel) {
        return Err(Error::new(Code::InvalidRequest, format!("the channel `{channel}` is closed")));
    }
    value.iter().try_for_each(check_limits).map_err(|why| Error::new(Code::InvalidInput, why))?;
    Ok(Body::MessageReceived { channel, value, close })
}

pub(crate) fn has_ended(summary: &Summary) -> Error {
    Error::new(Code::RunEnded, format!("the run has ended as `{}`, and that is final", summary.status))
}
