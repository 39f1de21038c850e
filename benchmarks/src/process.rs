//! The benchmarks that run the `sprag` binary, from process start to exit, with its store on disk.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use wait4::Wait4;

use crate::{Figure, Result, quantile, workflow};

struct Sample {
    wall: Duration,
    cpu: Duration,
    megabytes: f64,
}

/// Beside the build, since the folder for temporary files may be in memory.
pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?)
}

fn spawn(folder: &Path, args: &[&str]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("sprag"));
    command.args(args).args(["--json", "--store", "store"]).current_dir(folder);
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?)
}

/// The size of the store in bytes.
fn stored(folder: &Path) -> Result<u64> {
    std::fs::read_dir(folder.join("store"))?.map(|file| Ok(file?.metadata()?.len())).sum()
}

/// Runs a command that must give the output `result`.
fn measure(folder: &Path, args: &[&str], result: u64) -> Result<Sample> {
    let (began, mut report) = (Instant::now(), String::new());
    let mut child = spawn(folder, args)?;
    child.stdout.take().ok_or("no stdout")?.read_to_string(&mut report)?;
    let (usage, wall) = (child.wait4()?.rusage, began.elapsed());
    if serde_json::from_str::<serde_json::Value>(&report)?["outputs"]["result"] != result {
        return Err(format!("the result should be {result}: {report:.2000}").into());
    }
    Ok(Sample { wall, cpu: usage.utime + usage.stime, megabytes: usage.maxrss as f64 / 1e6 })
}

pub fn one_step() -> Result<Vec<Figure>> {
    let (flow, shared) = (workflow("one_step"), scratch()?);
    let (mut fresh, mut used, mut megabytes) = (Vec::new(), Vec::new(), 0.0_f64);
    for _ in 0..100 {
        fresh.push(measure(scratch()?.path(), &["run", &flow], 42)?.wall);
        let sample = measure(shared.path(), &["run", &flow], 42)?;
        used.push(sample.wall);
        megabytes = megabytes.max(sample.megabytes);
    }
    Ok(vec![
        Figure::new("median, in a store that exists", quantile(&mut used, 0.5) / 1e3, "ms", 20.0),
        Figure::new("median, making the store too", quantile(&mut fresh, 0.5) / 1e3, "ms", 20.0),
        Figure::new("peak memory", megabytes, "MB", None),
    ])
}

pub fn fan_out() -> Result<Vec<Figure>> {
    let figure = |count: u64| {
        let (mut samples, items) = (Vec::new(), serde_json::to_string(&(0..count).collect::<Vec<u64>>())?);
        for _ in 0..5 {
            let folder = scratch()?;
            std::fs::write(folder.path().join("items.json"), &items)?;
            let args = ["run", &workflow("fan_out"), "-i", "items=@items.json"];
            samples.push(measure(folder.path(), &args, count * (count - 1))?.wall);
        }
        Ok(Figure::new(format!("an item of {count}, median"), quantile(&mut samples, 0.5) / count as f64, "µs", 20.0))
    };
    [10_000, 100_000, 1_000_000].into_iter().map(figure).collect()
}

pub fn stages() -> Result<Vec<Figure>> {
    const COUNT: u64 = 1_000_000;
    let (flow, input, sum) = (workflow("stages"), format!("count={COUNT}"), COUNT * (COUNT + 2));
    let args = ["run", &flow, "-i", &input, "--id", "r"];
    let first = scratch()?;
    let (whole, size) = (measure(first.path(), &args, sum)?, stored(first.path())?);

    let folder = scratch()?;
    let mut child = spawn(folder.path(), &args)?;
    while child.try_wait()?.is_none() && !stored(folder.path()).is_ok_and(|so_far| so_far > size / 10 * 8) {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    if child.wait()?.success() {
        return Err("the run ended before it could be killed".into());
    }
    let resumed = measure(folder.path(), &["resume", "r"], sum)?;
    Ok(vec![
        Figure::new("1000000 items, peak memory", whole.megabytes, "MB", 100.0),
        Figure::new("the same, killed late and resumed", resumed.megabytes, "MB", 100.0),
        Figure::new("their journal", size as f64 / 1e6, "MB", None),
        Figure::new("an item through all three stages", whole.wall.as_secs_f64() * 1e6 / COUNT as f64, "µs", None),
    ])
}

pub fn turns() -> Result<Vec<Figure>> {
    const TURNS: u64 = 200;
    let (url, input) = (crate::mock::serve(TURNS)?, format!("turns={TURNS}"));
    let (mut cpu, mut wall, mut size) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..9 {
        let folder = scratch()?;
        let text = std::fs::read_to_string(workflow("turns"))?.replace("${MOCK_URL}", &url);
        std::fs::write(folder.path().join("turns.yaml"), text)?;
        let sample = measure(folder.path(), &["run", "turns.yaml", "-i", &input], TURNS)?;
        cpu.push(sample.cpu);
        wall.push(sample.wall);
        let database = rusqlite::Connection::open(folder.path().join("store/journal.db"))?;
        let sql = "SELECT (SELECT total(length(data)) FROM chunks) + (SELECT total(length(data)) FROM blobs)";
        size = database.query_row(sql, [], |row| row.get::<_, f64>(0))?.max(size);
    }
    Ok(vec![
        Figure::new("CPU a turn of 200, median", quantile(&mut cpu, 0.5) / 1e3 / TURNS as f64, "ms", 1.0),
        Figure::new("time a turn, median", quantile(&mut wall, 0.5) / 1e3 / TURNS as f64, "ms", None),
        Figure::new("their journal", size / 1e6, "MB", 0.7),
    ])
}
