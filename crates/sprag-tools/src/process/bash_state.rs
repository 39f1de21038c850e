//! The folder and the exported variables that one `bash` call leaves for the next.
//!
//! Each call is a new shell. Its stdin holds the commands that restore the state, and then the model's command. Its
//! stderr joins its stdout, which frees that pipe for two reports: the state at the start, and the state at the end.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;
use rustix::fs::Access;
use sprag_core::{Map, Value};

use super::table::TOKEN_PREFIX;
use crate::arguments::fields;
use crate::text::{encode, escaped, text_or_bytes};

/// One line, so that bash's messages count the lines of the command. It uses builtins only, since the command may have
/// changed `PATH`. It reports after the command, which may have set its own `EXIT` trap, or else in ours.
pub const WRAPPER: &str = concat!(
    r#"exec 199>&2 2>&1; IFS= read -r -d '' __sprag_restore; IFS= read -r -d '' __sprag_command; exec </dev/null; "#,
    r#"__sprag_report() { builtin local IFS=$'\n' __sprag_name __sprag_names; "#,
    r#"__sprag_names=$(builtin compgen -e) || return; builtin pwd || builtin printf '%s\n' "$PWD"; builtin printf '\0'; "#,
    r#"for __sprag_name in $__sprag_names; do builtin printf '%s=%s\0' "$__sprag_name" "${!__sprag_name}"; done; "#,
    r#"builtin printf '\0'; } >&199 2>/dev/null; "#,
    r#"__sprag_end() { __sprag_status=$?; builtin set +aeuvx; [[ $__sprag_ended ]] || __sprag_report; __sprag_ended=1; }; "#,
    r#"__sprag_report; eval "$__sprag_restore"; trap '{ __sprag_end; } 2>/dev/null' EXIT; "#,
    r#"eval "$__sprag_command"; { __sprag_end; } 2>/dev/null; builtin exit "$__sprag_status""#,
);

/// How many bytes of variables are kept. No program could start with one that is longer.
const MAX_KEPT: usize = 128 << 10;
/// Variables that bash or sprag sets anew for each call.
const OWN: [&str; 9] = [
    "_",
    "PWD",
    "SHLVL",
    "SHELLOPTS",
    "BASHOPTS",
    "SPRAG_RUN_ID",
    "SPRAG_STEP",
    "SPRAG_ATTEMPT",
    "SPRAG_IDEMPOTENCY_KEY",
];

/// How a shell differs from a new one.
#[derive(Clone, Default, PartialEq)]
pub struct State {
    folder: Option<Vec<u8>>,
    /// `None` for one that was unset.
    variables: BTreeMap<String, Option<Vec<u8>>>,
}

struct Report<'a> {
    folder: &'a [u8],
    variables: BTreeMap<&'a str, &'a [u8]>,
}

impl State {
    pub fn from_note(note: &Value) -> Self {
        let bytes = |value: &Value| (*value != Value::Null).then(|| encode(value));
        let variables = fields(note.get("variables")).filter(|(name, _)| is_kept(name));
        let variables = variables.map(|(name, value)| (name.to_owned(), bytes(value))).collect();
        Self { folder: note.get("folder").and_then(bytes), variables }
    }

    pub fn to_note(&self) -> Value {
        let value = |bytes: &Option<Vec<u8>>| Value::from(bytes.as_deref().map(text_or_bytes));
        let variables: Map = self.variables.iter().map(|(name, bytes)| (name.as_str(), value(bytes))).collect();
        Value::object([("folder", value(&self.folder)), ("variables", variables.into())])
    }

    /// How a message names the folder.
    pub fn folder(&self) -> String {
        self.folder.as_deref().map_or_else(|| "the workspace".into(), escaped)
    }

    /// The state to go on with, if its folder can no longer be entered.
    pub fn without_lost_folder(&self) -> Option<Self> {
        let folder = Path::new(OsStr::from_bytes(self.folder.as_ref()?));
        let is_there = folder.is_dir() && rustix::fs::access(folder, Access::EXEC_OK).is_ok();
        (!is_there).then(|| Self { folder: None, ..self.clone() })
    }

    /// The stdin of `WRAPPER`.
    pub fn input(&self, command: &str) -> String {
        let quoted = |bytes: &[u8]| format!("$'{}'", bytes.escape_ascii());
        let enter = self.folder.iter().map(|folder| format!("cd -- {} || exit\n", quoted(folder)));
        let variables = self.variables.iter().map(|(name, value)| match value {
            Some(value) => format!("export {name}={}\n", quoted(value)),
            None => format!("unset -v {name}\n"),
        });
        format!("{}\0{command}\0", enter.chain(variables).collect::<String>())
    }

    /// The state that a shell's two reports give, and the names of what cannot be kept: what is too large, and what
    /// holds a secret, which the journal would give back masked. `None` unless both reports are whole.
    pub fn from_reports(reports: &[u8], secrets: &[String]) -> Option<(Self, Vec<String>)> {
        let (start, rest) = Report::read(reports)?;
        let (end, _) = Report::read(rest)?;
        let is_secret = |value: &[u8]| secrets.iter().any(|secret| memmem::find(value, secret.as_bytes()).is_some());
        let (mut state, mut lost, mut room) = (Self::default(), Vec::new(), MAX_KEPT);
        if end.folder != start.folder {
            // A masked folder is not found again, and the next call says so.
            state.folder = Some(end.folder.to_vec());
        }
        let unset = start.variables.keys().filter(|name| !end.variables.contains_key(*name));
        state.variables.extend(unset.map(|name| (name.to_string(), None)));
        let mut changed: Vec<_> =
            end.variables.iter().filter(|(name, it)| start.variables.get(*name) != Some(it)).collect();
        changed.sort_by_key(|(_, value)| value.len());
        for (name, value) in changed {
            match room
                .checked_sub(name.len() + value.len() + 2)
                .filter(|_| !is_secret(name.as_bytes()) && !is_secret(value))
            {
                Some(left) => {
                    room = left;
                    state.variables.insert(name.to_string(), Some(value.to_vec()));
                }
                None => lost.push(name.to_string()),
            }
        }
        Some((state, lost))
    }
}

impl<'a> Report<'a> {
    /// The first report, and what follows it: a line with the folder, each `NAME=value`, and nothing, all ended by NUL.
    fn read(data: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let end = memmem::find(data, b"\0\0")?;
        let mut parts = data[..end].split(|byte| *byte == 0);
        let folder = parts.next()?.strip_suffix(b"\n").filter(|folder| folder.starts_with(b"/"))?;
        let variable = |part: &'a [u8]| {
            let (name, value) = part.split_at(memchr::memchr(b'=', part)?);
            Some((str::from_utf8(name).ok().filter(|name| is_kept(name))?, &value[1..]))
        };
        Some((Self { folder, variables: parts.filter_map(variable).collect() }, &data[end + 2..]))
    }
}

/// Only a name that bash accepts is put into its input.
fn is_kept(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !(OWN.contains(&name) || name.starts_with(TOKEN_PREFIX) || name.starts_with("__sprag_"))
}
