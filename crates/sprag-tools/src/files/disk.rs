//! Reads a file within a limit, and replaces one atomically. Apart from making a `Place`, all of it blocks.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use sprag_core::value::shorten;
use sprag_core::{Code, Error, Value};
use sprag_runtime::{Bounds, Context};
use tempfile::{NamedTempFile, TempPath};

use crate::arguments::{invalid, string};

const MAX_FILE: u64 = 128 << 20;
const MAX_LINKS: usize = 40;

/// The file that a step's `path` names.
#[derive(Clone)]
pub struct Place {
    /// As the step gave it.
    pub name: String,
    pub path: PathBuf,
    token: String,
}

/// New content that is on disk beside its file. Dropping it leaves no trace.
pub struct Staged {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl Place {
    pub fn new(context: &Context, args: &Value) -> Result<Self, Error> {
        let name = string(args, "path")?;
        check_path(&name.into())?;
        Ok(Self { name: name.into(), path: context.reach(name)?, token: context.token() })
    }

    /// The file that a model's `path` names, with its links resolved, unless that is out of its reach.
    pub async fn confined(context: &Context, args: &Value) -> Result<Self, Error> {
        let (place, owner) = (Self::new(context, args)?, context.clone());
        context.blocking(move || Ok(Self { path: Bounds::new(&owner)?.resolve(&place.name)?, ..place })).await?
    }

    /// The value of a step that wrote the file.
    pub fn written(&self) -> Value {
        Value::object([("path", self.name.as_str().into())])
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        read_at_most(&self.path, MAX_FILE).map_err(|error| self.failed("read", &error))
    }

    pub fn read_if_there(&self) -> Result<Option<Vec<u8>>, Error> {
        unless_missing(read_at_most(&self.path, MAX_FILE)).map_err(|error| self.failed("read", &error))
    }

    pub fn stage(&self, content: &[u8]) -> Result<Staged, Error> {
        stage(&self.path, &self.token, content).map_err(|error| self.failed("write", &error))
    }

    /// Puts the new content in place. The inner error says that it is there, but may not survive a power cut.
    pub fn commit(&self, Staged { temporary, target }: Staged) -> Result<Result<(), Error>, Error> {
        temporary.persist(&target).map_err(|failure| self.failed("write", &failure.error))?;
        Ok(sync_folder_of(&target).map_err(|error| self.failed("sync the folder of", &error)))
    }

    fn failed(&self, verb: &str, error: &io::Error) -> Error {
        let hint = match error.kind() {
            ErrorKind::NotFound => Some(format!("paths start at the workspace, so this is {}", self.path.display())),
            ErrorKind::FileTooLarge => Some("stream a large file with `read_rows`, or give its path to `run`".into()),
            _ => None,
        };
        Error::new(Code::FileFailed, format!("cannot {verb} `{}`: {error}", shorten(&self.name, 300))).maybe_hint(hint)
    }
}

pub fn check_path(path: &Value) -> Result<(), Error> {
    let path = path.to_text();
    if path.contains('\0') {
        Err(invalid("`path` holds a NUL byte"))
    } else if matches!(path.rsplit('/').next(), Some("" | "." | "..")) {
        Err(invalid(format!("`path` must end in the name of a file, and is {:?}", shorten(&path, 300))))
    } else {
        Ok(())
    }
}

fn regular(metadata: Metadata) -> io::Result<Metadata> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is a pipe, a socket or a device, not a regular file")),
    }
}

/// Opens a regular file for reading, and gives its length.
pub fn open(path: &Path) -> io::Result<(File, u64)> {
    // Merely opening a pipe or a device has effects. The flag and the second look are for one that is swapped in.
    regular(fs::metadata(path)?)?;
    let file = OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    let length = regular(file.metadata()?)?.len();
    Ok((file, length))
}

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than {} MiB", limit >> 20));
    let (file, length) = open(path)?;
    if length > limit {
        return Err(too_large());
    }
    let mut data = Vec::with_capacity(length as usize);
    file.take(limit + 1).read_to_end(&mut data)?;
    if data.len() as u64 > limit { Err(too_large()) } else { Ok(data) }
}

fn stage(path: &Path, token: &str, content: &[u8]) -> io::Result<Staged> {
    let old = unless_missing(fs::metadata(path))?.map(regular).transpose()?;
    let target = follow_links(path)?;
    if old.is_some() {
        // A rename would replace a file that is protected from writing.
        rustix::fs::access(&target, Access::WRITE_OK)?;
    }
    make_folders_for(&target)?;
    // The name is the step's own, so that its repeat removes what a crash left.
    let name = target.with_file_name(format!(".sprag-{token}.tmp"));
    unless_missing(fs::remove_file(&name))?;
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&name)?;
    let temporary = NamedTempFile::from_parts(file, TempPath::try_from_path(name)?);
    let mut file = temporary.as_file();
    file.write_all(content)?;
    if let Some(old) = old {
        keep_owner(file, &old)?;
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()?;
    Ok(Staged { temporary, target })
}

/// Only root may give a file away, and others only to their own groups. What is not allowed stays the writer's.
fn keep_owner(file: &File, old: &Metadata) -> io::Result<()> {
    [(None, Some(old.gid())), (Some(old.uid()), None)].into_iter().try_for_each(|(user, group)| {
        fchown(file, user, group).or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(()),
            _ => Err(error),
        })
    })
}

/// Where a chain of links ends, also if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = path.with_file_name(fs::read_link(&path)?);
    }
    Err(Errno::LOOP.into())
}

fn make_folders_for(file: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = file.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    missing.first().map_or(Ok(()), fs::create_dir_all)?;
    missing.into_iter().try_for_each(sync_folder_of)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    File::open(folder)?.sync_all().or_else(|error| match error.kind() {
        // Some network file systems cannot sync a folder.
        ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
