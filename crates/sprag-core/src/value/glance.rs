//! Looks at the start of a value, at a cost that does not grow with its size.

use super::{Bytes, Value, shorten};

/// Whether a value's JSON has more than `limit` characters.
pub fn is_longer(value: &Value, limit: usize) -> bool {
    start_of(value, limit).to_string().chars().count() > limit
}

/// Enough of a value to fill more than `limit` characters of JSON. Text keeps more, so that no credential is cut before
/// it is hidden.
pub fn start_of(value: &Value, limit: usize) -> Value {
    within(value, &mut (limit + 1))
}

fn within(value: &Value, room: &mut usize) -> Value {
    *room = room.saturating_sub(1);
    match value {
        Value::String(text) if text.len() > 4 * *room + 4096 => shorten(text, *room + 4096).into(),
        Value::Bytes(bytes) if bytes.data().len() > *room => Bytes::new(&bytes.data()[..*room], bytes.mime()).into(),
        Value::List(list) => list.iter().map_while(|each| (*room > 0).then(|| within(each, room))).collect(),
        Value::Object(map) => {
            Value::object(map.iter().map_while(|(key, field)| (*room > 0).then(|| (key.clone(), within(field, room)))))
        }
        other => other.clone(),
    }
}
