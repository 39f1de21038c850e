//! Reads a workflow's files from disk and checks them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use sprag_core::plan::{Files, Workflow};
use sprag_core::resources::Swaps;
use sprag_core::source::{Diagnostics, Level, MAX_FILE_SIZE};
use sprag_core::{Code, Error, compile};

use crate::Registry;

/// The checker recurses as deeply as a workflow nests, which its limits bound to well within this.
const STACK: usize = 64 << 20;

/// Files on disk. Relative paths start at this folder.
pub struct Disk<'a>(pub &'a Path);

impl Files for Disk<'_> {
    fn read(&self, path: &str) -> Result<Arc<str>, String> {
        read_text(&self.0.join(path), MAX_FILE_SIZE).map(Into::into)
    }

    fn settings_for(&self, path: &str) -> Option<String> {
        let file = sprag_core::source::tidy_path(self.0.join(path).to_str()?);
        let mut candidates = Path::new(&file).ancestors().skip(1).map(|folder| folder.join("sprag.yaml"));
        let found = candidates.find(|candidate| candidate.exists())?;
        Some(found.strip_prefix(self.0).unwrap_or(&found).to_str()?.to_owned())
    }
}

/// Files whose workflow is checked and run with other models.
pub struct Swapped<'a>(pub &'a (dyn Files + Sync), pub &'a Swaps);

impl Files for Swapped<'_> {
    fn read(&self, path: &str) -> Result<Arc<str>, String> {
        self.0.read(path)
    }

    fn settings_for(&self, path: &str) -> Option<String> {
        self.0.settings_for(path)
    }

    fn swaps(&self) -> Swaps {
        self.1.clone()
    }
}

/// The text of a file of at most `limit` bytes: UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size > limit => return Err(format!("it is larger than the limit of {} MB", limit >> 20)),
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err("there is no such file".into()),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => return Err("it is a folder".into()),
        Err(error) => return Err(error.to_string()),
    }
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| match units.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok(),
        _ => None,
    };
    let damaged = || "it starts as UTF-16 and does not go on so: save it as UTF-8".to_owned();
    match bytes.as_slice() {
        [0xFF, 0xFE, units @ ..] => utf16(units, u16::from_le_bytes).ok_or_else(damaged),
        [0xFE, 0xFF, units @ ..] => utf16(units, u16::from_be_bytes).ok_or_else(damaged),
        [0xEF, 0xBB, 0xBF, text @ ..] | text => str::from_utf8(text).map(str::to_owned).map_err(|error| {
            let line = text[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("line {line} is not UTF-8 text: save the file as UTF-8")
        }),
    }
}

/// Checks the workflow in the file `path`, which is relative to `folder`.
pub fn load(path: &str, folder: &Path, registry: &Registry) -> (Option<Workflow>, Diagnostics) {
    check(path, &Disk(folder), registry)
}

/// Checks the workflow `path` among `files`. There is a workflow unless there are errors.
pub fn check(path: &str, files: &(dyn Files + Sync), registry: &Registry) -> (Option<Workflow>, Diagnostics) {
    let work = || compile(path, files, registry.catalog());
    std::thread::scope(|scope| match std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => work(),
    })
}

/// The errors of a check as one, a line each.
pub fn refusal(diagnostics: &Diagnostics) -> Error {
    let errors: Vec<_> = diagnostics.located().into_iter().filter(|found| found.level == Level::Error).collect();
    let lines = errors.iter().take(20).map(|it| format!("{}:{}:{}: {}", it.file, it.line, it.column, it.message));
    let more = (errors.len() > 20).then(|| format!("and {} more", errors.len() - 20));
    Error::new(Code::InvalidWorkflow, lines.chain(more).collect::<Vec<_>>().join("\n"))
        .maybe_hint(errors.first().and_then(|first| first.hint.clone()))
}
