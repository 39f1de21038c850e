//! The options of starting and resuming a run, and doing so.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sprag_core::catalog::Arguments;
use sprag_core::fields::Problem;
use sprag_core::plan::{Durability, Limit, Limits};
use sprag_core::{Code, suggest};
use sprag_runtime::{BoxFuture, NewRun};

use crate::engine::{blocking, current_dir, to_the_end};
use crate::live::{Live, drive_options};
use crate::workflow::OF_OP;
use crate::{Engine, Error, Map, Run, Value, Workflow};

/// A run that is about to start. Await it for the [`Run`].
///
/// ```
/// # tokio::runtime::Runtime::new()?.block_on(async {
/// # let engine = sprag::Engine::builder().in_memory()?;
/// # let workflow = sprag::Workflow::from_text("steps: [{id: a, set: 1}]")?;
/// let run = engine.start(&workflow, ()).id("order-17").limit("writes", 3).limit("time", "5m").await?;
/// assert_eq!(run.id(), "order-17");
/// # Ok::<_, sprag::Error>(()) })?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing starts until this is awaited"]
pub struct Start {
    engine: Engine,
    workflow: Workflow,
    inputs: Result<Value, Error>,
    id: Option<String>,
    thread: Option<String>,
    durability: Option<String>,
    limits: Vec<(String, String)>,
    workspace: Option<PathBuf>,
}

impl Start {
    pub(crate) fn new(engine: Engine, workflow: Workflow, inputs: Result<Value, Error>) -> Self {
        let (id, thread, durability, limits, workspace) = Default::default();
        Self { engine, workflow, inputs, id, thread, durability, limits, workspace }
    }

    /// Names the run, which makes starting idempotent. The same id with the same workflow and inputs gives that run
    /// and drives it on. With others it is the error `id_conflict`.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Puts the run on a thread, which carries the state that has `keep: thread` from one run to the next.
    pub fn thread(self, thread: impl Into<String>) -> Self {
        Self { thread: Some(thread.into()), ..self }
    }

    /// Takes the place of the workflow's `durability`: `sync`, `async`, `exit` or `none`.
    pub fn durability(self, mode: &str) -> Self {
        Self { durability: Some(mode.to_owned()), ..self }
    }

    /// Takes the place of one of the workflow's `limits`: `writes`, `tokens`, `cost`, `time`, `concurrency` or `events`.
    pub fn limit(mut self, name: &str, value: impl Display) -> Self {
        self.limits.push((name.to_owned(), value.to_string()));
        self
    }

    /// The folder that data paths are relative to, in place of the current one.
    pub fn workspace(self, folder: impl AsRef<Path>) -> Self {
        Self { workspace: Some(folder.as_ref().to_owned()), ..self }
    }

    async fn new_run(self) -> Result<NewRun, Error> {
        let (registry, workflow) = (self.engine.runtime.registry().clone(), self.workflow.clone());
        let plan = match workflow.known_plan(&registry) {
            Some(plan) => plan,
            None => blocking(move || workflow.plan(&registry)).await?,
        };
        let inputs = match (self.workflow.op_name(), self.inputs?) {
            (Some(op), args) => Value::object([("args", op_arguments(&self.engine, op, args)?)]),
            (None, Value::Null) => Map::new().into(),
            (None, inputs) => inputs,
        };
        let mut new = NewRun::new(plan, inputs, self.workspace.map_or_else(current_dir, workspace)?);
        (new.id, new.thread, new.limits) = (self.id, self.thread, limits(&self.limits)?);
        new.durability = self.durability.as_deref().map(durability).transpose()?;
        Ok(new)
    }

    async fn begin(self) -> Result<Run, Error> {
        let (engine, is_op) = (self.engine.clone(), self.workflow.op_name().is_some());
        let new = self.new_run().await?;
        match new.id.as_deref().map(|id| Live::of(&engine, id)) {
            Some(live) => start_or_join(&live, new, is_op).await.map_err(Error::wrap),
            None => {
                let driving = engine.runtime.start(new, drive_options()).await.map_err(Error::wrap)?;
                let live = Live::of(&engine, driving.run());
                let run = Run::new(&live, is_op);
                live.adopt(driving);
                Ok(run)
            }
        }
    }
}

async fn start_or_join(live: &Arc<Live>, new: NewRun, is_op: bool) -> Result<Run, sprag_core::Error> {
    let (_turn, runtime) = (live.turn.lock().await, &live.engine.runtime);
    let run = Run::new(live, is_op);
    if live.is_driven() {
        let limits = new.limits;
        // The run exists, so this only tells whether it was started from the same.
        runtime.record(new).await?;
        if !limits.is_empty() && limits != runtime.creation(&live.id).await?.limits {
            return Err(limits_of_live_run(&live.id));
        }
    } else {
        live.last_status().await;
        live.adopt(runtime.start(new, drive_options()).await?);
    }
    Ok(run)
}

impl IntoFuture for Start {
    type Output = Result<Run, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(to_the_end(self.begin()))
    }
}

/// A run that is about to be driven on. Await it for the [`Run`].
#[derive(Debug)]
#[must_use = "nothing resumes until this is awaited"]
pub struct Resume {
    engine: Engine,
    id: String,
    limits: Vec<(String, String)>,
}

impl Resume {
    pub(crate) fn new(engine: Engine, id: String) -> Self {
        Self { engine, id, limits: Vec::new() }
    }

    /// Changes one of the limits of a run that has stopped, as a [`Blocked`](crate::Status::Blocked) one needs.
    pub fn limit(mut self, name: &str, value: impl Display) -> Self {
        self.limits.push((name.to_owned(), value.to_string()));
        self
    }
}

async fn resume_or_join(live: Arc<Live>, limits: Limits) -> Result<Run, sprag_core::Error> {
    let (_turn, runtime) = (live.turn.lock().await, &live.engine.runtime);
    let run = Run::new(&live, runtime.creation(&live.id).await?.bundle.entry == OF_OP);
    if !live.is_driven() {
        live.last_status().await;
        let mut options = drive_options();
        options.limits = limits;
        live.adopt(runtime.resume(&live.id, options).await?);
    } else if !limits.is_empty() {
        return Err(limits_of_live_run(&live.id));
    }
    Ok(run)
}

impl IntoFuture for Resume {
    type Output = Result<Run, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(to_the_end(async move {
            resume_or_join(Live::of(&self.engine, &self.id), limits(&self.limits)?).await.map_err(Error::wrap)
        }))
    }
}

fn limits_of_live_run(id: &str) -> sprag_core::Error {
    sprag_core::Error::new(
        Code::RunBusy,
        format!("the run is busy: the limits of `{id}` change only while it is stopped"),
    )
    .hint("await or pause it first")
}

fn invalid(message: String) -> Error {
    Error::of(Code::InvalidRequest, message)
}

fn limits(given: &[(String, String)]) -> Result<Limits, Error> {
    let mut limits = Limits::default();
    given.iter().try_for_each(|(name, value)| limits.set(Limit::named(name)?, value)).map_err(invalid)?;
    Ok(limits)
}

fn durability(mode: &str) -> Result<Durability, Error> {
    let known = Durability::NAMES.into_iter().find(|(name, _)| *name == mode);
    let names = || suggest::list(Durability::NAMES.map(|(name, _)| name));
    known.map(|(_, mode)| mode).ok_or_else(|| invalid(format!("unknown durability `{mode}`: there is {}", names())))
}

fn workspace(folder: PathBuf) -> Result<PathBuf, Error> {
    let unusable = |why: &dyn Display| invalid(format!("`{}` cannot be the workspace: {why}", folder.display()));
    let found = folder.canonicalize().map_err(|why| unusable(&why))?;
    if found.is_dir() { Ok(found) } else { Err(unusable(&"it is no folder")) }
}

/// Arguments that do not fit are refused, as the inputs of any other workflow are.
fn op_arguments(engine: &Engine, op: &str, args: Value) -> Result<Value, Error> {
    let signature = engine.runtime.registry().catalog().registered.get(op);
    let Some(Arguments::Typed(takes)) = signature.map(|signature| &signature.arguments) else { return Ok(args) };
    takes.conform(&args).map_err(|problems| {
        Error::of(Code::InvalidInput, format!("the inputs do not fit `{op}`: {}", Problem::summary(&problems)))
    })
}

impl fmt::Debug for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Start").field("workflow", &self.workflow).field("id", &self.id).finish_non_exhaustive()
    }
}
