//! Confines a reply to a JSON Schema, with llguidance.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::error::{Error, Result};
use crate::worker::without_panic;

/// Whether a reply can be confined to a schema. That is the same for every model.
pub fn holds_schema(schema: &Value) -> bool {
    without_panic(|| Grammars::of(&ApproximateTokEnv::single_byte_env())?.compile(schema)?.allowed()).is_ok()
}

/// Compiles schemas for one vocabulary.
pub struct Grammars(ParserFactory);

impl Grammars {
    /// `words` are the bytes of each token. `ends` is not empty, and has only ids of these.
    pub fn new(words: &[Vec<u8>], ends: &[u32], tokenizer: Arc<Tokenizer>) -> Result<Self> {
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, 0), words).with_eos_tokens(ends);
        let mut vocabulary = Vocabulary { trie, tokenizer, is_canonical: false };
        // A tokenizer that puts a space before every text cannot say how it would spell the middle of one.
        vocabulary.is_canonical = vocabulary.spell(b"{\"a\":").is_some();
        Self::of(&(Arc::new(vocabulary) as TokEnv))
    }

    fn of(vocabulary: &TokEnv) -> Result<Self> {
        let mut factory = ParserFactory::new(vocabulary, Default::default(), &[]).map_err(failed)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }

    pub fn compile(&self, schema: &Value) -> Result<Grammar> {
        let refused = |why: String| Error::unusable(format!("a reply cannot be confined to this schema: {why}"));
        let mut schema = match schema {
            Value::Object(schema) => schema.clone(),
            Value::Bool(true) => serde_json::Map::new(),
            _ => return Err(refused("it allows no value".to_owned())),
        };
        // One line, spaced as people write it. With no whitespace to choose, a model cannot be lost in it.
        let layout = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        schema.insert("x-guidance".to_owned(), layout);
        let parser = self.0.create_parser(TopLevelGrammar::from_json_schema(Value::Object(schema)));
        let mut matcher = Matcher::new(Ok(parser.map_err(|error| refused(error.to_string()))?));
        // A warning means that some part of the schema would not be kept to.
        match matcher.grammar_warnings().into_iter().next() {
            Some(warning) => Err(refused(warning)),
            None => Ok(Grammar(matcher)),
        }
    }
}

/// How far a reply has come in its schema.
pub struct Grammar(Matcher);

impl Grammar {
    pub fn allowed(&mut self) -> Result<SimpleVob> {
        self.0.compute_mask_or_eos().map_err(failed)
    }

    /// Gives whether the value is complete, and nothing can follow.
    pub fn advance(&mut self, token: u32) -> Result<bool> {
        self.0.consume_token(token).map_err(failed)?;
        if self.0.is_stopped() && !self.0.stop_reason().is_ok() {
            return Err(failed(self.0.stop_reason()));
        }
        Ok(self.0.is_stopped())
    }
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::unusable(format!("the reply could not be kept to its schema: {why}"))
}

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
    is_canonical: bool,
}

impl Vocabulary {
    /// The tokenizer's own spelling, unless that would change the bytes.
    fn spell(&self, bytes: &[u8]) -> Option<Vec<u32>> {
        let ids = self.tokenizer.encode_fast(str::from_utf8(bytes).ok()?, false).ok()?.get_ids().to_vec();
        (self.trie.decode_raw(&ids) == bytes).then_some(ids)
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.spell(bytes).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }

    fn tokenize_is_canonical(&self) -> bool {
        self.is_canonical
    }
}
