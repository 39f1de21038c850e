//! Which chunks fit a filter.

use sprag_retrieval::index::{Filter, Selection};

use crate::rig::*;

const CHUNKS: [(&str, &str); 11] = [
    ("a", r#"{"n": 2, "tag": "x"}"#),
    ("b", r#"{"n": 2.0, "tag": "X"}"#),
    ("c", r#"{"n": "2", "tag": ["x", "y", "x"]}"#),
    ("d", r#"{"n": null, "tag": []}"#),
    ("e", "{}"),
    ("f", r#"{"n": [0, 10], "tag": "x\u0000y"}"#),
    ("g", r#"{"n": true, "p": {"q": 1}}"#),
    ("h", r#"{"n": 9007199254740993, "p.q": 1}"#),
    ("i", r#"{"n": 9007199254740992, "'\"]; --\u0000": "%"}"#),
    ("j", r#"{"n": 0.1}"#),
    ("k", r#"{"n": [[2], {"n": 2}], "z": -0.0}"#),
];

const CASES: [(&str, &str); 27] = [
    ("{}", "abcdefghijk"),
    (r#"{"n": 2}"#, "ab"),
    (r#"{"n": {"eq": 2.0}}"#, "ab"),
    (r#"{"n": "2"}"#, "c"),
    (r#"{"n": null}"#, "d"),
    (r#"{"n": true}"#, "g"),
    (r#"{"n": 1}"#, ""),
    (r#"{"z": 0}"#, "k"),
    (r#"{"z": {"gte": 0}}"#, "k"),
    (r#"{"n": 9007199254740993}"#, "h"),
    (r#"{"n": [10, "2", 0.1, 10]}"#, "cfj"),
    (r#"{"n": []}"#, ""),
    (r#"{"n": {"not_in": []}}"#, "abcdefghijk"),
    (r#"{"tag": "x"}"#, "ac"),
    (r#"{"tag": "x\u0000y"}"#, "f"),
    (r#"{"tag": {"ne": "x"}}"#, "bdefghijk"),
    (r#"{"tag": {"in": ["x", "X"], "not_in": ["y"]}}"#, "ab"),
    (r#"{"tag": "x", "n": 2}"#, "a"),
    (r#"{"n": {"gt": 2}}"#, "fhi"),
    (r#"{"n": {"gte": 2, "lt": 10}}"#, "ab"),
    (r#"{"n": {"lte": 0.1}}"#, "fj"),
    (r#"{"n": {"gt": 0.1, "lte": 10}}"#, "abf"),
    (r#"{"n": {"gt": 9007199254740991}}"#, "hi"),
    (r#"{"n": {"gt": 5, "lt": 1}}"#, ""),
    (r#"{"p.q": 1}"#, "h"),
    (r#"{"'\"]; --\u0000": "%"}"#, "i"),
    (r#"{"nowhere": {"lt": 1}}"#, ""),
];

pub async fn filters_mean_the_same_in_searches_and_deletes(rig: &Rig) {
    let index = &*rig.index();
    for (written, expected) in CASES {
        if index.held("s").await.unwrap().is_none() {
            let chunks = CHUNKS.iter().map(|(name, metadata)| chunk(&format!("word {name}"), 0.0, metadata));
            index.put("s", "d", &plane(), chunks.collect()).await.unwrap();
        }
        let fits = filter(written);
        for hits in [nearest(index, 99, written).await, index.matching("word", 99, &fits).await] {
            assert_eq!(texts(hits).concat().replace("word ", ""), expected, "{written}");
        }
        assert_eq!(index.delete(&Selection::Fitting(fits)).await.unwrap(), expected.len() as u64, "{written}");
    }
}

pub async fn filters_apply_before_top(rig: &Rig) {
    let index = &*rig.index();
    let near = (0..300).map(|n| chunk("word word", n as f32 / 10.0, r#"{"far": false}"#));
    let far = (0..3).map(|n| chunk(&format!("word and {n} more"), 170.0 + n as f32, r#"{"far": true}"#));
    index.put("s", "d", &plane(), near.chain(far).collect()).await.unwrap();
    let fits = r#"{"far": true}"#;
    for hits in [nearest(index, 2, fits).await, index.matching("word", 2, &filter(fits)).await] {
        assert_eq!(hits.unwrap().iter().map(|hit| hit.position).collect::<Vec<_>>(), [300, 301]);
    }
}

#[test]
fn a_filter_that_could_be_misread_is_refused() {
    let too_many = format!(r#"{{"n": [{}0]}}"#, "0,".repeat(10_000));
    for (written, part) in [
        ("[]", "not a list"),
        ("null", "not null"),
        (r#"{"n": {}}"#, "no operator"),
        (r#"{"n": {"gtee": 1}}"#, "did you mean `gte`?"),
        (r#"{"n": {"in": 1}}"#, "takes a list"),
        (r#"{"n": {"eq": [1]}}"#, "not a list"),
        (r#"{"n": [{"gt": 1}]}"#, "not an object"),
        (r#"{"n": {"gt": "2025"}}"#, "takes a number"),
        (r#"{"n": {"lt": 9007199254740993}}"#, "2^53"),
        (&too_many, "10000 values"),
    ] {
        let error = Filter::read(&json(written)).unwrap_err();
        assert!(error.contains(part), "{error}");
    }
    assert!(filter("{}").is_empty() && !filter(r#"{"n": []}"#).is_empty());
}
