//! Turns messages into tokens, so that only the template can write a control token.
//!
//! The tokenizer is set to read every special token as plain text, and is given an alias for each that no message can
//! guess. The template's control tokens are swapped for these. Unlike tokenising piece by piece, this leaves the
//! tokenizer's rules for the spaces around them as they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ring::rand::SystemRandom;
use tokenizers::{AddedToken, Tokenizer};

use super::template::Template;
use crate::error::{Error, Result};

pub struct Prompter {
    template: Template,
    /// It reads special tokens as text.
    pub tokenizer: Arc<Tokenizer>,
    /// The longest first, since one may contain another.
    controls: Vec<Control>,
    /// By the id of its alias.
    real_ids: BTreeMap<u32, u32>,
}

struct Control {
    text: String,
    alias: String,
    /// Stands for the text in a message while the template is rendered.
    disguise: String,
}

impl Prompter {
    pub fn new(template: Template, mut tokenizer: Tokenizer) -> Result<Self> {
        let secret = ring::rand::generate(&SystemRandom::new()).map_err(|_| Error::unavailable("no random numbers"))?;
        let secret = u128::from_le_bytes(secret.expose());
        let mut specials: Vec<_> = tokenizer.get_added_tokens_decoder().into_iter().collect();
        specials.retain(|(_, token)| token.special && !token.content.is_empty());
        specials.sort_by_key(|(id, token)| (Reverse(token.content.len()), *id));
        // The ends are characters for private use, which no template trims and no special token holds.
        let name = |kind: char, id: u32| format!("\u{F0000}{secret:x}{kind}{id}\u{F0001}");
        let alias = |(id, token): &(u32, AddedToken)| AddedToken { content: name('a', *id), special: false, ..*token };
        tokenizer.add_tokens(specials.iter().map(alias).collect::<Vec<_>>())?;
        tokenizer.with_padding(None).with_truncation(None)?;
        tokenizer.set_encode_special_tokens(true);
        let (mut controls, mut real_ids) = (Vec::new(), BTreeMap::new());
        for (id, token) in specials {
            let control = Control { text: token.content, alias: name('a', id), disguise: name('d', id) };
            let alias_id = tokenizer.token_to_id(&control.alias);
            real_ids.insert(alias_id.ok_or_else(|| Error::unsupported("a tokenizer that takes no new token"))?, id);
            controls.push(control);
        }
        Ok(Self { template, tokenizer: Arc::new(tokenizer), controls, real_ids })
    }

    pub fn tokens(&self, messages: &[(&str, String)]) -> Result<Vec<u32>> {
        let disguise = |text: &String| self.swap(text.clone(), |control| (&control.text, &control.disguise));
        let messages: Vec<_> = messages.iter().map(|(role, text)| (*role, disguise(text))).collect();
        let prompt = self.swap(self.template.render(&messages)?, |control| (&control.text, &control.alias));
        let prompt = self.swap(prompt, |control| (&control.disguise, &control.text));
        let encoding = self.tokenizer.encode_fast(prompt, false)?;
        Ok(encoding.get_ids().iter().map(|id| *self.real_ids.get(id).unwrap_or(id)).collect())
    }

    fn swap(&self, text: String, pair: fn(&Control) -> (&String, &String)) -> String {
        let swap = |text: String, (from, to): (&String, &String)| {
            if text.contains(from.as_str()) { text.replace(from.as_str(), to) } else { text }
        };
        self.controls.iter().map(pair).fold(text, swap)
    }
}
