//! What a person says to a wait, and which wait that ends.

use serde::{Deserialize, Serialize};
use sprag_core::journal::{Decision, Summary, Wait};
use sprag_core::{Address, Code, Error, Time, suggest};

use super::has_ended;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Decision(Decision),
    /// An answer, to be read as the type that the question declares.
    Text(String),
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
