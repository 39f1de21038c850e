//! Where a job keeps its files. They are in the workspace, so that a worker which is confined to that can write them.
//!
//! ```text
//! .sprag-jobs/XXXXXXXXXX/JOB/1/prompt.md        an attempt, with problem.md and out/NAME
//!                            1.judged/NAME      the copy that was judged
//!                            1.accepted         a spare of that copy, once it is accepted
//!                            block-1.md         a block's record
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sprag_core::value::digest;

use crate::Context;

/// Not `.sprag`, which would hide a store further up.
pub const FOLDER: &str = ".sprag-jobs";

pub(super) struct Folder {
    workspace: String,
    path: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Paths {
    pub folder: String,
    pub prompt: String,
    pub output: String,
    pub problem: String,
    pub copy: String,
}

impl Folder {
    pub fn of(context: &Context) -> Self {
        let workspace = context.workspace().display().to_string();
        // The nonce keeps a run from the files of an earlier one with its id. The name is short, since `step` prints it.
        let run = digest([context.run_id(), &context.0.run.nonce]);
        // Brackets would be a pattern to a worker's shell.
        let job = context.address().as_str().replace('[', "@").replace(']', "");
        let path = format!("{}/{FOLDER}/{run:.10}/{job}", workspace.trim_end_matches('/'));
        Self { workspace, path }
    }

    pub fn workspace(&self) -> &str {
        &self.workspace
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn in_workspace(&self, path: &str) -> String {
        Path::new(&self.workspace).join(path).components().collect::<PathBuf>().display().to_string()
    }

    pub fn attempt(&self, number: u32, file: &str) -> Paths {
        let folder = format!("{}/{number}", self.path);
        Paths {
            prompt: format!("{folder}/prompt.md"),
            output: format!("{folder}/out/{file}"),
            problem: format!("{folder}/problem.md"),
            copy: format!("{folder}.judged/{file}"),
            folder,
        }
    }

    pub fn record(&self, number: u32) -> String {
        format!("{}/block-{number}.md", self.path)
    }
}

/// Where the spare of a judged copy goes, if `path` is such a copy.
pub(super) fn spare_of(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|folder| folder.extension().is_some_and(|ending| ending == "judged"))?;
    folder.ancestors().any(|above| above.ends_with(FOLDER)).then(|| folder.with_extension("accepted"))
}

/// Whether there is anything of this name, even a link that leads nowhere.
pub(super) fn is_there(path: &Path) -> io::Result<bool> {
    match path.symlink_metadata() {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Makes the folder that holds `file`, and has git and searches pass over all jobs' files.
pub(super) fn make_room(file: &Path) -> io::Result<&Path> {
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    for top in folder.ancestors().filter(|folder| folder.ends_with(FOLDER)).take(1) {
        if !is_there(&top.join(".gitignore"))? {
            fs::write(top.join(".gitignore"), "*\n")?;
        }
    }
    Ok(folder)
}

/// Writes a file whole or not at all, and returns when it is on disk with the folders that lead to it.
pub(super) fn store(path: &Path, data: &[u8]) -> io::Result<()> {
    let folder = make_room(path)?;
    let draft = folder.join(".sprag-draft");
    // A worker may have left a link of this name, which must not be followed.
    if is_there(&draft)? {
        fs::remove_file(&draft)?;
    }
    let mut file = File::create_new(&draft)?;
    file.write_all(data)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    let ours = folder.ancestors().position(|folder| folder.ends_with(FOLDER)).map_or(1, |depth| depth + 2);
    folder.ancestors().take(ours).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Moves what an earlier launch left out of the way of the next, so that it is kept and never judged.
pub fn set_aside(path: &str) -> io::Result<()> {
    if !is_there(Path::new(path))? {
        return make_room(Path::new(path)).map(drop);
    }
    let mut number = 1;
    while is_there(Path::new(&format!("{path}.earlier-{number}")))? {
        number += 1;
    }
    fs::rename(path, format!("{path}.earlier-{number}"))
}

/// The files and links below a folder, in order, apart from those in folders that `skips` picks.
pub(super) fn files_below(top: &Path, skips: fn(&Path) -> bool, most: usize) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut folders, mut seen) = (Vec::new(), vec![top.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            seen += 1;
            match entry.file_type()?.is_dir() {
                _ if seen > most => return Err(io::Error::other(format!("it holds more than {most} entries"))),
                true if skips(&entry.path()) => {}
                true => folders.push(entry.path()),
                false => found.push(entry.path()),
            }
        }
    }
    found.sort();
    Ok(found)
}
