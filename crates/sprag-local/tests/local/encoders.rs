//! Embedding and reranking.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use sprag_local::Kind::{TooLong, Unavailable, Unusable};
use sprag_local::Purpose::{Document, Query};
use sprag_local::{Counted, Error, Source, embed, rerank};

use crate::child;
use crate::support::{Altered, CHAT, EMBEDDER, REFERENCE, RERANKER};
use crate::support::{ask, assert_close, assert_fails, files_in, read, reply, source};

const ONNX: &str = "Xenova/all-MiniLM-L6-v2";
const ONNX_RUNTIME: &str = "1.22.0";

fn texts() -> Vec<String> {
    read(&REFERENCE["texts"])
}

async fn embed_one(source: &Source) -> Result<Counted<Vec<f32>>, Error> {
    embed(source, vec!["cat".to_owned()], Document, false).await
}

#[tokio::test]
async fn embeddings_match_sentence_transformers() {
    for (name, expected) in REFERENCE["embeddings"].as_object().unwrap() {
        let documents = embed(&source(name), texts(), Document, true).await.unwrap().values;
        assert_eq!(documents.len(), texts().len());
        documents.iter().enumerate().for_each(|(at, vector)| assert_close(name, vector, &expected["documents"][at]));
        let query = embed(&source(name), vec![read(&REFERENCE["query"])], Query, false).await.unwrap();
        assert_close(name, &query.values[0], &expected["query"]);
    }
}

#[tokio::test]
async fn scores_match_sentence_transformers() {
    for (name, expected) in REFERENCE["scores"].as_object().unwrap() {
        for (query, key) in [("query", "short"), ("long_query", "long")] {
            let scores = rerank(&source(name), read(&REFERENCE[query]), texts(), true).await.unwrap();
            assert_close(name, &scores.values, &expected[key]);
        }
    }
}

#[tokio::test]
async fn a_text_is_cut_only_on_request() {
    let (embedder, reranker) = (source(EMBEDDER), source(RERANKER));
    let words = |count: usize| vec!["cat".to_owned(), "cat ".repeat(count)];
    assert_eq!(embed(&embedder, words(254), Document, false).await.unwrap().tokens, 3 + 256);
    assert_eq!(embed(&embedder, words(255), Document, true).await.unwrap().tokens, 3 + 256);
    let message = "the text at index 1 has 257 tokens, and the model reads at most 256";
    assert_fails(embed(&embedder, words(255), Document, false).await, TooLong, message);
    assert_fails(embed(&embedder, words(1 << 20), Document, true).await, TooLong, "index 1 has 4194304 bytes");
    assert_fails(rerank(&reranker, "cat".to_owned(), words(509), false).await, TooLong, "index 1 has 513 tokens");
    assert!(embed(&embedder, Vec::new(), Document, false).await.unwrap().values.is_empty());
}

#[tokio::test]
async fn a_model_serves_only_its_own_purpose() {
    assert_fails(embed_one(&source(RERANKER)).await, Unusable, "not an embedding model");
    assert_fails(embed_one(&source(CHAT)).await, Unusable, "not an embedding model");
    for name in [EMBEDDER, CHAT] {
        assert_fails(rerank(&source(name), String::new(), texts(), true).await, Unusable, "not a reranking model");
    }
    for name in [EMBEDDER, RERANKER] {
        assert_fails(reply(&source(name), ask("Hello")).await, Unusable, "not a chat model");
    }
    let classifier = Altered::of("tiny/distilbert-ranker").set("config.json", "id2label", json!({"0": "a", "1": "b"}));
    assert_fails(rerank(&classifier.source(), String::new(), texts(), true).await, Unusable, "2 labels");
}

#[tokio::test]
async fn what_is_damaged_or_not_implemented_is_refused() {
    let bert = || Altered::of("tiny/bert");
    let module = |name: &str, path: &str| json!({"type": format!("sentence_transformers.models.{name}"), "path": path});
    let dense = json!([module("Transformer", ""), module("Pooling", "1_Pooling"), module("Dense", "2_Dense")]);
    let outside = json!([module("Transformer", ""), module("Pooling", "../other")]);
    let not_numbers = |bytes: &mut Vec<u8>| bytes.iter_mut().rev().take(2000).for_each(|byte| *byte = 0xFF);
    let cases = [
        (bert().write("modules.json", dense.to_string()), "[Transformer, Pooling, Dense]"),
        (bert().write("modules.json", outside.to_string()), "not a plain path"),
        (bert().without("modules.json"), "no modules.json"),
        (bert().set("1_Pooling/config.json", "pooling_mode_mean_tokens", true), "[cls_token, mean_tokens]"),
        (bert().set("sentence_bert_config.json", "query_length", 8), "`query_length`"),
        (bert().set("sentence_bert_config.json", "max_seq_length", 1), "no room"),
        (bert().set("config.json", "model_type", "mpnet"), "`mpnet` is not supported"),
        (bert().set("config.json", "position_embedding_type", "relative_key"), "not absolute"),
        (bert().set("config.json", "num_attention_heads", 0), "heads"),
        (bert().set("config.json", "num_hidden_layers", u32::MAX), "lack"),
        (bert().set("config.json", "hidden_size", 16), "shape"),
        (bert().write("tokenizer.json", "{"), "tokenizer.json is damaged"),
        (bert().without("model.safetensors"), "neither safetensors nor ONNX"),
        (bert().write("model.safetensors", "version https://git-lfs"), "not in the safetensors format"),
        (bert().edit("model.safetensors", |bytes| bytes.truncate(bytes.len() - 1)), "it ends before"),
        (bert().edit("model.safetensors", not_numbers), "not finite"),
    ];
    for (model, words) in cases {
        assert_fails(embed_one(&model.source()).await, Unusable, words);
    }
    assert_fails(embed_one(&source("tiny/none")).await, Unusable, "cannot read");
    assert_fails(
        embed_one(&Source { revision: Some("main".into()), ..source("tiny/bert") }).await,
        Unusable,
        "revision",
    );
}

#[tokio::test]
async fn a_failure_is_not_remembered_and_an_unused_model_is_unloaded() {
    let model = Altered::of("tiny/bert");
    fs::rename(model.path("config.json"), model.path("away")).unwrap();
    assert_fails(embed_one(&model.source()).await, Unusable, "no config.json");
    fs::rename(model.path("away"), model.path("config.json")).unwrap();
    embed_one(&model.source()).await.unwrap();
    let model = model.without("config.json");
    for other in ["tiny/bert", "tiny/roberta"] {
        embed_one(&Altered::of(other).source()).await.unwrap();
    }
    assert_fails(embed_one(&model.source()).await, Unusable, "no config.json");
}

/// The library in Microsoft's wheel.
fn onnx_runtime() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("onnxruntime-{ONNX_RUNTIME}"));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut pip = Command::new("python3");
        // Only the library is used, so the wheel need not be for the Python that is installed.
        pip.args(["-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--target"]);
        let output = pip.arg(draft.path()).arg(format!("onnxruntime=={ONNX_RUNTIME}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(draft.keep(), &folder).unwrap();
    }
    folder.join(files_in(&folder).iter().find(|name| name.contains("/libonnxruntime.")).unwrap())
}

#[test]
fn an_onnx_export_embeds_as_its_origin_does() {
    let library = onnx_runtime();
    let vectors = child::run(child::command(ONNX).env("ORT_DYLIB_PATH", &library)).outcome.unwrap();
    assert_eq!(vectors.len(), texts().len());
    for (at, vector) in vectors.iter().enumerate() {
        assert_close(ONNX, vector, &REFERENCE["embeddings"][EMBEDDER]["documents"][at]);
    }
    let damaged = Altered::of("tiny/bert").without("model.safetensors").write("model.onnx", "other");
    let outcome = child::run(child::command(&damaged.source().name).env("ORT_DYLIB_PATH", &library)).outcome;
    assert_fails(outcome, Unusable, "model.onnx is damaged");
}

#[test]
fn without_onnx_runtime_an_onnx_model_is_unavailable() {
    let model = Altered::of("tiny/bert").without("model.safetensors").write("model.onnx", "");
    for library in ["none.so", "config.json"] {
        let outcome =
            child::run(child::command(&model.source().name).env("ORT_DYLIB_PATH", model.path(library))).outcome;
        assert_fails(outcome, Unavailable, "ONNX Runtime cannot be loaded");
    }
}
