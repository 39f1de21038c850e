//! `status`, `list` and `events`: commands that only read.

use serde_json::json;
use sprag_core::Error;
use sprag_runtime::store::{ParentFilter, RunFilter};
use sprag_runtime::{Engine, Listed, Seen, Watcher};

use super::args::List;
use super::print::Lines;
use super::{Exit, Session, print, report, text};

/// How many runs are read at once.
const PAGE: usize = 1000;

pub async fn status(session: &Session, run: &str) -> Result<Exit, Error> {
    let (engine, run) = session.find(run).await?;
    let report = engine.report(&run).await?;
    match session.json {
        true => print::json(&report),
        false => print::out(&report::describe(session, &report, engine.creation(&run).await?.workspace.as_ref())),
    }?;
    Ok(Exit::Done)
}

pub async fn list(session: &Session, flags: List) -> Result<Exit, Error> {
    let runs = match session.existing()? {
        Some(engine) => matching(&engine, &flags, flags.all || session.json).await?,
        None => Vec::new(),
    };
    if session.json {
        print::json(&json!({"runs": runs}))?;
    } else if runs.is_empty() {
        print::aside(if flags.status.is_empty() { "There are no runs." } else { "No run has that status." });
    } else {
        print::out(&text::table(&table(&runs)).join("\n"))?;
    }
    Ok(Exit::Done)
}

async fn matching(engine: &Engine, flags: &List, with_rows: bool) -> Result<Vec<Listed>, Error> {
    let most = flags.limit.map_or(usize::MAX, |limit| limit as usize);
    let size = if flags.status.is_empty() { most.min(PAGE) } else { PAGE };
    let parent = if with_rows { ParentFilter::Any } else { ParentFilter::None };
    let (mut runs, mut filter) = (Vec::new(), RunFilter { parent, limit: Some(size), ..RunFilter::default() });
    loop {
        let page = engine.list(filter.clone()).await?;
        filter.before = page.get(size - 1).map(|last| last.run.clone());
        runs.extend(page.into_iter().filter(|run| flags.status.is_empty() || flags.status.contains(&run.status)));
        if filter.before.is_none() || runs.len() >= most {
            runs.truncate(most);
            return Ok(runs);
        }
    }
}

/// A column that no run has anything for is left out.
fn table(runs: &[Listed]) -> Vec<Vec<String>> {
    let head = ["RUN", "WORKFLOW", "STATUS", "STARTED", "TOOK", "USAGE", "TENANT", "MARK"].map(String::from).to_vec();
    let rows: Vec<Vec<String>> = runs.iter().map(row).collect();
    let is_used: Vec<bool> = (0..head.len()).map(|at| rows.iter().any(|row| !row[at].is_empty())).collect();
    let used = |row: Vec<String>| row.into_iter().zip(&is_used).filter(|(_, used)| **used).map(|(it, _)| it).collect();
    [head].into_iter().chain(rows).map(used).collect()
}

fn row(run: &Listed) -> Vec<String> {
    let took = if run.status.is_final() { text::duration(run.updated_at.since(run.created_at)) } else { "-".into() };
    let usage = text::usage(&run.usage).unwrap_or("-".into());
    vec![
        run.run.clone(),
        text::one_line(&run.workflow),
        run.status.to_string(),
        text::time(run.created_at),
        took,
        usage,
        run.tenant.as_deref().unwrap_or("").into(),
        report::marks(&run.marks),
    ]
}

pub async fn events(session: &Session, run: &str, follow: bool) -> Result<Exit, Error> {
    let (engine, run) = session.find(run).await?;
    if follow {
        return print_events(engine.follow(&run, 0).await?).await.map(|()| Exit::Done);
    }
    let mut lines = Lines::default();
    for event in engine.events(&run) {
        // What comes before the damage in a journal is still worth having.
        let event = event.or_else(|error| lines.flush().and(Err(error)))?;
        lines.push_json(&Seen::Event(event).to_value()?)?;
        if lines.is_closed() {
            break;
        }
    }
    lines.flush().map(|()| Exit::Done)
}

/// Prints events as they come, until they end or their reader has gone. It blocks while the reader is slow.
pub async fn print_events(mut watcher: Watcher) -> Result<(), Error> {
    let mut lines = Lines::default();
    while !lines.is_closed()
        && let Some(seen) = watcher.next().await?
    {
        lines.push_json(&seen.to_value()?)?;
        if !watcher.has_more() {
            lines.flush()?;
        }
    }
    Ok(())
}
