//! Finds a model's files in the cache that Hugging Face's libraries share, and downloads what it lacks.

mod cache;
mod client;
mod download;
mod progress;
mod settings;

use std::cell::OnceCell;
use std::path::PathBuf;

pub use progress::{Download, watch_downloads};

use crate::error::{Error, Result};
use crate::files::{Source, is_plain_path};
use crate::worker::Cancel;
use cache::Cache;
use client::{Client, Remote};
use settings::Settings;

/// Every model has this file, so it is the one by which a revision is resolved.
const CONFIG: &str = "config.json";

/// One commit of a model, so that its files belong together even if a branch moves meanwhile.
pub struct Repository {
    hub: Hub,
    commit: String,
}

struct Hub {
    model: String,
    settings: Settings,
    cache: Cache,
    /// Made for the first request, which a cached model never needs.
    client: OnceCell<Client>,
    cancel: Cancel,
}

impl Repository {
    /// A revision that the cache knows is not looked up again.
    pub fn open(source: &Source, cancel: &Cancel) -> Result<Self> {
        let model = source.name.clone();
        // The cache writes `/` as `--`, so two names could otherwise share a folder.
        if !is_plain_path(&model) || model.split('/').count() != 2 || model.contains("--") {
            return Err(Error::unusable("that is not the name of a model").hint("write ORG/NAME, or ./folder"));
        }
        let revision = source.revision.as_deref().unwrap_or("main");
        if !is_plain_path(revision) {
            return Err(Error::unusable(format!("{revision:?} is not the name of a branch, tag or commit")));
        }
        let settings = Settings::from_environment()?;
        let cache = Cache::new(&settings.cache, &model);
        let hub = Hub { model, settings, cache, client: OnceCell::new(), cancel: cancel.clone() };
        let commit = match hub.cache.commit(revision)? {
            Some(commit) => commit,
            None => hub.resolve(revision)?,
        };
        Ok(Self { hub, commit })
    }

    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let Self { hub, commit } = self;
        if let Some(path) = hub.cache.file(commit, name)? {
            return Ok(Some(path));
        }
        if hub.cache.is_absent(commit, name) {
            return Ok(None);
        }
        match hub.look_up(commit, name)? {
            Some(remote) if remote.commit == *commit => hub.fetch(&remote).map(Some),
            Some(_) => Err(Error::unavailable(format!("the hub offered {name} of another commit than {commit}"))),
            None if name == CONFIG => Err(not_found(commit)),
            None => hub.cache.note_absent(commit, name).map(|()| None),
        }
    }
}

impl Hub {
    fn resolve(&self, revision: &str) -> Result<String> {
        let remote = self.look_up(revision, CONFIG)?.ok_or_else(|| not_found(revision))?;
        self.fetch(&remote)?;
        self.cache.note_commit(revision, &remote.commit)?;
        Ok(remote.commit)
    }

    fn look_up(&self, revision: &str, name: &str) -> Result<Option<Remote>> {
        let client = self.client(name)?;
        client.run(&self.cancel, client.look_up(&self.model, revision, name))
    }

    fn fetch(&self, remote: &Remote) -> Result<PathBuf> {
        let client = self.client(&remote.name)?;
        client.run(&self.cancel, download::fetch(client, &self.cache, &self.model, remote))?;
        self.cache.link(remote)
    }

    fn client(&self, wanted: &str) -> Result<&Client> {
        if self.settings.is_offline {
            let cache = self.settings.cache.display();
            let message = format!("HF_HUB_OFFLINE is set, and the cache in {cache} knows nothing of its {wanted}");
            return Err(Error::unavailable(message).hint("run once without HF_HUB_OFFLINE, or name a folder"));
        }
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(&self.settings)?;
        Ok(self.client.get_or_init(|| client))
    }
}

fn not_found(revision: &str) -> Error {
    Error::unusable(format!("the hub has no such model with a {CONFIG} at `{revision}`"))
        .hint("check the name and the revision")
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
