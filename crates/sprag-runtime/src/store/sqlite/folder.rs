//! The files of a store: telling whether there is one, and making one so that a crash leaves all of it or none.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::database;
use super::fault::{Fault, Result};
use super::lock::LockFile;

pub(super) struct Folder {
    pub path: PathBuf,
    pub database: PathBuf,
    pub log: PathBuf,
    pub lock: PathBuf,
}

/// Which files the database and its log are, whatever their names.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity([u64; 2]);

impl Folder {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        // Absolute, so that it outlasts a change of directory and SQLite cannot take it for a URI.
        let path = std::path::absolute(path)?;
        let [database, log, lock] = ["journal.db", "journal.db-wal", "journal.lock"].map(|name| path.join(name));
        Ok(Self { path, database, log, lock })
    }

    pub(super) fn has_store(&self) -> Result<bool> {
        // These come after the database, so they are looked at before it: another process may be making the store.
        let was_used = metadata(&self.lock)?.is_some_and(|lock| lock.len() > 0)
            || metadata(&self.log)?.is_some()
            || metadata(&self.path.join("journal.db-shm"))?.is_some();
        match metadata(&self.database)? {
            Some(file) if !file.is_file() => Err(Fault::Damaged("journal.db is not a file".into())),
            // SQLite would take it for a new database, and delete the log.
            Some(file) if file.len() == 0 => Err(Fault::Damaged("journal.db is empty".into())),
            Some(_) => Ok(true),
            None if was_used => Err(Fault::Damaged("journal.db is missing".into())),
            None => Ok(false),
        }
    }

    /// Makes the store, unless another process does so first. The database gets its name only when it is whole.
    pub(super) fn create_store(&self) -> Result<()> {
        let new_folders = self.path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let lock = LockFile::open(&self.lock)?;
        lock.lock_creation()?;
        if self.has_store()? {
            return Ok(());
        }
        let gitignore = self.path.join(".gitignore");
        if metadata(&gitignore)?.is_none_or(|file| file.len() == 0) {
            fs::write(gitignore, "*\n")?;
        }

        let draft = self.path.join("journal.db.new");
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        database::initialise(&draft)?;
        file.sync_all()?;
        // Closing it later would drop the locks of another thread that has opened the database by then.
        drop(file);
        for parent in self.path.ancestors().skip(1).take(new_folders.max(1)) {
            sync_folder(parent)?;
        }
        fs::rename(&draft, &self.database)?;
        Ok(sync_folder(&self.path)?)
    }

    /// The files that are there now, and the size of the log.
    pub(super) fn identify(&self) -> Result<(Identity, u64)> {
        let ((database, _), (log, size)) = (inode_and_size(&self.database)?, inode_and_size(&self.log)?);
        Ok((Identity([database, log]), size))
    }
}

/// It does not ask for the file's times. Once they have been read, Linux gives the next write a time of its own, and
/// the sync after it must then write the inode too, which takes half as long again.
fn inode_and_size(path: &Path) -> Result<(u64, u64)> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        if let Ok(file) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE) {
            return Ok((file.stx_ino, file.stx_size));
        }
    }
    metadata(path)?.map(|file| (file.ino(), file.len())).ok_or(Fault::Moved)
}

fn metadata(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        // A link that leads nowhere, as to a disk that is not mounted, is not the same as nothing.
        Err(error) if error.kind() == ErrorKind::NotFound => match path.ancestors().take(2).find(|p| is_broken_link(p))
        {
            Some(link) => Err(io::Error::other(format!("{} is a link that leads nowhere", link.display()))),
            None => Ok(None),
        },
        other => other.map(Some),
    }
}

fn is_broken_link(path: &Path) -> bool {
    path.is_symlink() && !path.exists()
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // A folder that we may not read cannot be synced, and some file systems sync none.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
        other => other,
    }
}
