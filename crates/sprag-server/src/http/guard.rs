//! Who may ask. With tenants that is whoever has a token, and without, programs on this machine and no web page but
//! the server's own.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};
use sprag_core::{Code, Error};

use crate::Server;
use crate::desk::Desk;

/// The port, if the text names this machine. Any other name could be pointed at it by a stranger's DNS.
fn local_port(text: &[u8]) -> Option<u16> {
    let authority = Authority::try_from(text).into_iter().find(|it| !it.as_str().contains('@'))?;
    let host = authority.host().trim_start_matches('[').trim_end_matches(']');
    let is_local = host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    is_local.then(|| authority.port_u16().unwrap_or(80))
}

/// Refuses a request that a browser makes for another site's page. A token makes that needless.
pub(super) fn check_origin(server: &Server, headers: &HeaderMap) -> Result<(), Error> {
    let refuse = |header: &str| {
        Err(Error::new(Code::ForeignOrigin, format!("the request's `{header}` is not this server on loopback"))
            .hint("use the address that the server printed; to be reached by another, it needs `tenants`"))
    };
    if server.has_tenants() {
        return Ok(());
    }
    let ports: Option<Vec<u16>> = headers.get_all(HOST).iter().map(|host| local_port(host.as_bytes())).collect();
    let Some(&[port]) = ports.as_deref() else { return refuse("Host") };
    let is_own = |origin: &HeaderValue| origin.as_bytes().strip_prefix(b"http://").and_then(local_port) == Some(port);
    if headers.get_all(ORIGIN).iter().all(is_own) { Ok(()) } else { refuse("Origin") }
}

pub(super) fn desk_of<'a>(server: &'a Server, headers: &HeaderMap) -> Result<&'a Arc<Desk>, Error> {
    if !server.has_tenants() {
        return Ok(&server.common);
    }
    let parts = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    let token =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, token)| token.trim_ascii());
    token.and_then(|token| server.desk_of(token)).ok_or_else(|| {
        let message = if token.is_some() { "the token is no tenant's" } else { "the request has no token" };
        Error::new(Code::Unauthorized, message).hint("send a tenant's token as `Authorization: Bearer TOKEN`")
    })
}
