//! The rows of a batch, as `show` lists them.

use std::collections::BTreeMap;

use serde::Serialize;
use sprag_core::journal::{Pending, Status};
use sprag_core::value::{shorten, to_serde};
use sprag_core::{Error, Totals, Value};
use sprag_runtime::Engine;

use crate::cli::{report, text};

/// So many rows from the start are shown, and as many again that have begun and not completed.
const SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Rows {
    rows: Vec<Row>,
    /// How many rows are left out, by status.
    pub folded: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
struct Row {
    row: usize,
    /// `None` for a row that has not begun, or does not fit the inputs.
    run: Option<String>,
    status: Status,
    outputs: Option<Value>,
    error: Option<Error>,
    pending: Vec<Pending>,
    usage: Totals,
}

/// `recorded` is what the batch keeps of its rows.
pub async fn rows(engine: &Engine, batch: &str, recorded: &[Value], folds: bool) -> Result<Rows, Error> {
    let statuses = engine.row_statuses(batch, recorded.len()).await?;
    let (mut shown, mut faults) = (Rows { rows: Vec::new(), folded: BTreeMap::new() }, 0);
    for (row, (given, begun)) in (1..).zip(recorded.iter().zip(statuses)) {
        let (id, misfit) = (format!("{batch}.{row}"), given.get("error"));
        let status = begun.unwrap_or(if misfit.is_some() { Status::Failed } else { Status::Queued });
        let is_fault = row > SHOWN && !matches!(status, Status::Completed | Status::Queued);
        faults += usize::from(is_fault);
        if folds && row > SHOWN && (!is_fault || faults > SHOWN) {
            *shown.folded.entry(status.as_str()).or_insert(0) += 1;
        } else if begun.is_some() {
            let report = engine.report(&id).await?;
            let (outputs, error, pending, usage) = (report.outputs, report.error, report.pending, report.usage);
            shown.rows.push(Row { row, run: Some(id), status: report.status, outputs, error, pending, usage });
        } else {
            let error = misfit.map(to_serde).transpose().map_err(super::internal)?;
            let (run, outputs, pending, usage) = Default::default();
            shown.rows.push(Row { row, run, status, outputs, error, pending, usage });
        }
    }
    Ok(shown)
}

impl Rows {
    pub fn lines(&self) -> Vec<String> {
        let head = ["ROW", "RUN", "STATUS", "RESULT"].map(String::from).to_vec();
        let mut lines = text::table(&[head].into_iter().chain(self.rows.iter().map(Row::cells)).collect::<Vec<_>>());
        let folded: Vec<String> = self.folded.iter().map(|(status, count)| format!("{count} {status}")).collect();
        lines.extend((!folded.is_empty()).then(|| format!("… not shown without --all: {}", folded.join(", "))));
        lines
    }

    pub fn first_run(&self) -> Option<&str> {
        self.rows.iter().find_map(|row| row.run.as_deref())
    }
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let result = match (&self.outputs, &self.error, self.pending.first()) {
            (Some(outputs), ..) => text::value(outputs, 100),
            (_, Some(error), _) => shorten(&text::one_line(&text::shown(&error.to_string())), 200),
            (.., Some(entry)) => shorten(
                &text::one_line(&format!("{} {}", entry.id, report::wait_with(&entry.wait, crate::cli::call::brief))),
                100,
            ),
            _ => String::new(),
        };
        vec![self.row.to_string(), self.run.clone().unwrap_or("-".into()), self.status.to_string(), result]
    }
}
