//! The `glob` and `grep` tools. Their text ends with what was cut or left out.

use sprag_core::catalog::{Signature, Target};
use sprag_core::{Effect, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::matches::{Finder, Found, Take};
use super::pattern::Pattern;
use super::walk::{Reason, Search, Visit, listed};
use crate::arguments::flag;
use crate::mask::Mask;
use crate::text::escaped;
use crate::tool::Told;

const MAX_PATHS: usize = 1000;
const MAX_LINES: usize = 500;
/// How many bytes of a matching line are shown.
const WIDTH: usize = 400;

const GLOB: &str = "List the files in the workspace whose paths match a glob, in order. `*` stays within a folder and \
    `**` crosses folders: `src/**/*.{js,ts}`. The pattern `*` lists one folder.";
const GLOB_PARAMETERS: &str = r#"{"type": "object", "required": ["pattern"], "additionalProperties": false,
    "properties": {
    "pattern": {"type": "string"},
    "path": {"type": "string", "description": "The folder where the pattern starts. Default: the workspace"},
    "include_ignored": {"type": "boolean", "description": "Also what .gitignore leaves out"}}}"#;

const GREP: &str = "Find the lines that match a regular expression, in ripgrep's syntax, in the workspace's files. \
    Gives path:line:text.";
const GREP_PARAMETERS: &str = r#"{"type": "object", "required": ["pattern"], "additionalProperties": false,
    "properties": {
    "pattern": {"type": "string"},
    "path": {"type": "string", "description": "A folder or a file. Default: the workspace"},
    "glob": {"type": "string", "description": "Only these files: `*.rs` at any depth, `src/*.rs`, or `!*.lock`"},
    "ignore_case": {"type": "boolean"},
    "literal": {"type": "boolean", "description": "The pattern is plain text"},
    "include_ignored": {"type": "boolean", "description": "Also what .gitignore leaves out"}}}"#;

const REASONS: [(Reason, &str); 5] = [
    (Reason::Binary, "binary files that match"),
    (Reason::Unreadable, "skipped, unreadable"),
    (Reason::Outside, "skipped, links that lead out of reach"),
    (Reason::Ignored, "skipped unless `include_ignored`"),
    (Reason::Internal, "skipped"),
];

#[derive(Clone, Copy)]
pub enum Tool {
    Glob,
    Grep,
}

impl Op for Tool {
    fn signature(&self) -> Signature {
        let signature = match self {
            Self::Glob => Signature::tool("glob", GLOB, GLOB_PARAMETERS, Effect::Read),
            Self::Grep => Signature::tool("grep", GREP, GREP_PARAMETERS, Effect::Read),
        };
        Signature { target: Target::Path("path"), reads_files: true, ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        let (tool, owner) = (*self, context.clone());
        Box::pin(async move { Ok(context.blocking(move || tool.search(&owner, &args)).await??.into()) })
    }
}

impl Tool {
    fn search(self, context: &Context, args: &Value) -> Result<Told, Failure> {
        let (pattern, mut finder, most) = match self {
            Self::Glob => (Pattern::of_paths(args.get("pattern").unwrap_or(&Value::Null))?, None, MAX_PATHS),
            Self::Grep => (Finder::files(args)?, Some(Finder::new(args)?), MAX_LINES),
        };
        let obeys_ignores = !flag(args, "include_ignored");
        let (mut results, mut mask) = (Vec::new(), Mask::for_lines(context.secrets()));
        // One result more than is shown proves that there are more.
        let skipped = Search { context, pattern: &pattern, is_confined: true, obeys_ignores }.run(args, |entry| {
            let mut count = results.len();
            let take = |line: &[u8], number, find: &dyn Fn(&str) -> Option<usize>| {
                count += 1;
                if count > most + 1 {
                    return Take::Enough;
                }
                let line = mask.text(&escaped(line));
                Take::Keep(format!("{}:{number}:{}", entry.name, around(&line, find(&line).unwrap_or(0))))
            };
            match &mut finder {
                None => results.push(format!("{}{}", entry.name, if entry.is_folder { "/" } else { "" })),
                Some(_) if entry.is_folder => {}
                Some(finder) => match finder.search(context, entry.path, take)? {
                    Found::Lines(lines) => results.extend(lines),
                    Found::Skipped(visit) => return Ok(visit),
                },
            }
            Ok(if results.len() > most { Visit::Stop } else { Visit::Next })
        })?;
        let mut told = match results.len() {
            0 => Told::new("").remark("no match"),
            count if count <= most => Told::bounded(results.join("\n")),
            _ => Told::bounded(results[..most].join("\n"))
                .remark(format!("these are the first {most}, and there are more; narrow the search")),
        };
        for (reason, words) in REASONS {
            if let Some(names) = listed(skipped.iter().filter(|it| it.reason == reason)) {
                told = told.remark(format!("{words}: {names}"));
            }
        }
        Ok(told)
    }
}

/// A line, or of a long one the part around the byte `at`.
fn around(line: &str, at: usize) -> String {
    if line.len() <= WIDTH {
        return line.to_owned();
    }
    let start = line.floor_char_boundary(at.saturating_sub(WIDTH / 4).min(line.len() - WIDTH));
    let end = line.floor_char_boundary(start + WIDTH);
    format!("{} [bytes {} to {end} of a line of {}]", &line[start..end], start + 1, line.len())
}
