//! One client on stdin and stdout, a message a line. Each of the two has a thread, since either may block for good.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{AbortHandle, BoxStream, SelectAll, StreamExt, abortable};
use serde_json::json;
use sprag_core::{Code, Error, Value};
use tokio::sync::{mpsc, oneshot};

use super::changes;
use super::message::{Fault, Incoming, Kind, Outgoing, Request};
use super::methods::{Peer, replies};
use crate::Server;
use crate::api::Client;
use crate::http::{MAX_BODY, parse};
use crate::life::Phase;

const MAX_IN_FLIGHT: usize = 256;
/// How many messages may wait for the client to read them. After that, no request is read until it does.
const BACKLOG: usize = 64;
/// How long the last responses may take once the server has drained.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A client that is being served.
pub struct Stdio {
    left: oneshot::Receiver<()>,
    flushed: oneshot::Receiver<()>,
}

struct Conversation {
    peer: Peer,
    /// The requests that have no response yet, by the JSON of their ids.
    in_flight: HashMap<String, AbortHandle>,
    replies: SelectAll<BoxStream<'static, Outgoing>>,
    is_told_of_changes: bool,
}

impl Stdio {
    /// The client acts for no tenant. `wait` is how long a call waits for its run.
    pub fn serve(server: &Arc<Server>, wait: Duration) -> Result<Self, Error> {
        let ((heard, inbox), (outbox, said)) = (mpsc::channel(1), mpsc::channel(BACKLOG));
        // Each of these tells by being dropped.
        let ((present, left), (writing, flushed)) = (oneshot::channel(), oneshot::channel());
        on_thread(server, "cannot read stdin", move || read_lines(&heard))?;
        on_thread(server, "cannot write to stdout", move || (write_lines(said), writing).0)?;
        let peer = Peer { client: Client::new(server, &server.common, "mcp"), wait, is_reachable: true };
        let conversation =
            Conversation { peer, in_flight: HashMap::new(), replies: SelectAll::new(), is_told_of_changes: false };
        tokio::spawn(conversation.hold(inbox, outbox, present));
        Ok(Self { left, flushed })
    }

    /// Returns when the client has closed stdin or stdout.
    pub async fn left(&mut self) {
        let (Ok(()) | Err(_)) = (&mut self.left).await;
    }

    /// Once the server has drained, gives the calls that were still waiting a moment to say how their runs were left.
    pub async fn finish(self) {
        let (Ok(_) | Err(_)) = tokio::time::timeout(LAST_WORDS, self.flushed).await;
    }
}

fn on_thread(
    server: &Server,
    about: &'static str,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<(), Error> {
    let (life, fault) = (server.life.clone(), |error: io::Error| Error::new(Code::Internal, error.to_string()));
    let work = move || match work() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => life.problem(about, &fault(error)),
        _ => {}
    };
    std::thread::Builder::new().spawn(work).map(drop).map_err(fault)
}

fn read_lines(heard: &mpsc::Sender<Result<Value, Error>>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        let message = match stdin.by_ref().take(MAX_BODY as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            length if length > MAX_BODY && !line.ends_with(b"\n") => {
                stdin.skip_until(b'\n')?;
                Err(Error::new(Code::TooLarge, format!("the message is larger than {} MiB", MAX_BODY >> 20)))
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => parse(&line),
        };
        if heard.blocking_send(message).is_err() {
            return Ok(());
        }
    }
}

fn write_lines(mut said: mpsc::Receiver<Outgoing>) -> io::Result<()> {
    while let Some(message) = said.blocking_recv() {
        let mut stdout = io::stdout().lock();
        stdout.write_all((message.encode() + "\n").as_bytes()).and_then(|()| stdout.flush())?;
    }
    Ok(())
}

impl Conversation {
    async fn hold(
        mut self,
        mut inbox: mpsc::Receiver<Result<Value, Error>>,
        outbox: mpsc::Sender<Outgoing>,
        present: oneshot::Sender<()>,
    ) {
        let (life, mut present) = (self.peer.client.server.life.clone(), Some(present));
        while present.is_some() || !self.in_flight.is_empty() {
            let reply = tokio::select! {
                Some(reply) = self.replies.next() => {
                    if let Outgoing::Response(id, _) = &reply {
                        self.in_flight.remove(&id.to_string());
                    }
                    Some(reply)
                }
                message = inbox.recv(), if present.is_some() => match message {
                    Some(message) => self.take(message).err(),
                    None => present.take().and(None),
                },
                () = life.reaches(Phase::Closing), if present.is_some() => present.take().and(None),
                () = outbox.closed() => return,
            };
            if let Some(reply) = reply
                && outbox.send(reply).await.is_err()
            {
                return;
            }
        }
    }

    /// The error is the response that refuses the message.
    fn take(&mut self, message: Result<Value, Error>) -> Result<(), Outgoing> {
        let message = message.map_err(|error| Outgoing::Response(Value::Null, Err(Fault::unreadable(&error))))?;
        match Incoming::read(&message)? {
            Incoming::Request(request) => return self.begin(request),
            Incoming::Notification(method, params) if method == "notifications/cancelled" => {
                let request = params.get("requestId").and_then(|id| self.in_flight.remove(&id.to_string()));
                request.iter().for_each(AbortHandle::abort);
            }
            Incoming::Notification(method, _) if method == "notifications/initialized" && !self.is_told_of_changes => {
                self.is_told_of_changes = true;
                self.replies.push(changes::notifications(&self.peer.client.server, json!({})));
            }
            Incoming::Notification(..) | Incoming::Response => {}
        }
        Ok(())
    }

    fn begin(&mut self, request: Request) -> Result<(), Outgoing> {
        let (id, refusal) = (request.id.to_string(), |fault| Outgoing::Response(request.id.clone(), Err(fault)));
        if self.in_flight.contains_key(&id) {
            // Under its id, this would pass for the response to the first.
            let fault = Fault::new(Kind::InvalidRequest, "a request with this id is still in flight");
            return Err(Outgoing::Response(Value::Null, Err(fault)));
        }
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            let error = Error::new(Code::TooMany, format!("{MAX_IN_FLIGHT} requests are in flight"));
            return Err(refusal(Fault::of(Kind::Internal, &error.hint("ask again when one has its response"))));
        }
        let era = request.era().map_err(refusal)?;
        let (stream, handle) = abortable(replies(self.peer.clone(), request, era));
        self.in_flight.insert(id, handle);
        self.replies.push(stream.boxed());
        Ok(())
    }
}
