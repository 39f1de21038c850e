//! Samples systems in turn on one workload, so that a busy spell of the machine is shared out, and prints how they compare.

use super::system::{PATIENCE, Sample, System, Workload};
use crate::{Result, figure, size, time};

const ROUNDS: usize = 3;
/// A peer that was so many times slower than the best is not sampled again.
const OUTRUN: f64 = 3.0;

/// A system's medians. Times and syncs are for one step, item or turn.
pub struct Row {
    pub system: System,
    /// `None` if it was given up.
    pub median: Option<Sample>,
    /// The shortest and the longest time.
    range: (f64, f64),
    count: usize,
}

pub struct Table(pub Vec<Row>);

struct Taken {
    system: System,
    /// The first sample, which counts syncs and warms the system's caches. Tracing may make it too slow.
    traced: Option<Sample>,
    timed: Vec<Sample>,
    /// A timed sample has outlasted the patience.
    is_given_up: bool,
}

impl Taken {
    fn add(&mut self, workload: Workload) -> Result<()> {
        let sample = self.system.sample(workload, false)?;
        self.is_given_up |= sample.is_none();
        self.timed.extend(sample);
        Ok(())
    }

    fn row(&self, units: f64) -> Row {
        let sorted = |of: fn(&Sample) -> Option<f64>| {
            let mut values: Vec<f64> = self.timed.iter().filter_map(of).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let middle = |of| Some(sorted(of)).and_then(|values| values.get(values.len() / 2).copied());
        let median = self.timed.first().copied().and_then(|mut median| {
            (median.wall, median.cpu) = (middle(|it| Some(it.wall))? / units, middle(|it| Some(it.cpu))? / units);
            (median.memory, median.journal) = (middle(|it| Some(it.memory))?, middle(|it| it.journal));
            median.syncs = self.traced.and_then(|it| it.syncs).map(|syncs| syncs / units);
            Some(median)
        });
        let walls = sorted(|it| Some(it.wall));
        let range = walls.first().zip(walls.last()).map_or((0.0, 0.0), |(least, most)| (least / units, most / units));
        Row { system: self.system, median, range, count: walls.len() }
    }
}

impl Table {
    /// The first system is the one that the others are compared with. Those that are no peers take little time, and are
    /// sampled again after each peer.
    pub fn measure(title: &str, (workload, units): (Workload, u64), systems: &[System]) -> Result<Self> {
        let begin = |&system: &System| {
            Ok(Taken { system, traced: system.sample(workload, true)?, timed: Vec::new(), is_given_up: false })
        };
        let all: Vec<Taken> = systems.iter().map(begin).collect::<Result<_>>()?;
        let (mut peers, mut ours): (Vec<_>, Vec<_>) = all.into_iter().partition(|taken| taken.system.is_peer());
        for _ in 0..ROUNDS {
            let best = peers.iter().filter_map(|peer| Some(peer.timed.first()?.wall)).fold(f64::INFINITY, f64::min);
            let is_outrun = |peer: &Taken| peer.timed.first().is_some_and(|first| first.wall > OUTRUN * best);
            for peer in peers.iter_mut().filter(|peer| !peer.is_given_up && !is_outrun(peer)) {
                ours.iter_mut().try_for_each(|it| it.add(workload))?;
                peer.add(workload)?;
            }
            ours.iter_mut().try_for_each(|it| it.add(workload))?;
        }
        if let Some(slow) = ours.iter().find(|it| it.is_given_up) {
            return Err(format!("{} took more than {PATIENCE:?}", slow.system.name).into());
        }
        let table = Self(ours.iter().chain(&peers).map(|taken| taken.row(units as f64)).collect());
        table.print(title, units as f64)?;
        Ok(table)
    }

    pub fn of(&self, system: System) -> Result<Sample> {
        let row = self.0.iter().find(|row| row.system == system);
        Ok(row.and_then(|row| row.median).ok_or(format!("{} took more than {PATIENCE:?}", system.name))?)
    }

    /// The least that any peer needs of something.
    pub fn best(&self, of: fn(&Sample) -> Option<f64>) -> Result<f64> {
        let peers = self.0.iter().filter(|row| row.system.is_peer());
        Ok(peers.filter_map(|row| of(row.median.as_ref()?)).min_by(f64::total_cmp).ok_or("no peer has a figure")?)
    }

    fn print(&self, title: &str, units: f64) -> Result<()> {
        let first = self.of(self.0[0].system)?;
        println!("\n| {title} | time | range (samples) | ratio | CPU | syncs | memory | journal |");
        println!("|---|--:|--:|--:|--:|--:|--:|--:|");
        for Row { system, median, range: (least, most), count } in &self.0 {
            let Some(Sample { wall, cpu, memory, journal, syncs, .. }) = *median else {
                println!("| {} | over {} | | | | | | |", system.name, time(PATIENCE.as_secs_f64() / units));
                continue;
            };
            let cells = [
                time(wall),
                format!("{} to {} ({count})", time(*least), time(*most)),
                figure(wall / first.wall),
                time(cpu),
                syncs.map_or_else(String::new, figure),
                size(memory),
                journal.map_or_else(String::new, size),
            ];
            println!("| {} | {} |", system.name, cells.join(" | "));
        }
        println!();
        Ok(())
    }
}
