//! The files that a model may reach: those in the workspace, less every store. All of it blocks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use sprag_core::value::shorten;
use sprag_core::{Code, Error};
use sprag_runtime::Context;

use super::disk::MAX_LINKS;
use crate::arguments::invalid;

const MAX_PATH: usize = 4096;

/// Its paths hold no links.
pub struct Bounds {
    pub workspace: PathBuf,
    store: Option<PathBuf>,
}

impl Bounds {
    pub fn new(context: &Context) -> Result<Self, Error> {
        let real = |folder: &Path| {
            let lost = |error| Error::new(Code::FileFailed, format!("cannot find {}: {error}", folder.display()));
            folder.canonicalize().map_err(lost)
        };
        Ok(Self { workspace: real(context.workspace())?, store: context.store_folder().map(real).transpose()? })
    }

    /// Where `name` leads, whether or not something is there. Only the result may be opened, never `name`.
    pub fn resolve(&self, name: &str) -> Result<PathBuf, Error> {
        if name.len() > MAX_PATH {
            return Err(invalid(format!("`path` is longer than {MAX_PATH} bytes")));
        }
        let shown = shorten(name, 300);
        let path = self.follow(&self.workspace.join(name));
        match path.map_err(|error| Error::new(Code::FileFailed, format!("cannot follow `{shown}`: {error}")))? {
            path if !path.starts_with(&self.workspace) => {
                Err(Error::new(Code::Denied, format!("`{shown}` leads outside the workspace"))
                    .hint(format!("only files under {} can be reached", self.workspace.display())))
            }
            path if self.is_store(&path) => {
                Err(Error::new(Code::Denied, format!("`{shown}` is in sprag's store, which is out of reach")))
            }
            path => Ok(path),
        }
    }

    /// Whether a model may reach a path that holds no links.
    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace) && !self.is_store(path)
    }

    /// Whether a path that holds no links is part of a store in the workspace. Some file systems ignore case.
    pub fn is_store(&self, path: &Path) -> bool {
        let Ok(inner) = path.strip_prefix(&self.workspace) else { return false };
        let lower = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let is_in = |store: &Path| match store.as_os_str().is_empty() {
            true => lower(inner).to_str().is_some_and(|it| it.starts_with("journal.db") || it == "journal.lock"),
            false => lower(inner).starts_with(lower(store)),
        };
        inner.iter().any(|part| part.eq_ignore_ascii_case(".sprag"))
            || self.store.iter().flat_map(|store| store.strip_prefix(&self.workspace)).any(is_in)
    }

    /// Follows links part by part, as the system does, but goes on past a part that is missing. It stops at a store,
    /// since a `.sprag` may itself be a link.
    fn follow(&self, path: &Path) -> io::Result<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut rest, mut reached, mut links) = (parts(path), PathBuf::new(), 0);
        while let Some(part) = rest.pop().filter(|_| !self.is_store(&reached)) {
            if part == ".." {
                reached.pop();
            } else if part != "." {
                reached.push(part);
            }
            if reached.is_symlink() && !self.is_store(&reached) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                rest.extend(parts(&fs::read_link(&reached)?));
                reached.pop();
            }
        }
        Ok(reached)
    }
}
