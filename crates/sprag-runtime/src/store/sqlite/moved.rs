//! Closes a store for good once its runs live elsewhere. If both went on, each would make the same writes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use rusqlite::ErrorCode;
use sprag_core::{Code, Error};

use super::fault::{Fault, Result};
use super::folder::{Folder, sync_folder};
use super::{SqliteStore, database};

/// The file that says where to.
const MOVED: &str = "journal.moved";

fn check(folder: &Folder) -> Result<()> {
    let note = folder.path.join(MOVED);
    match fs::read_to_string(&note) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(target) => {
            let message = format!("the runs of {} were copied to {}", folder.path.display(), target.trim());
            let hint = format!(
                "name that with `--store` or SPRAG_STORE; if it has never been used, deleting {} undoes this",
                note.display()
            );
            Err(Fault::Refused(Error::new(Code::InvalidRequest, message).hint(hint)))
        }
    }
}

impl SqliteStore {
    /// The store is opened first, so that a move either sees this process or is seen by it.
    pub(super) fn unless_moved(self) -> Result<Self> {
        check(&self.folder).map(|()| self)
    }

    /// Keeps every other process from opening the store, and opens it. It is refused if one has it open already, or if
    /// it was closed for another `target`.
    pub fn open_to_move(folder: &Path, target: &str) -> std::result::Result<Option<Self>, Error> {
        let open = || {
            let folder = Folder::new(folder)?;
            if !folder.has_store()? {
                return Ok(None);
            }
            let note = folder.path.join(MOVED);
            if !fs::read_to_string(&note).is_ok_and(|earlier| earlier.trim() == target) {
                check(&folder)?;
                let mut file = File::create_new(&note)?;
                writeln!(file, "{target}").and_then(|()| file.sync_all()).and_then(|()| sync_folder(&folder.path))?;
                if let Err(fault) = check_unused(&folder) {
                    fs::remove_file(&note)?;
                    return Err(fault);
                }
            }
            Self::connect(folder).map(Some)
        };
        open().map_err(|fault: Fault| fault.in_folder(folder))
    }
}

/// Each process that has the database open holds a shared lock on it.
fn check_unused(folder: &Folder) -> Result<()> {
    let db = database::connect(&folder.database)?;
    db.busy_timeout(std::time::Duration::from_millis(500))?;
    match db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            let error = Error::new(Code::InvalidRequest, format!("another process is using {}", folder.path.display()));
            Err(Fault::Refused(error.hint("stop its servers and pause its runs first")))
        }
        outcome => Ok(outcome?),
    }
}
