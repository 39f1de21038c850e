//! What `temporal` in `sprag.yaml` changes for the commands.

#[cfg_attr(not(feature = "temporal"), path = "absent.rs")]
mod worker;

use std::time::Duration;

use sprag_core::journal::Status;
use sprag_core::plan::Workflow;
use sprag_runtime::{Engine, Role};

pub use self::worker::Membership;
use super::print;

const PATIENCE: Duration = Duration::from_secs(5);

/// A command leaves a run to the workers. It needs only the store for that, and no connection to Temporal.
pub fn role(workflow: &Workflow, engine: &Engine) -> Role {
    match (workflow.is_for_cluster, engine.lease()) {
        (true, Some(_)) => return Role::Client,
        (true, None) => {
            print::note("the store is a folder, so the run stays on this machine and does not go to Temporal")
        }
        (false, _) => {}
    }
    Role::Alone
}

pub async fn tell_if_untaken(engine: Engine, run: String) {
    tokio::time::sleep(PATIENCE).await;
    if engine.listed(&run).await.is_ok_and(|listed| listed.status == Status::Queued) {
        print::note(&format!("no worker has taken the run {run} yet; each `sprag serve` on this store is one"));
    }
}
