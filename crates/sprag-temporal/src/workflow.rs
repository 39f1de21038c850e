//! The workflow that stands for a run, and its one activity.
//!
//! Open workflows are replayed by later releases, so the names here and the order of commands must stay as they are.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprag_runtime::cluster::{Lane, Next, Worker};
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::workflows::select;
use temporalio_sdk::{
    ActivityOptions, CancellableFuture, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

/// After so many turns it continues as new, which keeps its history short.
const TURNS: u32 = 50;
const FIRST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A parked run may be ended by a process that is no worker, and nothing says so.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);
/// A turn that takes longer is offered again, and finds the run busy.
const LONGEST_TURN: Duration = Duration::from_secs(30 * 24 * 3600);
/// A turn that nobody of its lane has taken goes back to all workers, who may know of another lane.
const LONGEST_OFFER: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub run: String,
    pub lane: Lane,
    /// For how long a worker may be silent.
    pub patience_ms: u64,
}

pub fn queue_of(task_queue: &str, lane: &Lane) -> String {
    match lane {
        Lane::Any => task_queue.to_owned(),
        Lane::Batches => format!("{task_queue}/batches"),
        Lane::Host(host) => format!("{task_queue}@{host}"),
    }
}

pub struct Turns(pub Arc<dyn Worker>);

#[activities]
impl Turns {
    #[activity(name = "sprag.advance")]
    pub async fn advance(self: Arc<Self>, context: ActivityContext, task: Task) -> Result<Next, ActivityError> {
        let mut turn = self.0.advance(task.run, task.lane);
        loop {
            tokio::select! {
                next = &mut turn => return Ok(next),
                // Temporal has given the turn up. The run goes on, since only the store says who owns it.
                () = context.cancelled() => return Ok(Next::Busy),
                () = tokio::time::sleep(Duration::from_millis(task.patience_ms / 6)) => context.record_heartbeat(()).await?,
            }
        }
    }
}

#[workflow]
#[derive(Default)]
pub struct Run {
    is_woken: bool,
}

#[workflow_methods]
impl Run {
    #[run(name = "sprag.run")]
    pub async fn run(context: &mut WorkflowContext<Self>, mut task: Task) -> WorkflowResult<()> {
        let mut rest = FIRST_REST;
        for _ in 0..TURNS {
            // A turn sees all that was committed before it began.
            context.state_mut(|state| state.is_woken = false);
            let options = turn_options(context.task_queue(), &task);
            let next = context.execute_activity(Turns::advance, task.clone(), options).await;
            let sleep = match next {
                Ok(Next::Ended) => return Ok(()),
                Ok(Next::Moved(lane)) => {
                    task.lane = lane;
                    continue;
                }
                Ok(Next::Parked { wakes_in_ms }) => {
                    rest = FIRST_REST;
                    wakes_in_ms.map_or(LONGEST_SLEEP, Duration::from_millis).min(LONGEST_SLEEP)
                }
                Ok(Next::Busy) | Err(_) => {
                    task.lane = if next.is_ok() { task.lane } else { Lane::Any };
                    let longer = (rest * 2).min(LONGEST_REST);
                    std::mem::replace(&mut rest, longer)
                }
            };
            if !sleep.is_zero() && !context.state(|state| state.is_woken) {
                let mut timer = std::pin::pin!(context.timer(sleep));
                select! {
                    _ = timer => {}
                    woken = context.wait_condition(|state: &Self| state.is_woken) => {
                        woken?;
                        timer.cancel();
                    }
                }
            }
            if context.continue_as_new_suggested() {
                break;
            }
        }
        context.continue_as_new(task, ContinueAsNewOptions::default())?;
        Ok(())
    }

    #[signal(name = "wake")]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.is_woken = true;
    }
}

fn turn_options(task_queue: &str, task: &Task) -> ActivityOptions {
    let retries = RetryPolicy::builder().initial_interval(FIRST_REST).maximum_interval(Duration::from_secs(1));
    ActivityOptions::with_start_to_close_timeout(LONGEST_TURN)
        .task_queue(queue_of(task_queue, &task.lane))
        .maybe_schedule_to_start_timeout((task.lane != Lane::Any).then_some(LONGEST_OFFER))
        .heartbeat_timeout(Duration::from_millis(task.patience_ms))
        .retry_policy(retries.build())
        // Otherwise it would go to whoever handled the workflow's task, with or without room.
        .do_not_eagerly_execute(true)
        .build()
}
