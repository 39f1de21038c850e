//! One HTTP request to a model, from sending it to recording what it consumed.

use std::error::Error as _;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Response, redirect};
use sprag_core::{Usage, format_duration};
use sprag_runtime::Context;
use tokio::time::{Instant, timeout, timeout_at};

use crate::model::Model;
use crate::wire::{Class, Decoder, Reply, Request, WireError};
use crate::{meter, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a body is waited for when only the connection, or an explanation, is at stake.
const LINGER: Duration = Duration::from_secs(5);
const MAX_ERROR_BODY: usize = 64 << 10;

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if the program has a provider already, which serves as well.
    drop(provider.install_default());
    let builder = || {
        Client::builder()
            .user_agent(concat!("sprag/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
    };
    // A host without root certificates can still reach plain HTTP. HTTPS then fails, for an unknown issuer.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
});

/// What a request gives next.
pub enum Next {
    Text(Vec<String>),
    End(Result<Reply, WireError>),
}

/// A request under way. However it ends, by being dropped too, what it may have consumed is reported once.
pub struct Exchange<'a> {
    model: &'a Model,
    context: &'a Context,
    decoder: Box<dyn Decoder>,
    /// The size of the request, for as long as it may have consumed tokens that are not reported.
    unreported: Option<usize>,
    response: Option<Response>,
    /// Held back until the text that came with it has been taken.
    outcome: Option<Result<Reply, WireError>>,
}

impl<'a> Exchange<'a> {
    /// Sends the request, and returns when the reply begins or cannot.
    pub async fn start(model: &'a Model, request: &Request, context: &'a Context) -> Self {
        let decoder = model.adapter.decoder(&model.target);
        let mut exchange = Self { model, context, decoder, unreported: None, response: None, outcome: None };
        match exchange.send(request).await {
            Ok(response) => exchange.response = Some(response),
            Err(error) => exchange.outcome = Some(Err(error)),
        }
        exchange
    }

    async fn send(&mut self, request: &Request) -> Result<Response, WireError> {
        let unsendable = |why: String| {
            WireError::new(Class::Permanent, format!("the request cannot be made: {why}"), "check the model's settings")
        };
        let client = CLIENT.as_ref().map_err(|error| unsendable(causes(error)))?;
        let encoded = self.model.adapter.encode(&self.model.target, request).map_err(|why| unsendable(why.message))?;
        let credential = self.model.key.as_ref().map(|key| encoded.credential.header(key));
        let mut headers = HeaderMap::new();
        for (name, value) in encoded.headers.into_iter().chain(credential) {
            let mut value = HeaderValue::try_from(value).map_err(|error| unsendable(error.to_string()))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        self.unreported = Some(encoded.body.len());
        let sending = client.post(encoded.url).headers(headers).body(encoded.body).send();
        let response = match timeout(self.model.idle_timeout, sending).await.map_err(|_| self.stalled())? {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                self.unreported = None;
                let message = format!("cannot connect: {}", causes(&error));
                return Err(WireError::new(Class::Transient, message, "check that the server runs at that address"));
            }
            Err(error) => return Err(broken(&error)),
        };
        if response.status().is_success() {
            return Ok(response);
        }
        self.unreported = None;
        let status = response.status().as_u16();
        let retry_after = retry::retry_after(response.headers(), jiff::Timestamp::now());
        let headers = response.headers().clone();
        let error = self.model.adapter.rejection(status, &headers, &rest_of(response).await);
        Err(WireError { retry_after: retry_after.or(error.retry_after), ..error })
    }

    /// Waits for more of the answer. Only time spent in here is idle time, so a slow consumer causes no stall.
    pub async fn next(&mut self) -> Next {
        let mut text = Vec::new();
        if let Some(mut response) = self.response.take() {
            self.outcome = self.read(&mut response, &mut text).await.transpose();
            if self.outcome.is_none() {
                self.response = Some(response);
            } else if self.decoder.is_done() {
                // A connection is used again only if its body was read to the end.
                tokio::spawn(rest_of(response));
            }
        }
        match self.outcome.take_if(|_| text.is_empty()) {
            Some(outcome) => Next::End(outcome),
            None => Next::Text(text),
        }
    }

    /// Reads until the model has made progress, or its reply has ended.
    async fn read(&mut self, response: &mut Response, text: &mut Vec<String>) -> Result<Option<Reply>, WireError> {
        let deadline = Instant::now() + self.model.idle_timeout;
        let before = self.decoder.generated();
        loop {
            let bytes = timeout_at(deadline, response.chunk()).await.map_err(|_| self.stalled())?;
            let Some(bytes) = bytes.map_err(|error| broken(&error))? else { break };
            self.decoder.feed(&bytes, text)?;
            if self.decoder.is_done() {
                break;
            }
            if self.decoder.generated() > before {
                return Ok(None);
            }
            // The timer above never fires while keep-alives come without a pause.
            if Instant::now() >= deadline {
                return Err(self.stalled());
            }
        }
        self.decoder.finish(text).map(Some)
    }

    /// Reports what the request consumed and returns it, unless it cannot have consumed anything.
    pub fn settle(&mut self) -> Option<Usage> {
        let sent = self.unreported.take()?;
        let usage = meter::usage(self.decoder.tokens(), sent, self.decoder.generated(), self.model.price);
        self.context.report_usage(usage);
        Some(usage)
    }

    fn stalled(&self) -> WireError {
        let message = format!("the reply stalled: no progress for {}", format_duration(self.model.idle_timeout));
        WireError::new(Class::Transient, message, "if the model is only slow, raise its `idle_timeout`")
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.settle();
    }
}

/// As much of a body as comes soon, up to a limit. The outcome is known already, so a failure only ends it.
async fn rest_of(mut response: Response) -> Vec<u8> {
    let deadline = Instant::now() + LINGER;
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY
        && let Ok(Ok(Some(bytes))) = timeout_at(deadline, response.chunk()).await
    {
        body.extend(bytes);
    }
    body
}

fn broken(error: &reqwest::Error) -> WireError {
    WireError::transient(format!("the connection broke before the reply ended: {}", causes(error)))
}

/// The error's own text is left out, since it holds the expanded URL.
fn causes(error: &reqwest::Error) -> String {
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    deepest.map_or_else(|| "no cause was given".to_owned(), ToString::to_string)
}
