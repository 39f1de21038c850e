//! The `glob` and `grep` steps. Their values have no room for a remark, so whatever they would leave out unasked is an
//! error.

use sprag_core::catalog::{Arguments, Param, Signature, Site, Target};
use sprag_core::{Code, Effect, Error, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::matches::{Finder, Found, Take};
use super::pattern::Pattern;
use super::walk::{Reason, Search, Skipped, Visit, listed};
use crate::arguments::{check, choice, given, is_written, report};
use crate::mask::Mask;

const MAX_RESULTS: usize = 1_000_000;
const MAX_BYTES: usize = 64 << 20;
/// What `skip` may name. The last is for `grep` alone.
const SKIPS: [(&str, Reason); 3] =
    [("ignored", Reason::Ignored), ("unreadable", Reason::Unreadable), ("binary", Reason::Binary)];

#[derive(Clone, Copy)]
pub enum Step {
    Glob,
    Grep,
}

impl Op for Step {
    fn signature(&self) -> Signature {
        let mut params = vec![
            Param::required("pattern", Type::String),
            Param::optional("path", Type::String),
            Param::optional("skip", Type::list(Type::String)),
        ];
        let (name, result, refine): (_, _, fn(&mut Site<'_>)) = match self {
            Self::Glob => ("glob", Type::String, refine_glob),
            Self::Grep => {
                params.push(Param::optional("glob", Type::String));
                params.extend(["ignore_case", "literal"].map(|name| Param::optional(name, Type::Boolean)));
                let line = Type::record([("path", Type::String), ("line", Type::Integer), ("text", Type::String)]);
                ("grep", line, refine_grep)
            }
        };
        let signature = Signature::new(name, Arguments::Named(params), Effect::Read, Type::list(result));
        Signature { target: Target::Path("path"), reads_files: true, refine: Some(refine), ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        let (step, owner) = (*self, context.clone());
        Box::pin(async move { context.blocking(move || step.search(&owner, &args)).await? })
    }
}

impl Step {
    fn search(self, context: &Context, args: &Value) -> Result<Value, Failure> {
        let allowed = given(args, "skip").map_or(Ok(Vec::new()), |skip| self.skips(skip))?;
        let (pattern, mut finder) = match self {
            Self::Glob => (Pattern::of_paths(args.get("pattern").unwrap_or(&Value::Null))?, None),
            Self::Grep => (Finder::files(args)?, Some(Finder::new(args)?)),
        };
        let obeys_ignores = allowed.contains(&Reason::Ignored);
        let (mut results, mut bytes, mut mask) = (Vec::new(), 0, Mask::for_lines(context.secrets()));
        let skipped = Search { context, pattern: &pattern, is_confined: false, obeys_ignores }.run(args, |entry| {
            let (path, mut size) = (Value::from(entry.name), (results.len(), bytes));
            let mut has_room = |more: usize| {
                size = (size.0 + 1, size.1 + entry.name.len() + more);
                size.0 <= MAX_RESULTS && size.1 <= MAX_BYTES
            };
            let take = |line: &[u8], number: u64, _: &dyn Fn(&str) -> _| match str::from_utf8(line) {
                Ok(text) if has_room(text.len()) => {
                    let text = mask.text(text).into();
                    Take::Keep(Value::object([("path", path.clone()), ("line", number.into()), ("text", text)]))
                }
                Ok(_) => Take::Enough,
                Err(_) => Take::NotText,
            };
            match &mut finder {
                _ if entry.is_folder => {}
                None => results.extend(has_room(0).then_some(path)),
                Some(finder) => match finder.search(context, entry.path, take)? {
                    Found::Lines(lines) => results.extend(lines),
                    Found::Skipped(visit) => return Ok(visit),
                },
            }
            bytes = size.1;
            if size.0 > results.len() { Err(too_many().into()) } else { Ok(Visit::Next) }
        })?;
        match unasked(&skipped, &allowed) {
            Some(error) => Err(error.value(results.into()).into()),
            None => Ok(results.into()),
        }
    }

    fn skips(self, skip: &Value) -> Result<Vec<Reason>, Error> {
        let choices = if matches!(self, Self::Grep) { &SKIPS[..] } else { &SKIPS[..2] };
        skip.as_list().unwrap_or(&[]).iter().map(|word| choice("skip", word, choices)).collect()
    }
}

fn too_many() -> Error {
    let message = format!("there are more than {MAX_RESULTS} results, or more than {} MiB of them", MAX_BYTES >> 20);
    Error::new(Code::OutputTooLarge, message).hint("narrow the pattern, or search a smaller folder with `path`")
}

/// The error for what was left out although `skip` does not name it.
fn unasked(skipped: &[Skipped], allowed: &[Reason]) -> Option<Error> {
    let outside = listed(skipped.iter().filter(|it| it.reason == Reason::Outside));
    if let Some(outside) = outside.filter(|_| !allowed.contains(&Reason::Unreadable)) {
        let message =
            format!("the search is not complete, because these are outside the workspace or in a store: {outside}");
        return Some(
            Error::new(Code::Denied, message).hint("narrow the search, or leave them out with `skip: [unreadable]`"),
        );
    }
    let of_kind = |(word, reason): (&'static str, Reason)| {
        let what =
            if reason == Reason::Binary { "these files match, but are not text" } else { "these cannot be read" };
        Some((word, format!("{what}: {}", listed(skipped.iter().filter(|it| it.reason == reason))?)))
    };
    let unasked = SKIPS.into_iter().filter(|(_, reason)| !allowed.contains(reason));
    let (words, causes): (Vec<_>, Vec<_>) = unasked.filter_map(of_kind).unzip();
    (!words.is_empty()).then(|| {
        Error::new(Code::FileFailed, format!("the search is not complete, because {}", causes.join("; and ")))
            .hint(format!("narrow the search, or leave them out with `skip: [{}]`", words.join(", ")))
    })
}

fn refine_glob(site: &mut Site<'_>) {
    check(site, "pattern", Pattern::of_paths);
    check(site, "skip", |skip| Step::Glob.skips(skip));
}

fn refine_grep(site: &mut Site<'_>) {
    check(site, "glob", Pattern::of_filter);
    check(site, "skip", |skip| Step::Grep.skips(skip));
    let is_known = |name| site.known.get(name).is_some();
    if is_known("pattern")
        && (is_known("literal") || !is_written(site, "literal"))
        && let Err(error) = Finder::new(&site.known.clone().into())
    {
        report(site, "pattern", error);
    }
}
