//! Tells the program how its downloads are getting on.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::client::Remote;

pub const TICK: Duration = Duration::from_millis(100);

static WATCH: Mutex<fn(&Download<'_>)> = Mutex::new(|_| {});

#[derive(Clone, Copy, Debug)]
pub struct Download<'a> {
    pub model: &'a str,
    pub file: &'a str,
    /// In bytes, with those of an earlier try.
    pub done: u64,
    pub total: Option<u64>,
    /// Also when it failed or was dropped.
    pub is_over: bool,
}

/// `watch` is called from other threads: when a download starts, about ten times a second, and when it is over.
pub fn watch_downloads(watch: fn(&Download<'_>)) {
    *WATCH.lock().unwrap_or_else(PoisonError::into_inner) = watch;
}

pub struct Progress<'a> {
    download: Download<'a>,
    told: Instant,
}

impl<'a> Progress<'a> {
    pub fn start(model: &'a str, remote: &'a Remote, done: u64) -> Self {
        let download = Download { model, file: &remote.name, done, total: Some(remote.size), is_over: false };
        tell(&download);
        Self { download, told: Instant::now() }
    }

    pub fn set(&mut self, done: u64) {
        self.download.done = done;
        if self.told.elapsed() >= TICK {
            self.told = Instant::now();
            tell(&self.download);
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        tell(&Download { is_over: true, ..self.download });
    }
}

fn tell(download: &Download<'_>) {
    let watch = *WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    watch(download);
}
