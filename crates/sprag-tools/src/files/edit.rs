//! The `edit_file` op.

use memchr::memmem;
use sprag_core::catalog::{Arguments, Param, Signature, Site, Target};
use sprag_core::value::digest;
use sprag_core::{Code, Effect, Error, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};
use tokio::sync::Mutex;

use super::disk::{Place, check_path};
use super::ledger::{Seen, marks};
use crate::arguments::{check, invalid, string};

/// Edits take turns, or two of one file would both start from its old content and one would be lost.
pub static TURN: Mutex<()> = Mutex::const_new(());

pub struct EditFile;

enum Plan {
    /// An earlier start made the edit.
    Done {
        after: String,
    },
    Write {
        content: Vec<u8>,
        before: String,
        after: String,
    },
}

impl Op for EditFile {
    fn signature(&self) -> Signature {
        let params = ["path", "old", "new"].map(|name| Param::required(name, Type::String)).to_vec();
        let returns = Type::record([("path", Type::String)]);
        let signature = Signature::new("edit_file", Arguments::Named(params), Effect::Once, returns);
        Signature { target: Target::Path("path"), verifies_itself: true, refine: Some(refine), ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let place = Place::new(&context, &args)?;
            edit(&context, place.clone(), args, None).await.map(|_| place.written())
        })
    }
}

fn refine(site: &mut Site<'_>) {
    check(site, "path", check_path);
    check(site, "old", check_old);
}

fn check_old(old: &Value) -> Result<(), Error> {
    match old.as_str() {
        Some("") => Err(invalid("`old` is empty").hint("give the text to replace; `write_file` makes a whole file")),
        _ => Ok(()),
    }
}

/// Returns the digest of the new content. For a model, the file must be as it has `seen` it.
pub async fn edit(context: &Context, place: Place, args: Value, seen: Option<Seen>) -> Result<String, Failure> {
    let _turn = TURN.lock().await;
    let (file, saved) = (place.clone(), context.last_checkpoint().cloned());
    let decide = move || {
        let content = file.read();
        // An earlier start that saved its digests had passed this check.
        if let (Some(seen), Ok(content), None) = (&seen, &content, &saved) {
            seen.check(content).map_err(|error| error.hint("read it with `read_file`, and then edit it"))?;
        }
        plan(&file.name, content, &args, saved.as_ref())
    };
    let (content, before, after) = match context.blocking(decide).await?? {
        Plan::Done { after } => return Ok(after),
        Plan::Write { content, before, after } => (content, before, after),
    };

    let digests = Value::object([("before", before.as_str().into()), ("after", after.as_str().into())]);
    if context.is_cancelled() || context.checkpoint(digests).await.is_err() {
        return Err(Failure::NotStarted);
    }
    let watcher = context.clone();
    let write = move || {
        let staged = place.stage(&content)?;
        if digest([place.read()?]) != before {
            let message = format!("`{}` changed during the edit, so the edit was not made", place.name);
            return Err(Error::new(Code::EditFailed, message).hint("let whatever else writes it finish first").into());
        }
        if watcher.is_cancelled() {
            return Err(Failure::NotStarted);
        }
        place.commit(staged)?.map_err(Failure::Uncertain)
    };
    context.blocking(write).await.map_err(Failure::Uncertain)?.map(|()| after)
}

/// Decides from the file's content, and from the digests that an earlier start `saved` before it wrote.
fn plan(name: &str, content: Result<Vec<u8>, Error>, args: &Value, saved: Option<&Value>) -> Result<Plan, Failure> {
    let (old, new) = (string(args, "old")?, string(args, "new")?);
    check_old(&old.into())?;
    let content = content.map_err(if saved.is_some() { Failure::Uncertain } else { Failure::Failed })?;
    let before = digest([&content]);
    if let Some(saved) = saved {
        let is = |key| saved.get(key).and_then(Value::as_str) == Some(&before);
        if is("after") {
            return Ok(Plan::Done { after: before });
        }
        if !is("before") {
            let message =
                format!("the edit of `{name}` was interrupted, and something else has changed the file since");
            let error = Error::new(Code::EditFailed, message).hint("look whether the file holds the edit");
            return Err(Failure::Uncertain(error));
        }
    }
    let at = only_match(name, &content, old)?;
    let content = [&content[..at], new.as_bytes(), &content[at + old.len()..]].concat();
    Ok(Plan::Write { after: digest([&content]), content, before })
}

/// Where `old`, which is not empty, starts. Two matches that overlap are two.
fn only_match(name: &str, content: &[u8], old: &str) -> Result<usize, Error> {
    let find = |from: usize, text: &str| memmem::find(&content[from..], text.as_bytes()).map(|at| from + at);
    let Some(first) = find(0, old) else {
        let hint = if find(0, &old.replace('\n', "\r\n")).is_some() {
            "the file's lines end in \\r\\n, and those of `old` must too"
        } else if content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff") {
            "the file is UTF-16, and `old` is matched as UTF-8"
        } else if marks(old.as_bytes()) > 0 {
            "a mark such as `[redacted]` stands for text that is not shown; edit around it"
        } else {
            "`old` must match byte for byte, spaces and line ends included"
        };
        return Err(Error::new(Code::EditFailed, format!("`old` does not occur in `{name}`")).hint(hint));
    };
    let Some(second) = find(first + 1, old) else { return Ok(first) };
    let [first, second] = [first, second].map(|at| memchr::memchr_iter(b'\n', &content[..at]).count() + 1);
    let message = format!("`old` occurs more than once in `{name}`: on line {first}, and again on line {second}");
    Err(Error::new(Code::EditFailed, message).hint("add some of the text around it to both `old` and `new`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An edit that would match again after it was made.
    fn after_a_crash(content: Result<Vec<u8>, Error>) -> Result<Plan, Failure> {
        let args = Value::object([("old", "one".into()), ("new", "one two".into())]);
        let saved = Value::object([("before", digest(["one"]).into()), ("after", digest(["one two"]).into())]);
        plan("f", content, &args, Some(&saved))
    }

    #[test]
    fn an_interrupted_edit_is_made_only_if_the_file_is_as_before() {
        assert!(matches!(after_a_crash(Ok("one".into())), Ok(Plan::Write { content, .. }) if content == b"one two"));
        assert!(matches!(after_a_crash(Ok("one two".into())), Ok(Plan::Done { .. })));
    }

    #[test]
    fn an_interrupted_edit_of_a_file_that_has_changed_or_gone_is_uncertain() {
        assert!(matches!(after_a_crash(Ok("one three".into())), Err(Failure::Uncertain(_))));
        assert!(matches!(after_a_crash(Err(Error::new(Code::FileFailed, "gone"))), Err(Failure::Uncertain(_))));
    }
}
