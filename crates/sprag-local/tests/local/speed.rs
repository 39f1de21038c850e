//! Measures the figures in docs/local.md. Nothing here is a test of them.

use std::time::Instant;
use std::{env, fs};

use serde_json::json;
use sprag_local::{Chat, Piece, Purpose, chat, embed, rerank};

use crate::support::{EMBEDDER, RERANKER, ask, reply, source};

fn print_peak_memory() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

#[tokio::test]
#[ignore = "a measurement"]
async fn of_chat() {
    let model = source(&env::var("MODEL").unwrap_or("HuggingFaceTB/SmolLM2-360M-Instruct".to_owned()));
    let story =
        format!("{}Write a long story about this.", "The parcel came late, and the lamp was broken. ".repeat(20));
    let start = Instant::now();
    let mut generation = chat(&model, Chat { max_tokens: Some(65), ..ask(&story) }).await.unwrap();
    println!("load: {:.2?}", start.elapsed());
    let Piece::Begun { input_tokens } = generation.next().await.unwrap() else { panic!() };
    let start = Instant::now();
    generation.next().await.unwrap();
    println!("prefill: {:.0} tokens/s of {input_tokens}", input_tokens as f64 / start.elapsed().as_secs_f64());
    let (start, mut tokens) = (Instant::now(), 0.0);
    while let Piece::Text { .. } = generation.next().await.unwrap() {
        tokens += 1.0;
    }
    println!("decode: {:.1} tokens/s of {tokens}", tokens / start.elapsed().as_secs_f64());

    let example = |name: &str| fs::read_to_string(format!("../../examples/triage/{name}")).unwrap();
    let kind = json!({"kind": {"enum": ["refund", "bug", "question"]}});
    let schema = json!({"type": "object", "properties": kind, "required": ["kind"], "additionalProperties": false});
    let start = Instant::now();
    for line in example("tickets.csv").lines().skip(1) {
        let ticket = line.split_once(',').unwrap().1.trim_matches('"');
        let messages = vec![("system", example("classify.md")), ("user", format!("Ticket: {ticket}"))];
        let answer = reply(&model, Chat { messages, schema: Some(schema.clone()), ..ask("") }).await.unwrap();
        println!("{:.2?} {} {ticket}", start.elapsed(), answer.text);
    }
    print_peak_memory();
}

#[tokio::test]
#[ignore = "a measurement"]
async fn of_encoders() {
    let texts = vec!["The parcel came late, and the lamp was broken. ".repeat(11); 64];
    let start = Instant::now();
    embed(&source(EMBEDDER), Vec::new(), Purpose::Document, false).await.unwrap();
    println!("load: {:.2?}", start.elapsed());
    let start = Instant::now();
    let tokens = embed(&source(EMBEDDER), texts.clone(), Purpose::Document, false).await.unwrap().tokens;
    println!("embed: {:.0} tokens/s of {tokens}", tokens as f64 / start.elapsed().as_secs_f64());
    print_peak_memory();
    rerank(&source(RERANKER), String::new(), Vec::new(), false).await.unwrap();
    let start = Instant::now();
    let tokens = rerank(&source(RERANKER), "Where is it?".to_owned(), texts, false).await.unwrap().tokens;
    println!("rerank: {:.0} tokens/s of {tokens}", tokens as f64 / start.elapsed().as_secs_f64());
}
