//! The WebSocket of a run. While it is open the run stays live, so a message costs no resume.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sprag_core::{Bytes, Code, Error, Value};
use tokio::sync::mpsc;
use tungstenite::error::ProtocolError;

use super::reply::{Refusal, text};
use super::route::Call;
use super::{body, events};
use crate::api::{Client, Piece, Tail, Until, commands};
use crate::invalid;

const MAX_MESSAGE: usize = 4 << 20;
const BUFFER: usize = 16 << 10;
/// A ping this often shows when the client has gone without a word.
const PING: Duration = Duration::from_secs(15);
/// How long the client gets to answer a close.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Plug {
    /// The channel of binary frames, and of messages that name none. It is closed when the client closes the socket.
    channel: Option<String>,
    /// The media type of binary frames. The default is `application/octet-stream`.
    mime: Option<String>,
    /// Only the yields and emits after the event with this `seq`.
    after: Option<u64>,
}

enum Ending {
    /// The client closed the socket, or went.
    Left,
    /// A message was lost, so the channel stays open: closing it would pass the rest off as all that was sent.
    Broken(Error, u16),
    /// The run is final, or the server closes.
    Ours,
}

#[derive(Serialize)]
struct Tagged<T> {
    r#type: &'static str,
    #[serde(flatten)]
    fields: T,
}

pub(super) async fn open(mut call: Call) -> Result<Response, Error> {
    let (plug, client, run) = (call.query::<Plug>()?, call.client, call.id);
    let latest = client.engine().latest(&run).await?;
    if let Some(channel) = &plug.channel {
        client.engine().check_channel(&run, channel).await?;
    }
    let upgrade = WebSocketUpgrade::from_request_parts(&mut call.parts, &()).await;
    let upgrade = upgrade.map_err(|why| invalid(format!("this route is a WebSocket: {}", why.body_text())))?;
    let (permit, watcher) = (client.desk.open_stream()?, client.engine().attend(&run, 0).await?);
    let tail = Tail::new(&client.desk, &latest, Until::Final, watcher, Some(permit));
    let upgrade = upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE).read_buffer_size(BUFFER);
    Ok(upgrade.write_buffer_size(0).on_upgrade(move |socket| converse(socket, client, plug, tail)))
}

/// Each direction goes at its own pace, so a client that reads slowly can still send.
async fn converse(socket: WebSocket, client: Client, plug: Plug, mut tail: Tail) {
    let ((mut out, mut incoming), (refuse, mut refusals)) = (socket.split(), mpsc::channel(16));
    let run = tail.run().to_owned();
    let mut listening = std::pin::pin!(listen(&mut incoming, &client, (&run, &plug), refuse));
    let ending = tokio::select! {
        ending = &mut listening => ending,
        spoken = speak(&mut out, &mut tail, plug.after.unwrap_or(0), &mut refusals) => {
            // What the client sent before it went still counts.
            let patience = if spoken.is_ok() { FAREWELL } else { PING };
            let heard = tokio::time::timeout(patience, &mut listening).await;
            heard.into_iter().find(|_| spoken.is_err()).unwrap_or(Ending::Ours)
        }
    };
    if let Some(channel) = plug.channel.clone().filter(|_| matches!(ending, Ending::Left)) {
        let close = commands::Message { channel, value: None, close: true, wait: false };
        match client.send(run.clone(), close).await {
            // The run has ended, the channel was closed before, or the server is going and the client will be back.
            Err(error) if !matches!(error.code, Code::RunEnded | Code::InvalidRequest | Code::ShuttingDown) => {
                client.desk.life.problem(&format!("run {run}: cannot close its socket's channel"), &error);
            }
            Ok(_) | Err(_) => {}
        }
    }
    let farewell = async {
        while let Ok(error) = refusals.try_recv() {
            out.send(tagged("error", Refusal::of(&error))).await?;
        }
        if let Ending::Broken(error, code) = &ending {
            out.send(tagged("error", Refusal::of(error))).await?;
            out.send(Message::Close(Some(CloseFrame { code: *code, reason: "".into() }))).await?;
        }
        out.close().await
    };
    drop(tokio::time::timeout(FAREWELL, farewell).await);
}

fn tagged(kind: &'static str, fields: impl Serialize) -> Message {
    Message::text(text(&Tagged { r#type: kind, fields }).unwrap_or_else(|error| error.message))
}

fn ending_of(error: axum::Error) -> Ending {
    use tungstenite::Error::{Capacity, Io, Protocol};
    let error = error.into_inner();
    match error.downcast_ref() {
        Some(Io(_) | Protocol(ProtocolError::ResetWithoutClosingHandshake)) => Ending::Left,
        Some(Capacity(_)) => {
            let message = format!("a message is larger than {} MiB", MAX_MESSAGE >> 20);
            Ending::Broken(Error::new(Code::TooLarge, message), close_code::SIZE)
        }
        _ => Ending::Broken(invalid(format!("a message cannot be read: {error}")), close_code::PROTOCOL),
    }
}

async fn listen(
    incoming: &mut SplitStream<WebSocket>,
    client: &Client,
    to: (&str, &Plug),
    refuse: mpsc::Sender<Error>,
) -> Ending {
    loop {
        let message = match incoming.next().await {
            Some(Ok(Message::Text(text))) => from_text(text.as_bytes(), to.1),
            Some(Ok(Message::Binary(data))) => from_bytes(&data, to.1),
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => continue,
            Some(Ok(Message::Close(_))) | None => return Ending::Left,
            Some(Err(error)) => return ending_of(error),
        };
        if let Err(error) = async { client.send(to.0.to_owned(), message?).await }.await {
            // Once the other direction has ended, there is nobody to tell.
            drop(refuse.send(error).await);
        }
    }
}

fn from_text(json: &[u8], plug: &Plug) -> Result<commands::Message, Error> {
    let value = body::parse(json)?;
    let mut fields = value.as_object().cloned().ok_or_else(|| invalid("a message is `{channel, value}`"))?;
    if let Some(channel) = plug.channel.as_deref().filter(|_| fields.get("channel").is_none()) {
        fields.insert("channel", channel);
    }
    let message: commands::Message = body::typed(&fields.into())?;
    if message.wait { Err(invalid("a message on a socket cannot `wait`")) } else { Ok(message) }
}

fn from_bytes(data: &[u8], plug: &Plug) -> Result<commands::Message, Error> {
    let channel =
        plug.channel.clone().ok_or_else(|| invalid("a binary frame needs `?channel=` in the socket's URL"))?;
    let bytes = Bytes::new(data, plug.mime.as_deref().unwrap_or("application/octet-stream"));
    Ok(commands::Message { channel, value: Some(Value::from(bytes)), close: false, wait: false })
}

/// Until the run is final or the server closes, or with an error, until the client has gone.
async fn speak(
    out: &mut SplitSink<WebSocket, Message>,
    tail: &mut Tail,
    after: u64,
    refusals: &mut mpsc::Receiver<Error>,
) -> Result<(), axum::Error> {
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING, PING);
    let (last, code) = loop {
        let piece = tokio::select! {
            Some(error) = refusals.recv() => {
                out.send(tagged("error", Refusal::of(&error))).await?;
                continue;
            }
            _ = pings.tick() => {
                out.send(Message::Ping(Default::default())).await?;
                continue;
            }
            piece = tail.next() => piece,
        };
        match piece {
            Ok(Piece::Event(seen)) if seen.seq() <= after => {}
            Ok(Piece::Event(seen)) => match events::shown(&seen) {
                Ok(value) => out.send(Message::text(value.to_string())).await?,
                Err(error) => break (tagged("error", Refusal::of(&error)), close_code::ERROR),
            },
            Ok(Piece::Report(it)) if it.report.status.is_final() => break (tagged("report", it), close_code::NORMAL),
            Ok(Piece::Report(overview)) => break (tagged("report", overview), close_code::RESTART),
            Err(error) => break (tagged("error", Refusal::of(&error)), close_code::ERROR),
        }
    };
    out.send(last).await?;
    out.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await
}
