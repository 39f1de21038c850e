//! A server that is ready for requests: finding out which revision it speaks, and asking it in that one.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::HeaderMap;
use sprag_core::value::preview;
use sprag_core::{Map, Value};
use tokio::sync::Mutex;

use super::headers;
use super::http::{Http, Post, VERSION};
use super::message::{self, LEGACY, MAX_MESSAGE, MODERN, Reply, Trouble, UNSUPPORTED_VERSION};
use super::stdio::Stdio;

/// Some legacy servers say nothing to a request that they do not know. After this long they get `initialize` too.
const SILENCE: Duration = Duration::from_secs(5);

pub enum Link {
    Stdio(Stdio),
    Http(Box<Http>),
}

pub struct Connection {
    pub link: Link,
    is_modern: bool,
    last_id: AtomicU64,
    /// The tools as last listed, for the headers of their calls.
    pub tools: Mutex<Option<Arc<[Value]>>>,
}

/// Names a request, so that it can be cancelled.
pub struct Ticket {
    pub id: u64,
    /// For a write over HTTP, whether any of it can have left.
    pub connected: Option<Arc<AtomicBool>>,
}

impl Connection {
    pub fn new(link: Link) -> Self {
        Self { link, is_modern: false, last_id: 0.into(), tools: Mutex::default() }
    }

    pub fn is_serving(&self) -> bool {
        match &self.link {
            Link::Stdio(stdio) => stdio.life.is_serving(),
            Link::Http(http) => http.is_serving(),
        }
    }

    /// Whether sprag has ended the server for the sake of a stopped write.
    pub fn was_halted(&self) -> bool {
        matches!(&self.link, Link::Stdio(stdio) if stdio.life.end_so_far().is_some_and(|end| end.by_halt))
    }

    pub fn has_routing_headers(&self) -> bool {
        self.is_modern && matches!(self.link, Link::Http(_))
    }

    pub fn ticket(&self, is_write: bool) -> Ticket {
        Ticket { id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1, connected: is_write.then(Arc::default) }
    }

    /// Settles the revision: `protocol`, or else the modern one if the server has it.
    pub async fn greet(&mut self, protocol: Option<&str>) -> Result<(), Trouble> {
        self.is_modern = match protocol {
            Some(MODERN) => self.discover().await.map(|()| true)?,
            Some(_) => self.initialize().await.map(|()| false)?,
            None => self.probe().await?,
        };
        Ok(())
    }

    /// Returns whether the server is modern.
    async fn probe(&self) -> Result<bool, Trouble> {
        let mut discovery = pin!(self.discover());
        let is_local = matches!(self.link, Link::Stdio(_));
        let discovered = tokio::select! {
            discovered = &mut discovery => discovered,
            () = tokio::time::sleep(SILENCE), if is_local => {
                // It may only be slow to start, and then its answer to the first request decides.
                return tokio::select! {
                    biased;
                    Ok(()) = &mut discovery => Ok(true),
                    greeted = self.initialize() => match greeted {
                        Err(refused) if refused.code() == Some(UNSUPPORTED_VERSION) => {
                            self.discover().await.map(|()| true).map_err(|_| refused)
                        }
                        greeted => greeted.map(|()| false),
                    },
                };
            }
        };
        match discovered {
            Ok(()) => Ok(true),
            Err(trouble @ Trouble::Unsent(_)) => Err(trouble),
            Err(trouble) if !self.is_serving() => Err(trouble),
            Err(_) => self.initialize().await.map(|()| false),
        }
    }

    async fn discover(&self) -> Result<(), Trouble> {
        let result = self.send(&self.ticket(false), "server/discover", Map::new(), Some(HeaderMap::new())).await?;
        let versions = result.get("supportedVersions").unwrap_or(&Value::Null);
        match versions.as_list().is_some_and(|versions| versions.contains(&MODERN.into())) {
            true => Ok(()),
            false => Err(Trouble::Refused(format!("does not speak revision {MODERN}, but {}", preview(versions)))),
        }
    }

    /// It declares no capability. A legacy server's question lives only as long as the call, and could not park a run.
    async fn initialize(&self) -> Result<(), Trouble> {
        let params =
            [("protocolVersion", LEGACY[0].into()), ("capabilities", Map::new().into()), ("clientInfo", client())];
        let result = self.send(&self.ticket(false), "initialize", params.into_iter().collect(), None).await?;
        let named = result.get("protocolVersion").unwrap_or(&Value::Null);
        let Some(version) = LEGACY.into_iter().find(|known| named.as_str() == Some(known)) else {
            return Err(Trouble::Refused(format!("speaks revision {}, which sprag does not", preview(named))));
        };
        match &self.link {
            Link::Stdio(stdio) => stdio.notify(message::initialized()),
            Link::Http(http) => {
                http.version.get_or_init(|| version);
                http.notify(message::initialized()).await?;
            }
        }
        Ok(())
    }

    pub async fn request(&self, ticket: &Ticket, method: &str, params: Map, headers: HeaderMap) -> Reply {
        self.send(ticket, method, params, self.is_modern.then_some(headers)).await
    }

    /// A modern request comes with the headers that it has so far.
    async fn send(&self, ticket: &Ticket, method: &str, mut params: Map, mut modern: Option<HeaderMap>) -> Reply {
        if let Some(headers) = &mut modern {
            params.insert("_meta", envelope(params.get("_meta")));
            let name = params.get("name").and_then(Value::as_str).map(|name| ("mcp-name", name));
            let mut routing = [(VERSION, MODERN), ("mcp-method", method)].into_iter().chain(name);
            routing.try_for_each(|(name, text)| headers::add(headers, name, text)).map_err(Trouble::Unsent)?;
        }
        let Ticket { id, connected } = ticket;
        let message = message::request(*id, method, params);
        if message.len() > MAX_MESSAGE {
            return Err(Trouble::Unsent(format!("was not sent a request of more than {} MiB", MAX_MESSAGE >> 20)));
        }
        match &self.link {
            Link::Stdio(stdio) => stdio.request(*id, message).await,
            Link::Http(http) => {
                let headers = modern.unwrap_or_else(HeaderMap::new);
                http.request(Post { id: *id, method, message, headers, connected: connected.as_ref() }).await
            }
        }
    }
}

fn client() -> Value {
    Value::object([("name", "sprag".into()), ("version", env!("CARGO_PKG_VERSION").into())])
}

/// What each modern request says in place of a handshake, beside its `own` metadata.
fn envelope(own: Option<&Value>) -> Map {
    let mut meta = own.and_then(Value::as_object).map_or_else(Map::new, Map::clone);
    let modes = Value::object([("form", Map::new().into()), ("url", Map::new().into())]);
    meta.insert("io.modelcontextprotocol/protocolVersion", MODERN);
    meta.insert("io.modelcontextprotocol/clientCapabilities", Value::object([("elicitation", modes)]));
    meta.insert("io.modelcontextprotocol/clientInfo", client());
    meta
}
