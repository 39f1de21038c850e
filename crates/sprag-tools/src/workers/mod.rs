//! The processes of jobs: the workers that sprag launches, and validators.

mod claude;
mod codex;
mod command;
mod entry;
mod harness;
mod permission;
mod validate;
mod worker;

use sprag_core::catalog::Signature;
use sprag_core::journal::WORKER_OPS;
use sprag_core::{Code, Error, Value};
use sprag_runtime::jobs::{self, Assignment, Launched};
use sprag_runtime::{BoxFuture, Context, Failure, Op, Registry, Remains};

use entry::{Entry, Harness};

pub fn register(registry: &mut Registry) {
    registry.add_section(entry::SECTION);
    registry.add_local(Launch { is_harness: false });
    registry.add_local(Launch { is_harness: true });
    registry.add_local(validate::Validate);
}

/// One launch of a worker. Only a harness says what it consumed, so only that is held back by limits on models.
struct Launch {
    is_harness: bool,
}

impl Op for Launch {
    fn signature(&self) -> Signature {
        Signature { calls_model: self.is_harness, ..jobs::part(WORKER_OPS[usize::from(self.is_harness)]) }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move { Ok(jobs::encode(&launch(&context, jobs::decode(&args)?).await?)?) })
    }

    fn clean_up(&self, remains: Remains) -> BoxFuture<Result<(), Error>> {
        Box::pin(crate::process::clean_up(remains))
    }
}

async fn launch(context: &Context, assignment: Assignment) -> Result<Launched, Failure> {
    let mut entry = Entry::read(context.resources(), &assignment.worker).map_err(Failure::Fault)?;
    context.reach(&assignment.prompt_path)?;
    let paths = [&assignment.output_path, &assignment.problem_path, &assignment.prompt_path].map(String::clone);
    let ready = context.blocking(move || {
        let [output, problem, prompt] = paths;
        jobs::set_aside(&output).and_then(|()| jobs::set_aside(&problem)).and_then(|()| std::fs::read_to_string(prompt))
    });
    let prompt = ready.await?.map_err(|error| unusable(&assignment.folder, &error))?;
    match entry.harness {
        None => command::launch(context, &entry, &assignment).await,
        Some(Harness::Codex) => codex::launch(context, &entry, &assignment, prompt).await,
        Some(Harness::Claude) => {
            entry.env.insert(claude::NO_BACKGROUND.0, claude::NO_BACKGROUND.1);
            claude::launch(context, &entry, &assignment, prompt).await
        }
    }
}

fn unusable(folder: &str, error: &std::io::Error) -> Failure {
    Failure::Fault(Error::new(Code::FileFailed, format!("cannot use the attempt's folder `{folder}`: {error}")))
}
