//! A batch on a terminal: its progress bar, and the questions of its rows once the other rows are done.

use std::time::{Duration, Instant};

use console::Style;
use sprag_core::Error;
use sprag_core::journal::Pending;
use sprag_runtime::Tally;
use tokio::sync::watch;

use super::prompt::{Prompt, Reply};
use super::{TICK, Terminal, screen};
use crate::cli::print::paint;
use crate::cli::text;

/// How often a row is looked at, in case its question was answered from another process.
const LOOK: Duration = Duration::from_millis(500);

impl Terminal {
    /// Shows the bar until `end`.
    pub async fn watch_batch(&mut self, tally: watch::Receiver<Tally>, end: impl Future) {
        let (began, mut end) = (Instant::now(), std::pin::pin!(end));
        while tokio::time::timeout(TICK, &mut end).await.is_err() {
            let now = *tally.borrow();
            self.draw(bar(&now, began.elapsed(), self.screen.room().1), false);
        }
        self.screen.draw(&[]);
    }

    /// Asks what the rows wait for, and returns whether any of it was settled.
    pub async fn ask_rows(&mut self, pending: &[Pending]) -> Result<bool, Error> {
        let asked: Vec<_> = pending.iter().filter(|entry| entry.wait.asks()).collect();
        let mut is_any = false;
        for (at, entry) in asked.iter().enumerate() {
            let Some(run) = entry.run.as_deref().filter(|_| self.can_ask && !self.is_pausing()) else { break };
            let title = format!("({}/{}) {} of {run}", at + 1, asked.len(), entry.id);
            is_any |= !self.is_open(run, entry).await? || self.ask_row(run, entry, &title).await?;
        }
        Ok(is_any)
    }

    async fn is_open(&self, run: &str, entry: &Pending) -> Result<bool, Error> {
        Ok(self.engine.report(run).await?.pending.iter().any(|open| open.id == entry.id && open.wait == entry.wait))
    }

    /// Returns whether it was settled.
    async fn ask_row(&mut self, run: &str, entry: &Pending, title: &str) -> Result<bool, Error> {
        let Some(mut prompt) = Prompt::open(run, &entry.id, &entry.wait, title, &self.workspace) else {
            self.can_ask = false;
            return Ok(false);
        };
        let mut looked = Instant::now();
        while self.can_ask && !self.is_pausing() {
            tokio::time::sleep(TICK).await;
            if looked.elapsed() > LOOK {
                looked = Instant::now();
                if !self.is_open(run, entry).await? {
                    prompt.close(Some("It was settled from another process."));
                    return Ok(true);
                }
            }
            match if screen::is_in_front() { prompt.poll(&self.engine).await } else { Reply::NoneYet } {
                Reply::NoneYet => {}
                Reply::Settled => return Ok(true),
                Reply::NoInput => self.can_ask = false,
            }
        }
        prompt.close(None);
        Ok(false)
    }
}

fn bar(tally: &Tally, elapsed: Duration, width: usize) -> Vec<String> {
    let ended = tally.completed + tally.failed + tally.cancelled + tally.parked;
    let rate = ended.saturating_sub(tally.earlier) as f64 / elapsed.as_secs_f64();
    let pace = match Duration::try_from_secs_f64(tally.rows.saturating_sub(ended) as f64 / rate) {
        Ok(left) if rate >= 1.0 => format!("  {rate:.1} rows/s  {} left", text::duration(left)),
        Ok(left) => format!("  {:.1} rows/min  {} left", rate * 60.0, text::duration(left)),
        Err(_) => String::new(),
    };
    let bar = super::bar(ended, tally.rows, (width / 3).min(40));
    let facts = [
        Some(format!("{} running", tally.running)),
        Some(paint(
            if tally.failed > 0 { Style::new().red() } else { Style::new() },
            &format!("{} failed", tally.failed),
        )),
        (tally.parked > 0).then(|| format!("{} waiting", tally.parked)),
        text::usage(&tally.usage),
    ];
    vec![format!("{bar} {ended}/{}{pace}", tally.rows), facts.into_iter().flatten().collect::<Vec<_>>().join("  ")]
}
