//! The URL of a store: where its server is, and two parameters of sprag's own.

use std::fmt;
use std::time::Duration;

use sprag_core::{Code, Error, parse_duration};

use crate::postgres::Server;

const LEASE: Duration = Duration::from_secs(15);
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

/// It prints without its password.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) server: Server,
    /// Only letters, digits and `_`, so it can stand in a statement.
    pub(super) schema: String,
    pub(super) lease: Duration,
    shown: String,
}

impl PostgresUrl {
    /// No error quotes the URL.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let invalid = |why: String| Error::new(Code::InvalidRequest, format!("the store's URL {why}"));
        let (mut server, [schema, lease]) = Server::parse(text, ["schema", "lease"]).map_err(invalid)?;
        std::env::var("PGPASSWORD").iter().for_each(|password| server.or_password(password));
        let schema = schema.unwrap_or("sprag".into());
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=63).contains(&schema.len()) || !schema.bytes().all(is_plain) {
            return Err(invalid("must have a `schema` of up to 63 lower-case letters, digits and `_`".into()));
        }
        let lease = lease.map_or(Some(LEASE), |text| parse_duration(&text).ok().filter(|it| LEASES.contains(it)));
        let lease = lease.ok_or_else(|| invalid("must have a `lease` from 1s to 1h".into()))?;
        Ok(Self { server, schema, lease, shown: crate::postgres::without_password(text) })
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shown)
    }
}
