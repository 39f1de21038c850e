//! One model's part of the cache, laid out as `huggingface_hub` lays it out.
//!
//! | path | holds |
//! |---|---|
//! | `blobs/HASH` | a file that has been verified; until then it is `HASH.incomplete` |
//! | `snapshots/COMMIT/NAME` | a link to a blob |
//! | `refs/REVISION` | a commit |
//! | `.no_exist/COMMIT/NAME` | nothing: the commit has no such file |
//! | `trees/COMMIT.json` | the list of a commit's files, which only Python writes |

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::Remote;
use super::is_hex;
use crate::error::{Error, Result};
use crate::files::{damaged, read_json, read_text, unreadable};

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

#[derive(Deserialize)]
struct Tree {
    format_version: u32,
    files: BTreeMap<String, IgnoredAny>,
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn commit(&self, revision: &str) -> Result<Option<String>> {
        if is_hex(revision, 40) {
            return Ok(Some(revision.to_owned()));
        }
        let Some(path) = existing(self.folder.join("refs").join(revision))? else { return Ok(None) };
        let commit = read_text(&path)?.trim().to_owned();
        if is_hex(&commit, 40) { Ok(Some(commit)) } else { Err(damaged(&path, "it names no commit")) }
    }

    pub fn note_commit(&self, revision: &str, commit: &str) -> Result<()> {
        replace(&self.folder.join("refs").join(revision), |draft| {
            let mut file = File::create(draft)?;
            file.write_all(commit.as_bytes()).and_then(|()| file.sync_all())
        })
    }

    pub fn file(&self, commit: &str, name: &str) -> Result<Option<PathBuf>> {
        existing(self.snapshot(commit, name))
    }

    /// A record that cannot be read proves nothing, and leaves the question to the hub.
    pub fn is_absent(&self, commit: &str, name: &str) -> bool {
        let tree = || read_json::<Tree>(&self.folder.join("trees").join(format!("{commit}.json")));
        self.absence(commit, name).is_file()
            || tree().is_ok_and(|tree| tree.format_version == 1 && !tree.files.contains_key(name))
    }

    pub fn note_absent(&self, commit: &str, name: &str) -> Result<()> {
        open_to_append(&self.absence(commit, name)).map(drop)
    }

    pub fn blob(&self, remote: &Remote) -> PathBuf {
        self.folder.join("blobs").join(&remote.hash)
    }

    pub fn lock(&self, remote: &Remote) -> PathBuf {
        self.locks.join(format!("{}.lock", remote.hash))
    }

    /// The link is relative, so that the cache can be moved.
    pub fn link(&self, remote: &Remote) -> Result<PathBuf> {
        let path = self.snapshot(&remote.commit, &remote.name);
        let target = format!("{}blobs/{}", "../".repeat(1 + remote.name.split('/').count()), remote.hash);
        replace(&path, |draft| symlink(target, draft))?;
        Ok(path)
    }

    fn snapshot(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(name)
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }
}

fn existing(path: PathBuf) -> Result<Option<PathBuf>> {
    match fs::metadata(&path) {
        Ok(_) => Ok(Some(path)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(unreadable(&path, &error)),
    }
}

/// Another process sees the old file or the new one.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension(format!("{}-{:x}.tmp", std::process::id(), fastrand::u32(..)));
    let made = make_parent(path).and_then(|()| make(&draft)).and_then(|()| fs::rename(&draft, path));
    made.map_err(|error| unwritable(path, &error))
}

pub fn open_to_append(path: &Path) -> Result<File> {
    let open = |()| File::options().read(true).append(true).create(true).open(path);
    make_parent(path).and_then(open).map_err(|error| unwritable(path, &error))
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!("cannot write {}: {error}", path.display()))
        .hint("make room there, or set HF_HOME to a folder that can be written")
}
