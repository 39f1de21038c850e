//! The rule that all formats share: a reply holds exactly one answer outside its reasoning.

use sprag_core::Value;

/// Opening and closing. Some chat templates open the reasoning in the prompt, so a reply may only close it.
pub const REASONING_TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<reasoning>", "</reasoning>")];

/// The length of the reasoning that `text` starts with. Reasoning that is never closed takes all the rest.
pub fn reasoning_length(text: &str) -> Option<usize> {
    let (_, close) = REASONING_TAGS.iter().find(|(open, _)| text.starts_with(open))?;
    Some(text.find(close).map_or(text.len(), |at| at + close.len()))
}

/// The length of the closing tag of reasoning that `text` starts with.
pub fn closer_length(text: &str) -> Option<usize> {
    REASONING_TAGS.iter().find(|(_, close)| text.starts_with(close)).map(|(_, close)| close.len())
}

/// What has been seen outside reasoning.
#[derive(Default)]
pub enum Found {
    #[default]
    Nothing,
    One(Value),
    /// Whatever else follows, the reply is invalid, unless this turns out to have been reasoning.
    Invalid(String),
}

impl Found {
    pub fn add(&mut self, candidate: Result<Value, String>) {
        *self = match (std::mem::take(self), candidate) {
            (Self::Invalid(why), _) | (_, Err(why)) => Self::Invalid(why),
            (Self::Nothing, Ok(value)) => Self::One(value),
            (Self::One(first), Ok(second)) if first == second => Self::One(first),
            (Self::One(_), Ok(_)) => Self::Invalid("it holds several answers that differ".into()),
        }
    }

    /// `wanted` names what was looked for.
    pub fn answer(self, wanted: &str) -> Result<Value, String> {
        match self {
            Self::Nothing => Err(format!("there is no {wanted} in it, outside any reasoning")),
            Self::One(value) => Ok(value),
            Self::Invalid(why) => Err(why),
        }
    }
}
