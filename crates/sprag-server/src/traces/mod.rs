//! Exports runs as OpenTelemetry traces, over OTLP/HTTP.
//!
//! A span is sent by the process that committed the event which ends it, so none is sent twice, however often its run
//! changes hands. The journal's writer only notes what it has committed. One thread reads that back and folds it into
//! spans, and another sends them.

mod attributes;
mod fold;
mod ids;
mod outbox;
mod proto;
mod reader;
mod sender;
mod settings;

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use sprag_core::{Code, Error};
use sprag_runtime::store::Store;
use sprag_runtime::{Engine, Registry};

pub use ids::traceparent;
use outbox::Outbox;
use reader::{Notices, Reader};
use settings::Settings;

use crate::locked;

/// How long a process waits at its end for the collector to take a request, and for it to take them all.
const LAST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The exporter of one process, for one store.
pub struct Traces {
    notices: Arc<Notices>,
    outbox: Arc<Outbox>,
    /// It is disconnected when the sender has finished.
    sending: Mutex<mpsc::Receiver<()>>,
}

fn warning(message: impl Into<String>) -> Error {
    Error::new("traces".into(), message)
}

impl Traces {
    /// Starts an exporter if the environment asks for one. `warn` is told what is not honoured and what is lost.
    pub fn start(store: &Arc<dyn Store>, registry: &Arc<Registry>, warn: fn(&Error)) -> Option<Self> {
        Self::with(Settings::from_environment(warn)?, store, registry, warn).inspect_err(warn).ok()
    }

    fn with(
        settings: Settings,
        store: &Arc<dyn Store>,
        registry: &Arc<Registry>,
        warn: fn(&Error),
    ) -> Result<Self, Error> {
        let Settings { collector, resource, sampler, has_content } = settings;
        let (notices, outbox) = (Arc::new(Notices::default()), Arc::new(Outbox::new(warn)));
        let engine = Engine::new(store.clone(), registry.clone())?;
        let reader = Reader { store: store.clone(), engine, outbox: outbox.clone(), sampler, has_content, warn };
        let (read, sent, (alive, sending)) = (notices.clone(), outbox.clone(), mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_thread)?;
        spawn(move || reader.run(&read))?;
        spawn(move || {
            runtime.block_on(sender::run(&collector, &resource, &sent));
            drop(alive);
        })?;
        Ok(Self { notices, outbox, sending: Mutex::new(sending) })
    }

    /// An engine whose commits are exported. `store` is a handle to the store that the exporter was started with.
    pub fn engine(&self, store: Arc<dyn Store>, registry: Arc<Registry>) -> Result<Engine, Error> {
        let notices = self.notices.clone();
        Engine::observed(store, registry, Some(Box::new(move |commit| notices.add(commit))))
    }

    /// How many spans of the tenant's runs the collector is not known to have.
    pub(crate) fn dropped(&self, tenant: Option<&str>) -> u64 {
        self.outbox.dropped(tenant)
    }

    /// Waits for what has been committed to be sent, while the collector takes it, and then warns of all that was not.
    pub fn finish(&self) {
        self.notices.close();
        let (began, mut taken) = (Instant::now(), self.outbox.taken());
        while locked(&self.sending).recv_timeout(LAST_WAIT) == Err(mpsc::RecvTimeoutError::Timeout)
            && began.elapsed() < LONGEST_WAIT
            && std::mem::replace(&mut taken, self.outbox.taken()) < taken
        {}
        self.outbox.abandon(self.notices.unread());
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    // Reading an event takes as much stack as making it did.
    let thread = std::thread::Builder::new().name("sprag-traces".into()).stack_size(8 << 20);
    thread.spawn(work).map(drop).map_err(no_thread)
}

fn no_thread(error: std::io::Error) -> Error {
    Error::new(Code::Internal, format!("cannot start to export traces: {error}"))
}
