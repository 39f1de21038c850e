//! `show`: the steps of a run, or the rows of a batch.

mod batch;
mod outline;
mod tree;
mod words;

use std::collections::BTreeSet;

use serde::Serialize;
use sprag_core::journal::{Body, Creation, Pending, Report, Status};
use sprag_core::plan::Durability;
use sprag_core::redact::redact;
use sprag_core::value::from_serde;
use sprag_core::{Address, Code, Error, Time, Totals, Value, suggest};
use sprag_runtime::Engine;

use super::args::Show;
use super::{Exit, Session, invalid, print, report, text};
use outline::Step;
use tree::{Node, below};

/// A run's journal, folded.
#[derive(Default)]
struct Past {
    creation: Creation,
    created_at: Time,
    updated_at: Time,
    top: Node,
    /// The top-level steps, for a hint.
    names: BTreeSet<Address>,
}

/// What `--json` says of the run itself.
#[derive(Serialize)]
struct Shown<'a, T> {
    run: &'a str,
    workflow: &'a str,
    status: Status,
    created_at: Time,
    updated_at: Time,
    parent: Option<&'a str>,
    rerun_of: Option<&'a str>,
    error: Option<&'a Error>,
    usage: Totals,
    #[serde(flatten)]
    inside: T,
}

pub async fn show(session: &Session, flags: Show) -> Result<Exit, Error> {
    let (engine, run) = session.find(&flags.run.run).await?;
    let (report, folds) = (engine.report(&run).await?, !flags.all);
    let top = flags.step.as_deref().map_or_else(Address::root, Address::from);
    let mut past = read(&engine, &run, &top, folds)?;
    let mut lines = heading(&report, &past);
    if past.creation.batch.is_some() {
        if !top.is_root() {
            let hint = format!("name the run of a row: `{}`", session.command(&["show", &format!("{run}.1")]));
            return Err(invalid(format!("`{run}` is a batch, and has no steps of its own")).hint(hint));
        }
        let rows = batch::rows(&engine, &run, past.creation.rows(), folds).await?;
        if session.json {
            return print_json(&report, &past, rows);
        }
        lines.extend(rows.lines());
        lines.extend(
            rows.first_run().map(|row| format!("\nTo see a row's steps:\n    {}", session.command(&["show", row]))),
        );
    } else {
        let step = steps(&mut past, &report, top, folds)?;
        if session.json {
            let (steps, folded) = if step.id.is_root() { (step.steps, step.folded) } else { (vec![step], [].into()) };
            return print_json(&report, &past, serde_json::json!({"steps": steps, "folded": folded}));
        }
        lines.extend(words::tree(&step, past.creation.workspace.as_ref()).into_iter().chain(words::details(&step)));
        if step.id.is_root() && !step.steps.is_empty() {
            let command = session.command(&["show", &run, "--step", "ADDRESS"]);
            lines.push(format!("\nTo see a step's arguments and whole value:\n    {command}"));
        }
    }
    print::out(&lines.join("\n")).map(|()| Exit::Done)
}

fn read(engine: &Engine, run: &str, top: &Address, folds: bool) -> Result<Past, Error> {
    let mut past = Past::default();
    for event in engine.events(run) {
        let event = event?;
        if !event.body.is_upkeep() {
            past.updated_at = event.time;
        }
        if event.step.is_top_level() {
            past.names.insert(event.step.clone());
        }
        if let Body::RunCreated(creation) = event.body {
            (past.creation, past.created_at) = (*creation, event.time);
        } else if let Some(path) = below(&event.step, top).filter(|_| !event.body.is_final()) {
            past.top.add(path, &event, folds);
        }
    }
    Ok(past)
}

fn steps(past: &mut Past, report: &Report, top: Address, folds: bool) -> Result<Step, Error> {
    let mut node = std::mem::take(&mut past.top);
    if node.seq == 0 && !top.is_root() {
        let error = Error::new(Code::UnknownStep, format!("the run `{}` has no step `{top}` on record", report.run));
        return Err(error.maybe_hint(suggest::hint(top.as_str(), past.names.iter().map(Address::as_str))));
    }
    for Pending { id, wait, .. } in &report.pending {
        below(id, &top).into_iter().for_each(|path| node.hold(path, wait));
    }
    if report.status != Status::Running {
        node.stand_still(past.creation.durability != Durability::None);
    }
    Ok(outline::outline(top, node, folds))
}

fn heading(report: &Report, past: &Past) -> Vec<String> {
    let Past { creation, created_at, updated_at, .. } = past;
    let has_inputs = creation.inputs.as_object().is_some_and(|inputs| !inputs.is_empty());
    let facts = [
        Some(format!("Started {}", text::time(*created_at))),
        report.status.is_final().then(|| format!("took {}", text::duration(updated_at.since(*created_at)))),
        Some(text::count(report.usage.writes, "write")),
        creation.parent.as_ref().map(|batch| format!("a row of {batch}")),
        creation.rerun.as_ref().map(|rerun| format!("a rerun of {}", rerun.of)),
        past.top.particulars.stopped_by.as_ref().map(|by| format!("stopped by {}", text::one_line(by))),
    ];
    let error = report.error.as_ref().map(|error| text::indent(&text::shown(&error.to_string()), "  "));
    let lines = [
        Some(report::headline(report)),
        Some(facts.into_iter().flatten().collect::<Vec<_>>().join(", ") + "."),
        has_inputs.then(|| format!("Inputs: {}", text::value(&creation.inputs, 200))),
        report.outputs.as_ref().map(|outputs| format!("Outputs: {}", text::value(outputs, 200))),
        error.map(|error| format!("Error: {error}")),
        Some(String::new()),
    ];
    lines.into_iter().flatten().collect()
}

fn print_json(report: &Report, past: &Past, inside: impl Serialize) -> Result<Exit, Error> {
    let shown = Shown {
        run: &report.run,
        workflow: &report.workflow,
        status: report.status,
        created_at: past.created_at,
        updated_at: past.updated_at,
        parent: past.creation.parent.as_deref(),
        rerun_of: past.creation.rerun.as_ref().map(|rerun| rerun.of.as_str()),
        error: report.error.as_ref(),
        usage: report.usage,
        inside,
    };
    let shown: Value = from_serde(&shown).map_err(internal)?;
    print::json(&redact(&shown)).map(|()| Exit::Done)
}

fn internal(why: String) -> Error {
    Error::new(Code::Internal, why)
}
