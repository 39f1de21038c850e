//! The collections of a Qdrant index, which the first write makes.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use sprag_core::value::shorten;

use super::state::FORMAT;
use super::{Qdrant, Result};

/// An earlier server ignores the condition of an update, without a word.
const OLDEST: (u32, u32) = (1, 16);

/// Each field that a condition names has an index, which a server in strict mode demands.
const FIELDS: [(&str, &str); 7] = [
    ("owner", "keyword"),
    ("write", "keyword"),
    ("epoch", "keyword"),
    ("source_key", "keyword"),
    ("since", "integer"),
    ("staged", "integer"),
    ("version", "integer"),
];
const FIELDS_OF_CHUNKS: [(&str, &str); 4] =
    [("words", "keyword"), ("terms", "keyword"), ("numbers[].field", "keyword"), ("numbers[].value", "float")];

pub fn check_collection(name: &str) -> std::result::Result<(), String> {
    let fits = name.len() <= 200 && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-');
    if fits { Ok(()) } else { Err("must be at most 200 letters, digits, `_` and `-`".to_owned()) }
}

impl Qdrant {
    pub(super) async fn exists(&self, collection: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Existence {
            exists: bool,
        }
        let Existence { exists } = self.call(Method::GET, &format!("{collection}/exists"), None).await?;
        Ok(exists)
    }

    /// Makes the collection for chunks of a dimension, or with `None` that of states and sources. It finishes what a
    /// killed process began.
    pub(super) async fn prepare(&self, dimension: Option<usize>) -> Result<()> {
        let name = dimension.map_or_else(|| self.collection.clone(), |dimension| self.chunks_of(dimension));
        let role = if dimension.is_some() { "chunks" } else { "sources" };
        if !self.exists(&name).await? {
            self.check_version().await?;
            let mut body = json!({"vectors": {}, "metadata": {"sprag": role, "format": FORMAT}});
            if let Some(dimension) = dimension {
                body["sparse_vectors"] = json!({"words": {}});
                if dimension > 0 {
                    body["vectors"]["dense"] = json!({"size": dimension, "distance": "Dot", "hnsw_config": {"m": 0}});
                }
            }
            // Another process may have been first.
            if let Err(failure) = self.call::<bool>(Method::PUT, &name, Some(&body)).await
                && !self.exists(&name).await?
            {
                return Err(failure);
            }
        }
        let info: Json = self.call(Method::GET, &name, None).await?;
        if info["config"]["metadata"]["sprag"] != role {
            let why = format!("the collection `{name}` was made for something else");
            return Err(self.label.error(why, "set another `collection`").into());
        }
        for (field, schema) in FIELDS.iter().chain(FIELDS_OF_CHUNKS.iter().filter(|_| dimension.is_some())) {
            if info["payload_schema"].get(field).is_none() {
                self.change(Method::PUT, &name, "index", &json!({"field_name": field, "field_schema": schema})).await?;
            }
        }
        Ok(())
    }

    async fn check_version(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct About {
            version: String,
        }
        let About { version } = self.request(Method::GET, "", None).await?;
        let mut numbers = version.split('.').map(|part| part.parse::<u32>().ok());
        if numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|found| found >= OLDEST) {
            return Ok(());
        }
        let why = format!("the server is Qdrant {}, which has no conditional updates", shorten(&version, 40));
        Err(self.label.error(why, &format!("upgrade it to {}.{} or later", OLDEST.0, OLDEST.1)).into())
    }
}
