//! Runs a job's validator on the copy of an output.

use sprag_core::catalog::Signature;
use sprag_core::{Code, Error, Value};
use sprag_runtime::jobs::{self, VALIDATE, Validated, Validation};
use sprag_runtime::{BoxFuture, Context, Failure, Op, Remains};

use crate::process::Process;
use crate::text::escaped;

/// How much of each end of a validator's output goes into the next prompt.
const END: usize = 8 << 10;

pub struct Validate;

impl Op for Validate {
    fn signature(&self) -> Signature {
        jobs::part(VALIDATE)
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let Validation { job, attempt, command } = jobs::decode(&args)?;
            let env = [("SPRAG_STEP", job.as_str().into()), ("SPRAG_ATTEMPT", attempt.to_string().into())];
            let args = Value::object([("command", command.into()), ("env", Value::object(env))]);
            // A validator that could not start or was killed has judged nothing, and the worker is not to blame.
            let refusal = match Process::Run.run(context, args).await {
                Ok(_) => None,
                Err(Failure::Failed(error)) => Some(reasons(&error).ok_or_else(|| failed(error))?),
                Err(Failure::Uncertain(error)) => return Err(failed(error)),
                Err(other) => return Err(other),
            };
            Ok(jobs::encode(&Validated { refusal })?)
        })
    }

    fn clean_up(&self, remains: Remains) -> BoxFuture<Result<(), Error>> {
        Box::pin(crate::process::clean_up(remains))
    }
}

/// The run pauses, so that the same copy is judged once the validator works.
fn failed(error: Error) -> Failure {
    Failure::Fault(Error { message: format!("the validator gave no verdict: {}", error.message), ..error })
}

/// What a validator said as it exited with a code other than 0.
fn reasons(error: &Error) -> Option<String> {
    let result = error.value.as_deref().filter(|_| error.code == Code::CommandFailed)?;
    let code = result.get("exit_code")?.as_i64()?;
    let said = |name| match result.get(name) {
        Some(Value::Bytes(bytes)) => escaped(bytes.data()),
        other => other.map_or(String::new(), |text| text.to_text().into_owned()),
    };
    let text = [said("stdout"), said("stderr")].map(|text| text.trim().to_owned()).join("\n");
    Some(match text.trim() {
        "" => format!("the validator exited with code {code}, and gave no reason"),
        text if text.len() <= 2 * END => text.to_owned(),
        text => {
            let (head, tail) = (text.floor_char_boundary(END), text.ceil_char_boundary(text.len() - END));
            format!("{}\n[… sprag cut {} bytes here …]\n{}", &text[..head], tail - head, &text[tail..])
        }
    })
}
