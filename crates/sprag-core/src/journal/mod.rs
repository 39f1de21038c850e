//! What a run records, and the views that are folded from it.

mod event;
mod history;
mod job;
mod report;
mod summary;
mod wait;
mod writes;

pub use event::{Body, ChildRequest, Creation, Ending, Event, Opening, Rerun, Source, StopReason};
pub(crate) use history::Fingerprint;
pub use history::History;
pub use job::{Attempt, Permitted, Remark, RemarkKind, Round, WORKER_OPS};
pub use report::{Pending, Report, Status};
pub(crate) use summary::owner_died;
pub use summary::{Intent, Summary};
pub use wait::{Decision, Wait};
pub use writes::Writes;
