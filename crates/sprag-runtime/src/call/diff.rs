//! What an edit or a write would change.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use similar::{Change, ChangeTag, TextDiff};
use sprag_core::{Error, Value};

use super::{Row, rows};

/// The largest file that is compared with its new content.
const MAX_FILE: u64 = 4 << 20;
/// After this long the diff is still right, and no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);
const CONTEXT: usize = 3;

/// All of both texts.
pub fn of_piece(old: &str, new: &str) -> Vec<Row> {
    // A piece seldom ends with its line, and then that is not worth a word.
    let end = if old.ends_with('\n') || new.ends_with('\n') || old.is_empty() || new.is_empty() { "" } else { "\n" };
    let texts = [format!("{old}{end}"), format!("{new}{end}")];
    let [old, new] = texts.each_ref().map(|text| lines(text));
    TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new).iter_all_changes().flat_map(change).collect()
}

/// Words for the heading, and the changes to `file`. Where those cannot be told, all of `content`.
pub fn of_file(file: Option<Result<PathBuf, Error>>, content: &str, veil: fn(&Value) -> Value) -> (String, Vec<Row>) {
    let old = match file.map(|file| read(&file.map_err(|error| io::Error::other(error.message))?)) {
        Some(Ok(old)) => veil(&old.into()).to_text().into_owned(),
        Some(Err(why)) if why.kind() == ErrorKind::NotFound => return (" (a new file)".into(), rows('+', content)),
        Some(Err(why)) => return (format!(" (replaces what is there, which is not shown: {why})"), rows('+', content)),
        None => return (String::new(), rows('+', content)),
    };
    let (old, new) = (lines(&old), lines(content));
    let (diff, mut all) = (TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new), Vec::new());
    for group in diff.grouped_ops(CONTEXT) {
        all.extend(group.first().map(|first| Row::new('@', &format!("line {}", first.old_range().start + 1))));
        all.extend(group.iter().flat_map(|op| diff.iter_changes(op)).flat_map(change));
    }
    match all.is_empty() {
        true => (" (no change shows against the file as it is now)".into(), rows('│', content)),
        false => (" (against the file as it is now)".into(), all),
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

fn change(change: Change<&str>) -> impl Iterator<Item = Row> {
    let mark = match change.tag() {
        ChangeTag::Delete => '-',
        ChangeTag::Insert => '+',
        ChangeTag::Equal => '│',
    };
    let line = change.value().strip_suffix('\n');
    let unended = (line.is_none() && mark != '│').then(|| Row::new('\\', "no line end"));
    [Row::new(mark, line.unwrap_or(change.value()))].into_iter().chain(unended)
}

/// It opens nothing but a regular file, and never waits.
fn read(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (file, mut bytes) = (OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?, Vec::new());
    if file.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other(format!("it is larger than {} MB", MAX_FILE >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}
