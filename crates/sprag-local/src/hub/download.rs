//! Brings one file into the cache, whole and verified or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::Path;
use std::time::Instant;

use reqwest::StatusCode;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use tokio::time::{sleep, timeout};

use super::cache::{Cache, open_to_append, unwritable};
use super::client::{Client, Remote, cause};
use super::progress::{Progress, TICK};
use crate::error::{Error, Result};
use crate::files::unreadable;

/// Each try goes on from where the last broke off. One that brought nothing is the last.
const TRIES: u32 = 5;

pub async fn fetch(client: &Client, cache: &Cache, model: &str, remote: &Remote) -> Result<()> {
    let blob = cache.blob(remote);
    let _lock = lock(client, cache, model, remote).await?;
    if fs::metadata(&blob).is_ok_and(|blob| blob.len() == remote.size) {
        return Ok(());
    }
    let path = blob.with_added_extension("incomplete");
    let mut partial = Partial::open(&path)?;
    let mut progress = Progress::start(model, remote, partial.size);
    // What an earlier process left may be what is wrong, so it is not held against the hub.
    let mut is_inherited = partial.size > 0;
    loop {
        partial.complete(client, model, remote, &mut progress).await?;
        if partial.hash(remote).await? == remote.hash {
            return partial.file.sync_all().and_then(|()| fs::rename(&path, &blob)).map_err(|e| unwritable(&blob, &e));
        }
        partial.clear()?;
        if !std::mem::take(&mut is_inherited) {
            let message = format!("the download of {} does not match its checksum, and was discarded", remote.name);
            return Err(Error::unavailable(message).hint("try again; if it repeats, check any proxy on the way"));
        }
    }
}

/// The lock is the one that Python takes. Its holder is waited for as long as its download grows.
async fn lock(client: &Client, cache: &Cache, model: &str, remote: &Remote) -> Result<File> {
    let path = cache.lock(remote);
    let file = open_to_append(&path)?;
    let mut progress = None;
    let (mut done, mut since) = (0, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(unwritable(&path, &error)),
            Err(TryLockError::WouldBlock) if since.elapsed() > client.stall * 2 => {
                let message = format!("another process is downloading {}, and makes no progress", remote.name);
                return Err(Error::unavailable(message).hint(format!("end the process that locks {}", path.display())));
            }
            Err(TryLockError::WouldBlock) => sleep(TICK).await,
        }
        if let Some(size) = size_elsewhere(cache, remote) {
            if size != done {
                (done, since) = (size, Instant::now());
            }
            progress.get_or_insert_with(|| Progress::start(model, remote, done)).set(done);
        }
    }
}

/// Python adds a part of its own to the name of a partial file.
fn size_elsewhere(cache: &Cache, remote: &Remote) -> Option<u64> {
    let files = fs::read_dir(cache.blob(remote).parent()?).ok()?.flatten();
    let partials = files.filter(|file| file.file_name().to_string_lossy().starts_with(&remote.hash));
    let newest = partials.filter_map(|file| file.metadata().ok()).max_by_key(|file| file.modified().ok())?;
    Some(newest.len())
}

struct Partial<'a> {
    path: &'a Path,
    file: File,
    size: u64,
}

impl<'a> Partial<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let file = open_to_append(path)?;
        let size = file.metadata().map_err(|error| unreadable(path, &error))?.len();
        Ok(Self { path, file, size })
    }

    fn clear(&mut self) -> Result<()> {
        self.size = 0;
        self.file.set_len(0).map_err(|error| unwritable(self.path, &error))
    }

    async fn complete(&mut self, client: &Client, model: &str, remote: &Remote, bar: &mut Progress<'_>) -> Result<()> {
        let mut tries = 0;
        while self.size < remote.size {
            let before = self.size;
            tries += 1;
            if let Some(why) = self.extend(client, model, remote, bar).await?
                && (self.size <= before || tries == TRIES)
            {
                let Remote { name, size, .. } = remote;
                let message = format!("the download of {name} stopped at {} of {size} bytes: {why}", self.size);
                return Err(Error::unavailable(message).hint("try again: it goes on from there"));
            }
        }
        Ok(())
    }

    /// Makes one request. If that leaves the file short, this gives the reason.
    async fn extend(
        &mut self,
        client: &Client,
        model: &str,
        remote: &Remote,
        progress: &mut Progress<'_>,
    ) -> Result<Option<String>> {
        let mut response = client.get(model, remote, self.size).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            self.clear()?;
        }
        let mut since = Instant::now();
        while self.size < remote.size {
            match timeout(TICK, response.chunk()).await {
                Ok(Ok(Some(bytes))) => {
                    self.file.write_all(&bytes).map_err(|error| unwritable(self.path, &error))?;
                    self.size += bytes.len() as u64;
                    since = Instant::now();
                }
                Ok(Ok(None)) => return Ok(Some("the reply ended early".to_owned())),
                Ok(Err(error)) => return Ok(Some(cause(&error))),
                Err(_) if since.elapsed() < client.stall => {}
                Err(_) => return Ok(Some(format!("nothing came for {} s", client.stall.as_secs()))),
            }
            progress.set(self.size);
        }
        Ok(None)
    }

    /// Reads the file back, so that what is checked is what was stored.
    async fn hash(&self, remote: &Remote) -> Result<String> {
        let is_git = remote.hash.len() == 40;
        let mut digest = Context::new(if is_git { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        if is_git {
            digest.update(format!("blob {}\0", remote.size).as_bytes());
        }
        let mut file = File::open(self.path).map_err(|error| unreadable(self.path, &error))?;
        let mut buffer = vec![0; 1 << 20];
        loop {
            match file.read(&mut buffer).map_err(|error| unreadable(self.path, &error))? {
                0 => return Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
                length => digest.update(&buffer[..length]),
            }
            // This is where a cancel takes effect.
            tokio::task::yield_now().await;
        }
    }
}
