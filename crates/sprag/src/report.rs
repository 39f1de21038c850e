//! How a run stands.

use serde::Serialize;
use sprag_core::journal::Wait;
use sprag_core::redact::redact;
use sprag_core::{Address, Code};
use sprag_runtime::Driven;

use crate::typed::to_value;
use crate::{Error, Map, Status, Value};

/// How a run stands. It serializes to what `sprag status --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The run's id.
    pub run: String,
    /// The name of its workflow.
    pub workflow: String,
    /// Whether it has ended, and if not, why it has stopped.
    pub status: Status,
    /// Only of a run that completed.
    pub outputs: Option<Value>,
    /// Why it failed, or the fault of the host that paused it.
    pub error: Option<Error>,
    /// The values of the finished top-level steps of a run that did not complete.
    pub partial: Map,
    /// What it waits for.
    pub pending: Vec<Pending>,
    /// `input_tokens`, `output_tokens`, `cost` and `writes`. What is not known is null.
    pub usage: Value,
    /// The run that does the same work, if this one is marked as its duplicate.
    pub duplicate_of: Option<String>,
    /// The run that has taken this one's place.
    pub superseded_by: Option<String>,
    /// What did not settle or could not be cleaned up when this process stopped driving the run. It is not stored.
    #[serde(skip)]
    pub warnings: Vec<Error>,
}

/// Something that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pending {
    /// The address of the step, which the methods of [`Run`](crate::Run) take to settle it.
    pub id: String,
    /// `question`, `approval`, `replay`, `job`, `block`, `uncertain`, `limit`, `timer`, `message` or `thread`.
    pub kind: String,
    /// What goes with the kind, such as a question's `prompt`, or an approval's `tool` and redacted `args`.
    #[serde(flatten)]
    pub details: Map,
}

impl Report {
    pub(crate) fn new(Driven { report, warnings, .. }: Driven) -> Result<Self, Error> {
        let pending = |entry| Ok(Pending::from_fields(to_value(entry, Code::Internal, "the wait")?));
        Ok(Self {
            pending: report.pending.iter().map(pending).collect::<Result<_, Error>>()?,
            run: report.run,
            workflow: report.workflow,
            status: report.status,
            outputs: report.outputs,
            error: report.error.map(Error::wrap),
            partial: report.partial,
            usage: report.usage.to_value(),
            duplicate_of: report.marks.duplicate_of,
            superseded_by: report.marks.superseded_by,
            warnings: warnings.into_iter().map(Error::wrap).collect(),
        })
    }
}

impl Pending {
    /// As an event has it, and so not yet redacted.
    pub(crate) fn opened(step: &Address, wait: &Wait) -> Result<Self, Error> {
        let fields = redact(&to_value(wait, Code::Internal, "the wait")?);
        Ok(Self { id: step.to_string(), ..Self::from_fields(fields) })
    }

    fn from_fields(fields: Value) -> Self {
        let mut details = fields.as_object().map_or_else(Map::new, Map::clone);
        let mut take = |key| details.remove(key).map_or_else(String::new, |text| text.to_text().into_owned());
        Self { id: take("id"), kind: take("kind"), details }
    }
}
