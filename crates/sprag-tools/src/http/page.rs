//! Makes text for a model from a response.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use reqwest::Url;
use reqwest::header::CONTENT_ENCODING;
use sprag_core::{Code, Error};

use super::html;
use super::response::{Head, Parse, header_text};
use crate::mask::Mask;
use crate::text::UNKNOWN_MIME;
use crate::tool::{MAX_TEXT, Told, showable};

/// How far into a page its `<meta charset>` is looked for.
const HEAD_OF_PAGE: usize = 4096;

pub struct Page {
    /// After redirects.
    pub url: Url,
    pub head: Head,
    pub body: Vec<u8>,
}

impl Page {
    pub fn read(&self, attach: bool, secrets: &[String]) -> Result<Told, Error> {
        if self.body.is_empty() {
            return Ok(Told::new("").remark("the body is empty"));
        }
        if let Some(name) = self.head.headers.get(CONTENT_ENCODING).filter(|name| *name != "identity") {
            let message = format!("the body is compressed with {}, which was not asked for", header_text(name));
            return Err(Error::new(Code::InvalidOutput, message));
        }
        let mime = self.head.mime();
        let essence = mime.as_ref().map(|mime| mime.essence_str());
        let start = self.body.trim_ascii_start().iter().take(14).map(u8::to_ascii_lowercase).collect::<Vec<_>>();
        let is_html = essence.map_or(start.starts_with(b"<html") || start == b"<!doctype html", |essence| {
            matches!(essence, "text/html" | "application/xhtml+xml")
        });
        let in_header =
            mime.as_ref().and_then(|mime| Encoding::for_label(mime.get_param("charset")?.as_str().as_bytes()));
        let in_page = || is_html.then(|| html::charset(&self.body[..self.body.len().min(HEAD_OF_PAGE)]))?;
        let declared = Encoding::for_bom(&self.body).map(|(encoding, _)| encoding).or(in_header).or_else(in_page);
        let encoding = declared.unwrap_or_else(|| self.guessed_encoding());
        let (text, _, is_damaged) = encoding.decode(&self.body);

        // Servers give source files all sorts of types, so any that is clean UTF-8 is text.
        let is_typed_as_text = self.head.natural_parse() != Some(Parse::Bytes);
        if showable(&self.body).is_some()
            || text.contains('\0')
            || !is_typed_as_text && (is_damaged || encoding != UTF_8)
        {
            return Told::binary(self.url.as_str(), &self.body, essence.unwrap_or(UNKNOWN_MIME), attach);
        }
        // Masked before, since spaces change, and after, since entities can spell a secret.
        let mut mask = Mask::new(secrets);
        let text = match mask.text(&text) {
            text if is_html => mask.text(&html::to_text(&text, &self.url, 2 * MAX_TEXT)),
            text => text,
        };
        let told = match text.is_empty() {
            true => Told::new("").remark("the page has no text; it may need scripts, which are not run"),
            false => Told::bounded(text),
        };
        Ok(match declared {
            _ if is_damaged => told.remark(format!("\u{fffd} stands for bytes that are not valid {}", encoding.name())),
            None if encoding != UTF_8 => told.remark(format!("no charset was given; {} is a guess", encoding.name())),
            _ => told,
        })
    }

    fn guessed_encoding(&self) -> &'static Encoding {
        if str::from_utf8(&self.body).is_ok() {
            return UTF_8;
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&self.body[..self.body.len().min(MAX_TEXT)], false);
        detector.guess(None, Utf8Detection::Allow)
    }
}
