//! Attachments as a step writes them: bytes, a path, a URL, or a map of one of those with `mime` and `name`.

use std::io;
use std::path::Path;

use sprag_core::value::{kind_of, shorten};
use sprag_core::{Bytes, Code, Error, Value, suggest};
use sprag_runtime::Context;
use tokio::io::AsyncReadExt;

use crate::message::{Attachment, Media, Source};

/// How large the attached files of one request may be together.
const MAX_FILES: u64 = 64 << 20;
const KEYS: [&str; 5] = ["bytes", "path", "url", "mime", "name"];
/// Endings of text that the usual table lacks, or takes for something else: `.ts` is video there.
const SOURCE_CODE: [&str; 16] =
    ["ts", "tsx", "mts", "jsx", "mjs", "sh", "bash", "go", "rb", "php", "java", "kt", "swift", "sql", "jsonl", "diff"];

pub struct Written {
    /// That of a file has its type and name, and no data yet.
    pub attachment: Attachment,
    pub path: Option<String>,
}

impl Written {
    /// An error goes on from the attachment's place, as in "`attachments.0` must be …".
    pub fn read(value: &Value) -> Result<Self, String> {
        let keys = || value.as_object().into_iter().flat_map(|map| map.keys());
        if let Some(key) = keys().find(|key| !KEYS.contains(key)) {
            return Err(format!("has the unknown key `{}`: it takes {}", shorten(key, 40), suggest::list(KEYS)));
        }
        let text = |key: &str| match value.get(key).filter(|given| **given != Value::Null) {
            Some(given) => given.as_str().map(Some).ok_or_else(|| format!("must have a string as its `{key}`")),
            None => Ok(None),
        };
        let (mime, name) = (text("mime")?, text("name")?);
        let (source, path) = match (value, value.get("bytes"), text("path")?, text("url")?) {
            (Value::Bytes(bytes), ..) | (_, Some(Value::Bytes(bytes)), None, None) => {
                (Source::Bytes(mime.map_or_else(|| bytes.clone(), |mime| Bytes::new(bytes.data(), mime))), None)
            }
            (Value::String(url), ..) if url.contains("://") => (by_url(url, None)?, None),
            (_, None, None, Some(url)) => (by_url(url, mime)?, None),
            (Value::String(path), ..) => (unread(path, None)?, Some(&**path)),
            (_, None, Some(path), None) => (unread(path, mime)?, Some(path)),
            (Value::Object(_), ..) => return Err("must have just one of `bytes`, `path` and `url`".into()),
            _ => return Err(format!("must be bytes, a path or a URL, not {}", kind_of(value))),
        };
        let media = match &source {
            Source::Bytes(bytes) => Media::of(bytes.mime()),
            Source::Url { mime, .. } => mime.as_deref().map_or(Media::Document, Media::of),
        };
        let name = name.or_else(|| Path::new(path?).file_name()?.to_str()).map(str::to_owned);
        Ok(Self { attachment: Attachment { media, source, name }, path: path.map(str::to_owned) })
    }
}

fn by_url(url: &str, mime: Option<&str>) -> Result<Source, String> {
    let parsed = reqwest::Url::parse(url).map_err(|why| format!("is no URL: {why}"))?;
    // A server on this machine would read such a URL from its own disk.
    if !matches!(parsed.scheme(), "http" | "https" | "gs" | "s3") {
        return Err("must be a URL that starts with https://, http://, gs:// or s3://".into());
    }
    Ok(Source::Url { url: url.to_owned(), mime: Some(media_type(parsed.path(), mime, "url")?.to_owned()) })
}

fn unread(path: &str, mime: Option<&str>) -> Result<Source, String> {
    Ok(Source::Bytes(Bytes::new([], media_type(path, mime, "path")?)))
}

fn media_type<'a>(path: &str, given: Option<&'a str>, key: &str) -> Result<&'a str, String> {
    let is_source = Path::new(path).extension().is_some_and(|ending| SOURCE_CODE.iter().any(|it| ending == *it));
    given
        .or(is_source.then_some("text/plain"))
        .or_else(|| mime_guess::from_path(path).first_raw())
        .ok_or_else(|| format!("has no ending that tells its media type: write it as `{{{key}: …, mime: image/png}}`"))
}

/// The attachments, with the data of their files.
pub async fn load(written: Vec<Written>, context: &Context) -> Result<Vec<Attachment>, Error> {
    let (mut loaded, mut room) = (Vec::new(), MAX_FILES);
    for Written { mut attachment, path } in written {
        if let (Some(path), Source::Bytes(bytes)) = (path, &mut attachment.source) {
            let data = read(&context.reach(&path)?, room).await.map_err(|why| {
                Error::new(Code::FileFailed, format!("cannot attach `{}`: {why}", shorten(&path, 300)))
                    .hint(format!("paths start at the workspace, {}", context.workspace().display()))
            })?;
            room -= data.len() as u64;
            *bytes = Bytes::new(data, bytes.mime());
        }
        loaded.push(attachment);
    }
    Ok(loaded)
}

async fn read(path: &Path, room: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    if !tokio::fs::metadata(path).await?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut data = Vec::new();
    tokio::fs::File::open(path).await?.take(room + 1).read_to_end(&mut data).await?;
    match data.len() as u64 {
        0 => Err(io::Error::other("it is empty")),
        size if size > room => {
            Err(io::Error::other(format!("the files of one request may have {} MB", MAX_FILES >> 20)))
        }
        _ => Ok(data),
    }
}
