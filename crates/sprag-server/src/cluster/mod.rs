//! A server's two jobs in a cluster: to take the turns that the scheduler offers, and to tell it of wake-ups.

mod relay;
mod turn;

use std::sync::Arc;

use sprag_runtime::BoxFuture;
use sprag_runtime::cluster::{Lane, Next, Scheduler, Worker};

use crate::Server;
use crate::life::Phase;

struct Turns(Arc<Server>);

impl Worker for Turns {
    fn advance(&self, run: String, lane: Lane) -> BoxFuture<Next> {
        let server = self.0.clone();
        // On a task of its own, so that a run keeps its seat when the scheduler has given up on the turn.
        let turn = tokio::spawn(async move {
            turn::take(&server, &run, &lane).await.unwrap_or_else(|error| {
                server.life.problem(&format!("run {run}"), &error);
                Next::Busy
            })
        });
        Box::pin(async { turn.await.unwrap_or(Next::Busy) })
    }
}

impl Server {
    /// From now on it tells `scheduler` of the runs that can go on. Returns what takes their turns.
    pub fn join(self: &Arc<Self>, scheduler: Arc<dyn Scheduler>) -> Arc<dyn Worker> {
        tokio::spawn(relay::wake_queued(self.clone(), scheduler.clone()));
        tokio::spawn(relay::wake_overdue(self.clone(), scheduler));
        Arc::new(Turns(self.clone()))
    }

    /// How many runs it can drive at once.
    pub fn seats(&self) -> usize {
        self.desks().map(|desk| desk.capacity.running).sum()
    }

    pub async fn draining(&self) {
        self.life.reaches(Phase::Draining).await;
    }
}
