//! Cuts long results, and lets the model read what was cut.

use std::collections::HashMap;
use std::sync::Arc;

use sprag_core::catalog::Signature;
use sprag_core::value::digest;
use sprag_core::{Code, Effect, Error, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use crate::{implied_tool, says};

/// In bytes, with the note. Between these, a result may fill a quarter of the context, at four bytes a token.
const LONGEST: u64 = 100_000;
const ALWAYS_WHOLE: u64 = 2_000;
const NOTE: usize = 200;

/// How many bytes of a result a model gets at once.
#[derive(Clone, Copy)]
pub struct Room(usize);

impl Room {
    pub fn within(context_tokens: u64) -> Self {
        Self(context_tokens.clamp(ALWAYS_WHOLE, LONGEST) as usize)
    }

    /// The rest goes to the end, which in a command's output often says the most.
    fn head(self) -> usize {
        self.0 / 5 * 4
    }

    /// For a result whose rest nobody keeps.
    pub fn cut_for_good(self, text: &mut String) {
        if text.len() > self.0 {
            *text = self.shortened(text, "They were not kept.");
        }
    }

    fn shortened(self, text: &str, advice: &str) -> String {
        let head = text.floor_char_boundary(self.head());
        let tail = text.ceil_char_boundary(text.len() - (self.0 - self.head() - NOTE));
        let note = format!("[{} of {} bytes are cut here. {advice}]", tail - head, text.len());
        format!("{}\n{note}\n{}", &text[..head], &text[tail..])
    }
}

/// A whole result that was cut.
pub struct Rest {
    text: String,
    room: Room,
}

/// The results that were cut, by id.
#[derive(Default)]
pub struct Rests(HashMap<String, Arc<Rest>>);

impl Rests {
    pub fn cut(&mut self, text: &mut String, room: Room) {
        if text.len() > room.0 {
            let id = digest([&*text])[..8].to_owned();
            let offset = text.floor_char_boundary(room.head());
            let advice = format!("Call read_result with id \"{id}\" and offset {offset} to read them.");
            let short = room.shortened(text, &advice);
            self.0.insert(id, Arc::new(Rest { text: std::mem::replace(text, short), room }));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<Arc<Rest>> {
        self.0.get(id).cloned()
    }
}

/// Its parcel is a [`Rest`].
pub struct ReadResult;

impl Op for ReadResult {
    fn signature(&self) -> Signature {
        let parameters = r#"{"type": "object", "required": ["id", "offset"], "additionalProperties": false,
            "properties": {"id": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}}}"#;
        let description = "Reads a part of a tool's result that was cut, from a byte offset on.";
        implied_tool("read_result", description, parameters, Effect::Read)
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let refuse = |why: String| Error::new(Code::InvalidArguments, why);
            let unknown = || refuse("no result has that id: results are kept only until you answer".into());
            let Rest { text, room } = context.parcel::<Rest>().ok_or_else(unknown)?;
            let offset = args.get("offset").and_then(Value::as_u64).map_or(0, |offset| offset as usize);
            if offset >= text.len() {
                return Err(refuse(format!("the result has only {} bytes", text.len())).into());
            }
            let (from, to) = (text.floor_char_boundary(offset), text.floor_char_boundary(offset + room.head()));
            let more = if to < text.len() { format!("Go on with offset {to}.") } else { "That is its end.".into() };
            Ok(says(format!("{}\n[Bytes {from} to {to} of {}. {more}]", &text[from..to], text.len())))
        })
    }
}
