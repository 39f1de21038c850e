//! Keeps the values in a URL from becoming its syntax.
//!
//! While a URL renders, each value is written in hexadecimal between two NULs, which no value can forge.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Code, Error};

const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A value in the host may bring a port, and nothing that would end the host.
const HOST: &AsciiSet = &COMPONENT.remove(b':').remove(b'[').remove(b']');

pub(crate) fn encode_component(text: &str) -> String {
    utf8_percent_encode(text, COMPONENT).to_string()
}

pub(super) fn mark(text: &str) -> String {
    format!("\0{}\0", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn unmark(hex: &str) -> Option<String> {
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    String::from_utf8((0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?).ok()
}

pub(super) fn assemble(rendered: &str) -> Result<String, Error> {
    let refuse = |why: String| Error::new(Code::InvalidArguments, why);
    let mut url = String::new();
    let mut pieces = rendered.split('\0').peekable();
    while let Some(written) = pieces.next() {
        url.push_str(written);
        let Some(marked) = pieces.next() else { break };
        let value = unmark(marked).ok_or_else(|| refuse("the `url` holds a NUL character".into()))?;
        match url.split_once("://").map(|(_, rest)| rest) {
            None => url.push_str(&value),
            Some(rest) if !rest.contains(['/', '?', '#']) => url.extend(utf8_percent_encode(&value, HOST)),
            Some(rest) => {
                // Encoding does not help here: URL parsers treat `%2E%2E` as `..` too.
                let starts_segment = rest.ends_with('/') && !rest.contains(['?', '#']);
                let ends_segment =
                    pieces.peek().is_none_or(|next| next.is_empty() || next.starts_with(['/', '?', '#']));
                if starts_segment && ends_segment && matches!(value.as_str(), "." | "..") {
                    return Err(refuse(format!("the value `{value}` would lead the `url` to another path")));
                }
                url.extend(utf8_percent_encode(&value, COMPONENT));
            }
        }
    }
    Ok(url)
}
