//! Tells whether a job's input has changed.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::folder::{FOLDER, files_below};

const MAX_FILE: u64 = 128 << 20;
const MAX_ENTRIES: usize = 100_000;

/// These folders, and a store of any name, change while a job is out, whatever its worker does.
fn is_skipped(folder: &Path) -> bool {
    let is_store = || ["journal.db", "journal.lock"].iter().all(|name| folder.join(name).is_file());
    [".git", ".sprag", FOLDER].iter().any(|name| folder.ends_with(name)) || is_store()
}

/// A digest of a file's contents, or of the names and contents below a folder. Links inside one are not followed.
pub(crate) fn fingerprint(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_dir() {
        return Ok(of_file(path)?.to_string());
    }
    let mut all = blake3::Hasher::new();
    for file in files_below(path, is_skipped, MAX_ENTRIES)? {
        let kind = file.symlink_metadata()?.file_type();
        let contents = match () {
            () if kind.is_file() => of_file(&file)?,
            () if kind.is_symlink() => blake3::hash(fs::read_link(&file)?.as_os_str().as_bytes()),
            () => continue,
        };
        all.update(file.strip_prefix(path).unwrap_or(&file).as_os_str().as_bytes());
        all.update(&[0, u8::from(kind.is_file())]).update(contents.as_bytes());
    }
    Ok(all.finalize().to_string())
}

fn of_file(path: &Path) -> io::Result<blake3::Hash> {
    match path.metadata()? {
        // Opening a pipe could wait for ever.
        found if !found.is_file() => Err(io::Error::other("it is neither a file nor a folder")),
        found if found.len() > MAX_FILE => {
            Err(io::Error::other(format!("`{}` is larger than {} MiB", path.display(), MAX_FILE >> 20)))
        }
        _ => Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize()),
    }
}
