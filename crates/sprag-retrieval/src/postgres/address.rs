//! What a PostgreSQL URL says.

use std::time::Duration;

use sprag_core::value::digest;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::tls::Tls;
use crate::entry::Hidden;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(600);

/// A database and the way to it. Making one does no I/O.
pub struct Database {
    /// The same for the same URL.
    pub(super) key: String,
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) hidden: Hidden,
}

impl Database {
    /// The error says what the URL must be, and quotes none of it.
    pub fn new(url: &str) -> Result<Self, String> {
        const SHAPE: &str = "must be like `postgres://user:password@host:5432/database?sslmode=require`";
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(SHAPE.to_owned());
        }
        // The driver knows neither the modes that verify nor `sslrootcert`.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_ours = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (ours, others): (Vec<_>, Vec<_>) = query.split('&').filter(|pair| !pair.is_empty()).partition(is_ours);
        let parsed = format!("{base}?{}", others.join("&")).trim_end_matches('?').parse::<Config>();
        let mut config = parsed.map_err(|_| format!("{SHAPE}, with known parameters and signs percent-encoded"))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(format!("names no host: it {SHAPE}"));
        }
        let setting = |name: &str| ours.iter().rev().find_map(|pair| pair.strip_prefix(name));
        let roots = setting("sslrootcert=").map(decode).transpose()?;
        let (mode, tls) = match (setting("sslmode="), roots) {
            (Some("disable"), _) => (SslMode::Disable, Tls::Unverified),
            (None | Some("prefer"), None) => (SslMode::Prefer, Tls::Unverified),
            (Some("require"), None) => (SslMode::Require, Tls::Unverified),
            (None | Some("require" | "verify-ca" | "verify-full"), roots) => {
                (SslMode::Require, roots.filter(|roots| roots != "system").map_or(Tls::System, Tls::Roots))
            }
            (Some("prefer"), Some(_)) => return Err("has `sslrootcert`, which needs `sslmode=verify-full`".to_owned()),
            _ => return Err("must have an `sslmode` of disable, prefer, require, verify-ca or verify-full".to_owned()),
        };
        let patience = config.get_connect_timeout().map_or(CONNECT_TIMEOUT, |given| MAX_CONNECT_TIMEOUT.min(*given));
        config.ssl_mode(mode).connect_timeout(patience);
        if config.get_application_name().is_none() {
            config.application_name("sprag");
        }
        let mut hidden = Hidden::default();
        if let Some(password) = config.get_password() {
            hidden.add(String::from_utf8_lossy(password).into_owned(), "[password]".to_owned());
        }
        Ok(Self { key: digest([url]), config, tls, hidden })
    }

    /// For the check of an entry.
    pub fn check(url: &str) -> Result<(), String> {
        Self::new(url).map(drop)
    }

    pub(super) fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT)
    }
}

fn decode(path: &str) -> Result<String, String> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8();
    decoded.map(String::from).map_err(|_| "has an `sslrootcert` that is not UTF-8".to_owned())
}
