//! One event of a run, as a watcher gets it.

use std::fmt;
use std::sync::OnceLock;
use std::time::SystemTime;

use serde::{Serialize, Serializer, ser};
use sprag_core::journal::Body;
use sprag_runtime::Seen;

use crate::{Error, Pending, Value};

/// Something that happened in a run.
///
/// It serializes and debug-prints as a line of `sprag events`, with every field, and with what looks like a credential
/// hidden. [`value`](Self::value) is exact.
///
/// ```
/// use futures_util::TryStreamExt;
///
/// # tokio::runtime::Runtime::new()?.block_on(async {
/// let workflow = sprag::Workflow::from_text("steps: [{id: greet, emit: {channel: chat, value: hello}}]")?;
/// let run = sprag::Engine::builder().in_memory()?.start(&workflow, ()).await?;
/// let events: Vec<sprag::Event> = run.events().try_collect().await?;
/// let said = events.iter().find(|event| event.kind() == "emit").and_then(|event| event.value());
/// assert_eq!(said, Some(&"hello".into()));
/// # Ok::<_, sprag::Error>(()) })?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Event {
    seen: Seen,
    pending: Option<Box<Pending>>,
    /// It takes serializing the event, so it is worked out when it is first asked for.
    kind: OnceLock<Option<Value>>,
}

impl Event {
    pub(crate) fn new(seen: Seen) -> Result<Self, Error> {
        let pending = match &seen {
            Seen::Event(event) if let Body::WaitOpened(wait) = &event.body => Some(Pending::opened(&event.step, wait)?),
            _ => None,
        };
        Ok(Self { seen, pending: pending.map(Box::new), kind: OnceLock::new() })
    }

    fn body(&self) -> Option<&Body> {
        if let Seen::Event(event) = &self.seen { Some(&event.body) } else { None }
    }

    /// Its number in the run, from 1. For `events_missed`, that of the last event that was missed.
    pub fn seq(&self) -> u64 {
        match &self.seen {
            Seen::Event(event) => event.seq,
            Seen::Missed { seq, .. } => *seq,
        }
    }

    /// When it happened, to the millisecond.
    pub fn time(&self) -> SystemTime {
        let (Seen::Event(sprag_core::journal::Event { time, .. }) | Seen::Missed { time, .. }) = &self.seen;
        SystemTime::UNIX_EPOCH + time.since(sprag_core::Time(0))
    }

    /// Its `type`, such as `item`, `emit`, `step_completed`, `wait_opened`, `stream_reset` or `events_missed`. Later
    /// releases add others.
    pub fn kind(&self) -> &str {
        let Seen::Event(event) = &self.seen else { return "events_missed" };
        match event.body {
            Body::Item { .. } => "item",
            Body::Emit { .. } => "emit",
            _ => {
                let kind = self.kind.get_or_init(|| event.to_value().ok()?.get("type").cloned());
                kind.as_ref().and_then(Value::as_str).unwrap_or("unknown")
            }
        }
    }

    /// The address of its step. An event of the run as a whole has none.
    pub fn step(&self) -> Option<&str> {
        match &self.seen {
            Seen::Event(event) if !event.step.is_root() => Some(event.step.as_str()),
            _ => None,
        }
    }

    /// The value of an `item`, an `emit` or a `step_completed`, with nothing hidden.
    pub fn value(&self) -> Option<&Value> {
        match self.body()? {
            Body::Item { value, .. } | Body::Emit { value, .. } | Body::StepCompleted { value, .. } => Some(value),
            _ => None,
        }
    }

    /// The channel of an `emit`.
    pub fn channel(&self) -> Option<&str> {
        if let Body::Emit { channel, .. } = self.body()? { Some(channel) } else { None }
    }

    /// Whether it is an `item` that the workflow's `yields` passes outward.
    pub fn is_yielded(&self) -> bool {
        matches!(self.body(), Some(Body::Item { yielded: true, .. }))
    }

    /// For `wait_opened`, what the run waits for. It may have been settled since.
    pub fn pending(&self) -> Option<&Pending> {
        self.pending.as_deref()
    }

    /// For `events_missed`, how many events it stands for.
    pub fn missed(&self) -> Option<u64> {
        if let Seen::Missed { count, .. } = self.seen { Some(count) } else { None }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.seen.to_value().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seen.to_value() {
            Ok(view) => write!(f, "Event({view})"),
            Err(error) => write!(f, "Event({}: {error})", self.seq()),
        }
    }
}
