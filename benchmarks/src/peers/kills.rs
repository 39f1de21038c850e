//! Kills a workflow of writes at random moments, resumes it to its end, and counts the writes that were repeated.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use super::system::{PATIENCE, System, Workload};
use crate::Result;
use crate::process::{self, confine, scratch};

const WRITES: Workload = Workload { name: "effects", n: 20 };
pub const TRIALS: usize = 20;
const KILLS_A_TRIAL: usize = 3;

#[derive(Default)]
pub struct Count {
    /// Those that came before the last write.
    pub kills: usize,
    pub repeated: usize,
    pub missing: usize,
    /// The writes that the system itself called uncertain.
    pub announced: usize,
}

fn lines(folder: &Path, name: &str) -> Result<Vec<String>> {
    match std::fs::read_to_string(folder.join(name)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        text => Ok(text?.lines().map(String::from).collect()),
    }
}

fn is_done(folder: &Path) -> Result<bool> {
    Ok(lines(folder, "effects")?.contains(&(WRITES.n - 1).to_string()))
}

/// Returns when there are so many writes, or the process has ended.
fn await_writes(child: &mut Child, folder: &Path, count: usize) -> Result<()> {
    let began = Instant::now();
    while lines(folder, "effects")?.len() < count && child.try_wait()?.is_none() {
        if began.elapsed() > PATIENCE {
            child.kill()?;
            return Err("the workflow made no progress".into());
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// The time from the first write to the last, when nothing is killed.
fn undisturbed(system: System) -> Result<Duration> {
    let folder = scratch()?;
    let mut child = confine(&mut system.command(WRITES)?, folder.path())?.spawn()?;
    await_writes(&mut child, folder.path(), 1)?;
    let began = Instant::now();
    await_writes(&mut child, folder.path(), WRITES.n as usize)?;
    let taken = began.elapsed();
    child.wait()?;
    Ok(taken)
}

pub fn trials(system: System) -> Result<Count> {
    let window = undisturbed(system)?.min(undisturbed(system)?) / 2;
    let (mut random, mut count) = (fastrand::Rng::with_seed(1), Count::default());
    for _ in 0..TRIALS {
        let (scratch, mut command) = (scratch()?, system.command(WRITES)?);
        let folder = scratch.path();
        for _ in 0..KILLS_A_TRIAL {
            if is_done(folder)? {
                break;
            }
            let before = lines(folder, "effects")?.len();
            let mut child = confine(&mut command, folder)?.spawn()?;
            await_writes(&mut child, folder, before + 1)?;
            std::thread::sleep(window.mul_f64(random.f64()));
            child.kill()?;
            child.wait()?;
            count.kills += usize::from(!is_done(folder)?);
        }
        process::run(&mut command, folder, PATIENCE)?.ok_or("the last resume did not end")?.check(0)?;
        let effects = lines(folder, "effects")?;
        let distinct = BTreeSet::from_iter(&effects).len();
        count.repeated += effects.len() - distinct;
        count.missing += WRITES.n as usize - distinct;
        count.announced += BTreeSet::from_iter(lines(folder, "announced")?).len();
    }
    Ok(count)
}
