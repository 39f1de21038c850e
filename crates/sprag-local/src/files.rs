//! A model's files, whether they are in a folder or on the hub. All of this blocks.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::hub::Repository;
use crate::worker::Cancel;

/// Of any file but the weights.
const MAX_TEXT: u64 = 128 << 20;
const MAX_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// `ORG/NAME` on the hub, or the absolute path of a folder.
    pub name: String,
    /// A branch, tag or commit. A folder has none.
    pub revision: Option<String>,
}

pub struct Files {
    place: Place,
    pub cancel: Cancel,
}

enum Place {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl Files {
    pub fn open(source: &Source, cancel: &Cancel) -> Result<Self> {
        let path = Path::new(&source.name);
        let place = if !path.is_absolute() {
            Place::Hub(Box::new(Repository::open(source, cancel)?))
        } else if source.revision.is_some() {
            return Err(Error::unusable("a folder has no revisions").hint("remove `revision`"));
        } else if fs::metadata(path).map_err(|error| unreadable(path, &error))?.is_dir() {
            Place::Folder(path.to_owned())
        } else {
            return Err(Error::unusable("it is not a folder").hint("name the folder that holds config.json"));
        };
        Ok(Self { place, cancel: cancel.clone() })
    }

    /// `None` means that the model is known to have no such file. Doubt is an error.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        self.cancel.check()?;
        if !is_plain_path(name) {
            return Err(Error::unusable(format!("it refers to {name:?}, which is not a plain path inside it")));
        }
        match &self.place {
            Place::Hub(repository) => repository.find(name),
            Place::Folder(folder) => {
                let path = folder.join(name);
                // A broken link is a file that cannot be read, not one that is absent.
                match fs::symlink_metadata(&path) {
                    Ok(_) => Ok(Some(path)),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    Err(error) => Err(unreadable(&path, &error)),
                }
            }
        }
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| Error::unusable(format!("it has no {name}")))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_json(&self.path(name)?)
    }

    pub fn json_if_any<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.find(name)?.map(|path| read_json(&path)).transpose()
    }
}

/// Whether a name stays inside any folder or URL that it is joined to, and needs no escaping there.
pub fn is_plain_path(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.len() <= MAX_NAME && name.split('/').all(|part| !matches!(part, "" | "." | "..") && part.bytes().all(is_plain))
}

/// Opens only what is a file: a pipe would never answer.
pub fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(|error| unreadable(path, &error))?;
    if !metadata.is_file() {
        return Err(damaged(path, "it is not a file"));
    }
    Ok((File::open(path).map_err(|error| unreadable(path, &error))?, metadata.len()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let (file, size) = open(path)?;
    if size > MAX_TEXT {
        return Err(damaged(path, format_args!("it has more than {MAX_TEXT} bytes")));
    }
    let mut text = String::new();
    file.take(MAX_TEXT).read_to_string(&mut text).map_err(|error| unreadable(path, &error))?;
    Ok(text)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| damaged(path, error))
}

pub fn damaged(path: &Path, why: impl Display) -> Error {
    Error::unusable(format!("{} is damaged, or not of a known form: {why}", path.display()))
        .hint("if it is damaged, delete the model's folder and fetch it again")
}

pub fn unreadable(path: &Path, error: &io::Error) -> Error {
    let message = format!("cannot read {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => damaged(path, error),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Error::unusable(message),
        _ => Error::unavailable(message),
    }
}
