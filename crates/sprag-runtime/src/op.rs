//! What an op is, and the one registry of them.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use sprag_core::catalog::{Catalog, Reach, Section, Signature};
use sprag_core::journal::Wait;
use sprag_core::machine::Question;
use sprag_core::resources::Resources;
use sprag_core::{Error, Map, Value};

use crate::stubs::Stubbed;
use crate::{Context, Stubs};

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send + 'static>>;

/// How an op ends when it has no value.
#[derive(Debug)]
pub enum Failure {
    /// It failed, and what it did is known.
    Failed(Error),
    /// It failed, and its write may have happened. For a step that is not `once`, this is a plain failure.
    Uncertain(Error),
    /// It saw `Context::cancelled` and gave up midway.
    Stopped,
    /// It saw `Context::cancelled` before it had done anything.
    NotStarted,
    /// The host lacks something, and the op has done nothing. The run pauses, and the op starts again on resuming.
    Fault(Error),
    /// It wants to start again after a wait, within the same attempt, with `memo` as its `Context::memo`. The wait is
    /// recorded with its reason, outlives the process, and is followed by the gate like any start.
    Again { after: Duration, reason: Error, memo: Value },
    /// Its work is at a provider, and it wants to ask again after a wait. As `Again`, but the run parks however short
    /// the wait is, a resume ends it, and it counts against a `timeout`.
    Pending { after: Duration, reason: Error, memo: Value },
    /// It knows what it has done so far, and needs a person's answer to go on. It starts again with `Context::memo` and
    /// `Context::answer`, also in another process. A write is not counted again.
    Ask(Box<Question>),
    /// A job waits for this, and then starts again.
    Waits(Box<Wait>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a start of an op may have left running.
#[derive(Clone, Debug)]
pub struct Remains {
    /// Its `Context::token`.
    pub token: String,
    /// What it last gave to `Context::trace` or `Context::leave`. A crash can come before a trace is recorded.
    pub trace: Option<Value>,
}

/// A piece of work that a step, a tool call or a child can run. All reach it through the gate.
///
/// The futures of a run's ops are polled on one task, so blocking work goes through `Context::blocking`.
pub trait Op: Send + Sync + 'static {
    fn signature(&self) -> Signature;

    /// Does the work. `args` fits the signature's types and holds the real values of secrets.
    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>>;

    /// Says what this host lacks for a step with these arguments, so that a run is refused before it starts. `known`
    /// holds only the arguments without templates. Here, in `identity` and in `is_local`, the op of `Reach::Server`
    /// gets `{server}`.
    fn preflight(&self, _known: &Map, _resources: &Resources) -> Result<(), Error> {
        Ok(())
    }

    /// What decides the result besides the arguments, such as the model that a name stands for. A value is reused
    /// only while this is the same. Only its digest is stored.
    fn identity(&self, _args: &Map, _resources: &Resources) -> Option<String> {
        None
    }

    /// The files, from the workspace, whose contents decide the result too.
    fn files(&self, _args: &Map) -> Vec<String> {
        Vec::new()
    }

    /// Whether it uses this host's files or processes, besides `files`, when its arguments are these. A cluster keeps
    /// the run on that host. `Registry::add_local` says so for all arguments.
    fn is_local(&self, _args: &Map, _resources: &Resources) -> bool {
        false
    }

    /// Ends what a start of this op left running: after its owner died, before anything is verified or repeated, and
    /// for what it gave to `Context::leave`, when the run ends.
    fn clean_up(&self, _remains: Remains) -> BoxFuture<Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    /// For the op of `Reach::Server`: ends what it has kept ready for a `Context::holder`, which has ended, parked or
    /// paused. Returns what would not end.
    fn let_go(&self, _holder: &str) -> BoxFuture<Vec<Error>> {
        Box::pin(async { Vec::new() })
    }
}

/// The ops and resource sections of one program.
#[derive(Clone)]
pub struct Registry {
    catalog: Catalog,
    ops: HashMap<(Reach, Arc<str>), Arc<dyn Op>, foldhash::fast::RandomState>,
    local: HashSet<(Reach, Arc<str>)>,
    /// While a workflow is tested.
    pub(crate) stubs: Option<Arc<Stubs>>,
}

/// It starts with `now`.
impl Default for Registry {
    fn default() -> Self {
        let mut registry =
            Self { catalog: Catalog::default(), ops: HashMap::default(), local: HashSet::new(), stubs: None };
        registry.add(crate::clock::Now);
        registry
    }
}

impl Registry {
    pub fn add(&mut self, op: impl Op) {
        let signature = Arc::new(op.signature());
        self.ops.insert(key(&signature), Arc::new(op));
        self.catalog.add(signature);
    }

    /// Adds an op that always uses this host's files or processes.
    pub fn add_local(&mut self, op: impl Op) {
        self.local.insert(key(&op.signature()));
        self.add(op);
    }

    pub(crate) fn is_local(&self, signature: &Signature, args: &Map, resources: &Resources) -> bool {
        let server = server_of(signature);
        let (args, op) = (server.as_ref().unwrap_or(args), self.op(signature));
        self.local.contains(&key(signature))
            || op.is_some_and(|op| op.is_local(args, resources) || !op.files(args).is_empty())
    }

    /// The same ops, for a test.
    pub(crate) fn stubbed(&self, stubs: Stubs) -> Self {
        let (mut registry, stubs) = (self.clone(), Arc::new(stubs));
        registry.ops.values_mut().for_each(|op| *op = Arc::new(Stubbed { op: op.clone(), stubs: stubs.clone() }));
        Self { stubs: Some(stubs), ..registry }
    }

    pub fn add_section(&mut self, section: Section) {
        self.catalog.sections.push(section);
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn op(&self, signature: &Signature) -> Option<&Arc<dyn Op>> {
        self.ops.get(&key(signature))
    }

    pub(crate) async fn let_go(&self, holder: &str) -> Vec<Error> {
        let Some(op) = self.ops.get(&(Reach::Server, "".into())) else { return Vec::new() };
        op.let_go(holder).await
    }

    /// The built-in op that the journal calls `name`.
    pub fn built_in(&self, name: &str) -> Option<&Arc<dyn Op>> {
        let keys = [Reach::Kind, Reach::Model, Reach::Agent].map(|reach| (reach, name.into()));
        let server = name.contains('.').then(|| (Reach::Server, "".into()));
        keys.into_iter().chain(server).find_map(|key| self.ops.get(&key))
    }
}

fn key(signature: &Signature) -> (Reach, Arc<str>) {
    (signature.reach, if signature.reach == Reach::Server { "".into() } else { signature.name.clone() })
}

/// What the op that calls MCP tools is told in place of a tool's arguments.
pub(crate) fn server_of(signature: &Signature) -> Option<Map> {
    let (server, _) = signature.name.split_once('.').filter(|_| signature.reach == Reach::Server)?;
    Some([("server", server.into())].into_iter().collect())
}
