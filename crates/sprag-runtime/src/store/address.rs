//! Names a store: by a folder, or by a PostgreSQL URL.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sprag_core::{Code, Error};

use super::{PostgresStore, PostgresUrl, SqliteStore, Store};

/// It prints without a password.
#[derive(Clone)]
pub enum StoreAddress {
    Folder(PathBuf),
    Postgres(Box<PostgresUrl>),
}

impl StoreAddress {
    /// No error quotes a URL, which may hold a password.
    pub fn parse(given: &Path) -> Result<Self, Error> {
        match given.to_str().filter(|text| text.contains("://")) {
            None => Ok(Self::Folder(given.to_owned())),
            Some(url) if crate::postgres::is_url(url) => Ok(Self::Postgres(Box::new(PostgresUrl::parse(url)?))),
            Some(_) => {
                Err(Error::new(Code::InvalidRequest, "the store is a folder, or a URL that starts with `postgres://`"))
            }
        }
    }

    /// Opens the store, and first makes it if there is none.
    pub fn open(&self) -> Result<Arc<dyn Store>, Error> {
        Ok(match self {
            Self::Folder(folder) => Arc::new(SqliteStore::open(folder)?),
            Self::Postgres(url) => Arc::new(PostgresStore::open(url)?),
        })
    }

    /// Opens the store if there is one, and makes nothing.
    pub fn open_existing(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        Ok(match self {
            Self::Folder(folder) => SqliteStore::open_existing(folder)?.map(|store| Arc::new(store) as _),
            Self::Postgres(url) => PostgresStore::open_existing(url)?.map(|store| Arc::new(store) as _),
        })
    }
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}
