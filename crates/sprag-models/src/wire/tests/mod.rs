//! The adapters against bytes, with no server. `fixtures/check.py` holds the fixtures to the providers' SDKs.

mod decoders;
mod failures;
mod openai;
mod requests;

use serde_json::Value as Json;

use super::{Adapter, Dialect, Reply, Target, Tokens, WireError};

const APIS: [&str; 6] = ["openai", "azure", "openai_responses", "anthropic", "gemini", "bedrock"];

#[derive(Debug, PartialEq)]
struct Decoded {
    pieces: Vec<String>,
    outcome: Result<Reply, WireError>,
    tokens: Tokens,
    generated: usize,
}

fn adapter(api: &str) -> Box<dyn Adapter> {
    super::adapter(api, Dialect::default()).unwrap()
}

/// Bedrock goes by the model's name.
fn target(base_url: &str) -> Target {
    Target { base_url: base_url.parse().unwrap(), model: "anthropic.m:0".into(), stream: false }
}

fn decode<'a>(api: &str, reads: impl IntoIterator<Item = &'a [u8]>) -> Decoded {
    let mut decoder = adapter(api).decoder(&target("http://localhost"));
    let mut pieces = Vec::new();
    let fed = reads.into_iter().try_for_each(|bytes| decoder.feed(bytes, &mut pieces));
    let outcome = fed.and_then(|()| decoder.finish(&mut pieces));
    Decoded { pieces, outcome, tokens: decoder.tokens(), generated: decoder.generated() }
}

fn fixture(api: &str) -> Json {
    let name = if api == "azure" { "openai" } else { api };
    let path = format!("{}/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The events of the fixture `answer` or `calls`.
fn events(api: &str, reply: &str) -> Vec<Json> {
    fixture(api)[reply]["stream"].as_array().unwrap().clone()
}

/// One event as the provider frames it.
fn frame(api: &str, event: &Json) -> Vec<u8> {
    if api == "bedrock" {
        let (name, payload) = event.as_object().unwrap().iter().next().unwrap();
        let kind = if name.ends_with("Exception") { "exception" } else { "event" };
        return binary(&[(":message-type", kind), (&format!(":{kind}-type"), name)], &payload.to_string());
    }
    let name = event["type"].as_str().map_or_else(String::new, |name| format!("event: {name}\n"));
    format!("{name}data: {event}\n\n").into()
}

fn stream(api: &str, events: &[Json]) -> Vec<u8> {
    events.iter().flat_map(|event| frame(api, event)).collect()
}

fn binary(headers: &[(&str, &str)], payload: &str) -> Vec<u8> {
    let header = |(name, value): &(&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7], &(value.len() as u16).to_be_bytes(), value.as_bytes()].concat()
    };
    let headers: Vec<u8> = headers.iter().flat_map(header).collect();
    let mut message = [16 + headers.len() + payload.len(), headers.len()].map(|it| (it as u32).to_be_bytes()).concat();
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message.extend(headers.into_iter().chain(payload.bytes()));
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message
}
