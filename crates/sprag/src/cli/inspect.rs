//! `status` and `events`: commands that only read.

use sprag_core::Error;
use sprag_runtime::{Seen, Watcher};

use super::print::Lines;
use super::{Exit, Session, print, report};

pub async fn status(session: &Session, run: &str) -> Result<Exit, Error> {
    let (engine, run) = session.find(run).await?;
    let report = engine.report(&run).await?;
    match session.json {
        true => print::json(&report),
        false => print::out(&report::describe(session, &report, engine.creation(&run).await?.workspace.as_ref())),
    }?;
    Ok(Exit::Done)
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
