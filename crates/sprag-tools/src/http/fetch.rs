//! The `web_fetch` tool. Each hop is resolved once, checked, and sent to exactly the addresses that passed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Client, ClientBuilder, Response, Url};
use sprag_core::catalog::Signature;
use sprag_core::value::shorten;
use sprag_core::{Code, Effect, Error, Value, format_duration};
use sprag_runtime::{BoxFuture, Context, Failure, Op};
use tokio::sync::OnceCell;

use super::address::Allowed;
use super::client::{self, causes};
use super::exchange::redirect_target;
use super::page::Page;
use super::request;
use super::response::{Head, read_body};
use crate::arguments::flag;

const MAX_BODY: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPTED: &str = "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5";

const DESCRIPTION: &str = "Get a web page or a file by its http or https URL. HTML is given as text with its links; \
    scripts are not run.";
const PARAMETERS: &str = r#"{"type": "object", "required": ["url"], "additionalProperties": false, "properties": {
    "url": {"type": "string"},
    "attach": {"type": "boolean", "description": "Look at an image or a PDF"}}}"#;

tokio::task_local! {
    static CHECKED: Vec<SocketAddr>;
}

/// Its clients, by whether they speak TLS.
#[derive(Clone, Default)]
pub struct WebFetch(Arc<[OnceCell<Client>; 2]>);

/// Answers with the addresses that were checked, since a second look-up could give others.
struct Checked;

impl Resolve for Checked {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(async { Ok(Box::new(CHECKED.try_with(Vec::clone)?.into_iter()) as Addrs) })
    }
}

impl Op for WebFetch {
    fn signature(&self) -> Signature {
        Signature::tool("web_fetch", DESCRIPTION, PARAMETERS, Effect::Read)
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        let tool = self.clone();
        Box::pin(async move {
            let url = request::url(args.get("url").unwrap_or(&Value::Null))?;
            let allowed = Allowed::new(context.note("private_hosts").await?.as_ref())?;
            let late = |_| Error::new(Code::Timeout, format!("no whole response came in {}", format_duration(TIMEOUT)));
            let page = tokio::select! {
                page = tokio::time::timeout(TIMEOUT, tool.fetch(&context, &allowed, url.clone())) => page.map_err(late)??,
                () = context.cancelled() => return Err(Failure::Stopped),
            };
            let (attach, owner) = (flag(&args, "attach"), context.clone());
            Ok(context.blocking(move || judge(&page, &url, attach, owner.secrets())).await??)
        })
    }
}

impl WebFetch {
    async fn fetch(&self, context: &Context, allowed: &Allowed, mut url: Url) -> Result<Page, Error> {
        let mut redirects = 0;
        loop {
            let at = |error: Error| match redirects {
                0 => error,
                _ => Error { message: format!("it was redirected to {}, and {}", shown(&url), error.message), ..error },
            };
            let response = self.send(context, allowed, &url).await.map_err(at)?;
            let head = Head { status: response.status(), headers: response.headers().clone() };
            if !matches!(head.status.as_u16(), 301 | 302 | 303 | 307 | 308) || !head.headers.contains_key(LOCATION) {
                let unread =
                    |error: Error| Error::new(error.code, format!("{} answered, but {}", shown(&url), error.message));
                let body = read_body(response, MAX_BODY).await.map_err(unread)?;
                return Ok(Page { url, head, body });
            }
            redirects += 1;
            let refused = |why| Error::new(Code::HttpFailed, format!("{} was redirected {why}", shown(&url)));
            url = redirect_target(&url, &head, redirects).map_err(refused)?;
        }
    }

    async fn send(&self, context: &Context, allowed: &Allowed, url: &Url) -> Result<Response, Error> {
        let addresses = allowed.addresses(url).await?;
        // A proxy would look the name up again, and a kept connection may be one that only another agent may use.
        let set_up = |builder: ClientBuilder| builder.no_proxy().pool_max_idle_per_host(0).dns_resolver(Checked);
        let tls = url.scheme() == "https";
        let client = self.0[usize::from(tls)].get_or_try_init(|| client::build(context, tls, set_up)).await?;
        let request = client.get(url.clone()).header(ACCEPT, ACCEPTED);
        let sent = CHECKED.scope(addresses, async { request.send().await }).await;
        sent.map_err(|error| Error::new(Code::HttpFailed, format!("the request failed: {}", causes(error))))
    }
}

fn judge(page: &Page, asked: &Url, attach: bool, secrets: &[String]) -> Result<Value, Error> {
    let status = page.head.status;
    let told = page.read(attach && status.is_success(), secrets).map(|told| match page.url == *asked {
        true => told,
        false => told.remark(format!("redirected to {}", shown(&page.url))),
    });
    if status.is_success() {
        return told.map(Value::from);
    }
    let error = Error::new(Code::HttpStatus, format!("{} answered with {status}", shown(&page.url)));
    Err(match told {
        Ok(told) => error.value(told.into()),
        Err(unreadable) => error.hint(unreadable.message),
    })
}

fn shown(url: &Url) -> String {
    shorten(url.as_str(), 2000)
}
