//! Requests to the hub.

use std::error::Error as _;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, RANGE};
use reqwest::{Method, Response, StatusCode, Url, redirect};
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use super::is_hex;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::worker::Cancel;

const MAX_REDIRECTS: usize = 10;
const MAX_FILE: u64 = 64 << 30;
const CONNECT: Duration = Duration::from_secs(20);

/// Has a runtime of its own, so that writing and hashing block none of the caller's threads.
pub struct Client {
    http: reqwest::Client,
    runtime: Runtime,
    endpoint: Url,
    authorization: Option<HeaderValue>,
    pub stall: Duration,
}

/// What the hub says of a file.
pub struct Remote {
    pub name: String,
    pub commit: String,
    /// The SHA-256 of a large file, or the Git object id of a small one.
    pub hash: String,
    pub size: u64,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if the program has a provider already, which serves as well.
        drop(provider.install_default());
        let builder = || {
            reqwest::Client::builder()
                .user_agent(concat!("sprag/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT)
        };
        // A host without root certificates can still reach plain HTTP. HTTPS then fails, for an unknown issuer.
        let http = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            http: http.map_err(|error| Error::unavailable(format!("cannot make a request: {}", cause(&error))))?,
            runtime: runtime.map_err(|error| Error::unavailable(format!("cannot make a request: {error}")))?,
            endpoint: settings.endpoint()?,
            authorization: settings.authorization()?,
            stall: settings.stall()?,
        })
    }

    pub fn run<T>(&self, cancel: &Cancel, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                error = cancel.wait() => Err(error),
                outcome = work => outcome,
            }
        })
    }

    pub async fn look_up(&self, model: &str, revision: &str, name: &str) -> Result<Option<Remote>> {
        let response = self.send(Method::HEAD, self.url(model, revision, name), 0).await?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && matches!(header(&response, "x-error-code"), None | Some("EntryNotFound"))
        {
            return Ok(None);
        }
        if !status.is_success() && !status.is_redirection() {
            return Err(refused(&response, name));
        }
        let remote = describe(&response, name).ok_or_else(|| {
            Error::unavailable(format!("the hub did not give the commit, hash and size of {name}"))
                .hint("check HF_ENDPOINT, and any proxy on the way")
        })?;
        if remote.size > MAX_FILE {
            return Err(Error::unsupported(format_args!("a file of more than {} GiB", MAX_FILE >> 30)));
        }
        Ok(Some(remote))
    }

    /// The body starts at `from` if the status is 206, and otherwise at the beginning.
    pub async fn get(&self, model: &str, remote: &Remote, from: u64) -> Result<Response> {
        let response = self.send(Method::GET, self.url(model, &remote.commit, &remote.name), from).await?;
        if response.status().is_success() { Ok(response) } else { Err(refused(&response, &remote.name)) }
    }

    fn url(&self, model: &str, revision: &str, name: &str) -> Url {
        let (mut url, revision) = (self.endpoint.clone(), revision.replace('/', "%2F"));
        url.set_path(&format!("{}/{model}/resolve/{revision}/{name}", self.endpoint.path().trim_end_matches('/')));
        url
    }

    async fn send(&self, method: Method, mut url: Url, from: u64) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(method.clone(), &url, from).await?;
            // The hub describes a large file in the very answer that points to where it is stored.
            let is_described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            if !response.status().is_redirection() || is_described {
                return Ok(response);
            }
            let next = header(&response, "location").and_then(|location| url.join(location).ok());
            url = next
                .filter(|next| next.scheme() == "https" || next.scheme() == url.scheme())
                .ok_or_else(|| Error::unavailable("the hub redirected to an address that is invalid or not secure"))?;
        }
        Err(Error::unavailable(format!("the hub redirected more than {MAX_REDIRECTS} times")))
    }

    async fn send_once(&self, method: Method, url: &Url, from: u64) -> Result<Response> {
        let mut request = self.http.request(method, url.clone()).header(ACCEPT_ENCODING, "identity");
        if let Some(authorization) = &self.authorization
            && url.origin() == self.endpoint.origin()
        {
            request = request.header(AUTHORIZATION, authorization);
        }
        if from > 0 {
            request = request.header(RANGE, format!("bytes={from}-"));
        }
        let why = match timeout(self.stall, request.send()).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => cause(&error),
            Err(_) => format!("it did not answer for {} s", self.stall.as_secs()),
        };
        Err(Error::unavailable(format!("cannot reach {}: {why}", url.origin().ascii_serialization()))
            .hint("a model is downloaded on its first use: check the network, or name a folder"))
    }
}

/// The commit and the hash become paths, so they must be what they claim to be.
fn describe(response: &Response, name: &str) -> Option<Remote> {
    let commit = header(response, "x-repo-commit")?;
    let hash = header(response, "x-linked-etag").or(header(response, "etag"))?;
    let hash = hash.trim_start_matches("W/").trim_matches('"');
    let size = header(response, "x-linked-size").or(header(response, "content-length"))?.parse().ok()?;
    let remote = Remote { name: name.to_owned(), commit: commit.to_owned(), hash: hash.to_owned(), size };
    (is_hex(commit, 40) && (is_hex(hash, 40) || is_hex(hash, 64))).then_some(remote)
}

fn refused(response: &Response, name: &str) -> Error {
    let status = response.status();
    match (status.as_u16(), header(response, "x-error-code")) {
        (_, Some("GatedRepo")) => Error::unavailable("the model is gated")
            .hint("accept its terms on its page at the hub, and set HF_TOKEN to a token of that account"),
        (_, Some("RevisionNotFound")) => Error::unusable("the hub has no such revision of it"),
        // The hub does not tell a stranger whether a model is missing or private.
        (401, _) | (_, Some("RepoNotFound")) => Error::unusable("the hub has no such model, or it is private")
            .hint("check the name; a private model needs a valid HF_TOKEN"),
        (403, _) => Error::unavailable(format!("the hub refused {name}: {status}"))
            .hint("check the name, what HF_TOKEN may read, and any proxy on the way"),
        _ => Error::unavailable(format!("the hub answered {status} for {name}")).hint("try again later"),
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The error's own text is left out, since it holds the URL, which may be signed.
pub fn cause(error: &reqwest::Error) -> String {
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| "no cause was given".to_owned(), ToString::to_string)
}
