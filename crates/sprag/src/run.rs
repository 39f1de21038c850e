//! The handle on a run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_core::Stream;
use futures_util::stream::try_unfold;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprag_core::journal::Decision;
use sprag_core::{Address, Code};
use sprag_runtime::{BoxFuture, Caller, Verdict, Watcher};

use crate::engine::to_the_end;
use crate::live::{Hold, Interest, Live};
use crate::typed::{from_value, to_value};
use crate::{Error, Event, Report, Status, Value};

/// A handle on a run. Await it, or a reference to it, for the [`Report`] when the run ends, parks or is paused.
///
/// The run goes on by itself. While a handle is held and none is awaited, a run that waits for a person or a message
/// stays live. Awaiting or dropping lets it park, and an answer or a message then drives it on. Timers are waited out.
/// Dropping a handle cancels nothing: [`Engine::resume`](crate::Engine::resume) gives another.
///
/// ```
/// use sprag::{Engine, Status, Value, Workflow};
///
/// # tokio::runtime::Runtime::new()?.block_on(async {
/// let workflow = Workflow::from_text("{steps: [{id: who, ask: 'Who is it?'}], outputs: {who: '{{ who }}'}}")?;
/// let run = Engine::builder().in_memory()?.start(&workflow, ()).await?;
/// let report = (&run).await?;
/// assert_eq!(report.status, Status::Waiting);
/// run.answer(&report.pending[0].id, "Ada").await?;
/// assert_eq!(run.outputs::<Value>().await?.to_string(), r#"{"who":"Ada"}"#);
/// # Ok::<_, sprag::Error>(()) })?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct Run {
    hold: Hold,
    /// Its workflow is from `Workflow::op`.
    is_op: bool,
}

impl Run {
    pub(crate) fn new(live: &Arc<Live>, is_op: bool) -> Self {
        Self { hold: live.hold(Interest::Handle), is_op }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.hold.live.id
    }

    /// Awaits the run, and reads its outputs as `T`.
    ///
    /// Unless the run completed, this is an error that has the [report](Error::report): the run's own error if it has
    /// one, and otherwise `not_completed`.
    pub async fn outputs<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let report = self.await?;
        let outputs = report.outputs.as_ref().filter(|_| report.status == Status::Completed);
        let read = match if self.is_op { outputs.and_then(|outputs| outputs.get("result")) } else { outputs } {
            Some(outputs) => from_value(outputs, Code::InvalidValue, "the outputs"),
            None => Err(report.error.clone().unwrap_or_else(|| not_completed(&report))),
        };
        read.map_err(|error| error.with_report(report))
    }

    /// The run's events from its first, until it ends, parks or is paused.
    ///
    /// A slow reader never holds the run back. It reads older events from the journal, and where that does not keep
    /// them (`durability: none`) it gets one `events_missed` in their place.
    ///
    /// The stream is no handle, and does not keep the run live. But while a handle does, it stays open through a wait
    /// for a person or a message. Settle the wait when you see [`Event::pending`], or let the run park: await the
    /// handle beside the stream, or drop it.
    pub fn events(&self) -> impl Stream<Item = Result<Event, Error>> + Send + Unpin + use<> {
        let watcher = self.hold.live.driving().map(|driving| driving.watch(0));
        Box::pin(try_unfold(watcher, |watcher: Result<Watcher, _>| async move {
            let mut watcher = watcher.map_err(Error::wrap)?;
            let Some(seen) = watcher.next().await.map_err(Error::wrap)? else { return Ok(None) };
            Ok(Some((Event::new(seen)?, Ok(watcher))))
        }))
    }

    /// Answers the question `id`. An answer that does not fit its type is the error `invalid_input`, and a question
    /// that is answered already or not yet asked is `not_pending`.
    pub fn answer(&self, id: &str, value: impl Serialize) -> impl Future<Output = Result<(), Error>> + Send {
        self.decide(id, to_value(&value, Code::InvalidInput, "the answer").map(|value| Decision::Answered { value }))
    }

    /// Approves the call `id`, or answers a boolean question with true.
    pub async fn approve(&self, id: &str) -> Result<(), Error> {
        self.decide(id, Ok(Decision::Approved)).await
    }

    /// Denies the call `id`, or answers a boolean question with false. `reason` may be empty.
    pub async fn deny(&self, id: &str, reason: &str) -> Result<(), Error> {
        self.decide(id, Ok(Decision::Denied { reason: (!reason.is_empty()).then(|| reason.to_owned()) })).await
    }

    /// Settles the uncertain write `id`: it happened, and `value` is its step's value.
    pub fn resolve_completed(&self, id: &str, value: impl Serialize) -> impl Future<Output = Result<(), Error>> + Send {
        self.decide(id, to_value(&value, Code::InvalidInput, "the value").map(|value| Decision::Completed { value }))
    }

    /// Settles the uncertain write `id`: it did not happen, so it runs again.
    pub async fn resolve_absent(&self, id: &str) -> Result<(), Error> {
        self.decide(id, Ok(Decision::Absent)).await
    }

    /// Sends a message to the `receive` step that reads `channel`. It is kept until that takes it.
    pub fn send(&self, channel: &str, value: impl Serialize) -> impl Future<Output = Result<(), Error>> + Send {
        let value = to_value(&value, Code::InvalidInput, "the message");
        async move { self.post(channel, Some(value?)).await }
    }

    /// Closes `channel`, which ends the `receive` step after the messages that were sent.
    pub async fn close(&self, channel: &str) -> Result<(), Error> {
        self.post(channel, None).await
    }

    /// Stops the run's steps at once, and returns when its `finally` has run. A cancelled run is final.
    pub async fn cancel(&self) -> Result<Report, Error> {
        let live = self.hold.live.clone();
        let cancel = async move {
            let driving = live.driving()?;
            let was_driven = driving.is_live();
            let mut driven = live.engine.runtime.cancel(&live.id, &Address::root(), &Caller::user()).await?;
            if was_driven {
                driven.warnings.extend(driving.end().await?.warnings);
            } else {
                live.drive_on().await?;
            }
            Ok(driven)
        };
        Report::new(to_the_end(async { cancel.await.map_err(Error::wrap) }).await?)
    }

    /// Starts nothing new, gives running steps `grace`, and returns when the run has stopped. Only
    /// [`Engine::resume`](crate::Engine::resume), or a start with its id, drives a paused run on.
    pub async fn pause(&self, grace: Duration) -> Result<Report, Error> {
        let live = &self.hold.live;
        let driving = live.driving().map_err(Error::wrap)?;
        let driven = if driving.is_live() {
            driving.pause(grace);
            driving.end().await
        } else {
            live.engine.runtime.pause(&live.id, grace, &Caller::user()).await
        };
        Report::new(driven.map_err(Error::wrap)?)
    }

    async fn decide(&self, id: &str, decision: Result<Decision, Error>) -> Result<(), Error> {
        let (live, id, verdict) = (self.hold.live.clone(), Address::from(id), Verdict::Decision(decision?));
        to_the_end(async move {
            live.engine.runtime.decide(&live.id, Some(id), verdict, &Caller::user()).await.map_err(Error::wrap)?;
            live.drive_on().await.map_err(Error::wrap)
        })
        .await
    }

    /// Without a value, it closes the channel. A live run is the hot path of a call, so that takes no task of its own.
    async fn post(&self, channel: &str, value: Option<Value>) -> Result<(), Error> {
        let (live, channel, closes) = (self.hold.live.clone(), channel.to_owned(), value.is_none());
        let is_driven = live.is_driven();
        let post = async move {
            live.engine
                .runtime
                .send(&live.id, &channel, (value, closes), &Caller::user())
                .await
                .map_err(Error::wrap)?;
            if live.is_driven() { Ok(()) } else { live.drive_on().await.map_err(Error::wrap) }
        };
        if is_driven { post.await } else { to_the_end(post).await }
    }
}

fn not_completed(report: &Report) -> Error {
    let waits = report.pending.iter().take(10).map(|pending| format!("{} `{}`", pending.kind, pending.id));
    let waits = waits.collect::<Vec<_>>().join(", ");
    let error =
        Error::of(Code::NotCompleted, format!("the run `{}` is {}, and has no outputs", report.run, report.status));
    if waits.is_empty() { error } else { error.with_hint(format!("pending: {waits}")) }
}

impl IntoFuture for &Run {
    type Output = Result<Report, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let live = self.hold.live.clone();
        Box::pin(async move { Report::new(live.stop().await.map_err(Error::wrap)?) })
    }
}

impl IntoFuture for Run {
    type Output = Result<Report, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        (&self).into_future()
    }
}

impl Clone for Run {
    fn clone(&self) -> Self {
        Self::new(&self.hold.live, self.is_op)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id()).finish()
    }
}
