//! The one decoder: it cuts a body into frames, and a protocol's reader adds each to a draft of the reply.

use serde_json::Value as Json;
use sprag_core::value::from_json;

use super::draft::Draft;
use super::frames::{Frame, Frames};
use super::{Decoder, Reply, Tokens, WireError, failure};

pub trait Reader: Default + Send {
    /// Whether a stream is AWS's binary one, and not server-sent events.
    const BINARY: bool = false;

    /// Reads one event, or a whole buffered body. `event` is the name that the framing gave it, if any.
    fn read(&mut self, event: &str, json: &Json, draft: &mut Draft) -> Result<(), WireError>;

    /// Adds what the reader has held back until the end.
    fn close(&mut self, _draft: &mut Draft) -> Result<(), WireError> {
        Ok(())
    }
}

pub struct Decoding<R> {
    frames: Frames,
    reader: R,
    draft: Draft,
}

impl<R: Reader> Decoding<R> {
    pub fn new(origin: String) -> Self {
        Self { frames: Frames::new(R::BINARY), reader: R::default(), draft: Draft::new(origin) }
    }

    fn frame(&mut self, frame: &Frame, text: &mut Vec<String>) -> Result<(), WireError> {
        let read = match (frame.event.as_str(), frame.data.trim_ascii()) {
            ("error", data) => Err(failure::read(None, None, data)),
            ("ping" | "keepalive" | "keep-alive", data) => match serde_json::from_slice::<Json>(data) {
                Ok(json) if !json["error"].is_null() => Err(failure::inside(&json)),
                _ => Ok(()),
            },
            (_, b"") => Ok(()),
            (_, b"[DONE]") => {
                self.draft.done = true;
                Ok(())
            }
            (event, data) => self.data(event, data),
        };
        text.append(&mut self.draft.pieces);
        read.and_then(|()| self.draft.check_size())
    }

    fn data(&mut self, event: &str, data: &[u8]) -> Result<(), WireError> {
        let unreadable = || {
            let data = failure::quoted(data);
            WireError::unreadable(format!("the reply holds something that is no JSON: {data}"))
        };
        let json: Json = serde_json::from_slice(data).map_err(|error| {
            if error.is_eof() { WireError::transient("the reply ended early, inside a chunk") } else { unreadable() }
        })?;
        self.reader.read(event, &json, &mut self.draft)?;
        // Arguments that came as an object were parsed above, which would round a huge integer or drop a repeated key.
        if std::mem::take(&mut self.draft.took_object) {
            from_json(str::from_utf8(data).map_err(|_| unreadable())?)
                .map_err(|why| WireError::transient(format!("a tool call cannot be read without loss: {why}")))?;
        }
        Ok(())
    }
}

impl<R: Reader> Decoder for Decoding<R> {
    fn feed(&mut self, mut bytes: &[u8], text: &mut Vec<String>) -> Result<(), WireError> {
        while !self.draft.done
            && let Some(frame) = self.frames.next(&mut bytes)?
        {
            self.frame(&frame, text)?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.draft.done
    }

    /// The stop reason ends the reply. No closing event is required after it, since not every server sends one.
    fn finish(&mut self, text: &mut Vec<String>) -> Result<Reply, WireError> {
        if !self.draft.done {
            let last = self.frames.last()?;
            self.frame(&last, text)?;
        }
        self.reader.close(&mut self.draft)?;
        self.draft.conclude()
    }

    fn generated(&self) -> usize {
        self.draft.generated
    }

    fn tokens(&self) -> Tokens {
        self.draft.tokens
    }
}

/// The error for a piece of a reply that has no meaning here. It could hold lost text, so it is never passed over.
pub fn unknown(json: &Json) -> WireError {
    WireError::unreadable(format!("the reply holds something that sprag does not know: {json}"))
}

/// The text under `key`, which is empty if there is none. A value of another type is an error.
pub fn text<'a>(json: &'a Json, key: &str) -> Result<&'a str, WireError> {
    match &json[key] {
        Json::Null if json.is_object() || json.is_null() => Ok(""),
        value => value.as_str().ok_or_else(|| unknown(json)),
    }
}

/// The list under `key`, which is empty if there is none. A value of another type is an error.
pub fn list<'a>(json: &'a Json, key: &str) -> Result<&'a [Json], WireError> {
    match &json[key] {
        Json::Null if json.is_object() || json.is_null() => Ok(&[]),
        value => value.as_array().map(Vec::as_slice).ok_or_else(|| unknown(json)),
    }
}

/// The text under `key`, which must be there.
pub fn required<'a>(json: &'a Json, key: &str) -> Result<&'a str, WireError> {
    json[key].as_str().ok_or_else(|| unknown(json))
}
