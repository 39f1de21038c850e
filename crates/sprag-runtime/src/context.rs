//! What a running op knows of its step, and its line to the run.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sprag_core::journal::ChildRequest;
use sprag_core::machine::{Answer, Start, idempotency_key};
use sprag_core::plan::Brief;
use sprag_core::resources::Resources;
use sprag_core::{Address, Code, Effect, Error, Usage, Value};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::Failure;
use crate::batch::Slot;
use crate::bounds::Grounds;
use crate::notes::Notes;
use crate::store::{RecordChange, Store};

/// What an agent hands to a child beside its recorded arguments. It must follow from the journal, since the agent makes
/// it anew when it starts again.
pub type Parcel = Arc<dyn Any + Send + Sync>;

/// What all the ops of a run share.
pub(crate) struct Surroundings {
    pub run: String,
    pub holder: String,
    /// Differs between runs, also between those of the same id in two stores.
    pub nonce: String,
    pub process_nonce: String,
    pub seed: String,
    pub grounds: Grounds,
    pub tenant: Option<String>,
    pub hidden_variables: Vec<String>,
    pub secrets: Vec<String>,
    pub slot: Slot,
    pub requests: mpsc::UnboundedSender<(Arc<Job>, Box<Request>)>,
    pub store: Arc<dyn Store>,
}

/// One start of one op.
pub(crate) struct Job {
    pub run: Arc<Surroundings>,
    pub start: Start,
    parcel: Option<Parcel>,
    /// That of a read, which is worked out only if the op asks.
    key: OnceLock<String>,
    stopped: AtomicBool,
    stop: Notify,
    /// The op has asked to hear of a cancel, so it is given time to wind down.
    cooperative: AtomicBool,
}

pub(crate) enum Request {
    Item(Value, oneshot::Sender<()>),
    Checkpoint(Value, oneshot::Sender<()>),
    Next(oneshot::Sender<Result<Option<Value>, Error>>),
    Keep(Vec<RecordChange>),
    Sync(oneshot::Sender<()>),
    Child(String, ChildRequest, Option<Parcel>, oneshot::Sender<Result<Value, Error>>),
    Withdraw(String),
    Throttle(String),
    Release(oneshot::Sender<()>),
    Commit(Value, Usage, oneshot::Sender<()>),
    Usage(Usage),
    Trace(Value),
    Leave(Value),
}

/// An op's view of its step.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Job>);

impl Context {
    pub fn run_id(&self) -> &str {
        &self.0.run.run
    }

    /// The run, or the batch that drives it. What is kept ready for it ends in `Op::let_go`.
    pub fn holder(&self) -> &str {
        &self.0.run.holder
    }

    pub fn address(&self) -> &Address {
        &self.0.start.step
    }

    /// The name that the op was called by, such as `server.tool`.
    pub fn name(&self) -> &str {
        &self.0.start.signature.name
    }

    /// For an agent, what it may use.
    pub fn brief(&self) -> Option<&Brief> {
        self.0.start.brief.as_deref()
    }

    /// What the agent that asked for this op handed it.
    pub fn parcel<T: Any>(&self) -> Option<&T> {
        self.0.parcel.as_ref()?.downcast_ref()
    }

    /// For a tool, the note `key` of its agent. A write sees the notes of all earlier calls.
    pub async fn note(&self, key: &str) -> Result<Option<Value>, Error> {
        let Some(notes) = self.parcel::<Notes>() else { return Ok(None) };
        notes.clone().get(key).await
    }

    /// Counts from 1. Starting again after a crash or a `Failure::Again` is the same attempt.
    pub fn attempt(&self) -> u32 {
        self.0.start.attempt
    }

    /// The step's effect, which may differ from that of the op's signature.
    pub fn effect(&self) -> Effect {
        self.0.start.effect
    }

    /// The same for every repeat of this step with these arguments, and for no other step.
    pub fn idempotency_key(&self) -> &str {
        let Job { run, start, key, .. } = &*self.0;
        start
            .key
            .as_deref()
            .unwrap_or_else(|| key.get_or_init(|| idempotency_key(&run.seed, &start.step, &start.masked_args)))
    }

    /// Names this step of this run among all on the machine. `Op::clean_up` gets it back.
    pub fn token(&self) -> String {
        token(&self.0.run.process_nonce, self.address())
    }

    /// The folder that data paths are relative to.
    pub fn workspace(&self) -> &Path {
        &self.0.run.grounds.workspace
    }

    /// The path to open for one that a step names. For a tenant's run its links are resolved, which takes a system call
    /// for each part, and it is `denied` if it leaves the workspace or enters a store.
    pub fn reach(&self, name: impl AsRef<Path>) -> Result<PathBuf, Error> {
        self.0.run.grounds.reach(name.as_ref())
    }

    /// Whose run it is, if a server has tenants.
    pub fn tenant(&self) -> Option<&str> {
        self.0.run.tenant.as_deref()
    }

    /// The folder of the run's store, which a model must not reach.
    pub fn store_folder(&self) -> Option<&Path> {
        self.0.run.store.folder()
    }

    pub fn resources(&self) -> &Resources {
        &self.0.start.resources
    }

    /// The environment variables that the workflow uses as secrets or keys. Processes must not inherit them.
    pub fn hidden_variables(&self) -> &[String] {
        &self.0.run.hidden_variables
    }

    /// The values that the gate replaces in results, items and errors. It sees only whole ones, so an op that cuts or
    /// splits text must not do so inside one.
    pub fn secrets(&self) -> &[String] {
        &self.0.run.secrets
    }

    /// Whether a step reads this op's items, and not only its value.
    pub fn is_consumed(&self) -> bool {
        self.0.start.consumed
    }

    /// What the last `Failure::Again`, `Failure::Pending`, `Failure::Ask` or `commit` of this attempt carried.
    pub fn memo(&self) -> Option<&Value> {
        self.0.start.memo.as_ref()
    }

    /// `Usage::LOST`, if a crash cut an earlier request of this step's to a model.
    pub fn lost_usage(&self) -> Option<Usage> {
        self.0.start.has_lost_usage.then_some(Usage::LOST)
    }

    /// What became of the question that came with the memo. A crash can come before it was asked.
    pub fn answer(&self) -> Option<&Answer> {
        self.0.start.answer.as_ref()
    }

    /// What this step last gave to `checkpoint` before it started again.
    pub fn last_checkpoint(&self) -> Option<&Value> {
        self.0.start.checkpoint.as_ref()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_stopped()
    }

    /// Resolves when the op should stop: a cancel, a timeout, or the end of a pause's grace. An op that has called
    /// this gets five seconds to return. Any other is dropped at once.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.cooperative.store(true, Ordering::Release);
        let job = self.0.clone();
        async move { job.until_stopped().await }
    }

    /// Adds an item to the step's stream, and returns when its consumers have room for another. An op that starts
    /// again emits from the first item after its checkpoint; those already recorded are skipped.
    pub async fn emit(&self, item: Value) -> Result<(), Failure> {
        self.ask_run(|reply| Request::Item(item, reply)).await
    }

    /// Saves where the op is, for `last_checkpoint`. For a write, it is on disk when this returns.
    pub async fn checkpoint(&self, state: Value) -> Result<(), Failure> {
        self.ask_run(|reply| Request::Checkpoint(state, reply)).await
    }

    /// The next item of the stream that the step's `from` names, or `None` at its end. A cut stream is an error.
    pub async fn next(&self) -> Result<Option<Value>, Failure> {
        Ok(self.ask_run(Request::Next).await??)
    }

    /// Calls an entry of `tools`, a registered op or a kind of op, as the child `name`.
    pub async fn call(&self, name: &str, tool: &str, args: Value) -> Result<Value, Failure> {
        self.child(name, ChildRequest::Call { tool: tool.into(), args }).await
    }

    /// Asks a person, as the child `name`. `answer_type` is declared as in a workflow.
    pub async fn ask(&self, name: &str, prompt: &str, answer_type: Value) -> Result<Value, Failure> {
        self.child(name, ChildRequest::Ask { prompt: prompt.into(), answer_type }).await
    }

    /// A durable timer, as the child `name`.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), Failure> {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        self.child(name, ChildRequest::Sleep { millis }).await.map(drop)
    }

    async fn child(&self, name: &str, request: ChildRequest) -> Result<Value, Failure> {
        self.request(name.to_owned(), request, None).await
    }

    /// Asks for any child. It is asked for at once, so children that are awaited together keep their order.
    pub fn request(
        &self,
        name: String,
        request: ChildRequest,
        parcel: Option<Parcel>,
    ) -> impl Future<Output = Result<Value, Failure>> + Send + use<> {
        let (reply, answer) = oneshot::channel();
        self.tell(Request::Child(name, request, parcel, reply));
        async move { Ok(answer.await.map_err(|_| Failure::Stopped)??) }
    }

    /// Gives up a child that was asked for. It is still to be awaited, and fails as cancelled unless it has ended.
    pub fn withdraw(&self, name: &str) {
        self.tell(Request::Withdraw(name.to_owned()));
    }

    /// Changes records in the commit of the run's next events, whatever its durability.
    pub fn keep(&self, changes: Vec<RecordChange>) {
        self.tell(Request::Keep(changes));
    }

    /// Reads the store, once it has all that the run had recorded and kept when this op started.
    pub async fn read_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Arc<dyn Store>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        self.ask_run(Request::Sync).await?;
        let store = self.0.run.store.clone();
        crate::engine::blocking(move || read(&store)).await.map_err(Failure::Fault)
    }

    /// Waits for a rate limit, which `reason` names, before a read has done anything. The wait is recorded, and counts
    /// against no timeout. If the run pauses or its budget ends meanwhile, this fails and the op starts again later.
    pub async fn throttled<T>(&self, reason: String, wait: impl Future<Output = T>) -> Result<T, Failure> {
        self.tell(Request::Throttle(reason));
        let granted = tokio::select! {
            granted = wait => granted,
            () = self.0.until_stopped() => return Err(Failure::NotStarted),
        };
        self.ask_run(Request::Release).await.map(|()| granted).map_err(|_| Failure::NotStarted)
    }

    /// Comes before a read hands work to a provider that must not get it twice. It charges `deposit` against the
    /// limits, and returns when `memo` is on disk. Until the next `Failure::Again`, no limit on models then holds the
    /// op back. If the run pauses or its budget has ended, this fails and the op starts again later.
    pub async fn commit(&self, memo: Value, deposit: Usage) -> Result<(), Failure> {
        self.ask_run(|reply| Request::Commit(memo, deposit, reply)).await.map_err(|_| Failure::NotStarted)
    }

    /// While the result is held, a row leaves its slot in its batch to another, so that their calls can be gathered.
    pub fn step_aside(&self) -> impl Send + use<> {
        self.0.run.slot.step_aside()
    }

    /// Records what a request to a model consumed, whatever becomes of the step.
    pub fn report_usage(&self, usage: Usage) {
        self.tell(Request::Usage(usage));
    }

    /// Records, without waiting for the disk, what `Op::clean_up` needs if the owner dies while this op runs.
    pub fn trace(&self, trace: Value) {
        self.tell(Request::Trace(trace));
    }

    /// Records something that goes on after the step, for `Op::clean_up` to end when the run does.
    pub fn leave(&self, trace: Value) {
        self.tell(Request::Leave(trace));
    }

    /// Runs `work` on a thread where it may block. It cannot be interrupted, so the op gets time to wind down.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        self.0.cooperative.store(true, Ordering::Release);
        tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Error::new(Code::Cancelled, "the process is shutting down"),
        })
    }

    /// Returns whether the run still listens. It does for as long as it polls the op.
    fn tell(&self, request: Request) -> bool {
        self.0.run.requests.send((self.0.clone(), Box::new(request))).is_ok()
    }

    async fn ask_run<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        self.tell(request(reply));
        answer.await.map_err(|_| Failure::Stopped)
    }
}

pub(crate) fn token(nonce: &str, step: &Address) -> String {
    sprag_core::value::digest([nonce, step.as_str()])
}

impl Job {
    pub(crate) fn new(run: Arc<Surroundings>, start: Start, parcel: Option<Parcel>) -> Self {
        Self {
            run,
            start,
            parcel,
            key: OnceLock::new(),
            stopped: false.into(),
            stop: Notify::new(),
            cooperative: false.into(),
        }
    }

    pub(crate) fn interrupt(&self) {
        self.stopped.store(true, Ordering::Release);
        self.stop.notify_waiters();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    pub(crate) fn is_cooperative(&self) -> bool {
        self.cooperative.load(Ordering::Acquire)
    }

    pub(crate) async fn until_stopped(&self) {
        let notified = self.stop.notified();
        if !self.is_stopped() {
            notified.await;
        }
    }
}
