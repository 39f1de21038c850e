//! Workers on PostgreSQL and Temporal's development server, both of which wait for the disk.

use std::time::{Duration, Instant};

use sprag_testbed::{Postgres, Temporal, fresh_name};
use tempfile::TempDir;

use crate::client::Server;
use crate::peers::{TEMPORAL, Workload};
use crate::process::scratch;
use crate::server::{START, block_on, body, check, load};
use crate::{Figure, Result, quantile};

/// Those of `chain.yaml`.
const STEPS: u32 = 100;
const CHAINS: u64 = 9;
const SEATS: u64 = 10;

fn workers(count: u64, postgres: &Postgres, temporal: &Temporal) -> Result<(Vec<Server>, TempDir)> {
    let (folder, store, queue, address) = (scratch()?, postgres.fresh_store(), fresh_name(), temporal.address());
    let settings = format!("temporal: {{address: '{address}', task_queue: {queue}}}\ncapacity: {{running: {SEATS}}}");
    std::fs::write(folder.path().join("sprag.yaml"), settings)?;
    let workers = (0..count).map(|_| Server::on(folder.path(), &store)).collect::<Result<Vec<_>>>()?;
    // Until each polls its queues.
    block_on(load(&workers[0], "three_steps", 50, false))?;
    Ok((workers, folder))
}

pub fn steps() -> Result<Vec<Figure>> {
    let (postgres, temporal) = (Postgres::new(true), Temporal::new(true));
    let (workers, _folder) = workers(1, &postgres, &temporal)?;
    let mut ours = block_on(async {
        let (mut connection, mut times) = (workers[0].connect().await?, Vec::new());
        for n in 0..CHAINS {
            let began = Instant::now();
            check(n, &connection.ask(START, "", &body("chain", n, true)).await?)?;
            times.push(began.elapsed() / STEPS);
        }
        Ok(times)
    })?;
    drop((workers, temporal));
    let workload = Workload { name: "chain", n: STEPS.into() };
    let sample =
        |_| Ok(Duration::from_secs_f64(TEMPORAL.sample(workload, false)?.ok_or("it took too long")?.wall) / STEPS);
    let mut theirs = (0..3).map(sample).collect::<Result<Vec<_>>>()?;
    let [ours, theirs] = [&mut ours, &mut theirs].map(|times| quantile(times, 0.5) / 1e3);
    Ok(vec![
        Figure::new("a step of a run of 100", ours, "ms", None),
        Figure::new("the same as a plain Temporal activity", theirs, "ms", None),
        Figure::new("the ratio", ours / theirs, "", 0.1),
    ])
}

pub fn throughput() -> Result<Vec<Figure>> {
    let (postgres, temporal) = (Postgres::new(true), Temporal::new(true));
    let figure = |count: u64| {
        let ((workers, _folder), runs) = (workers(count, &postgres, &temporal)?, 20 * SEATS * count);
        let began = Instant::now();
        block_on(load(&workers[0], "waits", runs, false))?;
        let what = format!("runs that wait a second, on {count} × {SEATS} seats");
        Ok(Figure::new(what, runs as f64 / began.elapsed().as_secs_f64(), "/s", None))
    };
    (1..=3).map(figure).collect()
}
