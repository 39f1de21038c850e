//! Writes the rows' results in row order, on a thread of its own, so that a slow reader does not hold up the rows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc;

use serde::Serialize;
use sprag_core::journal::{Report, Status};
use sprag_core::{Code, Error};
use tokio::task::JoinHandle;

use super::row::{Line, Rows};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Lines,
    Table { delimiter: u8 },
}

impl Format {
    pub fn of(path: &Path) -> Result<Self, Error> {
        match path.extension().and_then(|it| it.to_str()).map(str::to_ascii_lowercase).as_deref() {
            Some("csv") => Ok(Self::Table { delimiter: b',' }),
            Some("tsv") => Ok(Self::Table { delimiter: b'\t' }),
            Some(kind @ ("xlsx" | "xls" | "ods")) => {
                Err(Error::new(Code::InvalidRequest, format!("the results cannot be written as .{kind}"))
                    .hint("name a .csv file, which spreadsheets open, or a .jsonl file"))
            }
            _ => Ok(Self::Lines),
        }
    }
}

/// The way to the task that writes the lines, and that task.
type Writer = (mpsc::Sender<Line>, JoinHandle<Result<(), Error>>);

pub(super) struct Out {
    writer: Option<Writer>,
    /// The rows that wait for earlier ones, and the row that is next.
    early: BTreeMap<u64, Line>,
    next: u64,
}

impl Out {
    pub fn nowhere() -> Self {
        Self { writer: None, early: BTreeMap::new(), next: 1 }
    }

    /// The file is begun afresh. All that it held is in the rows' runs.
    pub fn open(rows: &Rows, may_print: bool) -> Result<Self, Error> {
        let (sender, lines) = mpsc::channel::<Line>();
        let name = rows.batch.out.as_ref().map_or("stdout".into(), |out| format!("`{}`", out.display()));
        let failed =
            move |error: io::Error| Error::new(Code::FileFailed, format!("cannot write the rows to {name}: {error}"));
        let task = match &rows.batch.out {
            Some(path) => {
                let (format, path) = (Format::of(path)?, Path::new(&rows.creation.workspace).join(path));
                let file = File::create(&path).map_err(&failed)?;
                tokio::task::spawn_blocking(move || write_file(&file, &path, format, &lines).map_err(failed))
            }
            None if may_print => {
                tokio::task::spawn_blocking(move || write_lines(io::stdout(), &lines, false).map_err(failed))
            }
            None => return Ok(Self::nowhere()),
        };
        Ok(Self { writer: Some((sender, task)), ..Self::nowhere() })
    }

    /// Returns whether the writer still works. If not, `finish` says why.
    pub fn add(&mut self, line: Line) -> bool {
        let Some((sender, _)) = &self.writer else { return true };
        self.early.insert(line.row, line);
        while let Some(line) = self.early.remove(&self.next) {
            self.next += 1;
            if sender.send(line).is_err() {
                return false;
            }
        }
        true
    }

    /// Returns when the file is on disk.
    pub async fn finish(self) -> Result<(), Error> {
        let Some((sender, task)) = self.writer else { return Ok(()) };
        drop(sender);
        task.await
            .unwrap_or_else(|error| Err(Error::new(Code::Internal, format!("the rows were not written: {error}"))))
    }
}

fn write_file(file: &File, path: &Path, format: Format, lines: &mpsc::Receiver<Line>) -> io::Result<()> {
    match format {
        Format::Lines => write_lines(file, lines, true)?,
        Format::Table { delimiter } => {
            // The folder for temporary files may be in memory.
            let spool = tempfile::tempfile_in(path.with_file_name("")).or_else(|_| tempfile::tempfile())?;
            super::table::write(file, delimiter, lines.iter(), &spool)?;
        }
    }
    if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
}

fn write_lines(to: impl Write, lines: &mpsc::Receiver<Line>, with_queued: bool) -> io::Result<()> {
    #[derive(Serialize)]
    struct Numbered<'a> {
        row: u64,
        #[serde(flatten)]
        report: &'a Report,
    }
    let mut to = BufWriter::new(to);
    while let Ok(first) = lines.recv() {
        for Line { row, report, .. } in std::iter::once(first).chain(lines.try_iter()) {
            if with_queued || report.status != Status::Queued {
                let mut line = serde_json::to_value(Numbered { row, report: &report })?;
                line["run"] = Some(report.run).filter(|run| !run.is_empty()).into();
                writeln!(to, "{line}")?;
            }
        }
        to.flush()?;
    }
    Ok(())
}
