//! The web page, whose files are in the binary. They hold nothing of a run, so they need no token.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::{IntoResponse, Response};
use sprag_core::value::shorten;
use sprag_core::{Code, Error};

use super::route::Call;

pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const SCRIPT: &str = "text/javascript; charset=utf-8";
pub(super) const STYLE: &str = "text/css; charset=utf-8";
pub(super) const ICON: &str = "image/svg+xml";

/// Only the page's own files run or style it, it talks only to this server, and no text can be parsed as markup. Bytes
/// from runs are `data:` URLs, which have no origin.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; media-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "action.js",
    "api.js",
    "base.css",
    "commands.js",
    "conversation.js",
    "dom.js",
    "form.js",
    "forms.css",
    "graph.js",
    "icon.svg",
    "inbox.js",
    "inside.js",
    "json.js",
    "layout.js",
    "main.js",
    "needs.js",
    "parts.js",
    "place.js",
    "run.css",
    "run.js",
    "runs.js",
    "schedules.js",
    "screen.js",
    "sign-in.js",
    "step.js",
    "steps.js",
    "timeline.js",
    "value.css",
    "value.js",
    "views.css",
    "words.js",
    "workflows.js",
];

fn respond(media_type: &'static str, text: &'static str) -> Response {
    ([(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")], text)
        .into_response()
}

pub(super) async fn index(_: Call) -> Result<Response, Error> {
    Ok(respond(HTML, include_str!("../../page/index.html")))
}

pub(super) async fn file(call: Call) -> Result<Response, Error> {
    let unknown = || Error::new(Code::UnknownRoute, format!("the page has no file `{}`", shorten(&call.id, 200)));
    let (name, text) = FILES.iter().find(|(name, _)| *name == call.id).ok_or_else(unknown)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => SCRIPT,
        Some("css") => STYLE,
        _ => ICON,
    };
    Ok(respond(media_type, text))
}
