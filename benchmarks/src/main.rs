//! Prints sprag's speed and memory beside their targets. Every result is checked, and a wrong one is an error.

mod latency;
mod mock;
mod process;

use std::process::ExitCode;
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Benchmark = fn() -> Result<Vec<Figure>>;

const BENCHMARKS: [(&str, Benchmark); 6] = [
    ("one_step", process::one_step),
    ("fan_out", process::fan_out),
    ("stages", process::stages),
    ("turns", process::turns),
    ("crossing", latency::crossing),
    ("barge_in", latency::barge_in),
];

struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
    /// It should be below this.
    target: Option<f64>,
}

impl Figure {
    fn new(what: impl Into<String>, value: f64, unit: &'static str, target: impl Into<Option<f64>>) -> Self {
        Self { what: what.into(), value, unit, target: target.into() }
    }
}

fn workflow(name: &str) -> String {
    format!("{}/workflows/{name}.yaml", env!("CARGO_MANIFEST_DIR"))
}

/// In microseconds, the sample that `share` of all are no larger than.
fn quantile(samples: &mut [Duration], share: f64) -> f64 {
    samples.sort_unstable();
    samples[((samples.len() as f64 * share).ceil() as usize).max(1) - 1].as_secs_f64() * 1e6
}

fn main() -> ExitCode {
    let wanted = std::env::args().nth(1);
    let mut chosen =
        BENCHMARKS.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|part| name.contains(part))).peekable();
    if chosen.peek().is_none() {
        eprintln!("the benchmarks are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    for (name, benchmark) in chosen {
        match benchmark() {
            Ok(figures) => figures.iter().for_each(|figure| print(name, figure)),
            Err(error) => {
                eprintln!("{name}: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn print(name: &str, Figure { what, value, unit, target }: &Figure) {
    let verdict =
        target.map_or(String::new(), |most| format!("{} {most}", if *value < most { "under" } else { "MISSES" }));
    println!("{name:<9} {what:<44} {value:>8.2} {unit:<3} {verdict}");
}
