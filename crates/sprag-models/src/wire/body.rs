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
