//! Cuts long results, and lets the model read what was cut.

use std::collections::HashMap;
use std::sync::Arc;

use sprag_core::catalog::Signature;
use sprag_core::value::digest;
use sprag_core::{Code, Effect, Error, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use crate::{implied_tool, says};

/// In bytes, with the note.
const LONGEST: usize = 100_000;
/// The end of a command's output often says the most.
const HEAD: usize = 80_000;
const TAIL: usize = 19_000;

/// The results that were cut, by id.
#[derive(Default)]
pub struct Rests(HashMap<String, Arc<String>>);

impl Rests {
    pub fn cut(&mut self, text: &mut String) {
        if text.len() > LONGEST {
            let id = digest([&*text])[..8].to_owned();
            let offset = text.floor_char_boundary(HEAD);
            let advice = format!("Call read_result with id \"{id}\" and offset {offset} to read them.");
            let short = shortened(text, &advice);
            self.0.insert(id, Arc::new(std::mem::replace(text, short)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<Arc<String>> {
        self.0.get(id).cloned()
    }
}

/// For a result whose rest nobody keeps.
pub fn cut_for_good(text: &mut String) {
    if text.len() > LONGEST {
        *text = shortened(text, "They were not kept.");
    }
}

fn shortened(text: &str, advice: &str) -> String {
    let (head, tail) = (text.floor_char_boundary(HEAD), text.ceil_char_boundary(text.len() - TAIL));
    let note = format!("[{} of {} bytes are cut here. {advice}]", tail - head, text.len());
    format!("{}\n{note}\n{}", &text[..head], &text[tail..])
}

/// Its parcel is the whole result.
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
            let text = context.parcel::<String>().ok_or_else(unknown)?;
            let offset = args.get("offset").and_then(Value::as_u64).map_or(0, |offset| offset as usize);
            if offset >= text.len() {
                return Err(refuse(format!("the result has only {} bytes", text.len())).into());
            }
            let (from, to) = (text.floor_char_boundary(offset), text.floor_char_boundary(offset + HEAD));
            let more = if to < text.len() { format!("Go on with offset {to}.") } else { "That is its end.".into() };
            Ok(says(format!("{}\n[Bytes {from} to {to} of {}. {more}]", &text[from..to], text.len())))
        })
    }
}
