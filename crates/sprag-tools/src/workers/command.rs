//! A worker that is any command. Its exit code says how it went.

use sprag_runtime::jobs::{Assignment, Launched};
use sprag_runtime::{Context, Failure};

use super::entry::Entry;
use super::worker::{Closed, Heard, Input, Worker, not_launched};

/// `EX_TEMPFAIL`, and what a shell gives for a program that it cannot run or find.
const NOT_LAUNCHED: [i32; 3] = [75, 126, 127];

pub async fn launch(context: &Context, entry: &Entry, assignment: &Assignment) -> Result<Launched, Failure> {
    let arguments = vec![assignment.prompt_path.clone()];
    let mut worker = match Worker::start(context, (entry, assignment), arguments, Input::Nothing).await? {
        Ok(worker) => worker,
        Err(reason) => return not_launched(reason),
    };
    let ended = loop {
        match worker.hear().await {
            Ok(Heard::Line(_)) => {}
            Ok(Heard::End(end)) => break Ok(end),
            Err(failure) => break Err(failure),
        }
    };
    let Closed { code, words: reason } = worker.close(ended).await?;
    Ok(match code {
        Some(0) => Launched::Finished,
        Some(code) if NOT_LAUNCHED.contains(&code) => Launched::NotLaunched { reason },
        _ => Launched::Failed { reason },
    })
}
