//! A chat model, and the loop that writes a reply.

use std::sync::{Mutex, OnceLock, PoisonError};

use llguidance::toktrie::TokTrie;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use super::config::Config;
use super::decoder::Decoder;
use super::grammar::{Grammar, Grammars};
use super::prompt::Prompter;
use super::sampling::{Defaults, Sampler};
use super::template::Template;
use super::text::Text;
use super::{Chat, Piece};
use crate::error::{Error, Result};
use crate::files::{Files, damaged, read_text};
use crate::role::Role;
use crate::weights::Weights;
use crate::worker::Cancel;

pub struct Model {
    prompter: Prompter,
    /// The bytes of each token. Those of a special token begin with llguidance's marker.
    words: Vec<Vec<u8>>,
    /// Whether the tokenizer puts a space before a text, which is not part of it.
    strips_space: bool,
    ends: Vec<u32>,
    defaults: Defaults,
    context: usize,
    decoder: Mutex<Decoder>,
    /// Made for the first schema.
    grammars: OnceLock<Result<Grammars>>,
}

impl Model {
    pub fn load(files: &Files) -> Result<Self> {
        let config = Config::read(files, &Role::Chat.check(files)?.model_type)?;
        let (template, defaults) = (Template::load(files)?, Defaults::read(files)?);
        let path = files.path("tokenizer.json")?;
        let json: Value = serde_json::from_str(&read_text(&path)?).map_err(|error| damaged(&path, error))?;
        let tokenizer = Tokenizer::deserialize(&json).map_err(|error| damaged(&path, error))?;
        let mut words = llguidance::token_bytes_from_tokenizer_json(&json).map_err(|error| damaged(&path, error))?;
        words.truncate(config.vocab_size);
        let is_strip = |step: &Value| step["type"] == "Strip" && step["start"] == json!(1);
        let strips_space = json["decoder"]["decoders"].as_array().is_some_and(|steps| steps.iter().any(is_strip));
        drop(json);

        let mut ends = defaults.ends();
        ends.extend(template.end_token().and_then(|token| tokenizer.token_to_id(token)));
        if ends.is_empty() || ends.iter().any(|id| *id as usize >= words.len()) {
            return Err(Error::unusable("it names no token of its vocabulary that ends a reply"));
        }
        let prompter = Prompter::new(template, tokenizer)?;
        let decoder = Mutex::new(Decoder::load(&config, &Weights::require(files)?)?);
        let context = config.max_position_embeddings;
        Ok(Self { prompter, words, strips_space, ends, defaults, context, decoder, grammars: OnceLock::new() })
    }

    /// Sends every piece but the last, which it returns.
    pub fn generate(&self, chat: &Chat, cancel: &Cancel, send: &dyn Fn(Piece) -> Result<()>) -> Result<Piece> {
        let mut tokens = self.prompter.tokens(&chat.messages)?;
        let most =
            self.room_after(tokens.len())?.min(chat.max_tokens.or(self.defaults.max_new_tokens).unwrap_or(u64::MAX));
        let mut grammar = chat.schema.as_ref().map(|schema| self.grammar(schema)).transpose()?;
        send(Piece::Begun { input_tokens: tokens.len() as u64 })?;

        let (mut sampler, mut text) = (Sampler::new(chat, &self.defaults), Text::new(&chat.stop));
        for output_tokens in 1..=most {
            let token = self.next_token(&tokens, &mut sampler, grammar.as_mut(), cancel)?;
            tokens.push(token);
            let is_whole = self.ends.contains(&token) || grammar.as_mut().map_or(Ok(false), |it| it.advance(token))?;
            let piece = text.push(self.bytes(token, output_tokens == 1), is_whole || output_tokens == most);
            send(Piece::Text { text: piece, output_tokens })?;
            if is_whole || text.is_stopped() {
                return Ok(Piece::End { is_cut: false, output_tokens });
            }
        }
        Ok(Piece::End { is_cut: true, output_tokens: most })
    }

    fn room_after(&self, prompt: usize) -> Result<u64> {
        if prompt >= self.context {
            let context = self.context;
            let message = format!("the prompt has {prompt} tokens, and the model holds {context} with its reply");
            return Err(Error::too_long(message).hint("shorten the prompt, or choose a model with a longer context"));
        }
        Ok((self.context - prompt) as u64)
    }

    fn grammar(&self, schema: &Value) -> Result<Grammar> {
        let grammars =
            self.grammars.get_or_init(|| Grammars::new(&self.words, &self.ends, self.prompter.tokenizer.clone()));
        grammars.as_ref().map_err(Error::clone)?.compile(schema)
    }

    fn next_token(
        &self,
        tokens: &[u32],
        sampler: &mut Sampler,
        grammar: Option<&mut Grammar>,
        cancel: &Cancel,
    ) -> Result<u32> {
        let allowed = grammar.map(Grammar::allowed).transpose()?;
        // The network is not asked where the schema leaves no choice. It reads such tokens later, all in one pass.
        if let Some(only) = allowed.as_ref().filter(|set| set.num_set() == 1).and_then(|set| set.first_bit_set()) {
            return Ok(only as u32);
        }
        // On a thread of the pool, which takes part in each product where another would have to sleep and be woken.
        let pass = || self.decoder.lock().unwrap_or_else(PoisonError::into_inner).logits(tokens, cancel);
        let mut logits = rayon::scope(|_| pass())?;
        // A network may have more outputs than there are tokens.
        logits.truncate(self.words.len());
        sampler.pick(logits, tokens, allowed.as_ref())
    }

    fn bytes(&self, token: u32, is_first: bool) -> &[u8] {
        match self.words.get(token as usize).map(Vec::as_slice) {
            _ if self.ends.contains(&token) => &[],
            None | Some([TokTrie::SPECIAL_TOKEN_MARKER, _, ..]) => &[],
            Some([b' ', rest @ ..]) if is_first && self.strips_space => rest,
            Some(bytes) => bytes,
        }
    }
}
