//! Builds JSON bodies, and merges a user's `options` into them.

use serde_json::{Map, Value as Json};

use super::Unsupported;

/// An object of the fields that are set.
pub fn object<const N: usize>(fields: [(&str, Option<Json>); N]) -> Json {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// A text, list or object, unless it is empty.
pub fn filled(value: impl Into<Json>) -> Option<Json> {
    let json = value.into();
    let is_empty = match &json {
        Json::String(text) => text.is_empty(),
        Json::Array(list) => list.is_empty(),
        Json::Object(map) => map.is_empty(),
        _ => false,
    };
    (!is_empty).then_some(json)
}

/// Writes a JSON string. It is several times as fast as `serde_json`, which looks at one byte at a time.
pub fn write_string(text: &str, into: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    let write = |byte: u8, into: &mut Vec<u8>| match byte {
        b'\n' => into.extend(b"\\n"),
        b'\t' => into.extend(b"\\t"),
        b'"' | b'\\' => into.extend([b'\\', byte]),
        ..b' ' => into.extend(format!("\\u{byte:04x}").bytes()),
        _ => into.push(byte),
    };
    let (chunks, rest) = text.as_bytes().as_chunks::<16>();
    into.push(b'"');
    for chunk in chunks {
        match chunk.iter().fold(false, |any, byte| any | is_special(*byte)) {
            true => chunk.iter().for_each(|byte| write(*byte, into)),
            false => into.extend_from_slice(chunk),
        }
    }
    rest.iter().for_each(|byte| write(*byte, into));
    into.push(b'"');
}

/// `reserved` holds the dotted paths that no option may set, even where the body leaves them out.
pub fn merge_options(body: &mut Json, options: &Map<String, Json>, reserved: &[&str]) -> Result<(), Unsupported> {
    merge(body, options, "", reserved).map_err(|path| {
        Unsupported::new("options", format!("`options` cannot set `{path}`, which sprag sets; remove it"))
    })
}

fn merge(into: &mut Json, options: &Map<String, Json>, parent: &str, reserved: &[&str]) -> Result<(), String> {
    for (key, option) in options {
        let path = format!("{parent}{key}");
        if reserved.contains(&path.as_str()) {
            return Err(path);
        }
        match (into.get(key), option) {
            (None | Some(Json::Object(_)), Json::Object(inner)) => {
                if into.get(key).is_none() {
                    into[key] = Json::Object(Map::new());
                }
                merge(&mut into[key], inner, &format!("{path}."), reserved)?;
            }
            (None, _) => into[key] = option.clone(),
            (Some(_), _) => return Err(path),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_string_is_read_back_as_it_was() {
        for special in (0..=0xff).map(char::from).chain(['🦀']) {
            for before in [0, 15, 16, 40] {
                let (text, mut written) = (format!("{}{special}{}", "a".repeat(before), "b".repeat(7)), Vec::new());
                super::write_string(&text, &mut written);
                assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);
            }
        }
    }
}
