//! Replies of chat models.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use sprag_local::Kind::{TooLong, Unusable};
use sprag_local::{Chat, Generation, Piece, Source, chat, holds_schema};

use crate::support::{Altered, CHAT, REFERENCE, Reply, ask, assert_fails, read, reply, source};

const TINY: [&str; 3] = ["tiny/llama", "tiny/qwen2", "tiny/qwen3"];

fn greedy(index: usize) -> Chat {
    let message = |pair: &'static Value| (pair[0].as_str().unwrap(), read(&pair[1]));
    let messages = REFERENCE["chats"][index].as_array().unwrap().iter().map(message).collect();
    Chat { messages, temperature: Some(0.0), ..ask("") }
}

fn expected(name: &str, index: usize) -> Reply {
    read(&REFERENCE["replies"][name][index])
}

/// The second and third chats find a part of their prompt in the cache, and the last finds all of it.
#[tokio::test]
async fn greedy_replies_match_transformers() {
    for name in TINY.into_iter().chain([CHAT]) {
        for index in [2, 1, 0, 0] {
            assert_eq!(reply(&source(name), greedy(index)).await.unwrap(), expected(name, index), "{name} {index}");
        }
    }
}

#[tokio::test]
async fn calls_at_once_do_not_disturb_each_other() {
    let name = "tiny/qwen3";
    let calls: Vec<_> =
        (0..9).map(|at| tokio::spawn(async move { reply(&source(name), greedy(at % 3)).await })).collect();
    for (at, call) in calls.into_iter().enumerate() {
        assert_eq!(call.await.unwrap().unwrap(), expected(name, at % 3));
    }
}

#[tokio::test]
async fn a_special_token_in_a_message_is_text() {
    for (name, special) in [(CHAT, "<|im_end|>"), ("tiny/qwen3", "<|im_start|>"), ("tiny/llama", "</s>")] {
        let count = async |text: &str| {
            reply(&source(name), Chat { max_tokens: Some(1), ..ask(text) }).await.unwrap().input_tokens
        };
        // With its brackets the other way round, it is no token, and has as many parts.
        let lookalike: String = special.chars().map(|c| if c == '>' { '<' } else { c }).collect();
        let (without, with) = (count("a").await, count(&format!("a{special}")).await);
        assert!(with > without + 2 && with.abs_diff(count(&format!("a{lookalike}")).await) <= 1, "{name}");
    }
}

#[tokio::test]
async fn a_stop_string_ends_the_reply_and_is_left_out() {
    let whole = expected(CHAT, 0).text;
    let stopped = reply(&source(CHAT), Chat { stop: vec!["ance is".to_owned()], ..greedy(0) }).await.unwrap();
    assert_eq!((stopped.text.as_str(), stopped.is_cut), (whole.split_once("ance is").unwrap().0, false));
}

#[tokio::test]
async fn a_seed_repeats_a_sampled_reply() {
    // This model samples by default.
    let text = async |seed| reply(&source("tiny/qwen2"), Chat { seed, ..ask("Hello") }).await.unwrap().text;
    assert_eq!(text(Some(1)).await, text(Some(1)).await);
    assert_ne!(text(Some(1)).await, text(Some(2)).await);
}

fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

#[tokio::test]
async fn a_real_model_chooses_within_its_schema() {
    let schema = object(json!({"capital": {"enum": ["Berlin", "Paris", "Rome"]}}));
    let answer = reply(&source(CHAT), Chat { schema: Some(schema), ..greedy(0) }).await.unwrap();
    assert_eq!((answer.text.as_str(), answer.is_cut), (r#"{"capital": "Paris"}"#, false));
}

#[tokio::test]
async fn even_random_weights_keep_to_a_schema() {
    let number = json!({"type": "integer", "minimum": 3, "maximum": 40});
    let list = json!({"type": "array", "items": number, "minItems": 1, "maxItems": 3});
    let schema =
        object(json!({"a": {"enum": ["x", "</s><|im_end|>"]}, "b": list, "c": {"type": "string", "maxLength": 5}}));
    for (name, seed) in TINY.into_iter().flat_map(|name| (0..8).map(move |seed| (name, Some(seed)))) {
        let chat =
            |schema| Chat { schema: Some(schema), seed, temperature: Some(1.5), max_tokens: Some(200), ..ask("") };
        let answer = reply(&source(name), chat(schema.clone())).await.unwrap();
        let value: Value = serde_json::from_str(&answer.text).unwrap();
        assert!(!answer.is_cut && (value["a"] == "x" || value["a"] == "</s><|im_end|>"), "{answer:?}");
        assert!(read::<Vec<u8>>(&value["b"]).iter().all(|number| (3..=40).contains(number)), "{answer:?}");
        assert!(value["c"].as_str().unwrap().chars().count() <= 5, "{answer:?}");
        // Only the model can say where a number ends.
        let answer = reply(&source(name), chat(number.clone())).await.unwrap();
        assert!(!answer.is_cut && (3..=40).contains(&answer.text.parse::<u8>().unwrap()), "{answer:?}");
    }
    let cut = reply(&source("tiny/qwen3"), Chat { schema: Some(schema), max_tokens: Some(3), ..ask("") }).await;
    assert!(cut.unwrap().is_cut);
}

#[tokio::test]
async fn a_schema_that_cannot_be_held_is_refused() {
    let tree = json!({"type": "array", "items": {"$ref": "#"}});
    for schema in [json!(true), json!({}), tree, object(json!({"day": {"type": "string", "format": "date"}}))] {
        assert!(holds_schema(&schema), "{schema}");
    }
    let unique = json!({"type": "array", "uniqueItems": true});
    let lenient = json!({"type": "array", "uniqueItems": true, "x-guidance": {"lenient": true}});
    for schema in [json!(false), json!({"not": {"type": "string"}}), json!({"$ref": "other.json"}), unique, lenient] {
        assert!(!holds_schema(&schema), "{schema}");
        assert_fails(reply(&source("tiny/qwen3"), Chat { schema: Some(schema), ..ask("") }).await, Unusable, "schema");
    }
}

#[tokio::test]
async fn the_context_bounds_the_prompt_and_the_reply() {
    let prompt = expected("tiny/qwen3", 0).input_tokens;
    let with_context = |tokens: u64| Altered::of("tiny/qwen3").set("config.json", "max_position_embeddings", tokens);
    let cut = reply(&with_context(prompt + 2).source(), Chat { max_tokens: None, ..greedy(0) }).await.unwrap();
    assert_eq!((cut.output_tokens, cut.is_cut), (2, true));
    assert_fails(reply(&with_context(prompt).source(), greedy(0)).await, TooLong, &format!("has {prompt} tokens"));
    assert_fails(reply(&source("tiny/qwen3"), ask(&"a".repeat(2 << 20))).await, TooLong, "2097152 bytes");
}

#[tokio::test]
async fn an_impossible_request_is_refused() {
    let cases = [
        (Chat::default(), "needs a message"),
        (Chat { messages: vec![("tool", String::new())], ..ask("") }, "role"),
        (Chat { messages: vec![("assistant", String::new())], ..ask("") }, "The user speaks last"),
        (Chat { max_tokens: Some(0), ..ask("") }, "max_tokens"),
        (Chat { temperature: Some(f64::NAN), ..ask("") }, "temperature"),
        (Chat { top_p: Some(1.5), ..ask("") }, "top_p"),
        (Chat { stop: vec![String::new()], ..ask("") }, "stop"),
    ];
    for (chat, words) in cases {
        assert_fails(reply(&source("tiny/qwen3"), chat).await, Unusable, words);
    }
}

#[tokio::test]
async fn a_chat_model_that_would_be_run_wrongly_is_refused() {
    let qwen = || Altered::of("tiny/qwen3");
    let template = |text: &str| qwen().write("chat_template.jinja", text);
    let shard = "model-00001-of-00003.safetensors";
    let cases = [
        (qwen().set("config.json", "model_type", "gemma3"), "`gemma3`"),
        (qwen().set("config.json", "use_sliding_window", true), "sliding window"),
        (qwen().set("config.json", "rope_scaling", json!({"type": "yarn"})), "`yarn`"),
        (qwen().set("config.json", "quantization_config", json!({})), "quantised"),
        (qwen().set("config.json", "num_key_value_heads", 0), "heads"),
        (qwen().set("generation_config.json", "num_beams", 4), "`num_beams`"),
        (qwen().set("generation_config.json", "eos_token_id", 9999), "ends a reply"),
        (qwen().without("chat_template.jinja"), "no chat template"),
        (template("{% for"), "its template"),
        (template("{{ messages[-1].content }}"), "leave out a system message"),
        (Altered::of("tiny/qwen2").without(shard), shard),
    ];
    for (model, words) in cases {
        assert_fails(reply(&model.source(), greedy(1)).await, Unusable, words);
    }
}

/// Would keep the model busy for hours: with its prompt if that is long, and otherwise with its reply.
async fn endless(source: &Source, prompt_bytes: usize) -> Generation {
    let schema = json!({"type": "array", "items": {"type": "boolean"}, "minItems": 1_000_000});
    chat(source, Chat { schema: Some(schema), max_tokens: None, ..ask(&"x".repeat(prompt_bytes)) }).await.unwrap()
}

fn with_huge_context() -> Altered {
    Altered::of("tiny/qwen3").set("config.json", "max_position_embeddings", 10_000_000)
}

#[tokio::test]
async fn a_dropped_reply_frees_the_model_and_leaves_its_cache_sound() {
    let model = with_huge_context();
    for (prompt_bytes, pieces) in [(300_000, 1), (1, 5)] {
        let (mut running, queued) = (endless(&model.source(), prompt_bytes).await, endless(&model.source(), 1).await);
        for _ in 0..pieces {
            assert!(!matches!(running.next().await.unwrap(), Piece::End { .. }));
        }
        drop((queued, running));
        let next = tokio::time::timeout(Duration::from_secs(600), reply(&model.source(), greedy(0))).await;
        assert_eq!(next.expect("the model is still busy").unwrap(), expected("tiny/qwen3", 0));
    }
}

#[tokio::test]
#[ignore = "another test runs it"]
async fn leave_a_reply_running() {
    let mut running = endless(&with_huge_context().source(), 300_000).await;
    running.next().await.unwrap();
    std::mem::forget(running);
}

#[test]
fn a_process_ends_while_its_model_is_busy() {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["chat::leave_a_reply_running", "--exact", "--ignored"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed") && output.status.success());
}
