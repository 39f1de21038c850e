//! What a PostgreSQL URL says.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::{Server, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(600);
/// A peer that has gone without a word is noticed after this and three probes.
const KEEPALIVE: Duration = Duration::from_secs(5);
const SHAPE: &str = "must be like `postgres://user:password@host:5432/database?sslmode=require`";

pub fn is_url(text: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme))
}

/// The part before the query, and the query's pairs. As for the driver, a password ends at the first `@`.
fn split(url: &str) -> (&str, Vec<&str>) {
    let host = url.find('@').unwrap_or(0);
    let (base, query) = url[host..].find('?').map_or((url, ""), |at| (&url[..host + at], &url[host + at + 1..]));
    (base, query.split('&').filter(|pair| !pair.is_empty()).collect())
}

fn join(base: &str, pairs: &[&str]) -> String {
    if pairs.is_empty() { base.to_owned() } else { format!("{base}?{}", pairs.join("&")) }
}

pub fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    // The last `@`, so that nothing shows of a password in which one was not encoded.
    let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (login.split(':').next(), rest));
    let (base, mut pairs) = split(rest);
    pairs.retain(|pair| !pair.starts_with("password="));
    format!("{scheme}://{}{}", user.map_or(String::new(), |user| format!("{user}@")), join(base, &pairs))
}

impl Server {
    /// Also gives the values of the caller's `own` parameters. The error says what the URL must be, and quotes none
    /// of it.
    pub fn parse<const N: usize>(url: &str, own: [&str; N]) -> Result<(Self, [Option<String>; N]), String> {
        if !is_url(url) {
            return Err(SHAPE.to_owned());
        }
        let (base, mut pairs) = split(url);
        let mut take = |name: &str| {
            let taken = pairs.extract_if(.., |pair| pair.split_once('=').is_some_and(|(key, _)| key == name)).last();
            let value = taken.map(|pair| percent_encoding::percent_decode_str(&pair[name.len() + 1..]).decode_utf8());
            value
                .transpose()
                .map(|value| value.map(String::from))
                .map_err(|_| format!("has a `{name}` that is not UTF-8"))
        };
        // The driver knows neither the modes that verify nor `sslrootcert`.
        let (mode, tls) = encryption(take("sslmode")?.as_deref(), take("sslrootcert")?)?;
        let mut values = [const { None }; N];
        for (value, name) in values.iter_mut().zip(own) {
            *value = take(name)?;
        }
        let parsed = join(base, &pairs).parse::<Config>();
        let mut config = parsed.map_err(|_| format!("{SHAPE}, with known parameters and signs percent-encoded"))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(format!("names no host: it {SHAPE}"));
        }
        let connect_timeout = config.get_connect_timeout().map_or(CONNECT_TIMEOUT, |it| MAX_CONNECT_TIMEOUT.min(*it));
        config.ssl_mode(mode).connect_timeout(connect_timeout);
        if !pairs.iter().any(|pair| pair.starts_with("keepalives")) {
            config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE).keepalives_retries(3);
        }
        if config.get_application_name().is_none() {
            config.application_name("sprag");
        }
        Ok((Self { config, tls, connect_timeout }, values))
    }
}

fn encryption(mode: Option<&str>, roots: Option<String>) -> Result<(SslMode, Tls), &'static str> {
    match (mode, roots) {
        (Some("disable"), _) => Ok((SslMode::Disable, Tls::Unverified)),
        (None | Some("prefer"), None) => Ok((SslMode::Prefer, Tls::Unverified)),
        (Some("require"), None) => Ok((SslMode::Require, Tls::Unverified)),
        (None | Some("require" | "verify-ca" | "verify-full"), roots) => {
            Ok((SslMode::Require, roots.filter(|roots| roots != "system").map_or(Tls::System, Tls::Roots)))
        }
        (Some("prefer"), Some(_)) => Err("has `sslrootcert`, which needs `sslmode=verify-full`"),
        _ => Err("must have an `sslmode` of disable, prefer, require, verify-ca or verify-full"),
    }
}
