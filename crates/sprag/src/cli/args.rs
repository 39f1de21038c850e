//! The flags of the commands. The comments on them are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use sprag_core::journal::Status;
use sprag_core::parse_duration;
use sprag_core::plan::Durability;

#[derive(Args)]
pub struct Run {
    /// The run's id, or enough of its start
    pub run: String,
}

#[derive(Args)]
pub struct New {
    /// The workflow, in YAML or JSON
    pub file: String,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Name the run. The same id with the same workflow and inputs goes on with that run
    #[arg(long, value_name = "RUN")]
    pub id: Option<String>,
    /// Carry the state that has `keep: thread` from one run of this name to the next
    #[arg(long, value_name = "NAME")]
    pub thread: Option<String>,
    #[command(flatten)]
    pub limits: LimitFlags,
    /// When events reach the disk [default: the workflow's, or sync]
    #[arg(long, value_name = "MODE", value_parser = durability())]
    pub durability: Option<Durability>,
    /// Use the model OTHER wherever the workflow names NAME
    #[arg(long, value_name = "NAME=OTHER")]
    pub model: Vec<String>,
    #[command(flatten)]
    pub each: Each,
}

#[derive(Args)]
pub struct Talk {
    /// Go on with this conversation, or start one of this name [default: a new one]
    #[arg(long, value_name = "NAME")]
    pub thread: Option<String>,
    /// Use the model OTHER wherever the workflow names NAME, which is `main` if left out
    #[arg(long, value_name = "[NAME=]OTHER")]
    pub model: Vec<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub limits: LimitFlags,
}

#[derive(Args)]
pub struct Code {
    /// The first message. If stdin is piped, all of it is added, and there is no further message
    pub task: Option<String>,
    /// Print the agent's workflow, to adapt it and use it with `chat`
    #[arg(long, conflicts_with_all = ["task", "thread", "model", "pairs", "input", "limit"])]
    pub print: bool,
    #[command(flatten)]
    pub talk: Talk,
}

#[derive(Args)]
pub struct Inputs {
    /// An input, read as its declared type. `@path` reads a file, and `@@` is a plain `@`
    #[arg(short = 'i', value_name = "NAME=VALUE")]
    pub pairs: Vec<String>,
    /// Inputs from a JSON or YAML file, or `-` for stdin. `-i` overrides them
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
}

#[derive(Args)]
pub struct LimitFlags {
    /// Set a limit of the run: writes, tokens, cost, time, concurrency or events
    #[arg(long, value_name = "NAME=N")]
    pub limit: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Batches")]
pub struct Each {
    /// Run once for each row of a CSV, TSV, JSON, JSON Lines or xlsx file
    #[arg(long, value_name = "ROWS")]
    pub each: Option<PathBuf>,
    /// Write the rows' results here: a table if it ends in .csv or .tsv, else JSON lines [default: stdout]
    #[arg(long, value_name = "FILE", requires = "each")]
    pub out: Option<PathBuf>,
    /// How many rows run at once, up to 10000 [default: 8]
    #[arg(long, value_name = "N", requires = "each", value_parser = value_parser!(u64).range(1..=10_000))]
    pub concurrency: Option<u64>,
    /// The sheet of a workbook to read
    #[arg(long, value_name = "NAME", requires = "each")]
    pub sheet: Option<String>,
    /// What separates columns, such as `;` or `tab` [default: found from the file]
    #[arg(long, value_name = "CHAR", requires = "each", value_parser = delimiter)]
    pub delimiter: Option<char>,
    /// The decimal mark, `.` or `,` [default: found from the file]
    #[arg(long, value_name = "CHAR", requires = "each")]
    pub decimal: Option<char>,
    /// The text encoding, such as windows-1252 [default: found from the file]
    #[arg(long, value_name = "NAME", requires = "each")]
    pub encoding: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Drive {
    /// Print events on stdout as they happen, one JSON object a line, and the report last
    #[arg(long)]
    pub events: bool,
    /// Leave the run waiting at a sleep or a retry's delay, instead of staying for it
    #[arg(long)]
    pub no_wait: bool,
    /// How long running steps may take to finish after Ctrl-C or SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    pub grace: Duration,
}

#[derive(Args)]
pub struct Rerun {
    #[command(flatten)]
    pub run: Run,
    /// Use this workflow [default: the run's own file, as it is now]
    #[arg(long, value_name = "FILE")]
    pub workflow: Option<String>,
    /// Reuse nothing from this step on
    #[arg(long, value_name = "ADDRESS", value_parser = NonEmptyStringValueParser::new())]
    pub from: Option<String>,
    /// Give a step this value without running it
    #[arg(long, value_name = "ADDRESS=JSON")]
    pub set: Vec<String>,
    /// Use the model OTHER wherever the workflow names NAME. NAME=NAME undoes that of the first run
    #[arg(long, value_name = "NAME=OTHER")]
    pub model: Vec<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Name the new run
    #[arg(long, value_name = "RUN")]
    pub id: Option<String>,
    /// For a batch, write the rows' results here [default: where the first run did]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub drive: Drive,
}

#[derive(Args)]
pub struct List {
    /// Only runs with this status; give several with commas
    #[arg(long, value_delimiter = ',')]
    pub status: Vec<Status>,
    /// At most this many runs
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Also list the rows of batches, as --json always does
    #[arg(long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pub run: Run,
    /// Look inside one step or item, such as `tickets[3]/classify`, with its arguments and whole value
    #[arg(long, value_name = "ADDRESS", value_parser = NonEmptyStringValueParser::new())]
    pub step: Option<String>,
    /// Do not fold long lists; with --json, also give every value and all arguments
    #[arg(long)]
    pub all: bool,
}

/// A pending entry of a run.
#[derive(Args)]
pub struct Entry {
    #[command(flatten)]
    pub run: Run,
    /// The step that waits. Leave it out if only one fits
    pub id: Option<String>,
    #[command(flatten)]
    pub then: Then,
}

#[derive(Args)]
pub struct Then {
    /// Then drive the run on, and exit by its status
    #[arg(long)]
    pub resume: bool,
    /// With --resume, leave the run waiting at a sleep or a retry's delay
    #[arg(long, requires = "resume")]
    pub no_wait: bool,
    /// With --resume, how long running steps may take to finish after Ctrl-C or SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, requires = "resume")]
    pub grace: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Outcome {
    /// It happened: go on after it
    Completed,
    /// It did not happen: run it again
    Absent,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["value", "close"]).required(true).multiple(true))]
pub struct Message {
    #[command(flatten)]
    pub run: Run,
    /// The channel that the step receives from
    pub channel: String,
    /// The message. Text needs its quotes: '"hello"'
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    pub value: Option<String>,
    /// Close the channel, after the message if there is one
    #[arg(long)]
    pub close: bool,
    #[command(flatten)]
    pub then: Then,
}

fn durability() -> impl TypedValueParser<Value = Durability> {
    PossibleValuesParser::new(Durability::NAMES.map(|(name, _)| name)).try_map(|given| {
        Durability::NAMES.into_iter().find(|(name, _)| *name == given).map(|(_, mode)| mode).ok_or("no such mode")
    })
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| "give one character, or `tab`"),
    }
}
