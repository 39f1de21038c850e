//! The workloads, through the public library. As for the peers, opening the store and checking the workflow are not timed.

use std::io::Write;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sprag::{Context, Effect, Engine, OpResult, Run, Status, Workflow};

use crate::meter::{Meter, live_bytes};
use crate::{Result, expect};

const DATABASE: &str = "store/journal.db";

#[derive(Deserialize, schemars::JsonSchema)]
struct Lookup {
    key: u64,
}

#[derive(Deserialize)]
struct Outputs<T> {
    result: T,
}

async fn increment(_: Context, x: u64) -> OpResult<u64> {
    Ok(x + 1)
}

/// 1 KiB, different for each key.
async fn lookup(_: Context, Lookup { key }: Lookup) -> OpResult<String> {
    Ok((0..16_u64).map(|part| blake3::hash(&(key << 4 | part).to_le_bytes()).to_string()).collect())
}

async fn write(_: Context, x: u64) -> OpResult<u64> {
    std::fs::File::options().append(true).create(true).open("effects")?.write_all(format!("{x}\n").as_bytes())?;
    Ok(x + 1)
}

struct Case<'a> {
    engine: Engine,
    workflow: Workflow,
    mode: &'a str,
}

/// `kind` names the folder of the workflow: one whose steps are registered ops, or one that needs no Rust.
pub async fn measure(kind: &str, workload: &str, mode: &str, n: u64) -> Result<Value> {
    let mut builder = Engine::builder();
    if kind == "ops" {
        builder = builder.op("increment", Effect::Read, increment).op("write", Effect::Once, write);
        builder = builder.op("lookup", Effect::Read, lookup).describe("Return the record stored under a key.");
    }
    let engine = if mode == "none" { builder.in_memory()? } else { builder.open("store").await? };
    let file = if workload == "fill" { "start" } else { workload };
    let workflow = Workflow::load(format!("{}/workflows/{kind}/{file}.yaml", env!("CARGO_MANIFEST_DIR")))?;
    engine.check(&workflow)?;
    let case = Case { engine, workflow, mode };
    // An op's item makes four events, and a `set`'s three.
    let items = n.div_ceil(if kind == "ops" { 4 } else { 3 });
    if workload == "resume" && std::fs::File::create_new("parked").is_ok() {
        expect(case.start(items).id("r").await?.await?.status, Status::Waiting)?;
        let events: i64 =
            rusqlite::Connection::open(DATABASE)?.query_row("SELECT last_seq FROM runs", [], |it| it.get(0))?;
        expect(events.cast_unsigned() >= n, true)?;
        return Meter::start()?.stop();
    }
    let meter = Meter::start()?;
    match workload {
        "chain" => expect(case.run(n).await?, n)?,
        "start" => expect(case.run(n).await?, n + 1)?,
        "fanout" => expect(case.run(n).await?, n * (n + 1) / 2)?,
        "many_runs" => expect(try_join_all((0..n).map(|x| case.run::<u64>(x))).await?, (10..n + 10).collect())?,
        "fill" => {
            let case = &case;
            let runs = stream::iter(0..n).map(|x| async move { expect(case.run(x).await?, x + 1) });
            runs.buffer_unordered(256).try_collect().await?
        }
        "agent" => expect(case.run(n).await?, format!("done after {n}"))?,
        "effects" => expect(case.outlast_kills(n).await?, n)?,
        "resume" => {
            let run = case.engine.resume("r").await?;
            run.answer("more", 1).await?;
            expect(result(&run).await?, items * (items + 1) / 2 + 1)?;
        }
        other => return Err(format!("there is no workload `{other}`").into()),
    }
    let mut found = meter.stop()?;
    if mode != "none" {
        found["journal"] = live_bytes(DATABASE)?.into();
    }
    Ok(found)
}

async fn result<T: DeserializeOwned>(run: &Run) -> Result<T> {
    Ok(run.outputs::<Outputs<T>>().await?.result)
}

impl Case<'_> {
    fn start(&self, n: u64) -> sprag::Start {
        self.engine.start(&self.workflow, json!({"n": n})).durability(self.mode)
    }

    async fn run<T: DeserializeOwned>(&self, n: u64) -> Result<T> {
        result(&self.start(n).await?).await
    }

    /// Starts or resumes the run that the trials kill. An uncertain write is settled as an operator would, by looking.
    async fn outlast_kills(&self, n: u64) -> Result<u64> {
        let run = self.start(n).id("crash").await?;
        for cut in (&run).await?.pending {
            writeln!(std::fs::File::options().append(true).create(true).open("announced")?, "{}", cut.id)?;
            let x: u64 = cut.id.trim_start_matches("count[").trim_end_matches("]/step").parse()?;
            match std::fs::read_to_string("effects")?.lines().any(|line| line == x.to_string()) {
                true => run.resolve_completed(&cut.id, x + 1).await?,
                false => run.resolve_absent(&cut.id).await?,
            }
        }
        result(&run).await
    }
}
