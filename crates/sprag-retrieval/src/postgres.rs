//! Transactions on a PostgreSQL database, over connections that the process keeps and renews.

mod address;
mod tls;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio::runtime::{self, Handle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

pub use address::Database;

/// In use at once, for each URL.
const MAX_CONNECTIONS: usize = 8;
const MAX_IDLE: usize = 32;
const STATEMENT_SECONDS: u64 = 60;
/// The server ends a slow statement. This is for a server that says nothing at all.
const SILENCE: Duration = Duration::from_secs(STATEMENT_SECONDS + 10);

/// A connection is driven by a task, so it serves only the runtime that made it.
type PoolKey = (String, runtime::Id);

/// The least recently used comes first.
static IDLE: Mutex<Vec<(PoolKey, Client)>> = Mutex::new(Vec::new());
static TURNS: Mutex<Vec<(PoolKey, Weak<Semaphore>)>> = Mutex::new(Vec::new());

pub type Values<'a> = [&'a (dyn ToSql + Sync)];

/// Why a transaction did not go through. It never holds the password.
#[derive(Debug)]
pub struct Error {
    pub kind: Kind,
    message: String,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// There was no connection, or it was lost before the commit. Nothing has changed.
    Unreachable,
    /// The connection was lost during the commit, which may have happened.
    Unconfirmed,
    Refused(SqlState),
    /// A value was not of the type that was expected.
    Mistyped,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = match self.kind {
            Kind::Unreachable => "cannot reach the database",
            Kind::Unconfirmed => "the connection to the database was lost during a commit",
            Kind::Refused(_) => "the database says",
            Kind::Mistyped => "the database's answer cannot be read",
        };
        write!(f, "{start}: {}", self.message)
    }
}

impl Error {
    pub fn hint(&self) -> &'static str {
        match self.kind {
            Kind::Unreachable => "check that PostgreSQL runs at `url`, and its `sslmode`",
            Kind::Unconfirmed => "run the step again, which does no harm",
            Kind::Refused(_) | Kind::Mistyped => "check `url` and `table`, and what the role may do",
        }
    }

    pub fn is(&self, state: &SqlState) -> bool {
        matches!(&self.kind, Kind::Refused(found) if found == state)
    }
}

/// The error's own text and that of its causes.
fn describe(error: &tokio_postgres::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// For an error in reading a row.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self { kind: Kind::Mistyped, message: describe(&error) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// All statements see one snapshot.
    Read,
    Write,
}

/// Dropping it closes its connection, which undoes it.
pub struct Transaction<'a> {
    database: &'a Database,
    access: Access,
    key: PoolKey,
    client: Client,
    _turn: OwnedSemaphorePermit,
}

impl Database {
    pub async fn begin(&self, access: Access) -> Result<Transaction<'_>, Error> {
        let key = (self.key.clone(), Handle::current().id());
        let turn = turns(&key).acquire_owned().await.map_err(|error| self.unreachable(&error.to_string()))?;
        let mode = match access {
            Access::Read => "REPEATABLE READ READ ONLY",
            Access::Write => "READ COMMITTED",
        };
        // The settings are local to the transaction, so that they hold behind a pooler too.
        let begin = format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL statement_timeout = '{STATEMENT_SECONDS}s';
             SET LOCAL idle_in_transaction_session_timeout = '{STATEMENT_SECONDS}s';
             SET LOCAL TIME ZONE 0; SET LOCAL extra_float_digits = 3"
        );
        // The server may have ended a kept connection, and then a new one is the cure.
        if let Some(client) = take_idle(&key)
            && let Ok(Ok(())) = timeout(self.connect_timeout(), client.batch_execute(&begin)).await
        {
            return Ok(Transaction { database: self, access, key, client, _turn: turn });
        }
        let client = self.connect().await?;
        self.answer(client.batch_execute(&begin)).await?;
        Ok(Transaction { database: self, access, key, client, _turn: turn })
    }

    async fn connect(&self) -> Result<Client, Error> {
        let tls = self.tls.connector().await.map_err(|why| self.unreachable(&why))?;
        // The driver's own timeout covers only the socket of each host, and not the handshake.
        let patience = self.connect_timeout() * (self.config.get_hosts().len() as u32 + 1);
        let connected = timeout(patience, self.config.connect(tls)).await;
        let connected = connected.map_err(|_| self.unreachable("it does not answer"))?;
        let (client, connection) = connected.map_err(|error| self.error(&error))?;
        // If the connection fails, so does its client's next request.
        tokio::spawn(connection);
        Ok(client)
    }

    async fn answer<T>(&self, request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
        let answer = timeout(SILENCE, request).await.map_err(|_| self.unreachable("it has stopped answering"))?;
        answer.map_err(|error| self.error(&error))
    }

    fn unreachable(&self, why: &str) -> Error {
        Error { kind: Kind::Unreachable, message: self.hidden.text(why) }
    }

    fn error(&self, error: &tokio_postgres::Error) -> Error {
        let Some(said) = error.as_db_error() else { return self.unreachable(&describe(error)) };
        // A broken connection, a server that is stopping or starting, and one that has no room.
        if ["08", "57P", "53300"].iter().any(|class| said.code().code().starts_with(class)) {
            return self.unreachable(said.message());
        }
        Error { kind: Kind::Refused(said.code().clone()), message: self.hidden.text(said.message()) }
    }
}

fn turns(key: &PoolKey) -> Arc<Semaphore> {
    let mut all = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(_, turns)| turns.strong_count() > 0);
    all.iter().filter(|(other, _)| other == key).find_map(|(_, turns)| turns.upgrade()).unwrap_or_else(|| {
        let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        all.push((key.clone(), Arc::downgrade(&turns)));
        turns
    })
}

fn take_idle(key: &PoolKey) -> Option<Client> {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    idle.retain(|(_, client)| !client.is_closed());
    idle.iter().rposition(|(other, _)| other == key).map(|at| idle.remove(at).1)
}

impl Transaction<'_> {
    /// Runs statements that take no values.
    pub async fn script(&self, sql: &str) -> Result<(), Error> {
        self.database.answer(self.client.batch_execute(sql)).await
    }

    pub async fn prepare(&self, sql: &str) -> Result<Statement, Error> {
        self.database.answer(self.client.prepare(sql)).await
    }

    pub async fn query(&self, sql: &str, values: &Values<'_>) -> Result<Vec<Row>, Error> {
        self.database.answer(self.client.query(sql, values)).await
    }

    /// Returns how many rows it changed.
    pub async fn execute(&self, sql: &str, values: &Values<'_>) -> Result<u64, Error> {
        self.database.answer(self.client.execute(sql, values)).await
    }

    /// Runs a statement for each of `rows`, without waiting for the server in between.
    pub async fn execute_each(&self, statement: &Statement, rows: &[Vec<&(dyn ToSql + Sync)>]) -> Result<(), Error> {
        let requests: Vec<_> = rows.iter().map(|values| self.client.execute(statement, values)).collect();
        self.database.answer(try_join_all(requests)).await.map(drop)
    }

    /// Hands on each row as it arrives, so that the caller can refuse an answer that is too large.
    pub async fn for_each<E: From<Error>>(
        &self,
        sql: &str,
        values: &Values<'_>,
        mut take: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut rows = Box::pin(self.database.answer(self.client.query_raw(sql, values.to_vec())).await?);
        while let Some(row) = self.database.answer(rows.try_next()).await? {
            take(row)?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<(), Error> {
        self.script("COMMIT").await.map_err(|error| match (&error.kind, self.access) {
            (Kind::Unreachable, Access::Write) => Error { kind: Kind::Unconfirmed, ..error },
            _ => error,
        })?;
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push((self.key, self.client));
        if idle.len() > MAX_IDLE {
            idle.remove(0);
        }
        Ok(())
    }
}

/// A name as an identifier, which SQLite reads in the same way.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The identifier of `table` or `schema.table`.
pub fn quote_table(name: &str) -> String {
    name.split_once('.').map_or_else(|| quote(name), |(schema, table)| format!("{}.{}", quote(schema), quote(table)))
}

/// Refuses a table's name that the server would cut short, if `spare` bytes may be added to it.
pub fn check_table(name: &str, spare: usize) -> Result<(), String> {
    let (schema, table) = name.split_once('.').unwrap_or(("public", name));
    let most = 63 - spare;
    if (1..=63).contains(&schema.len()) && (1..=most).contains(&table.len()) && !name.contains('\0') {
        Ok(())
    } else {
        Err(format!("must be a name of at most {most} bytes, or `schema.name`"))
    }
}
