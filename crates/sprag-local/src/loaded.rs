//! The models that a process keeps in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OnceCell;

use crate::error::{Error, Result};
use crate::files::{Files, Source};
use crate::worker;

/// Of each kind. A model that is pushed out stays in memory until the calls that use it have ended.
const MAX_LOADED: usize = 2;

/// Holds a failure too, so that the calls that waited together fail together.
type Slot<M> = Arc<OnceCell<Result<Arc<M>>>>;

/// The models of one kind, the one used last at the end.
pub struct Loaded<M>(Mutex<Vec<(Source, Slot<M>)>>);

impl<M: Send + Sync + 'static> Loaded<M> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// If the call that is loading a model is dropped, another that waits for it takes over.
    pub async fn get(&self, source: &Source, load: fn(&Files) -> Result<M>) -> Result<Arc<M>> {
        let slot = self.slot(source);
        let load = || async {
            let source = source.clone();
            worker::apart(move |cancel| load(&Files::open(&source, cancel)?).map(Arc::new))?.outcome().await
        };
        let model = slot.get_or_init(load).await.clone();
        self.push_out();
        model.map_err(|error| Error { message: format!("cannot load `{}`: {}", source.name, error.message), ..error })
    }

    fn slot(&self, source: &Source) -> Slot<M> {
        let mut slots = self.slots();
        slots.retain(|(_, slot)| slot.get().map_or(Arc::strong_count(slot) > 1, Result::is_ok));
        let found = slots.iter().position(|(other, _)| other == source);
        let slot = found.map_or_else(Slot::default, |at| slots.remove(at).1);
        slots.push((source.clone(), slot.clone()));
        slot
    }

    fn push_out(&self) {
        let is_loaded = |(_, slot): &(Source, Slot<M>)| slot.get().is_some_and(Result::is_ok);
        let mut slots = self.slots();
        while slots.iter().filter(|slot| is_loaded(slot)).count() > MAX_LOADED
            && let Some(oldest) = slots.iter().position(is_loaded)
        {
            slots.remove(oldest);
        }
    }

    fn slots(&self) -> MutexGuard<'_, Vec<(Source, Slot<M>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
