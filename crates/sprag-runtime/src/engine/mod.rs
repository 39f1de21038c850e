//! The engine: one store, one registry, and all that can be asked of their runs.

mod create;
mod inspect;
mod jobs;
mod owner;
mod post;
mod requests;
mod rerun;
mod resume;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sprag_core::plan::Workflow;
use sprag_core::{Code, Error};

pub use create::NewRun;
pub(crate) use create::check_run_limits;
pub use inspect::Listed;
pub(crate) use inspect::{status_of, sums_of};
pub(crate) use owner::Owned;
pub(crate) use rerun::history;

use crate::Registry;
use crate::drive::Sender;
use crate::journal::Writer;
use crate::store::Store;

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    registry: Arc<Registry>,
    writer: Writer,
    driven: Mutex<Driven>,
}

/// The runs that this engine drives.
#[derive(Default)]
struct Driven {
    runs: HashMap<String, (Sender, Option<Arc<Workflow>>)>,
    /// Alive while a task carries letters from the inbox to them.
    carrier: std::sync::Weak<()>,
}

impl Engine {
    pub fn new(store: Arc<dyn Store>, registry: Arc<Registry>) -> Result<Self, Error> {
        let writer = Writer::spawn(store.clone())?;
        Ok(Self(Arc::new(Shared { store, registry, writer, driven: Mutex::default() })))
    }

    pub fn registry(&self) -> &Arc<Registry> {
        &self.0.registry
    }

    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub(crate) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<dyn Store>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.0.store.clone();
        blocking(move || work(&store)).await
    }

    fn driven(&self) -> MutexGuard<'_, Driven> {
        self.0.driven.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let lost = |error| Err(Error::new(Code::Internal, format!("work on the store did not finish: {error}")));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(lost)
}

/// Who this process acts for, as the journal records it.
pub fn user() -> String {
    let id = nix::unistd::getuid();
    match nix::unistd::User::from_uid(id) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => format!("uid {id}"),
    }
}

/// `length` random letters and digits, without those that are easily misread.
fn random(length: usize) -> Result<String, Error> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| Error::new(Code::Internal, format!("no random numbers: {error}")))?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
