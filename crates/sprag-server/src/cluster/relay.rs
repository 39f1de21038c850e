//! Carries wake-ups from the store to the scheduler.
//!
//! A wake-up is a place in a queue, so it commits with its cause, and goes only when a worker has taken the run. Until
//! then the store reminds one server of it from time to time. A server that dies with a reminder only delays it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use sprag_core::{Error, Time};
use sprag_runtime::cluster::Scheduler;
use sprag_runtime::now;
use sprag_runtime::queues::{DUE, WAKES, of_tenant};
use sprag_runtime::store::{Store, Topic};

use crate::Server;

const PAGE: usize = 64;
const AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_secs(1);
/// How many milliseconds the scheduler's own timers and retries get before it is reminded of a run.
const LATENESS: i64 = 5000;

pub(super) async fn wake_queued(server: Arc<Server>, scheduler: Arc<dyn Scheduler>) {
    let (mut relay, mut alarm) = (Relay::new(&server, scheduler), server.engine.alarm(Topic::Queue(WAKES)));
    while server.life.is_serving() {
        if relay.pass_on(|store| store.reminders(&[WAKES.to_owned()], now(), PAGE)).await < PAGE {
            alarm.wait(PAUSE).await;
        }
    }
}

/// For runs of which the scheduler knows nothing: it has lost its state, or another kind of process drove them last.
pub(super) async fn wake_overdue(server: Arc<Server>, scheduler: Arc<dyn Scheduler>) {
    let queues: Arc<[String]> = server.desks().map(|desk| of_tenant(desk.tenant.as_deref(), DUE)).collect();
    let mut relay = Relay::new(&server, scheduler);
    while server.life.is_serving() {
        let (queues, until) = (queues.clone(), Time(now().0 - LATENESS));
        relay.pass_on(move |store| store.unowned(store.reminders(&queues, until, 16 * PAGE)?)).await;
        tokio::time::sleep(PAUSE).await;
    }
}

struct Relay<'a> {
    server: &'a Server,
    scheduler: Arc<dyn Scheduler>,
    told: Option<Error>,
}

impl<'a> Relay<'a> {
    fn new(server: &'a Server, scheduler: Arc<dyn Scheduler>) -> Self {
        Self { server, scheduler, told: None }
    }

    /// Returns how many runs it found, once the scheduler has heard of them all.
    async fn pass_on(&mut self, find: impl FnOnce(&dyn Store) -> Result<Vec<String>, Error> + Send + 'static) -> usize {
        let mut runs = match self.server.engine.with_store(|store| find(&**store)).await {
            Ok(runs) => runs,
            Err(error) => {
                self.tell(error).await;
                return 0;
            }
        };
        let found = runs.len();
        while !runs.is_empty() {
            let wakes: Vec<_> = runs.iter().map(|run| self.scheduler.wake(run.clone())).collect();
            let outcomes: Vec<_> = futures_util::stream::iter(wakes).buffered(AT_ONCE).collect().await;
            runs = runs.into_iter().zip(&outcomes).filter(|(_, it)| it.is_err()).map(|(run, _)| run).collect();
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                self.tell(error).await;
            }
        }
        self.told = None;
        found
    }

    /// Tells a fault once, however long it lasts, and waits a moment.
    async fn tell(&mut self, error: Error) {
        if self.told.as_ref() != Some(&error) {
            self.server.life.problem("cannot wake runs", &error);
        }
        self.told = Some(error);
        tokio::time::sleep(PAUSE).await;
    }
}
