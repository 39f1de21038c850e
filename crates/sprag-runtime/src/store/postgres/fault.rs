//! Turns what PostgreSQL reports into the store's errors, and says which are worth another try.

use sprag_core::{Code, Error};

use super::PostgresUrl;
use crate::postgres::{Unconnected, cause, is_outage};

pub(super) enum Fault {
    Sql(tokio_postgres::Error),
    /// The server has not answered in time.
    Silence,
    Damaged(String),
    Refused(Error),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Unconnected> for Fault {
    fn from(error: Unconnected) -> Self {
        match error {
            Unconnected::Driver(error) => Self::Sql(error),
            Unconnected::Silence => Self::Silence,
            Unconnected::Certificates(why) => {
                Self::Refused(Error::new(Code::StoreFailed, why).hint("check `sslrootcert`"))
            }
        }
    }
}

impl Fault {
    /// The server may be back soon. What was sent may or may not have been done.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Sql(error) => is_outage(error),
            Self::Silence => true,
            Self::Damaged(_) | Self::Refused(_) => false,
        }
    }

    /// Another transaction got in the way: both made the same row, or each waited for the other. Nothing was done.
    pub fn is_collision(&self) -> bool {
        matches!(self, Self::Sql(error) if error.code().is_some_and(|it| matches!(it.code(), "23505" | "40001" | "40P01")))
    }

    pub fn at(self, url: &PostgresUrl) -> Error {
        let unreachable = |why: &str| {
            Error::new(Code::StoreUnreachable, format!("the store at {url} cannot be reached: {why}"))
                .hint("check that the server runs, and the URL with its `sslmode`")
        };
        match self {
            Self::Refused(error) => error,
            Self::Silence => unreachable("it does not answer"),
            Self::Sql(error) if is_outage(&error) => unreachable(&cause(&error)),
            Self::Sql(error) => {
                Error::new(Code::StoreFailed, format!("the store at {url} has failed: {}", cause(&error)))
                    .hint("check the URL, the role's rights, and the server's log")
            }
            Self::Damaged(why) => Error::new(Code::StoreDamaged, format!("the store at {url} is damaged: {why}"))
                .hint("restore the database from a backup"),
        }
    }
}

pub(super) fn text(bytes: Vec<u8>) -> Result<String, Fault> {
    String::from_utf8(bytes).map_err(|_| Fault::Damaged("a name is not UTF-8".into()))
}

pub(super) fn unsigned(number: i64) -> Result<u64, Fault> {
    number.try_into().map_err(|_| Fault::Damaged("a count is below zero".into()))
}

/// For a bound in a query. No stored number is larger.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
