//! The library, through its public surface. These helpers serve all its tests.

mod ops;
mod runs;
mod streams;
mod workflows;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use nix::sys::signal::{Signal, raise};
use serde::Serialize;
use serde_json::Value as Json;
use sprag::{Engine, Error, Event, Run, Workflow};

use crate::project::Project;

/// Runs a test's body, and fails it if it hangs.
pub fn block_on<T>(body: impl Future<Output = Result<T, Error>>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), body).await }).expect("it hangs").unwrap()
}

pub async fn start(engine: &Engine, workflow: &str) -> Result<Run, Error> {
    engine.start(&Workflow::from_text(workflow)?, ()).id("r").await
}

pub async fn outputs(engine: &Engine, workflow: &str) -> Result<Json, Error> {
    engine.start(&Workflow::from_text(workflow)?, ()).await?.outputs().await
}

/// The result of the op `name` as a whole workflow.
pub async fn result(engine: &Engine, name: &str, args: impl Serialize) -> Result<Json, Error> {
    engine.start(&Workflow::op(name)?, args).await?.outputs().await
}

/// The run's first event that is `wanted`.
pub async fn event(run: &Run, wanted: impl Fn(&Event) -> bool) -> Result<Event, Error> {
    let mut events = run.events();
    loop {
        let event = events.try_next().await?.expect("the run stopped without that event");
        if wanted(&event) {
            return Ok(event);
        }
    }
}

/// What ops have done, in order.
pub struct Trail<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Trail<T> {
    /// One for the test, and one for its op.
    pub fn pair() -> (Self, Self) {
        let entries = Arc::default();
        (Self(Arc::clone(&entries)), Self(entries))
    }

    /// Returns how many there are now.
    pub fn add(&self, entry: T) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(entry);
        entries.len()
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Trail<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Runs `first_life` in a process of its own, where it must come to `die`. That process is the test `test` again.
pub fn after_a_kill(test: &str, first_life: impl FnOnce(&Path)) -> Project {
    if let Some(folder) = std::env::var_os("FIRST_LIFE_IN") {
        first_life(Path::new(&folder));
        panic!("it was not killed");
    }
    let project = Project::new();
    let mut command = project.command(std::env::current_exe().unwrap());
    let done = project.spawn_command(command.args(["--exact", test]).env("FIRST_LIFE_IN", project.root())).wait();
    assert_eq!(done.code, None, "{done:?}");
    project
}

pub fn die() -> ! {
    raise(Signal::SIGKILL).unwrap();
    unreachable!()
}
