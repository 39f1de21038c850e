//! Turns the pieces of a reply into the items of its stream. The items always add up to the text.

use std::mem::take;

use crate::sentences::Sentences;

#[derive(Clone, Copy, Debug, Default)]
pub enum Chunk {
    #[default]
    Token,
    Sentence,
}

pub struct Chunker<'a> {
    sentences: Option<Sentences>,
    secrets: &'a [String],
    /// Text whose end may be the start of a secret. The gate can replace only one that is whole in an item.
    held: String,
    /// How many bytes of the text have been pushed.
    pushed: usize,
}

impl<'a> Chunker<'a> {
    pub fn new(chunk: Chunk, secrets: &'a [String]) -> Self {
        let sentences = matches!(chunk, Chunk::Sentence).then(Sentences::default);
        Self { sentences, secrets, held: String::new(), pushed: 0 }
    }

    /// The items that `piece` completes.
    pub fn push(&mut self, piece: String) -> Vec<String> {
        self.pushed += piece.len();
        let pieces = match &mut self.sentences {
            Some(sentences) => sentences.push(&piece),
            None => vec![piece],
        };
        pieces.iter().filter_map(|piece| self.release(piece)).collect()
    }

    /// The last items of a reply that has ended well with `text`. What was not pushed of that is in them.
    pub fn finish(&mut self, text: &str) -> Vec<String> {
        let unseen = text.get(self.pushed..).filter(|unseen| !unseen.is_empty());
        let mut items = unseen.map_or(Vec::new(), |unseen| self.push(unseen.to_owned()));
        self.held.extend(self.sentences.take().map(Sentences::finish));
        items.extend(Some(take(&mut self.held)).filter(|rest| !rest.is_empty()));
        items
    }

    fn release(&mut self, piece: &str) -> Option<String> {
        self.held += piece;
        let held = self.held.as_bytes();
        let is_begun = |secret: &String| (1..secret.len()).any(|length| held.ends_with(&secret.as_bytes()[..length]));
        (!self.secrets.iter().any(is_begun)).then(|| take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_item_ends_inside_a_secret() {
        let secrets = ["sk-12é4".to_owned()];
        let mut chunker = Chunker::new(Chunk::Token, &secrets);
        let pieces = ["a ", "s", "k-12", "é4", " b", " ask", "ed", " yes"];
        let mut items: Vec<String> = pieces.into_iter().flat_map(|piece| chunker.push(piece.into())).collect();
        items.extend(chunker.finish(&(pieces.concat() + "!")));
        assert_eq!(items, ["a ", "sk-12é4", " b", " asked", " yes!"]);
    }
}
