//! What is measured side by side, and how one sample of it is taken: in a fresh process and folder.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use sprag_testbed::Temporal;

use crate::process::{self, built, inside, scratch};
use crate::{Result, mock, python, workflow};

/// A sample that takes longer is given up.
pub const PATIENCE: Duration = Duration::from_secs(60);

const NO_TELEMETRY: [(&str, &str); 7] = [
    ("DO_NOT_TRACK", "1"),
    ("LANGCHAIN_TRACING_V2", "false"),
    ("LANGSMITH_TRACING", "false"),
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("OTEL_SDK_DISABLED", "true"),
    ("PYDANTIC_AI_NO_BANNER", "1"),
    ("PYDANTIC_AI_NO_VERSION_CHECK", "1"),
];

static MOCK: LazyLock<std::io::Result<String>> = LazyLock::new(mock::serve);

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// `sprag-sample`, with this first argument.
    Sample(&'static str),
    /// The `sprag` binary.
    Binary,
    /// `peers/peer_NAME.py`.
    Peer(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub struct System {
    pub name: &'static str,
    pub program: Program,
    pub mode: &'static str,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub n: u64,
}

/// Times are in seconds, and sizes in bytes.
#[derive(Clone, Copy, Deserialize)]
pub struct Sample {
    pub wall: f64,
    pub cpu: f64,
    pub memory: f64,
    pub journal: Option<f64>,
    pub syncs: Option<f64>,
    ended_at: f64,
}

impl System {
    pub fn is_peer(&self) -> bool {
        matches!(self.program, Program::Peer(_))
    }

    pub fn command(&self, Workload { name, n }: Workload) -> Result<Command> {
        let (mut command, case) = (built("sprag-sample")?, [name, self.mode, &n.to_string()].map(String::from));
        match self.program {
            Program::Sample(kind) => drop(command.arg(kind).args(case)),
            Program::Binary => {
                command = built("sprag")?;
                command.args(["run", &workflow(&format!("yaml/{name}")), "-i", &format!("n={n}"), "--store", "store"]);
            }
            Program::Peer(peer) => {
                command = python::command("peers", &format!("peer_{peer}.py"))?;
                command.args(case).envs(NO_TELEMETRY);
            }
        }
        let url = MOCK.as_ref().map_err(|error| format!("the mock model did not start: {error}"))?;
        command.env("MOCK_URL", url).env("MOCK_MODEL", format!("mock-{n}"));
        Ok(command)
    }

    /// `None` if it outlasts `PATIENCE`. Counting syncs takes `strace`, which spoils the times.
    pub fn sample(&self, workload: Workload, counts_syncs: bool) -> Result<Option<Sample>> {
        let (folder, mut command) = (scratch()?, self.command(workload)?);
        let server = (self.program == Program::Peer("temporal")).then(|| Temporal::new(true));
        command.envs(server.iter().map(|server| ("TEMPORAL_ADDRESS", server.address())));
        // These go on from what an earlier process has stored.
        if matches!(workload.name, "start" | "resume") && self.take(&mut command, workload, folder.path())?.is_none() {
            return Ok(None);
        }
        if !counts_syncs {
            return self.take(&mut command, workload, folder.path());
        }
        let mut strace = Command::new("strace");
        strace.args(["-f", "--seccomp-bpf", "-e", "trace=/^f(data)?sync$,/access", "-o", "trace"]);
        let Some(sample) = self.take(&mut inside(strace, &command), workload, folder.path())? else { return Ok(None) };
        let trace = std::fs::read_to_string(folder.path().join("trace"))?;
        let from = trace.find("timed-from").filter(|_| workload.name != "start").unwrap_or(0);
        let syncs = trace[from..trace.find("timed-until").unwrap_or(trace.len())].matches("sync(").count();
        Ok(Some(Sample { syncs: Some(syncs as f64), ..sample }))
    }

    fn take(&self, command: &mut Command, workload: Workload, folder: &Path) -> Result<Option<Sample>> {
        let began = UNIX_EPOCH.elapsed()?.as_secs_f64();
        let Some(ended) = process::run(command, folder, PATIENCE)? else { return Ok(None) };
        let printed = ended.stdout(0).map_err(|error| format!("{}: {error}", self.name))?;
        let (wall, cpu, memory) = (ended.wall.as_secs_f64(), ended.cpu.as_secs_f64(), ended.memory);
        if self.program == Program::Binary {
            if serde_json::from_str::<serde_json::Value>(&printed)?["result"] != workload.n + 1 {
                return Err(format!("the binary printed {printed}").into());
            }
            return Ok(Some(Sample { wall, cpu, memory, journal: None, syncs: None, ended_at: began + wall }));
        }
        let sample: Sample = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
        Ok(Some(if workload.name == "start" {
            Sample { wall: sample.ended_at - began, cpu, ..sample }
        } else {
            sample
        }))
    }
}
