//! What the workers of a cluster and its scheduler say to each other. A scheduler knows a run only by its id.
//!
//! The scheduler stores these values, so a later release must read them as they are.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use sprag_core::Error;

use crate::BoxFuture;

/// The workers that a run's next turn is offered to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    #[default]
    Any,
    /// Any worker too. Batches wait for their rows, so they must not use up the rows' slots.
    Batches,
    Host(String),
}

/// What a run needs after a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Ended,
    /// Another turn when it is woken, or after this time.
    Parked {
        wakes_in_ms: Option<u64>,
    },
    Moved(Lane),
    /// Another turn in a while: it has an owner, or waits for its batch, or the worker had a fault.
    Busy,
}

pub trait Worker: Send + Sync + 'static {
    /// Drives the run until it parks or ends. Dropping the future does not stop the run.
    fn advance(&self, run: String, lane: Lane) -> BoxFuture<Next>;
}

pub trait Scheduler: Send + Sync + 'static {
    /// Has the run get a turn that begins after this call. Once it returns, the scheduler will not forget.
    fn wake(&self, run: String) -> BoxFuture<Result<(), Error>>;
}

/// The keys of `temporal` in `sprag.yaml`, with their variables filled in.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// `HOST:PORT`
    pub address: String,
    pub namespace: String,
    pub task_queue: String,
    pub api_key: Option<String>,
    pub tls: Option<Tls>,
    pub shared_workspace: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<std::path::PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(std::path::PathBuf, std::path::PathBuf)>,
    pub server_name: Option<String>,
}

/// The name by which a run stays on this machine.
pub fn host() -> &'static str {
    static HOST: LazyLock<String> = LazyLock::new(|| {
        let given = std::env::var_os("SPRAG_HOST").filter(|name| !name.is_empty());
        let name = given.or_else(|| nix::unistd::gethostname().into_iter().next());
        name.map_or("localhost".into(), |name| sprag_core::value::shorten(&name.to_string_lossy(), 200))
    });
    &HOST
}
