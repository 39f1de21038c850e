//! Polls the task queues of this process's lanes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use sprag_core::{Code, Error};
use sprag_runtime::cluster::{Lane, Worker, host};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::Cluster;
use crate::client::failure;
use crate::workflow::{Run, Turns, queue_of};

const BATCHES: usize = 1000;
const WORKFLOW_TASKS: usize = 100;
/// How long a workflow's task waits for the worker that has it in memory, which may have died.
const STICKINESS: Duration = Duration::from_secs(1);

impl Cluster {
    /// Has `worker` take up to `seats` turns at once, until `stop` and the end of the turns that it has begun.
    pub fn work(
        self: Arc<Self>,
        worker: Arc<dyn Worker>,
        seats: usize,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = Result<(), Error>> {
        let ((reply, outcome), runtime) = (oneshot::channel(), Handle::current());
        // The SDK's workers cannot move between threads.
        let work = move || drop(reply.send(runtime.block_on(self.poll(worker, seats, stop))));
        let thread = std::thread::Builder::new().name("sprag-temporal".into()).spawn(work);
        async {
            let gone = |why: &dyn std::fmt::Display| {
                Error::new(Code::Internal, format!("the worker's thread has failed: {why}"))
            };
            thread.map_err(|why| gone(&why))?;
            outcome.await.map_err(|why| gone(&why))?
        }
    }

    async fn poll(&self, worker: Arc<dyn Worker>, seats: usize, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let failed = |cause: &dyn std::error::Error| failure(&self.settings, "cannot work for", cause);
        let runtime = Runtime::from_current_tokio(Default::default()).map_err(|why| failed(&why))?;
        let mut pollers = Vec::new();
        for (lane, slots) in [(Lane::Any, seats), (Lane::Batches, BATCHES), (Lane::Host(host().to_owned()), seats)] {
            let mut options = WorkerOptions::new(queue_of(&self.settings.task_queue, &lane))
                .register_activities(Turns(worker.clone()))
                .tuner(tuner(slots))
                .sticky_queue_schedule_to_start_timeout(STICKINESS)
                .max_heartbeat_throttle_interval(self.patience / 3)
                .build();
            if lane == Lane::Any {
                options.register_workflow::<Run>().map_err(|why| failed(&why))?;
            }
            pollers
                .push(temporalio_sdk::Worker::new(&runtime, self.client.clone(), options).map_err(|why| failed(&why))?);
        }
        let shutdowns: Vec<_> = pollers.iter().map(temporalio_sdk::Worker::shutdown_handle).collect();
        let mut polling = std::pin::pin!(try_join_all(pollers.iter_mut().map(temporalio_sdk::Worker::run)));
        let ended = tokio::select! {
            ended = &mut polling => ended,
            () = stop => {
                shutdowns.iter().for_each(|shut_down| shut_down());
                polling.await
            }
        };
        ended.map(drop).map_err(|why| failed(&why))
    }
}

fn tuner(turns: usize) -> TunerHolder {
    TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_TASKS))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(turns))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .build()
}
