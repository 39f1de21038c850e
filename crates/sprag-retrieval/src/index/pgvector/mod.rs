//! An index in PostgreSQL with the pgvector extension. All names and tenants share three tables.

mod read;
mod tables;
mod write;

use sprag_runtime::Failure;

use self::tables::Tables;
use super::label::Label;
use super::{Chunk, Filter, Held, Hit, Index, Outcome, Selection, Space};
use crate::postgres::{self, Database, Kind};

pub use tables::check_table;

pub struct Pgvector {
    label: Label,
    database: Database,
    tables: Tables,
}

enum Trouble {
    Database(postgres::Error),
    Refused(Failure),
}

type Result<T> = std::result::Result<T, Trouble>;

impl From<postgres::Error> for Trouble {
    fn from(error: postgres::Error) -> Self {
        Self::Database(error)
    }
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl Pgvector {
    pub fn new(label: Label, database: Database, table: Option<&str>) -> Self {
        Self { label, database, tables: Tables::new(table.unwrap_or("sprag_chunks")) }
    }

    fn key(&self) -> &str {
        &self.label.key
    }

    fn outcome<'a, T>(&'a self, work: impl Future<Output = Result<T>> + Send + 'a) -> Outcome<'a, T> {
        Box::pin(async move {
            work.await.map_err(|trouble| match trouble {
                Trouble::Refused(failure) => failure,
                Trouble::Database(error) if error.kind == Kind::Unreachable => {
                    Failure::Fault(self.label.error(&error, error.hint()))
                }
                Trouble::Database(error) => self.label.error(&error, error.hint()).into(),
            })
        })
    }
}

impl Index for Pgvector {
    fn space(&self) -> Outcome<'_, Option<Space>> {
        self.outcome(self.read_space())
    }

    fn held<'a>(&'a self, source: &'a str) -> Outcome<'a, Option<Held>> {
        self.outcome(self.read_held(source))
    }

    fn put<'a>(&'a self, source: &'a str, digest: &'a str, space: &'a Space, chunks: Vec<Chunk>) -> Outcome<'a, ()> {
        self.outcome(self.replace(source, digest, space, chunks))
    }

    fn delete<'a>(&'a self, selection: &'a Selection) -> Outcome<'a, u64> {
        self.outcome(self.remove(selection))
    }

    fn nearest<'a>(
        &'a self,
        space: &'a Space,
        vector: &'a [f32],
        top: usize,
        filter: &'a Filter,
    ) -> Outcome<'a, Vec<Hit>> {
        self.outcome(self.by_vector(space, vector, top, filter))
    }

    fn matching<'a>(&'a self, words: &'a str, top: usize, filter: &'a Filter) -> Outcome<'a, Vec<Hit>> {
        self.outcome(self.by_words(words, top, filter))
    }
}
