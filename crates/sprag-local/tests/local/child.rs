//! Embeds in a process of its own, for the tests that set variables or need two processes.

use std::env;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use sprag_local::{Error, Kind, Purpose, Source};
use tokio::task::JoinSet;

use crate::support::{REFERENCE, read};

/// Makes eight calls at once. A byte on its input drops them.
#[tokio::test]
#[ignore = "other tests run it"]
async fn embed() {
    let source = Source { name: env::var("MODEL").unwrap(), revision: env::var("REVISION").ok() };
    sprag_local::watch_downloads(|it| println!("\ndownload {} {} {:?} {}", it.file, it.done, it.total, it.is_over));
    let mut calls = JoinSet::new();
    for source in vec![source; 8] {
        calls.spawn(
            async move { sprag_local::embed(&source, read(&REFERENCE["texts"]), Purpose::Document, true).await },
        );
    }
    let (asked, is_asked) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| std::io::stdin().read_exact(&mut [0]).map(|()| asked.send(())));
    tokio::select! {
        outcomes = calls.join_all() => {
            let describe = |outcome| match outcome {
                Ok(sprag_local::Counted { values, .. }) => json!({"values": values}),
                Err(Error { kind, message, .. }) => json!({"kind": format!("{kind:?}"), "message": message}),
            };
            let outcomes: Vec<Value> = outcomes.into_iter().map(describe).collect();
            assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
            println!("\noutcome {}", outcomes[0]);
        }
        Ok(()) = is_asked => std::future::pending().await,
    }
}

pub fn command(model: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["child::embed", "--exact", "--ignored", "--nocapture"]).env("MODEL", model).env_remove("REVISION");
    command.stdin(Stdio::null());
    command
}

pub struct Ran {
    pub outcome: Result<Vec<Vec<f32>>, Error>,
    pub downloads: Vec<String>,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && !stderr.contains("panicked"), "{}\n{stdout}{stderr}", output.status);
    let lines = |start: &'static str| stdout.lines().filter_map(move |line| line.strip_prefix(start));
    let outcome: Value = serde_json::from_str(lines("outcome ").next().unwrap()).unwrap();
    let kinds = [Kind::Unavailable, Kind::Unusable, Kind::TooLong];
    let outcome = match kinds.into_iter().find(|kind| outcome["kind"] == format!("{kind:?}")) {
        Some(kind) => Err(Error { kind, message: read(&outcome["message"]), hint: None }),
        None => Ok(read(&outcome["values"])),
    };
    Ran { outcome, downloads: lines("download ").map(str::to_owned).collect() }
}
