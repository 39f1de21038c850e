//! The `write_file` and `edit_file` tools: the steps' code, behind the workspace's bounds and the read ledger.

use sprag_core::catalog::{Signature, Target};
use sprag_core::value::digest;
use sprag_core::{Code, Effect, Error, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::disk::Place;
use super::edit::{TURN, edit};
use super::ledger::{self, Seen, marks};
use super::write::write;
use crate::arguments::{flag, string};
use crate::tool::Told;

const WRITE: &str = "Create a file in the workspace, with its folders, or replace one that you have read. \
    To change a part of a file, use edit_file.";
const WRITE_PARAMETERS: &str = r#"{"type": "object", "required": ["path", "content"], "additionalProperties": false,
    "properties": {
    "path": {"type": "string", "description": "From the workspace"},
    "content": {"type": "string"},
    "overwrite": {"type": "boolean", "description": "Replace the file without having read it, and lose what it holds"},
    "literal_marks": {"type": "boolean", "description": "A mark such as [redacted] is meant as that very text"}}}"#;

const EDIT: &str = "Replace one piece of a file that you have read. `old` must occur exactly once, \
    with the same spaces and line ends.";
const EDIT_PARAMETERS: &str = r#"{"type": "object", "required": ["path", "old", "new"], "additionalProperties": false,
    "properties": {
    "path": {"type": "string", "description": "From the workspace"},
    "old": {"type": "string"},
    "new": {"type": "string"},
    "literal_marks": {"type": "boolean", "description": "A mark such as [redacted] is meant as that very text"}}}"#;

pub struct WriteTool;
pub struct EditTool;

impl Op for WriteTool {
    fn signature(&self) -> Signature {
        let signature = Signature::tool("write_file", WRITE, WRITE_PARAMETERS, Effect::Idempotent);
        Signature { target: Target::Path("path"), ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let place = Place::confined(&context, &args).await?;
            let seen = Seen::of(&context, &place).await?;
            let content = string(&args, "content")?;
            let _turn = TURN.lock().await;
            if !flag(&args, "overwrite") || marks(content.as_bytes()) > 0 {
                let (place, args) = (place.clone(), args.clone());
                context.blocking(move || check_nothing_is_lost(&place, &seen, &args)).await??;
            }
            write(&context, place.clone(), content.into()).await?;
            let told = Told::new(format!("Wrote {} bytes to `{}`.", content.len(), place.name));
            Ok(told.note(ledger::key(&place), digest([content]).into()).into())
        })
    }
}

fn check_nothing_is_lost(place: &Place, seen: &Seen, args: &Value) -> Result<(), Error> {
    let (old, new) = (place.read_if_there()?.unwrap_or_else(Vec::new), string(args, "content")?);
    // A repeat after a crash finds its own content.
    if !flag(args, "overwrite") && !old.is_empty() && old != new.as_bytes() {
        seen.check(&old)
            .map_err(|error| error.hint("read it first, or set `overwrite` if what it holds may be lost"))?;
    }
    check_marks(place, args, &old, new)
}

/// A mark that the file does not hold yet stands for text that the model never saw, in this file or in another.
fn check_marks(place: &Place, args: &Value, old: &[u8], new: &str) -> Result<(), Error> {
    if marks(new.as_bytes()) <= marks(old) || flag(args, "literal_marks") {
        return Ok(());
    }
    let message =
        format!("nothing was written: a mark such as `[redacted]` would replace a secret in `{}`", place.name);
    let hint = "change only the text around it with `edit_file`, or set `literal_marks` if the mark itself is meant";
    Err(Error::new(Code::EditFailed, message).hint(hint))
}

impl Op for EditTool {
    fn signature(&self) -> Signature {
        let signature = Signature::tool("edit_file", EDIT, EDIT_PARAMETERS, Effect::Once);
        Signature { target: Target::Path("path"), verifies_itself: true, ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let place = Place::confined(&context, &args).await?;
            let seen = Seen::of(&context, &place).await?;
            check_marks(&place, &args, string(&args, "old")?.as_bytes(), string(&args, "new")?)?;
            let after = edit(&context, place.clone(), args, Some(seen)).await?;
            Ok(Told::new(format!("Edited `{}`.", place.name)).note(ledger::key(&place), after.into()).into())
        })
    }
}
