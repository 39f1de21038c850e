//! Packing an event loses nothing, and keeps each large value once.

use std::borrow::Cow;
use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};
use sprag_core::Code;
use sprag_runtime::store::{MemoryStore, pack, unpack};

use super::*;

/// Packs `line` after other bytes, and checks that it comes back.
#[track_caller]
fn round_trip(line: &str) -> (Vec<u8>, Vec<Blob>) {
    let (mut out, mut found) = (b"earlier\n".to_vec(), Vec::new());
    out.extend(line.as_bytes());
    pack(&mut out, 8, &mut found);
    let packed = out.strip_prefix(b"earlier\n").unwrap();
    let store = MemoryStore::new();
    commit(&store, [blobs(found.clone())]);
    assert!(unpack(packed, &store).unwrap() == line.as_bytes(), "{line}");
    (packed.to_vec(), found)
}

fn text(rng: &mut Rng) -> String {
    let parts = ["a", "é", "\"", "\\", ":", "\":", "[", "]", "{", "}", "\n", "\u{1}", "\\u0001", "😀"];
    let length = [0..4, 0..40, 700..1200][rng.usize(..3)].clone();
    (0..rng.usize(length)).map(|_| parts[rng.usize(..parts.len())]).collect()
}

fn value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 3 } else { 6 }) {
        0 => [json!(null), json!(true), json!(-1.5), json!(7)][rng.usize(..4)].clone(),
        1 | 2 => text(rng).into(),
        3 => (0..rng.usize(..900)).collect(),
        4 => (0..rng.usize(..5)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..5)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}

#[test]
fn any_event_comes_back_and_repeating_a_value_stores_nothing_more() {
    let mut with_blobs = 0;
    for seed in 0..300 {
        let value = value(&mut Rng::with_seed(seed), 4);
        round_trip(&value.to_string());
        let (packed, once) = round_trip(&json!({"value": value}).to_string());
        assert!(packed.len() < 2048 + 10, "seed {seed}");
        assert_eq!(once.iter().map(|blob| blob.hash).collect::<HashSet<_>>().len(), once.len(), "seed {seed}");
        let (_, repeated) = round_trip(&json!({"first": value, "seq": seed, "again": value}).to_string());
        assert!(repeated == once, "seed {seed}");
        with_blobs += usize::from(!once.is_empty());
    }
    assert!(with_blobs > 50);
}

#[test]
fn only_values_of_two_kib_below_the_top_are_moved() {
    let string = |length: usize| format!("\"{}\"", "x".repeat(length - 2));
    for line in [format!("[{}]", string(2047)), string(5000), format!("{{{}:1}}", string(5000))] {
        assert_eq!(round_trip(&line), (line.into_bytes(), Vec::new()));
    }
    let (packed, found) = round_trip(&format!("{{\"a\":[{}]}}", string(2048)));
    assert_eq!(packed, format!("{{\"a\":[\u{1}{}]}}", blake3::hash(string(2048).as_bytes())).as_bytes());
    assert_eq!(found, [blob(string(2048))]);
}

#[test]
fn deep_nesting_needs_no_stack() {
    let (packed, found) = round_trip(&("[".repeat(200_000) + &"]".repeat(200_000)));
    assert!(packed.len() < 2050 && found.len() > 100);
}

#[test]
fn a_line_without_references_is_not_copied() {
    assert!(matches!(unpack(br#"{"a":"\u0001"}"#, &MemoryStore::new()), Ok(Cow::Borrowed(_))));
}

#[test]
fn a_malformed_or_dangling_reference_is_damage() {
    for digits in [String::new(), "ab".into(), "z".repeat(64), "é".repeat(32), "0".repeat(64)] {
        let line = format!("[\u{1}{digits}]");
        assert_eq!(unpack(line.as_bytes(), &MemoryStore::new()).unwrap_err().code, Code::StoreDamaged);
    }
}
