//! The tables of a pgvector index: their creation, and the row that holds an index's state.

use super::{Pgvector, Result, Trouble};
use crate::index::Space;
use crate::postgres::{self, Access, Kind, Transaction, quote_table};

pub const FORMAT: i64 = 1;
/// The advisory lock under which any tables are made: "spragidx".
const CREATION: i64 = 0x7370_7261_6769_6478;

/// Quoted identifiers.
pub struct Tables {
    pub chunks: String,
    pub sources: String,
    pub indexes: String,
}

pub fn check_table(name: &str) -> std::result::Result<(), String> {
    postgres::check_table(name, "_sources".len())
}

impl Tables {
    pub fn new(name: &str) -> Self {
        let [chunks, sources, indexes] = ["", "_sources", "_indexes"].map(|end| quote_table(&format!("{name}{end}")));
        Self { chunks, sources, indexes }
    }

    /// `owner` is the key of a name and tenant, and `source_key` the digest of a source. Text is kept as bytes, since
    /// it may hold NUL. `counts` goes with `words`, and `fields` with `numbers`.
    fn definitions(&self) -> String {
        let Self { chunks, sources, indexes } = self;
        format!(
            "CREATE TABLE {indexes} (owner text PRIMARY KEY, format bigint NOT NULL, model text,
                dimension integer NOT NULL, chunks bigint NOT NULL, length bigint NOT NULL);
             CREATE TABLE {sources} (owner text, source_key text, digest text NOT NULL, chunks bigint NOT NULL,
                PRIMARY KEY (owner, source_key));
             CREATE TABLE {chunks} (owner text, source_key text, position integer, source bytea NOT NULL,
                text bytea NOT NULL, metadata text NOT NULL, embedding vector, length integer NOT NULL,
                words text[] NOT NULL, counts integer[] NOT NULL, terms text[] NOT NULL, fields text[] NOT NULL,
                numbers float8[] NOT NULL, PRIMARY KEY (owner, source_key, position));
             ALTER TABLE {chunks} ALTER embedding SET STORAGE MAIN;
             CREATE INDEX ON {chunks} USING gin (words);
             CREATE INDEX ON {chunks} USING gin (terms)"
        )
    }
}

pub struct State {
    /// `None` if there are no chunks.
    pub space: Option<Space>,
    pub chunks: i64,
    /// The words of all chunks.
    pub length: i64,
}

impl Pgvector {
    /// Whether the tables are there. It is an error if only some are.
    pub(super) async fn has_tables(&self, db: &Transaction<'_>) -> Result<bool> {
        let Tables { chunks, sources, indexes } = &self.tables;
        let sql = "SELECT FROM pg_class WHERE oid IN (to_regclass($1), to_regclass($2), to_regclass($3))";
        let mut found = db.query(sql, &[chunks, sources, indexes]).await?.len();
        // Names are not looked up in the snapshot, so they can appear between one and the next.
        if (1..3).contains(&found) {
            found = db.query(sql, &[chunks, sources, indexes]).await?.len();
        }
        match found {
            0 => Ok(false),
            3 => Ok(true),
            _ => {
                let why = format!("the database has only some of the tables {chunks}, {sources} and {indexes}");
                let hint = "if they are another program's, set another `table`; else restore them, or drop the rest";
                Err(Trouble::Refused(self.label.error(why, hint).into()))
            }
        }
    }

    /// Begins a transaction in which the tables exist.
    pub(super) async fn begin_with_tables(&self) -> Result<Transaction<'_>> {
        let db = self.database.begin(Access::Write).await?;
        if self.has_tables(&db).await? {
            return Ok(db);
        }
        db.query("SELECT FROM pg_advisory_xact_lock($1)", &[&CREATION]).await?;
        // A session remembers that a name was missing until it next locks a table, and any table will do.
        db.script("SELECT FROM pg_extension").await?;
        if !self.has_tables(&db).await? {
            db.script("CREATE EXTENSION IF NOT EXISTS vector").await.map_err(|error| match error.kind {
                Kind::Refused(_) => {
                    let hint = "install pgvector on the server, and run `CREATE EXTENSION vector` as a superuser";
                    Trouble::Refused(self.label.error(error, hint).into())
                }
                _ => error.into(),
            })?;
            db.script(&self.tables.definitions()).await?;
        }
        db.commit().await?;
        Ok(self.database.begin(Access::Write).await?)
    }

    /// `None` if the index was never filled. A writer gets the row's lock, so the writers of an index take turns.
    pub(super) async fn state(&self, db: &Transaction<'_>, access: Access) -> Result<Option<State>> {
        let lock = if access == Access::Write { "FOR UPDATE" } else { "" };
        let sql = format!("SELECT * FROM {} WHERE owner = $1 {lock}", self.tables.indexes);
        let Some(row) = db.query(&sql, &[&self.key()]).await?.pop() else { return Ok(None) };
        self.label.check_format(row.try_get("format")?, FORMAT)?;
        let space = Space { model: row.try_get("model")?, dimension: row.try_get::<_, i32>("dimension")? as usize };
        let chunks = row.try_get("chunks")?;
        Ok(Some(State { space: (chunks > 0).then_some(space), chunks, length: row.try_get("length")? }))
    }

    /// Begins a transaction and reads the state, without making any table.
    pub(super) async fn begin(&self, access: Access) -> Result<(Transaction<'_>, Option<State>)> {
        let db = self.database.begin(access).await?;
        let state = if self.has_tables(&db).await? { self.state(&db, access).await? } else { None };
        Ok((db, state))
    }
}
