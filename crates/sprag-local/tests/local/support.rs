//! The fixtures, and what several tests do with a model.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use sprag_local::{Chat, Error, Kind, Piece, Source};
use tempfile::TempDir;

pub const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const RERANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
pub const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub static REFERENCE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/reference.json")).unwrap());

pub fn read<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn source(name: &str) -> Source {
    let name = if name.starts_with("tiny/") { fixture(name).display().to_string() } else { name.to_owned() };
    Source { name, revision: None }
}

/// All below a folder, by their paths from it.
pub fn files_in(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            names.extend(files_in(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    names.sort();
    names
}

/// A copy of a tiny model, to be changed.
pub struct Altered(TempDir);

impl Altered {
    pub fn of(name: &str) -> Self {
        let copy = Self(TempDir::new().unwrap());
        let write = |copy: Self, file: String| copy.write(&file, fs::read(fixture(name).join(&file)).unwrap());
        files_in(&fixture(name)).into_iter().fold(copy, write)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(self, file: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), bytes).unwrap();
        self
    }

    pub fn edit(self, file: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = fs::read(self.path(file)).unwrap();
        edit(&mut bytes);
        self.write(file, bytes)
    }

    pub fn set(self, file: &str, key: &str, value: impl Into<Value>) -> Self {
        let mut json: Value = serde_json::from_slice(&fs::read(self.path(file)).unwrap()).unwrap();
        json[key] = value.into();
        self.write(file, json.to_string())
    }

    pub fn without(self, file: &str) -> Self {
        fs::remove_file(self.path(file)).unwrap();
        self
    }

    pub fn source(&self) -> Source {
        source(self.0.path().to_str().unwrap())
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T, Error>, kind: Kind, words: &str) {
    let error = outcome.expect_err(words);
    assert!(error.kind == kind && error.message.contains(words), "expected {kind:?} with {words:?}: {error:?}");
}

#[track_caller]
pub fn assert_close(name: &str, found: &[f32], expected: &Value) {
    let expected: Vec<f32> = read(expected);
    assert_eq!(found.len(), expected.len(), "{name}");
    let most = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
    println!("{name} differs by {most:e}");
    assert!(most < 1e-3, "{name} differs by {most}");
}

#[derive(Debug, Default, PartialEq, serde::Deserialize)]
pub struct Reply {
    pub text: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub is_cut: bool,
}

pub fn ask(text: &str) -> Chat {
    Chat { messages: vec![("user", text.to_owned())], max_tokens: Some(24), ..Chat::default() }
}

pub async fn reply(source: &Source, chat: Chat) -> Result<Reply, Error> {
    let mut generation = sprag_local::chat(source, chat).await?;
    let Piece::Begun { input_tokens } = generation.next().await? else { panic!("it did not begin") };
    let mut reply = Reply { input_tokens, ..Reply::default() };
    loop {
        match generation.next().await? {
            Piece::Begun { .. } => panic!("it began twice"),
            Piece::Text { text, output_tokens } => reply = Reply { text: reply.text + &text, output_tokens, ..reply },
            Piece::End { is_cut, output_tokens } => {
                assert_eq!(output_tokens, reply.output_tokens);
                assert!(generation.next().await.is_err());
                return Ok(Reply { is_cut, ..reply });
            }
        }
    }
}
