//! Gathers the fragments of tool calls. Servers leave out ids and indexes, give all the index 0, or repeat either, so
//! neither decides alone which call a fragment belongs to.

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::message::ToolCall;
use crate::wire::WireError;
use crate::wire::decoding::{text, unknown};
use crate::wire::draft::Draft;

#[derive(Default)]
pub struct Calls(Vec<Started>);

struct Started {
    /// Among the draft's parts.
    place: usize,
    index: Option<u64>,
    /// Whether its name has come again since its last arguments. That may open the next call, or mean nothing.
    named_again: bool,
    /// Where Gemini's endpoint for this protocol puts a signature.
    extra: Json,
}

struct Fragment<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: String,
}

impl Calls {
    /// `is_whole` says that the fragment is a call by itself, as in a buffered reply.
    pub fn add(&mut self, json: &Json, is_whole: bool, draft: &mut Draft) -> Result<(), WireError> {
        if !matches!(text(json, "type")?, "" | "function") {
            return Err(unknown(json));
        }
        let function = &json["function"];
        let fragment = Fragment {
            index: json["index"].as_u64(),
            id: text(json, "id")?,
            name: text(function, "name")?,
            arguments: draft.arguments(&function["arguments"]),
        };
        let continued = if is_whole { None } else { self.continued(&fragment, draft) };
        let number = match continued {
            Some(number) => number,
            None if !is_whole && [fragment.id, fragment.name, &fragment.arguments] == [""; 3] => return Ok(()),
            None => self.start(fragment.index, fragment.id, "", draft),
        };
        let number = self.extend(number, &fragment, draft).ok_or_else(|| unknown(json))?;
        if let Some(extra) = json.get("extra_content").filter(|extra| !extra.is_null()) {
            draft.generated += extra.to_string().len();
            self.0[number].extra = extra.clone();
        }
        Ok(())
    }

    /// One for each call, if any call has one.
    pub fn extras(&self) -> Option<Json> {
        let extras = self.0.iter().map(|call| &call.extra);
        extras.clone().any(|extra| !extra.is_null()).then(|| extras.cloned().collect())
    }

    fn start(&mut self, index: Option<u64>, id: &str, name: &str, draft: &mut Draft) -> usize {
        let place = draft.call(id, name, &Json::Null);
        self.0.push(Started { place, index, named_again: false, extra: Json::Null });
        self.0.len() - 1
    }

    /// The number of the call that a fragment goes on with.
    fn continued(&self, fragment: &Fragment, draft: &mut Draft) -> Option<usize> {
        let fits_index =
            |call: &Started| fragment.index.is_none() || call.index.is_none_or(|_| call.index == fragment.index);
        let by_id = self.0.iter().rposition(|call| {
            fits_index(call) && draft.call_at(call.place).is_some_and(|call| has_id(call, fragment.id))
        });
        let number = by_id.or_else(|| self.0.iter().rposition(fits_index))?;
        let call = draft.call_at(self.0[number].place)?;
        if fragment.name.is_empty() || call.name.is_empty() {
            return Some(number);
        }
        let is_other_id = !fragment.id.is_empty() && by_id.is_none();
        let is_other_index = fragment.index.is_some() && self.0[number].index.is_none() && by_id.is_none();
        // A name may come in pieces, of which only the first has the id.
        let is_rest_of_name = fragment.id.is_empty() && call.provider_id.is_some() && call.arguments.is_empty();
        (!is_other_id && !is_other_index && (call.name == fragment.name || is_rest_of_name)).then_some(number)
    }

    /// Adds a fragment to the call `number`, or to a twin of it, and says which.
    fn extend(&mut self, mut number: usize, fragment: &Fragment, draft: &mut Draft) -> Option<usize> {
        let started = &mut self.0[number];
        let call = draft.call_at(started.place)?;
        let mut grown = 0;
        if call.provider_id.is_none() && !fragment.id.is_empty() {
            call.provider_id = Some(fragment.id.to_owned());
            grown += fragment.id.len();
        }
        if call.name != fragment.name {
            call.name += fragment.name;
            grown += fragment.name.len();
        } else if !fragment.name.is_empty() {
            started.named_again = true;
        }
        let opens = fragment.arguments.trim_start().starts_with('{');
        let is_twin = opens && started.named_again && is_whole_object(&call.arguments);
        started.named_again &= fragment.arguments.is_empty();
        if is_twin {
            let name = call.name.clone();
            number = self.start(fragment.index, fragment.id, &name, draft);
        }
        draft.grow(grown);
        draft.call_on(self.0[number].place, &fragment.arguments)?;
        Some(number)
    }
}

fn has_id(call: &ToolCall, id: &str) -> bool {
    call.provider_id.as_deref() == Some(id)
}

fn is_whole_object(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(arguments).is_ok()
}
