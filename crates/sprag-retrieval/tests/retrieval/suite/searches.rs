//! What searches find, and in which order.

use sprag_retrieval::index::{Filter, Hit};

use crate::rig::*;

pub async fn nearest_is_exact_cosine_similarity(rig: &Rig) {
    let (index, wide, mut random) = (rig.index(), space(None, 37), fastrand::Rng::with_seed(1));
    // They are closer to each other than a byte for each dimension can tell.
    let centre: Vec<f32> = (0..37).map(|_| random.f32() - 0.5).collect();
    let mut near = |spread: f32| centre.iter().map(|part| part + spread * (random.f32() - 0.5)).collect::<Vec<_>>();
    let chunks: Vec<_> = (0..200).map(|n| unit(near(if n % 2 == 0 { 0.01 } else { 3.0 }))).collect();
    let vectors: Vec<_> = chunks.iter().map(|chunk| chunk.vector.clone()).collect();
    index.put("s", "d", &wide, chunks).await.unwrap();
    for query in [near(0.5), near(5.0), near(50.0)] {
        let direction = unit(query.clone()).vector;
        let cosine = |vector: &Vec<f32>| vector.iter().zip(&direction).map(|(a, b)| f64::from(a * b)).sum::<f64>();
        let mut expected: Vec<f64> = vectors.iter().map(cosine).collect();
        expected.sort_by(|a, b| b.total_cmp(a));
        let hits = index.nearest(&wide, &query, 30, &Filter::default()).await.unwrap();
        assert_eq!(hits.len(), 30);
        for (hit, score) in hits.iter().zip(expected) {
            assert!((hit.score - score).abs() < 1e-6 && (cosine(&vectors[hit.position as usize]) - score).abs() < 1e-6);
        }
    }
}

pub async fn ties_go_by_source_and_position(rig: &Rig) {
    let index = &*rig.index();
    for source in ["é", "b", "a", "Z"] {
        put(index, source, &["same"; 7]).await;
    }
    let expected: Vec<_> = (0..7).map(|position| ("Z", position)).chain([("a", 0), ("a", 1)]).collect();
    for hits in [nearest(index, 9, "{}").await, index.matching("same", 9, &Filter::default()).await] {
        assert_eq!(hits.unwrap().iter().map(|hit| (&*hit.source, hit.position)).collect::<Vec<_>>(), expected);
    }
}

pub async fn words_are_found_whatever_their_form(rig: &Rig) {
    let (index, long) = (&*rig.index(), "q".repeat(5000));
    let cases = [
        ("Crème brûlée", "CREME"),
        ("naive cafe", "cafe\u{301}"),
        ("Große Straße", "STRASSE"),
        ("İstanbul", "istanbul"),
        ("ΟΔΌΣ", "οδος"),
        ("Łódź", "lodz"),
        ("ｆｕｌｌ ﬁle", "file"),
        ("snake_case-word", "case"),
        ("我住在東京都", "東京"),
        ("黒い猫が好き", "猫"),
        ("新しいiPhoneを買う", "iphone"),
        ("ﾃﾞｰﾀﾍﾞｰｽ", "データ"),
        ("ภาษาไทยง่าย", "ไทย"),
        ("서울에서 왔어요", "서울"),
        ("नमस्ते दुनिया", "नमस्ते"),
        (&long, &long),
    ];
    put(index, "s", &cases.map(|(text, _)| text)).await;
    for (text, query) in cases {
        assert_eq!(texts(matching(index, query).await), [text], "{query}");
    }
    for query in ["crem", "京東", "नमस", &long[1..]] {
        assert!(texts(matching(index, query).await).is_empty(), "{query}");
    }
}

pub async fn a_query_is_never_syntax(rig: &Rig) {
    let index = &*rig.index();
    put(index, "s", &["apple", "pear", "not"]).await;
    for (query, expected) in [
        ("apple NOT pear", &["apple", "pear", "not"][..]),
        ("apple AND -pear", &["apple", "pear"]),
        ("\"apple", &["apple"]),
        ("words:apple & !pear'); --\0", &["apple", "pear"]),
        ("app*", &[]),
        ("* ( ^", &[]),
        ("", &[]),
    ] {
        assert_eq!(texts(matching(index, query).await), expected, "{query}");
    }
}

pub async fn rare_words_rank_first_within_a_tenant(rig: &Rig) {
    let index = &*rig.index();
    put(index, "s", &["rare rare rare", "gone"]).await;
    let ranked = ["rare usual", "rare other", "usual usual", "usual other", "usual other and many more words"];
    put(index, "s", &[ranked[4], ranked[3], ranked[2], ranked[1], ranked[0], "a", "b", "c", "d", "e"]).await;
    let before = matching(index, "usual rare").await.unwrap();
    assert_eq!(before.iter().map(|hit| &hit.text).collect::<Vec<_>>(), ranked);
    put(&*rig.open("docs", Some("other")), "s", &["rare"; 20]).await;
    assert_eq!(matching(index, "usual rare").await.unwrap(), before);
}

#[tokio::test]
async fn embedded_and_pgvector_give_the_same_text_scores() {
    let mut scores: Vec<Vec<Hit>> = Vec::new();
    for rig in [Rig::embedded(), Rig::pgvector()] {
        let index = &*rig.index();
        put(index, "s", &["to be replaced"]).await;
        put(index, "s", &["the cat the hat", "the dog", "the cat", "a bird in the hand", "", "fish"]).await;
        scores.push(matching(index, "the cat bird").await.unwrap());
    }
    assert_eq!((scores[0].len(), scores[1].len()), (4, 4));
    assert!(scores[0].iter().zip(&scores[1]).all(|(a, b)| a.text == b.text && (a.score - b.score).abs() < 1e-9));
}
