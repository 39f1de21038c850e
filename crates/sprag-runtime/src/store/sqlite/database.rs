//! Connections to the database, and the checks that it is ours, of a known format and whole.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::fault::{Fault, Result};
use super::schema::{APPLICATION_ID, DEFINITIONS, FORMAT, PAGE_SIZE, Position, SMALLEST_SIZE};

const READ_WRITE: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Fills an empty file that nobody else uses. The caller syncs it.
pub(super) fn initialise(path: &Path) -> Result<()> {
    let db = Connection::open_with_flags(path, READ_WRITE)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_SIZE}; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
         PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {}; COMMIT;
         PRAGMA journal_mode = WAL",
        DEFINITIONS.join(";")
    ))?;
    db.close().map_err(|(_, error)| error.into())
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open_with_flags(path, READ_WRITE)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.busy_handler(Some(wait_for_lock))?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

/// Waits about a minute in all. SQLite's own handler backs off to 100 ms, and so keeps losing to a busy writer.
pub(super) fn wait_for_lock(tries: i32) -> bool {
    sleep(Duration::from_micros(if tries < 50 { 100 } else { 1000 }));
    tries < 60_000
}

/// Connects to a database that passes every check which is quick.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let looks_whole = check_file(path)?;
    let db = connect(path)?;
    check_format(&db)?;
    check_tables(&db)?;
    // A crash in the middle of a checkpoint also leaves a short file, but then the log has the rest.
    let quick_check = || db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    if !looks_whole && (path.metadata()?.len() < SMALLEST_SIZE || quick_check()? != "ok") {
        return Err(Fault::Damaged("journal.db was cut short".into()));
    }
    use_log(&db)?;
    Ok(db)
}

/// Checks the file by itself, since pages in the log would hide what is wrong with it, and says whether it is as long
/// as its header states. It goes through SQLite: closing a descriptor of ours would drop the process's locks on it.
fn check_file(path: &Path) -> Result<bool> {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // The file is also short while another process is in a checkpoint, and waiting costs less than reading all of it.
    for pause in [1, 2, 4, 8, 16, 32] {
        match check_format(&Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?) {
            Err(Fault::Sql(error)) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                sleep(Duration::from_millis(pause));
            }
            Err(fault) => return Err(fault),
            Ok(()) if path.metadata()?.len().is_multiple_of(PAGE_SIZE) => return Ok(true),
            Ok(()) => return Err(Fault::Damaged("journal.db ends in the middle of a page".into())),
        }
    }
    Ok(false)
}

fn check_format(db: &Connection) -> Result<()> {
    let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    if number("application_id")? != APPLICATION_ID {
        return Err(Fault::Damaged("journal.db is not a sprag database".into()));
    }
    match number("user_version")? {
        FORMAT => Ok(()),
        format if format > FORMAT => Err(Fault::TooNew(format)),
        format => Err(Fault::Damaged(format!("journal.db has format {format}, which no release has written"))),
    }
}

fn check_tables(db: &Connection) -> Result<()> {
    let mut statement = db.prepare("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL")?;
    let found = statement.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()?;
    match DEFINITIONS.iter().find(|definition| !found.iter().any(|sql| sql == *definition)) {
        Some(definition) => {
            let name = definition.trim_start_matches("CREATE ").split(" (").take(1).collect::<String>().to_lowercase();
            Err(Fault::Damaged(format!("the {name} is missing or was altered")))
        }
        None => Ok(()),
    }
}

/// A store is made in WAL mode, but a copy by `VACUUM INTO` is not. Switching can be busy without asking the handler.
fn use_log(db: &Connection) -> Result<()> {
    let mut tries = 0;
    loop {
        // The log is opened by the first read after the switch.
        match db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && tries < 100 => tries += 1,
            result => return Ok(result?),
        }
        sleep(Duration::from_millis(tries));
    }
}

pub(super) fn check_reaches(db: &Connection, position: Position) -> Result<()> {
    let sql = "SELECT 1 FROM runs WHERE key = ?1 AND last_seq >= ?2";
    if position.0 == 0 || db.prepare(sql)?.exists((position.key(), position.seq()))? {
        Ok(())
    } else {
        Err(Fault::Behind)
    }
}
