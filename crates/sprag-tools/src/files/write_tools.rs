//! The `write_file` and `edit_file` tools: the steps' code, behind the workspace's bounds and the read ledger.

use sprag_core::catalog::{Signature, Target};
use sprag_core::redact::redact;
use sprag_core::value::digest;
use sprag_core::{Code, Effect, Error, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::disk::Place;
use super::edit::{TURN, edit};
use super::ledger::{self, Seen, holds_mask};
use super::write::write;
use crate::arguments::{flag, string};
use crate::text::escaped;
use crate::tool::Told;

const WRITE: &str = "Create a file in the workspace, with its folders, or replace one that you have read. \
    To change a part of a file, use edit_file.";
const WRITE_PARAMETERS: &str = r#"{"type": "object", "required": ["path", "content"], "additionalProperties": false,
    "properties": {
    "path": {"type": "string", "description": "From the workspace"},
    "content": {"type": "string"},
    "overwrite": {"type": "boolean", "description": "Replace the file without having read it, and lose what it holds"}}}"#;

const EDIT: &str = "Replace one piece of a file that you have read. `old` must occur exactly once, \
    with the same spaces and line ends.";
const EDIT_PARAMETERS: &str = r#"{"type": "object", "required": ["path", "old", "new"], "additionalProperties": false,
    "properties": {
    "path": {"type": "string", "description": "From the workspace"},
    "old": {"type": "string"},
    "new": {"type": "string"}}}"#;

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
            if !flag(&args, "overwrite") {
                let (place, new, owner) = (place.clone(), content.to_owned(), context.clone());
                context.blocking(move || check_nothing_is_lost(&place, &seen, &new, owner.secrets())).await??;
            }
            write(&context, place.clone(), content.into()).await?;
            let told = Told::new(format!("Wrote {} bytes to `{}`.", content.len(), place.name));
            Ok(told.note(ledger::key(&place), digest([content]).into()).into())
        })
    }
}

fn check_nothing_is_lost(place: &Place, seen: &Seen, new: &str, secrets: &[String]) -> Result<(), Error> {
    // A repeat after a crash finds its own content.
    let Some(old) = place.read_if_there()?.filter(|old| !old.is_empty() && old != new.as_bytes()) else {
        return Ok(());
    };
    seen.check(&old).map_err(|error| error.hint("read it first, or set `overwrite` if what it holds may be lost"))?;
    let was_masked = || {
        let old = Value::from(escaped(&old));
        secrets.iter().any(|secret| old.to_text().contains(secret)) || redact(&old) != old
    };
    if holds_mask(new.as_bytes()) && was_masked() {
        let message =
            format!("nothing was written: a mark such as `[redacted]` would replace a secret in `{}`", place.name);
        return Err(Error::new(Code::EditFailed, message).hint("change the text around it with `edit_file`"));
    }
    Ok(())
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
            let after = edit(&context, place.clone(), args, Some(seen)).await?;
            Ok(Told::new(format!("Edited `{}`.", place.name)).note(ledger::key(&place), after.into()).into())
        })
    }
}
