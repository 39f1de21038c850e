//! Prints sprag's speed and memory beside their targets. Every result is checked, and a wrong one is an error.

mod client;
mod cluster;
mod latency;
mod mock;
mod peers;
mod process;
mod python;
mod scale;
mod search;
mod server;

use std::process::ExitCode;
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Benchmark = fn() -> Result<Vec<Figure>>;

/// Those that measure a child's peak memory come first, since that starts from the peak of this process.
const BENCHMARKS: [(&str, Benchmark); 24] = [
    ("peers_start", peers::start),
    ("peers_loop", peers::unstored),
    ("peers_synced", peers::synced),
    ("peers_fan_out", peers::fan_out),
    ("peers_runs", peers::many_runs),
    ("peers_agent", peers::agent),
    ("peers_resume", peers::resume),
    ("peers_kills", peers::kills),
    ("scale_steps", scale::steps),
    ("scale_value", scale::value),
    ("scale_rows", scale::rows),
    ("scale_thread", scale::thread),
    ("scale_store", scale::store),
    ("stages", scale::stages),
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
    let wanted = Vec::from_iter(std::env::args().skip(1));
    if wanted.iter().any(|part| BENCHMARKS.iter().all(|(name, _)| !name.contains(part))) {
        eprintln!("the benchmarks are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    for (name, benchmark) in BENCHMARKS.into_iter().filter(|(name, _)| is_wanted(name)) {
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
        Some(Target::Under(most)) if *value <= most => format!("at most {most}"),
        Some(Target::Over(least)) if *value >= least => format!("at least {least}"),
        Some(Target::Under(bound) | Target::Over(bound)) => format!("MISSES {bound}"),
    };
    println!("{name:<13} {what:<44} {:>8} {unit:<3} {verdict}", figure(*value));
}

fn time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{} s", figure(seconds)),
        1e-3.. => format!("{} ms", figure(seconds * 1e3)),
        _ => format!("{} µs", figure(seconds * 1e6)),
    }
}

/// With three significant digits, or as a whole number.
fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

fn size(bytes: f64) -> String {
    format!("{} MB", figure(bytes / 1e6))
}
