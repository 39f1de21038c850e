//! A fresh home for indexes of each kind, and short ways to fill and search them.

use std::fmt::Debug;
use std::sync::Arc;

use sprag_core::value::from_json;
use sprag_core::{Error, Map, Value};
use sprag_retrieval::index::{self, Chunk, Filter, Hit, Index, Place, Space};
use sprag_runtime::Failure;
use tempfile::TempDir;

use crate::stand_in;

pub struct Rig {
    pub entry: Value,
    pub folder: TempDir,
}

impl Rig {
    pub fn of(entry: &[(&str, &str)]) -> Self {
        Self { entry: strings(entry), folder: tempfile::tempdir().unwrap() }
    }

    pub fn embedded() -> Self {
        Self::of(&[("kind", "embedded")])
    }

    pub fn pgvector() -> Self {
        Self::of(&[
            ("kind", "pgvector"),
            ("url", &sprag_testbed::postgres::shared().url),
            ("table", &sprag_testbed::fresh_name()),
        ])
    }

    pub fn qdrant() -> Self {
        let (url, collection) = (stand_in::url("new"), sprag_testbed::fresh_name());
        Self::of(&[("kind", "qdrant"), ("url", &url), ("api_key", stand_in::KEY), ("collection", &collection)])
    }

    pub fn setting(&self, key: &str) -> &str {
        self.entry.get(key).unwrap().as_str().unwrap()
    }

    pub fn open(&self, name: &str, tenant: Option<&str>) -> Box<dyn Index> {
        let place = Place { store_folder: Some(self.folder.path().to_owned()), tenant: tenant.map(Into::into) };
        index::open(name, &self.entry, &place).unwrap()
    }

    pub fn index(&self) -> Box<dyn Index> {
        self.open("docs", None)
    }

    /// The same index of a server, with one setting changed.
    pub fn with(&self, key: &str, value: &str) -> Box<dyn Index> {
        let mut entry = self.entry.as_object().unwrap().clone();
        entry.insert(key, value);
        index::open("docs", &entry.into(), &Place::default()).unwrap()
    }
}

pub fn strings(entry: &[(&str, &str)]) -> Value {
    Value::object(entry.iter().map(|(key, text)| (*key, Value::from(*text))))
}

pub fn json(text: &str) -> Value {
    from_json(text).unwrap()
}

pub fn map(text: &str) -> Map {
    json(text).as_object().unwrap().clone()
}

pub fn filter(text: &str) -> Filter {
    Filter::read(&json(text)).unwrap()
}

pub fn space(model: Option<&str>, dimension: usize) -> Space {
    Space { model: model.map(Into::into), dimension }
}

pub fn plane() -> Space {
    space(Some("m"), 2)
}

/// A chunk in `plane`, at an angle from the vector that `all` looks for.
pub fn chunk(text: &str, degrees: f32, metadata: &str) -> Chunk {
    let (sine, cosine) = degrees.to_radians().sin_cos();
    Chunk { text: text.into(), vector: vec![cosine, sine], metadata: map(metadata) }
}

pub fn unit(vector: Vec<f32>) -> Chunk {
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt();
    Chunk { text: Arc::from("x"), vector: vector.iter().map(|part| part / length).collect(), metadata: Map::new() }
}

/// Puts chunks that all have one vector, under the digest `d`.
pub async fn try_put(index: &dyn Index, source: &str, texts: &[&str]) -> Result<(), Failure> {
    index.put(source, "d", &plane(), texts.iter().map(|text| chunk(text, 0.0, "{}")).collect()).await
}

pub async fn put(index: &dyn Index, source: &str, texts: &[&str]) {
    try_put(index, source, texts).await.unwrap();
}

pub async fn nearest(index: &dyn Index, top: usize, fits: &str) -> Result<Vec<Hit>, Failure> {
    index.nearest(&plane(), &[1.0, 0.0], top, &filter(fits)).await
}

pub async fn matching(index: &dyn Index, words: &str) -> Result<Vec<Hit>, Failure> {
    index.matching(words, 1000, &Filter::default()).await
}

/// The text of every chunk.
pub async fn all(index: &dyn Index) -> Vec<String> {
    texts(nearest(index, 1000, "{}").await)
}

pub fn texts(hits: Result<Vec<Hit>, Failure>) -> Vec<String> {
    hits.unwrap().into_iter().map(|hit| hit.text).collect()
}

#[track_caller]
pub fn failed<T: Debug>(result: Result<T, Failure>, code: &str, part: &str) -> Error {
    match result {
        Err(Failure::Failed(error)) if error.code.as_str() == code && error.message.contains(part) => error,
        other => panic!("expected {code} with `{part}`, got {other:?}"),
    }
}

#[track_caller]
pub fn fault<T: Debug>(result: Result<T, Failure>, part: &str) -> Error {
    match result {
        Err(Failure::Fault(error)) if error.message.contains(part) => error,
        other => panic!("expected a fault with `{part}`, got {other:?}"),
    }
}

/// A loopback server that closes each connection at once.
pub fn hanging_up() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    port
}
