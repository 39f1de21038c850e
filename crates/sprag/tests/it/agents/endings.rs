//! However and wherever a run ends, its thread is a history that every provider accepts.
//!
//! Seeded runs end at random. Then the thread is sent in each protocol, and held to rules that are written out here,
//! apart from the adapters. `SPRAG_ENDINGS` sets how many threads are tried.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{flow, pay};
use crate::mock_model::{KEY, MockModel, Reply};
use crate::project::Project;

const APIS: [&str; 5] = ["openai", "openai_responses", "anthropic", "gemini", "bedrock"];

/// What one side says in a row, in any protocol.
#[derive(Debug, Default)]
struct Turn {
    is_model: bool,
    calls: Vec<Value>,
    results: Vec<Value>,
    texts: usize,
}

fn turns(api: &str, body: &Value) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    let messages = ["messages", "input", "contents"].iter().find_map(|key| body[key].as_array()).unwrap();
    for message in messages {
        let is_model =
            message["role"] == "assistant" || message["role"] == "model" || message["type"] == "function_call";
        // In these, each result is a message of its own.
        if !api.starts_with("openai") || turns.last().is_none_or(|last| last.is_model != is_model) {
            turns.push(Turn { is_model, ..Turn::default() });
        }
        let turn = turns.last_mut().unwrap();
        let blocks = ["content", "parts", "tool_calls"].iter().filter_map(|key| message[key].as_array()).flatten();
        for block in blocks.chain([message]) {
            let at = |path: &str, kind: Option<&str>| {
                block.pointer(path).filter(|_| kind.is_none_or(|it| block["type"] == it)).cloned()
            };
            let call =
                [at("/id", Some("function")), at("/call_id", Some("function_call")), at("/id", Some("tool_use"))];
            turn.calls.extend(
                call.into_iter().chain([at("/toolUse/toolUseId", None), at("/functionCall/name", None)]).flatten(),
            );
            let result = ["/tool_call_id", "/tool_use_id", "/toolResult/toolUseId", "/functionResponse/name"]
                .map(|it| at(it, None));
            let results: Vec<Value> =
                result.into_iter().chain([at("/call_id", Some("function_call_output"))]).flatten().collect();
            assert!(results.is_empty() || turn.texts == 0, "a result comes after text: {body}");
            let text = block["text"].as_str().or(block["content"].as_str()).filter(|_| results.is_empty());
            assert!(api.starts_with("openai") || text.is_none_or(|text| !text.trim().is_empty()), "blank text: {body}");
            turn.texts += usize::from(text.is_some_and(|text| !text.is_empty()));
            turn.results.extend(results);
        }
    }
    turns
}

/// Returns how many calls the history has.
fn assert_accepted(api: &str, body: &Value) -> usize {
    let turns = turns(api, body);
    assert!(!turns[0].is_model && turns[0].results.is_empty() && !turns[turns.len() - 1].is_model, "{api}: {body}");
    for pair in turns.windows(2) {
        assert!(pair[0].is_model != pair[1].is_model && pair[0].calls == pair[1].results, "{api}: {pair:?} in {body}");
    }
    for turn in &turns {
        assert!(turn.texts + turn.calls.len() + turn.results.len() > 0, "{api}: an empty turn in {body}");
        let is_one_message = turn.is_model || api != "openai" || turn.texts + turn.results.len().min(1) == 1;
        assert!(is_one_message, "{api}: two turns of the user in a row in {body}");
    }
    let calls: Vec<String> = turns.iter().flat_map(|turn| &turn.calls).map(Value::to_string).collect();
    assert!(api == "gemini" || BTreeSet::from_iter(&calls).len() == calls.len(), "{api}: an id is repeated in {body}");
    calls.len()
}

fn random_reply(random: &mut Rng) -> Reply {
    let call = |random: &mut Rng| match random.u8(..12) {
        0..4 => pay(random.u64(1..4)),
        4 => ("no such tool!", json!([1])),
        5 => ("slow", json!({})),
        6 => ("helper", json!({})),
        7 => ("page", json!({})),
        _ => ("clock", json!({})),
    };
    match random.u8(..12) {
        0 => Reply::error(400, "bad", "no"),
        1 => Reply::stream().say("cut").end("length"),
        2 => Reply::text(""),
        3..5 => Reply::text("An answer."),
        _ => Reply::calls(&(0..random.u8(1..4)).map(|_| call(random)).collect::<Vec<_>>()),
    }
}

/// Starts a run, and ends it in one way or another. Returns its status.
fn end_a_run(project: &Project, id: &str, random: &mut Rng) -> String {
    let mode = ["sync", "async", "exit", "none"][random.usize(..4)];
    let running = project.spawn(&["run", "flow.yaml", "--id", id, "--durability", mode, "--limit", "writes=4"]);
    std::thread::sleep(Duration::from_millis(random.u64(10..250)));
    match random.u8(..4) {
        0 => running.kill(),
        _ if mode == "none" => running.kill(),
        1 => drop((project.sprag(&["cancel", id]), running.wait())),
        _ => drop((running.wait(), project.sprag(&["approve", id, "--resume"]))),
    }
    if random.bool() && mode != "none" {
        project.sprag(&["resume", id]);
    }
    project.sprag(&["cancel", id]);
    project.sprag(&["status", id, "--json"]).json()["status"].as_str().unwrap_or("never began").to_owned()
}

#[test]
fn every_ending_leaves_a_thread_that_every_provider_accepts() {
    let threads: u64 = std::env::var("SPRAG_ENDINGS").map_or(5, |count| count.parse().unwrap());
    let tools = "
  slow: {shell: sleep 0.1}
  page: {effect: read, run: [seq, '400']}
  helper: {agent: {model: main, prompt: Help, tools: [pay, slow], max_turns: 2}}";
    let agent =
        "tools: ['*'], policy: {allow: [pay, slow], ask: ['pay(3)']}, thread: t, max_turns: 4, context_tokens: 900";
    let (mut statuses, mut calls) = (BTreeSet::new(), 0);
    for seed in 0..threads {
        let (mut random, replies) = (Rng::with_seed(seed), Arc::new(Mutex::new(Rng::with_seed(!seed))));
        let model = MockModel::answering(move |request| match request.tools().is_empty() {
            true => Reply::text("A summary."),
            false => random_reply(&mut replies.lock().unwrap()),
        });
        let (project, judge) = (model.project(""), MockModel::playing([]));
        let workflow = flow(agent, tools).replace("  hang:", "  # hang:");
        project.write("flow.yaml", &workflow);
        for round in 0..4 {
            statuses.insert(end_a_run(&project, &format!("run{round}"), &mut random));
            for api in APIS {
                let entry =
                    format!("{{api: {api}, model: 'anthropic.m:0', base_url: '{}', api_key: {KEY}}}", judge.origin());
                project.write("judge.yaml", &format!("{}models: {{main: {entry}}}", workflow.replace("900", "900000")));
                assert_eq!(project.drive(&["run", "judge.yaml"])["error"]["code"], "model_failed", "seed {seed}");
                calls += assert_accepted(api, &judge.requests().last().unwrap().body);
            }
        }
        assert_eq!(judge.requests().len(), 4 * APIS.len());
    }
    println!("{statuses:?}, {calls} calls");
    assert!(statuses.contains("cancelled") && statuses.len() > 1 && calls > 0, "{statuses:?}");
}
