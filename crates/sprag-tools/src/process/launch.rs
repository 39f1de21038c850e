//! Starts a process from a step's arguments, or says why it cannot start.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::io::Errno;
use sprag_core::value::shorten;
use sprag_core::{Code, Error, Value};
use sprag_runtime::{Context, Failure};
use tempfile::TempDir;
use tokio::process::Command;

use super::group::Group;
use super::pipe::Pipe;
use super::{Process, sandbox, table};
use crate::arguments::{fields, given, invalid};
use crate::text;

/// Linux's limit on one argument or variable, with its closing NUL. It holds everywhere, so workflows stay portable.
const MAX_STRING: usize = 128 << 10;

pub struct Started {
    /// How messages name the process.
    pub name: String,
    pub group: Group,
    pub stdout: Pipe,
    pub stderr: Pipe,
    /// The `TMPDIR` of a sandboxed process, which is removed with this.
    pub scratch: Option<TempDir>,
}

pub async fn start(kind: Process, context: &Context, args: &Value) -> Result<Started, Failure> {
    start_with(kind, context, args, None).await
}

/// `input` is what the process reads if `args` has no `stdin`.
pub async fn start_with(
    kind: Process,
    context: &Context,
    args: &Value,
    input: Option<Stdio>,
) -> Result<Started, Failure> {
    let argument = |name| args.get(name).unwrap_or(&Value::Null);
    let (program, arguments) = match kind {
        Process::Run => command_line(argument("command"))?,
        Process::Shell => script_line(argument("script"))?,
    };
    let name = match kind {
        Process::Run => format!("`{program}`"),
        Process::Shell => "the script".to_owned(),
    };
    let refused = |error| cannot_start(&program, &error);

    let folder = folder(context, args)?;
    let mut command = Command::new(&program);
    command.args(arguments).current_dir(&folder);
    for variable in context.hidden_variables() {
        command.env_remove(variable);
    }
    let sandboxed = given(args, "sandbox") == Some(&Value::Bool(true));
    let scratch = sandboxed.then(|| sandbox::confine(&mut command, context.workspace())).transpose()?;
    command
        .env("PWD", &folder)
        .env("SPRAG_RUN_ID", context.run_id())
        .env("SPRAG_STEP", context.address().as_str())
        .env("SPRAG_ATTEMPT", context.attempt().to_string())
        .env("SPRAG_IDEMPOTENCY_KEY", context.idempotency_key())
        .envs(variables(argument("env"))?)
        .env(format!("{}{}", table::TOKEN_PREFIX, context.token()), "1");

    let stdin = match args.get("stdin").cloned() {
        Some(value) => context.blocking(move || input_file(&value)).await?.map_err(refused)?.into(),
        None => input.unwrap_or_else(Stdio::null),
    };
    let (stdout, stdout_end) = Pipe::open().map_err(refused)?;
    let (stderr, stderr_end) = Pipe::open().map_err(refused)?;
    command.stdin(stdin).stdout(stdout_end).stderr(stderr_end);
    if context.is_cancelled() {
        return Err(Failure::NotStarted);
    }
    let group = Group::spawn(command, context).map_err(refused)?;
    Ok(Started { name, group, stdout, stderr, scratch })
}

/// The program and its arguments.
pub fn command_line(command: &Value) -> Result<(String, Vec<String>), Error> {
    let elements = command.as_list().unwrap_or(&[]).iter().enumerate();
    let mut words = elements.map(|(at, element)| passable(&format!("`command[{at}]`"), element, 0));
    match words.next().transpose()? {
        Some(program) if !program.is_empty() => Ok((program, words.collect::<Result<_, _>>()?)),
        _ => Err(invalid("`command` names no program").hint("give the program, then its arguments: `[ls, -l]`")),
    }
}

pub fn script_line(script: &Value) -> Result<(String, Vec<String>), Error> {
    let script = passable("`script`", script, 0).map_err(|error| error.hint("put it in a file, and `run` that"))?;
    Ok(("/bin/sh".into(), vec!["-c".into(), "--".into(), script]))
}

pub fn variables(env: &Value) -> Result<Vec<(String, String)>, Error> {
    let variable = |(name, value): (&str, &Value)| {
        if name.is_empty() || name.contains(['=', '\0']) {
            let error = invalid(format!("{name:?} in `env` cannot name a variable"));
            return Err(error.hint("a name is not empty, and holds no `=` or NUL"));
        }
        Ok((name.to_owned(), passable(&format!("`env.{name}`"), value, name.len() + 1)?))
    };
    fields(Some(env)).map(variable).collect()
}

/// A value as the text that a process gets, after a prefix of `taken` bytes.
fn passable(what: &str, value: &Value, taken: usize) -> Result<String, Error> {
    let text = value.to_text();
    let problem = if text.contains('\0') {
        "holds a NUL byte, which cannot be passed to a process".to_owned()
    } else if text.len() + taken >= MAX_STRING {
        format!("is {} bytes long, and a process takes less than {} KiB there", text.len(), MAX_STRING >> 10)
    } else {
        return Ok(text.into_owned());
    };
    Err(invalid(format!("{what} {problem}")).hint("pass it through `stdin`"))
}

/// Checked apart, because the system reports a missing folder just as it does a missing program.
fn folder(context: &Context, args: &Value) -> Result<PathBuf, Error> {
    let folder =
        given(args, "cwd").map_or_else(|| Ok(context.workspace().into()), |cwd| context.reach(&*cwd.to_text()))?;
    let found = folder.canonicalize().and_then(|real| if real.is_dir() { Ok(real) } else { Err(Errno::NOTDIR.into()) });
    found.map_err(|error| {
        Error::new(Code::CommandFailed, format!("cannot start a process in `{}`: {error}", folder.display()))
            .hint("`cwd` must be a folder that exists; it is relative to the workspace")
    })
}

/// A file without a name. Unlike a pipe it cannot deadlock, and cannot end early if sprag dies, which the process
/// would take for the whole input.
fn input_file(value: &Value) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("stdin", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(&text::encode(value))?;
    file.rewind()?;
    Ok(file)
}

fn cannot_start(program: &str, error: &io::Error) -> Error {
    if let Some(refusal) = sandbox::refusal(error) {
        return refusal;
    }
    let hint = Errno::from_io_error(error).and_then(|errno| match errno {
        Errno::NOENT if program.contains(' ') => Some("each element of `command` is one argument; or use `shell`"),
        Errno::NOENT if program.contains('/') => {
            Some("check the path, which starts at `cwd`, and a script's `#!` line")
        }
        Errno::NOENT => Some("install it or add its folder to PATH; a program in the workspace starts with `./`"),
        Errno::ACCESS => Some("it must be a file that may be executed: `chmod +x`"),
        Errno::NOEXEC => Some("a script needs a first line such as `#!/bin/sh`"),
        Errno::TOOBIG => Some("the arguments and variables are too long together; pass the data through `stdin`"),
        Errno::MFILE | Errno::NFILE => {
            Some("a running process takes three file descriptors: lower `concurrency`, or raise `ulimit -n`")
        }
        Errno::AGAIN | Errno::NOMEM => Some("there is no room for another process: lower `concurrency`"),
        _ => None,
    });
    // A program's name cannot hold a secret, so it may be cut.
    Error::new(Code::CommandFailed, format!("cannot start `{}`: {error}", shorten(program, 200)))
        .maybe_hint(hint.map(Into::into))
}
