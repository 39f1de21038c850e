//! Prints sprag's speed and memory beside their targets. Every result is checked, and a wrong one is an error.

mod client;
mod cluster;
mod latency;
mod mock;
mod process;
mod python;
mod search;
mod server;

use std::process::ExitCode;
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Benchmark = fn() -> Result<Vec<Figure>>;

const BENCHMARKS: [(&str, Benchmark); 14] = [
    ("one_step", process::one_step),
    ("fan_out", process::fan_out),
    ("stages", process::stages),
    ("turns", process::turns),
    ("crossing", latency::crossing),
    ("barge_in", latency::barge_in),
    ("api_runs", server::api_runs),
    ("api_parked", server::api_parked),
    ("api_kills", server::api_kills),
    ("api_slow", server::api_slow_clients),
    ("api_steps", server::api_steps),
    ("search", search::search),
    ("cluster_steps", cluster::steps),
    ("cluster_runs", cluster::throughput),
];

struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
    target: Option<Target>,
}

enum Target {
    Under(f64),
    Over(f64),
}

impl Figure {
    fn new(what: impl Into<String>, value: f64, unit: &'static str, under: impl Into<Option<f64>>) -> Self {
        Self { what: what.into(), value, unit, target: under.into().map(Target::Under) }
    }

    fn at_least(what: impl Into<String>, value: f64, unit: &'static str, least: f64) -> Self {
        Self { what: what.into(), value, unit, target: Some(Target::Over(least)) }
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
    let verdict = match *target {
        None => String::new(),
        Some(Target::Under(most)) if *value < most => format!("under {most}"),
        Some(Target::Over(least)) if *value > least => format!("over {least}"),
        Some(Target::Under(bound) | Target::Over(bound)) => format!("MISSES {bound}"),
    };
    println!("{name:<13} {what:<44} {value:>8.2} {unit:<3} {verdict}");
}
