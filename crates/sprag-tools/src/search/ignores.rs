//! The rules of `.gitignore` and `.ignore` files. Nothing of the user's own git settings counts, so a search gives the
//! same on every machine.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::files::read_at_most;
use crate::text::escaped;

/// A rule of a later one beats those of an earlier one.
const FILES: [&str; 2] = [".gitignore", ".ignore"];
const MAX_FILE: u64 = 1 << 20;

/// The rules of one folder. The error names the file that cannot be used, and says why.
pub fn of_folder(folder: &Path) -> Result<Gitignore, String> {
    let mut rules = GitignoreBuilder::new(folder);
    for name in FILES {
        let path = folder.join(name);
        // Git does not follow a link here either.
        if path.is_file() && !path.is_symlink() {
            let text = escaped(&read_at_most(&path, MAX_FILE).map_err(|error| format!("{name}: {error}"))?);
            for line in text.trim_start_matches('\u{feff}').lines() {
                rules.add_line(None, line).map_err(|error| format!("{name}: {error}"))?;
            }
        }
    }
    rules.build().map_err(|error| error.to_string())
}

/// `rules` are those of the folders around `path`, from the outside in.
pub fn is_ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}
