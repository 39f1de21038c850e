//! Calls that go through a provider's batch API.
//!
//! `gather` puts the calls of a process together and submits them. Each has a [`Ticket`] on disk before that, with
//! which `collect` finds its reply from any later process, also if no receipt came. So no call is submitted twice.

mod client;
mod collect;
mod gather;
mod shared;

use std::time::Duration;

pub use collect::{Progress, progress};
pub use gather::{Submitted, join};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A call's place in a batch. It is in journals, so it only ever gains optional fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    /// Our name for the batch.
    tag: String,
    place: usize,
    /// How many calls the batch has at most.
    calls: usize,
    /// In milliseconds since 1970. The batch was not submitted before this.
    issued_at: i64,
    /// The provider's name for the batch, from its receipt or from a search.
    batch: Option<String>,
    has_receipt: bool,
}

impl Ticket {
    /// What the call is named in its line and in the results.
    fn id(&self) -> String {
        format!("{}-{}", self.tag, self.place)
    }

    pub fn with_receipt(self, batch: String) -> Self {
        Self { batch: Some(batch), has_receipt: true, ..self }
    }

    pub fn batch(&self) -> Option<&str> {
        self.batch.as_deref()
    }

    pub fn age(&self) -> Duration {
        let millis = Timestamp::now().as_millisecond().saturating_sub(self.issued_at);
        Duration::from_millis(millis.max(0).unsigned_abs())
    }
}
