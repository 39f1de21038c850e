//! Keeps reruns of one run that are driven at the same time from each making the same write.
//!
//! A rerun reads its family's history once. Each intent of a `once` write is committed with the next version of a
//! record that the family shares, so the commit is refused if another member has started a write since that reading.

use sprag_core::{Code, Error};

use crate::store::{RecordChange, Store};

pub(crate) struct Turn {
    key: String,
    version: u64,
}

impl Turn {
    pub fn key(seed: &str) -> String {
        format!("family/{seed}/writes")
    }

    pub fn read(store: &dyn Store, seed: &str) -> Result<Self, Error> {
        let key = Self::key(seed);
        Ok(Self { version: store.record(&key)?.map_or(0, |record| record.version), key })
    }

    /// The change that goes with an intent.
    pub(super) fn claim(&mut self) -> RecordChange {
        self.version += 1;
        RecordChange { key: self.key.clone(), expect: Some(self.version - 1), value: Some(b"null".into()) }
    }

    /// Why the commit was refused, if it was for this record.
    pub(super) fn refusal(&self, key: &str) -> Option<Error> {
        let message = "another rerun of the same run has started a write meanwhile, so this one did not start its own";
        (key == self.key).then(|| {
            Error::new(Code::RunBusy, message).hint("`resume` goes on, and asks before it repeats any such write")
        })
    }
}
