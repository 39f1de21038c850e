//! AWS's binary event stream. A message is its length, its headers' length, a checksum of those two, the headers, the
//! payload, and a checksum of all before it.

use super::frames::{Frame, MAX_FRAME};
use super::{WireError, failure};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const STRING: u8 = 7;

/// Moves bytes from the front of `bytes` to `pending` until they complete a message or run out.
pub fn next(pending: &mut Vec<u8>, bytes: &mut &[u8]) -> Result<Option<Frame>, WireError> {
    if !fill(pending, bytes, PRELUDE) {
        return Ok(None);
    }
    verify(&pending[..PRELUDE])?;
    let (length, headers_length) = (number(&pending[..4]), number(&pending[4..8]));
    if length > MAX_FRAME {
        return Err(WireError::too_large());
    }
    if length < headers_length.saturating_add(PRELUDE + CHECKSUM) {
        return Err(damaged("impossible lengths"));
    }
    if !fill(pending, bytes, length) {
        return Ok(None);
    }
    let message = std::mem::take(pending);
    verify(&message)?;
    let (headers, payload) = message[PRELUDE..length - CHECKSUM].split_at(headers_length);
    let headers = text_headers(headers).ok_or_else(|| damaged("headers that cannot be read"))?;
    let header = |wanted: &str| headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
    match (header(":message-type"), header(":event-type")) {
        (Some("event"), Some(event)) => Ok(Some(Frame { event: event.to_owned(), data: payload.to_vec() })),
        (Some("exception"), _) => Err(failure::read(None, header(":exception-type"), payload)),
        (Some("error"), _) => {
            Err(failure::read(None, header(":error-code"), header(":error-message").map_or(payload, str::as_bytes)))
        }
        _ => Err(damaged("no known type")),
    }
}

/// Whether `pending` now has at least `length` bytes.
fn fill(pending: &mut Vec<u8>, bytes: &mut &[u8], length: usize) -> bool {
    let (taken, rest) = bytes.split_at(length.saturating_sub(pending.len()).min(bytes.len()));
    pending.extend(taken);
    *bytes = rest;
    pending.len() >= length
}

fn verify(checked: &[u8]) -> Result<(), WireError> {
    let (data, checksum) = checked.split_at(checked.len() - CHECKSUM);
    if crc32fast::hash(data).to_be_bytes() == checksum { Ok(()) } else { Err(damaged("a wrong checksum")) }
}

/// Headers of other types are passed over.
fn text_headers(mut bytes: &[u8]) -> Option<Vec<(&str, &str)>> {
    let mut headers = Vec::new();
    while let Some(&name_length) = bytes.split_off_first() {
        let name = bytes.split_off(..usize::from(name_length))?;
        let ty = *bytes.split_off_first()?;
        let length = match ty {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            6 | STRING => number(bytes.split_off(..2)?),
            9 => 16,
            _ => return None,
        };
        let value = bytes.split_off(..length)?;
        if ty == STRING {
            headers.push((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?));
        }
    }
    Some(headers)
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn damaged(what: &str) -> WireError {
    WireError::unreadable(format!("the reply holds a message with {what}"))
}
