//! Turns what SQLite and the OS report into the store's errors.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;
use sprag_core::{Code, Error};

use crate::store::rules::unknown_run;

pub(super) type Result<T> = std::result::Result<T, Fault>;

pub(super) enum Fault {
    Sql(rusqlite::Error),
    Io(io::Error),
    Damaged(String),
    /// The database lacks a commit that was on disk.
    Behind,
    /// The files were deleted or replaced while they were open.
    Moved,
    TooNew(i32),
    /// Names the limit that was passed.
    Limit(&'static str),
    UnknownRun(String),
    Refused(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

const RESTORE: &str = "restore the folder from a backup, or move it away to start with an empty store";
const FREE_SPACE: &str = "free some space on that disk, then try again";
const PERMISSIONS: &str = "make the folder and its files writable, or choose another folder with --store";
const CHECK_DISK: &str = "check that the disk works, is local and has free space, then try again";

impl Fault {
    pub(super) fn in_folder(self, folder: &Path) -> Error {
        let store = format!("the store in {}", folder.display());
        let damaged = |cause: &str| Error::new(Code::StoreDamaged, format!("{store} is damaged: {cause}"));
        let failed = |cause: &str| Error::new(Code::StoreFailed, format!("{store} cannot be used: {cause}"));
        match self {
            Self::Sql(error) => match hint_for_sql(&error) {
                Some(hint) => failed(&error.to_string()).hint(hint),
                None => damaged(&error.to_string()).hint(RESTORE),
            },
            Self::Io(error) => failed(&error.to_string()).hint(hint_for_io(&error)),
            Self::Damaged(cause) => damaged(&cause).hint(RESTORE),
            Self::Behind => damaged("its latest commits are missing, so journal.db-wal was lost or changed").hint(
                "restore the whole folder from a backup, or delete journal.lock to go on without those commits, \
                 whose writes may then be repeated",
            ),
            Self::Moved => damaged("its files were deleted or replaced while in use").hint(RESTORE),
            Self::TooNew(format) => {
                let known = super::schema::FORMAT;
                Error::new(
                    Code::StoreTooNew,
                    format!("{store} has format {format}, and this sprag reads up to {known}"),
                )
                .hint("upgrade sprag, or choose another folder with --store")
            }
            Self::Limit(limit) => failed(limit).hint("go on in a new run or a new store"),
            Self::UnknownRun(id) => unknown_run(&id),
            Self::Refused(error) => error,
        }
    }
}

/// `None` if the fault is in the contents. The statements are fixed, so a column that is missing or of the wrong type,
/// or a broken constraint, means that the database has changed.
fn hint_for_sql(error: &rusqlite::Error) -> Option<&'static str> {
    match error.sqlite_error_code()? {
        ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::ConstraintViolation | ErrorCode::Unknown => {
            None
        }
        ErrorCode::DiskFull => Some(FREE_SPACE),
        ErrorCode::ReadOnly | ErrorCode::PermissionDenied | ErrorCode::CannotOpen => Some(PERMISSIONS),
        ErrorCode::DatabaseBusy => {
            Some("another process has kept journal.db locked for a minute: end it and try again")
        }
        ErrorCode::TooBig => Some("one value can take up to 1 GB: keep larger data in a file and pass its path"),
        _ => Some(CHECK_DISK),
    }
}

fn hint_for_io(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => FREE_SPACE,
        PermissionDenied | ReadOnlyFilesystem => PERMISSIONS,
        NotADirectory | AlreadyExists => "a store is a folder: move the file that is in its way, or use --store",
        _ => CHECK_DISK,
    }
}
