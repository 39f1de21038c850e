//! Tells whether the files that something was read from have changed since.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sprag_core::plan::Files;
use sprag_runtime::Disk;

use super::SETTINGS;
use crate::locked;

/// File systems keep times in steps, so a file that was changed this recently may change again without showing it.
const TICK: Duration = Duration::from_millis(20);

/// What shows that a file has changed. A missing file has none.
type Stamp = Option<[i64; 4]>;

#[derive(Clone, Default)]
pub(super) struct Stamps {
    files: Vec<(PathBuf, Stamp)>,
    is_unsure: bool,
}

fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().into_iter().find(|found| found.is_file())?;
    Some([found.ctime(), found.ctime_nsec(), found.size().cast_signed(), found.ino().cast_signed()])
}

impl Stamps {
    /// Comes before the file is read.
    pub fn add(&mut self, path: PathBuf) {
        let stamp = stamp(&path);
        let age = |[seconds, nanos, ..]: [i64; 4]| sprag_runtime::now().0.abs_diff(seconds * 1000 + nanos / 1_000_000);
        self.is_unsure |= stamp.is_some_and(|stamp| Duration::from_millis(age(stamp)) <= TICK);
        self.files.push((path, stamp));
    }

    pub fn hold(&self) -> bool {
        !self.is_unsure && self.files.iter().all(|(path, was)| stamp(path) == *was)
    }
}

/// Files on disk, by their absolute paths, that are stamped as they are read.
#[derive(Default)]
pub(super) struct Stamping(Mutex<Stamps>);

impl Stamping {
    pub fn stamps(&self) -> Stamps {
        locked(&self.0).clone()
    }
}

impl Files for Stamping {
    fn read(&self, path: &str) -> Result<Arc<str>, String> {
        locked(&self.0).add(path.into());
        Disk(Path::new("/")).read(path)
    }

    fn settings_for(&self, path: &str) -> Option<String> {
        locked(&self.0).add(Path::new(path).with_file_name(SETTINGS));
        Disk(Path::new("/")).settings_for(path).map(|found| format!("/{found}"))
    }
}
