//! What an agent's calls leave for its later ones, such as the files that were read or a shell's folder.
//!
//! A built-in tool returns `notes` with its value, so they are in the journal and outlive the process.

use sprag_core::{Code, Error, Map, Value};
use tokio::sync::watch;

/// The agent's side. It takes in the outcomes of its calls in their order.
pub struct Notebook(watch::Sender<(usize, Map)>);

/// A call's side.
#[derive(Clone)]
pub(crate) struct Notes {
    pages: watch::Receiver<(usize, Map)>,
    /// How many outcomes must have been taken in.
    after: usize,
}

impl Notebook {
    pub fn new(notes: Map) -> Self {
        Self(watch::Sender::new((0, notes)))
    }

    /// The parcel of a call that waits for `earlier` calls which have not been taken in yet.
    pub fn parcel(&self, earlier: usize) -> crate::Parcel {
        std::sync::Arc::new(Notes { pages: self.0.subscribe(), after: self.0.borrow().0 + earlier })
    }

    /// Takes in the outcome of the next call.
    pub fn take_in(&self, notes: Option<&Map>) {
        self.0.send_modify(|(count, all)| {
            *count += 1;
            notes.into_iter().flat_map(Map::iter).for_each(|(key, note)| drop(all.insert(key.clone(), note.clone())));
        });
    }
}

impl Notes {
    pub async fn get(mut self, key: &str) -> Result<Option<Value>, Error> {
        let pages = self.pages.wait_for(|(count, _)| *count >= self.after).await;
        Ok(pages.map_err(|_| Error::new(Code::Cancelled, "its agent has stopped"))?.1.get(key).cloned())
    }
}
