//! The environment variables of `huggingface_hub`, with the meanings that it gives them.

use std::env;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderValue;

use crate::error::{Error, Result};
use crate::files::unreadable;

const STALL: Duration = Duration::from_secs(60);

pub struct Settings {
    pub cache: PathBuf,
    pub is_offline: bool,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let cache = cache.or_else(|| Some(home()?.join("hub")));
        let cache = cache.ok_or_else(|| Error::unavailable("there is no home folder").hint("set HF_HOME"))?;
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str());
        Ok(Self { cache, is_offline: text("HF_HUB_OFFLINE").is_some_and(is_on) })
    }

    pub fn endpoint(&self) -> Result<Url> {
        let url = Url::parse(text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co")).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::unavailable("HF_ENDPOINT is not an http or https address"))
    }

    /// How long a request may make no progress.
    pub fn stall(&self) -> Result<Duration> {
        let Some(seconds) = text("HF_HUB_DOWNLOAD_TIMEOUT") else { return Ok(STALL) };
        let seconds = seconds.parse::<u32>().ok().filter(|seconds| *seconds > 0);
        let seconds = seconds.ok_or_else(|| Error::unavailable("HF_HUB_DOWNLOAD_TIMEOUT is not a number of seconds"));
        Ok(Duration::from_secs(seconds?.into()))
    }

    pub fn authorization(&self) -> Result<Option<HeaderValue>> {
        let Some(token) = text("HF_TOKEN").map_or_else(saved_token, |token| Ok(Some(token)))? else { return Ok(None) };
        let mut header = HeaderValue::from_str(&format!("Bearer {}", token.trim()))
            .map_err(|_| Error::unavailable("the Hugging Face token has characters that no token has"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

fn saved_token() -> Result<Option<String>> {
    let Some(path) = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token"))) else { return Ok(None) };
    match fs::read_to_string(&path) {
        Ok(token) => Ok(Some(token).filter(|token| !token.trim().is_empty())),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(unreadable(&path, &error)),
    }
}

fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}
