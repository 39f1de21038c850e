//! Moves the large values of an event into blobs, so that each is stored once, and puts them back.
//!
//! A value is replaced by the byte 0x01 and the 64 hex digits of its hash. JSON cannot hold that byte unescaped, so no
//! data can pass for a reference.

use std::borrow::Cow;
use std::collections::HashSet;

use sprag_core::{Code, Error};

use super::{Blob, Store};

const LARGE: usize = 2048;
const REFERENCE: u8 = 0x01;
const DIGITS: usize = 64;

/// `text` holds one event as compact JSON, from `from` to its end. Each string, list or object inside the event that
/// takes 2 KiB or more, once its own large parts are replaced, is moved to `blobs`.
pub fn pack(text: &mut Vec<u8>, from: usize, blobs: &mut Vec<Blob>) {
    if text.len() - from < LARGE {
        return;
    }
    let mut out = Vec::new();
    let mut seen = HashSet::new();
    // Where each open list or object starts in `out`.
    let mut open = Vec::new();
    let mut rest = &text[from..];
    while let Some(&byte) = rest.first() {
        let start = out.len();
        let (token, tail) = rest.split_at(if byte == b'"' { string_length(rest) } else { 1 });
        out.extend_from_slice(token);
        rest = tail;
        let value_start = match byte {
            b'[' | b'{' => {
                open.push(start);
                None
            }
            b']' | b'}' => open.pop(),
            b'"' if rest.first() != Some(&b':') => Some(start),
            _ => None,
        };
        if let Some(start) = value_start.filter(|start| !open.is_empty() && out.len() - start >= LARGE) {
            let hash = blake3::hash(&out[start..]);
            if seen.insert(hash) {
                blobs.push(Blob { hash: hash.into(), data: out[start..].to_vec() });
            }
            out.truncate(start);
            out.push(REFERENCE);
            out.extend_from_slice(hash.to_hex().as_bytes());
        }
    }
    text.truncate(from);
    text.append(&mut out);
    text.shrink_to(2 * text.len() + (1 << 20));
}

/// The length of the string that `text` starts with, both quotes included.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if text[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    text.len()
}

/// The event that `pack` was given.
pub fn unpack<'a>(line: &'a [u8], store: &dyn Store) -> Result<Cow<'a, [u8]>, Error> {
    if memchr::memchr(REFERENCE, line).is_none() {
        return Ok(Cow::Borrowed(line));
    }
    let mut out = Vec::new();
    // The texts being copied, innermost last, and how far each has come. None can hold itself: its name is its hash.
    let mut texts = vec![(Cow::Borrowed(line), 0)];
    while let Some((text, done)) = texts.last_mut() {
        let rest = &text[*done..];
        let Some(at) = memchr::memchr(REFERENCE, rest) else {
            out.extend_from_slice(rest);
            texts.pop();
            continue;
        };
        out.extend_from_slice(&rest[..at]);
        let end = at + 1 + DIGITS;
        let hash = hash_at(rest, at)?;
        *done += end;
        texts.push((Cow::Owned(store.blob(&hash)?), 0));
    }
    Ok(Cow::Owned(out))
}

/// The blobs that `text` itself refers to.
pub(super) fn references(text: &[u8]) -> Result<Vec<[u8; 32]>, Error> {
    memchr::memchr_iter(REFERENCE, text).map(|at| hash_at(text, at)).collect()
}

fn hash_at(text: &[u8], at: usize) -> Result<[u8; 32], Error> {
    match text.get(at + 1..at + 1 + DIGITS).map(blake3::Hash::from_hex) {
        Some(Ok(hash)) => Ok(hash.into()),
        _ => Err(Error::new(Code::StoreDamaged, "an event holds a malformed reference to a large value")
            .hint("restore the store from a backup")),
    }
}
