//! The words of a text, the same for every back end. Indexes store them, so a change here is a change of format.

use std::collections::{BTreeMap, BTreeSet};

use icu_normalizer::properties::CanonicalCombiningClassMapBorrowed;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use sprag_core::value::digest;
use sprag_core::{Code, Error};

/// The different words of one query.
const MAX_QUERY: usize = 1000;
/// A word of more bytes is kept as its digest.
const MAX_WORD: usize = 64;

/// The parameters of BM25, as SQLite has them.
pub const K1: f64 = 1.2;
pub const B: f64 = 0.75;
/// The weight of a word that half of the chunks have, or more.
pub const LEAST_WEIGHT: f64 = 1e-6;

/// The words of a chunk. None holds an ASCII character that is not a small letter or a digit.
pub fn of_chunk(text: &str) -> Vec<String> {
    split(text, true)
}

/// How often each word of a chunk occurs.
pub fn counted(text: &str) -> BTreeMap<String, i32> {
    let mut counts = BTreeMap::new();
    of_chunk(text).into_iter().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    counts
}

/// The different words of a query, in a fixed order.
pub fn of_query(text: &str) -> Result<Vec<String>, Error> {
    let words = BTreeSet::from_iter(split(text, false));
    if words.len() > MAX_QUERY {
        let message = format!("the query has {} different words, and a text search takes {MAX_QUERY}", words.len());
        return Err(Error::new(Code::InvalidArguments, message).hint("shorten it, or use `mode: vector`"));
    }
    Ok(words.into_iter().collect())
}

#[derive(PartialEq)]
enum Class {
    Gap,
    Spaced,
    Unspaced,
}

/// In scripts without spaces, each pair of characters is a word. A chunk has the single ones too, so that a query of
/// one character finds it.
fn split(text: &str, with_singles: bool) -> Vec<String> {
    let folded: Vec<(Class, char)> = fold(text).chars().map(|it| (class(it), it)).collect();
    let spell = |run: &[(Class, char)]| {
        let word: String = run.iter().map(|(_, it)| it).collect();
        if word.len() > MAX_WORD { digest([word]) } else { word }
    };
    let mut words = Vec::new();
    for run in folded.chunk_by(|a, b| a.0 == b.0) {
        match run[0].0 {
            Class::Gap => {}
            Class::Spaced => words.push(spell(run)),
            Class::Unspaced => {
                words.extend(run.windows(2).map(spell));
                if with_singles || run.len() == 1 {
                    words.extend(run.chunks(1).map(spell));
                }
            }
        }
    }
    words
}

fn class(character: char) -> Class {
    let is_mark = || !character.is_ascii() && CanonicalCombiningClassMapBorrowed::new().get_u8(character) != 0;
    match u32::from(character) {
        _ if !character.is_alphanumeric() && !is_mark() => Class::Gap,
        // Thai, Lao, Myanmar and Khmer.
        0x0E00..=0x0EFF | 0x1000..=0x109F | 0x1780..=0x17FF => Class::Unspaced,
        // Kana and Han, and Hangul, whose particles are joined to their words.
        0x3005..=0x31FF | 0x3400..=0x9FFF | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0x20000..=0x3FFFF => Class::Unspaced,
        _ => Class::Spaced,
    }
}

/// The text without case, accents and variant forms.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut plain = String::with_capacity(text.len());
    // By way of capitals, `ß` becomes `ss` and a final sigma the usual one.
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize(text);
    let capitals = decomposed.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    for character in capitals.flat_map(char::to_lowercase) {
        match character {
            // Accents, and the vowel points of Hebrew and Arabic.
            '\u{300}'..='\u{36F}' | '\u{591}'..='\u{5BD}' | '\u{5C1}'..='\u{5C2}' | '\u{64B}'..='\u{65F}' => {}
            // Soft hyphens, joiners and variation selectors.
            '\u{AD}' | '\u{200C}'..='\u{200D}' | '\u{FE00}'..='\u{FE0F}' => {}
            'æ' => plain.push_str("ae"),
            'œ' => plain.push_str("oe"),
            'ø' => plain.push('o'),
            'ł' => plain.push('l'),
            'đ' => plain.push('d'),
            other => plain.push(other),
        }
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(&plain).into_owned()
}
