//! Turns texts into the sequences that an encoder reads. Nothing is cut unless that was asked for.

use serde::Deserialize;
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{Encoding, PostProcessor, Tokenizer, TruncationDirection, TruncationParams};

use super::modules::Settings;
use crate::error::{Error, Result};
use crate::files::{Files, damaged, read_text};

/// A text is tokenised whole, which cannot be interrupted.
const MAX_BYTES: usize = 1 << 20;

pub struct Sequence {
    pub ids: Vec<u32>,
    /// Which text of a pair each token belongs to.
    pub segments: Vec<u32>,
}

pub struct Tokens {
    tokenizer: Tokenizer,
    limit: usize,
    lowers_case: bool,
    direction: TruncationDirection,
}

#[derive(Deserialize)]
struct Config {
    /// 1e30 stands for none.
    model_max_length: Option<f64>,
    truncation_side: Option<String>,
}

impl Tokens {
    /// `positions` is the most that the network can read.
    pub fn load(files: &Files, settings: &Settings, positions: usize) -> Result<Self> {
        let config: Config = files.json("tokenizer_config.json")?;
        let path = files.path("tokenizer.json")?;
        let mut tokenizer: Tokenizer = read_text(&path)?.parse().map_err(|error| damaged(&path, error))?;
        // The file holds whatever its author last used, which transformers also overrides.
        tokenizer.with_padding(None).with_truncation(None)?;
        let limit = settings.max_seq_length.or(config.model_max_length.map(|length| length as usize));
        let cuts_start = config.truncation_side.as_deref() == Some("left");
        let direction = if cuts_start { TruncationDirection::Left } else { TruncationDirection::Right };
        let limit = limit.unwrap_or(positions).min(positions);
        let tokens = Self { tokenizer, limit, lowers_case: settings.do_lower_case, direction };
        if tokens.marks(false) == 0 || tokens.limit < tokens.marks(true) + 2 {
            return Err(Error::unusable("its tokenizer marks no start of a text, or leaves no room for one"));
        }
        Ok(tokens)
    }

    /// `name` is what an error calls the text.
    pub fn encode(&self, text: &str, name: &str) -> Result<Encoding> {
        if text.len() > MAX_BYTES {
            let message = format!("{name} has {} bytes, and the limit is {MAX_BYTES}", text.len());
            return Err(Error::too_long(message).hint("split it"));
        }
        // By character, as the tokenizers library does: a final sigma is like any other.
        let lowered = self.lowers_case.then(|| text.chars().flat_map(char::to_lowercase).collect::<String>());
        Ok(self.tokenizer.encode_fast(lowered.as_deref().unwrap_or(text), false)?)
    }

    /// Of a pair that is too long, the longer text is cut first.
    pub fn sequence(&self, first: Encoding, second: Option<Encoding>, truncate: bool, name: &str) -> Result<Sequence> {
        let marks = self.marks(second.is_some());
        let length = first.len() + second.as_ref().map_or(0, Encoding::len) + marks;
        if length > self.limit && !truncate {
            let message = format!("{name} has {length} tokens, and the model reads at most {}", self.limit);
            return Err(Error::too_long(message).hint("split it, or set `truncate: true` on the model"));
        }
        let cut = TruncationParams { max_length: self.limit - marks, direction: self.direction, ..Default::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &cut)?;
        // Each piece that was cut from one text would be paired with each from the other.
        for text in std::iter::once(&mut first).chain(&mut second) {
            text.get_overflowing_mut().clear();
        }
        let whole = self.tokenizer.post_process(first, second, true)?;
        Ok(Sequence { ids: whole.get_ids().to_vec(), segments: whole.get_type_ids().to_vec() })
    }

    /// How many tokens the tokenizer puts around a text or a pair.
    fn marks(&self, is_pair: bool) -> usize {
        self.tokenizer.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }
}

pub fn count(sequences: &[Sequence]) -> u64 {
    sequences.iter().map(|sequence| sequence.ids.len() as u64).sum()
}
