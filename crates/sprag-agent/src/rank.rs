//! Ranks short texts against a query, by BM25.

use std::collections::BTreeSet;

const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;
/// From here on, scripts put no spaces between words, so each character counts as one.
const UNSPACED: char = '\u{2e80}';

/// The places of the texts that share a word with the query, best first. Of two that tie, the earlier comes first.
pub fn rank(query: &str, texts: &[&str]) -> Vec<usize> {
    let texts: Vec<Vec<String>> = texts.iter().map(|text| words(text)).collect();
    let count = texts.len() as f64;
    let mean = texts.iter().map(Vec::len).sum::<usize>() as f64 / count;
    let mut scores = vec![0.0; texts.len()];
    for word in words(query).into_iter().collect::<BTreeSet<_>>() {
        let times: Vec<f64> = texts.iter().map(|text| text.iter().filter(|it| **it == word).count() as f64).collect();
        let holders = times.iter().filter(|times| **times > 0.0).count() as f64;
        let rarity = (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln();
        for ((score, times), text) in scores.iter_mut().zip(times).zip(&texts).filter(|((_, times), _)| *times > 0.0) {
            let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * text.len() as f64 / mean;
            *score += rarity * times * (SATURATION + 1.0) / (times + SATURATION * length);
        }
    }
    let mut found: Vec<usize> = (0..texts.len()).filter(|at| scores[*at] > 0.0).collect();
    found.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    found
}

/// In lower case, and without the commonest English endings.
fn words(text: &str) -> Vec<String> {
    let spaced: String = text.chars().flat_map(|c| if c >= UNSPACED { vec![' ', c, ' '] } else { vec![c] }).collect();
    let stem = |word: &str| {
        let stems = ["ing", "ed", "es", "s", "e"].into_iter().filter_map(|ending| word.strip_suffix(ending));
        stems.into_iter().find(|stem| stem.len() >= 3).unwrap_or(word).to_owned()
    };
    spaced.to_lowercase().split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(stem).collect()
}
