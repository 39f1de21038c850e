//! Cuts arriving text into sentences, as early as it can tell. No character is lost, and how the text arrives makes
//! no difference.

use std::mem::take;

/// These end a sentence with no space after them.
const WIDE_STOPS: [char; 4] = ['。', '！', '？', '｡'];
const STOPS: [char; 6] = ['!', '?', '؟', '۔', '।', '॥'];
const CLOSERS: [char; 14] = ['"', '\'', ')', ']', '*', '_', '”', '’', '»', '」', '』', '）', '】', '》'];
/// Abbreviations that lead up to something.
const LEADING: [&str; 18] = [
    "mr", "mrs", "ms", "dr", "prof", "st", "mt", "rev", "capt", "lt", "sgt", "vs", "cf", "e.g", "i.e", "z.b", "bzw",
    "mme",
];
/// Abbreviations that may also be the last word.
const TRAILING: [&str; 32] = [
    "etc", "inc", "ltd", "co", "corp", "jr", "sr", "approx", "ca", "dept", "est", "fig", "vol", "pp", "al", "nr",
    "ave", "min", "max", "usw", "jan", "feb", "mar", "apr", "jun", "jul", "aug", "sep", "sept", "oct", "nov", "dec",
];

#[derive(PartialEq)]
enum Ending {
    No,
    Yes,
    /// Only if a word follows that is not in lower case.
    BeforeCapital,
    /// Unless a number follows, as in "No. 5".
    BeforeWord,
}

#[derive(Default)]
pub struct Sentences {
    pending: String,
}

impl Sentences {
    /// The sentences that `text` completes.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        let mut sentences = Vec::new();
        for next in text.chars() {
            let follows_word = self.pending.ends_with(|last: char| !last.is_whitespace());
            let ends_with_next = next == ' ' && follows_word && ending(&self.pending) == Ending::Yes;
            if starts_another(&self.pending, next) {
                sentences.push(take(&mut self.pending));
            }
            self.pending.push(next);
            if ends_with_next {
                sentences.push(take(&mut self.pending));
            }
        }
        sentences
    }

    /// What is left when the text has ended.
    pub fn finish(self) -> String {
        self.pending
    }
}

fn starts_another(pending: &str, next: char) -> bool {
    if next.is_whitespace() {
        return false;
    }
    let (words, gap) = pending.split_at(pending.trim_end().len());
    if gap.is_empty() {
        let goes_on = CLOSERS.contains(&next) || WIDE_STOPS.contains(&next) || STOPS.contains(&next);
        return !goes_on && words.trim_end_matches(CLOSERS).ends_with(WIDE_STOPS);
    }
    match ending(words) {
        _ if gap.contains('\n') => !words.is_empty(),
        Ending::No => false,
        Ending::Yes => true,
        Ending::BeforeCapital => next.is_alphabetic() && !next.is_lowercase(),
        Ending::BeforeWord => !next.is_numeric(),
    }
}

/// Whether `text` is a sentence, given that a space follows.
fn ending(text: &str) -> Ending {
    let bare = text.trim_end_matches(CLOSERS);
    let plain = if bare.len() < text.len() { Ending::BeforeCapital } else { Ending::Yes };
    if bare.ends_with(STOPS) || bare.ends_with(WIDE_STOPS) {
        return plain;
    }
    if bare.ends_with('…') || bare.ends_with("..") {
        return Ending::BeforeCapital;
    }
    let Some(bare) = bare.strip_suffix('.') else { return Ending::No };
    let (before, word) = bare.rsplit_once(char::is_whitespace).unwrap_or(("", bare));
    let word = word.trim_start_matches(|first: char| !first.is_alphanumeric());
    let lower = word.to_lowercase();
    let is_short = |part: &str, most: usize| (1..=most).contains(&part.chars().count());
    let numbers_a_list = before.trim_end().is_empty() && is_short(word, 2) && word.chars().all(char::is_numeric);
    let is_initial = is_short(word, 1) && word != "I" && word.chars().all(char::is_uppercase);
    let is_dotted =
        word.contains('.') && word.split('.').all(|part| is_short(part, 2) && part.chars().all(char::is_alphabetic));
    if numbers_a_list || is_initial || LEADING.contains(&lower.as_str()) {
        Ending::No
    } else if is_dotted || TRAILING.contains(&lower.as_str()) {
        Ending::BeforeCapital
    } else if lower == "no" {
        Ending::BeforeWord
    } else {
        plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let mut sentences = Sentences::default();
        let mut all: Vec<String> = pieces.into_iter().flat_map(|piece| sentences.push(piece)).collect();
        all.extend(Some(sentences.finish()).filter(|rest| !rest.is_empty()));
        all
    }

    #[test]
    fn text_is_cut_between_sentences_and_nowhere_else() {
        for marked in [
            "One. |Two! |Three?! |four",
            "Dr. Who paid $3.50 to J. R. Hartley, e.g. Today. |See example.com/a.b?c=1 now.",
            "Pens, ink, etc. are here at 9 a.m. on Jan. 5. |So are maps, etc. |Take No. 5. |No. |So do I. |Fine.",
            "\"Stop!\" he said. |\"Why?\" |She left (at last.) |Well... maybe… |Yes.",
            "Steps:\n|1. Mix it.\n\n|2. Bake for 20. |3. Eat\n",
            "你好。|「好吗？！」|价格是3.5元！|好",
            "यह ठीक है। |هل أنت بخير؟ |Ja.",
            "\n\nFirst. | Second.",
        ] {
            assert_eq!(split([marked.replace('|', "").as_str()]).join("|"), marked);
        }
    }

    #[test]
    fn a_plain_sentence_does_not_wait_for_the_next_word() {
        assert_eq!(Sentences::default().push("It is late. "), ["It is late. "]);
    }

    #[test]
    fn sentences_add_up_to_the_text_however_it_arrives() {
        let atoms = ["a", "Dr", "etc", "B", "7", ".", "...", "!", "。", "」", "\"", " ", "\n", "\u{a0}", "é", "🦀"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let pieces: Vec<&str> = (0..random.usize(..30)).map(|_| atoms[random.usize(..atoms.len())]).collect();
            let text = pieces.concat();
            let sentences = split(pieces);
            assert_eq!(sentences.concat(), text);
            assert_eq!(sentences, split([text.as_str()]));
        }
    }

    #[test]
    fn long_runs_of_one_character_are_passed_over_once() {
        for unit in [")", " ", ".", "。", "a", "Dr. ", ") "] {
            let text = unit.repeat(200_000);
            assert_eq!(split([text.as_str()]), [text]);
        }
    }
}
