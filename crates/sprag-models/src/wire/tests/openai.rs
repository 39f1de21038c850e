//! Chat completions, in the many ways in which servers write them.

use serde_json::{Value as Json, json};
use sprag_core::Type;
use sprag_core::value::from_json;

use super::{Decoded, adapter, target};
use crate::message::{Message, Part, Reasoning, Role};
use crate::output::Output;
use crate::wire::{Class, Finish, Request, Sampling, Tokens, WireError, strict};

const DONE: &str = "data: [DONE]\n\n";

fn decode<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Decoded {
    super::decode("openai", reads)
}

fn whole(body: &str) -> Decoded {
    decode([body.as_bytes()])
}

fn data(json: Json) -> String {
    format!("data: {json}\n\n")
}

fn delta(delta: Json) -> String {
    data(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null}))
}

fn say(text: &str) -> String {
    delta(json!({"content": text}))
}

fn stop(reason: &str) -> String {
    data(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

/// A good reply in one of the ways that servers write them.
struct Sample {
    body: Vec<u8>,
    text: String,
    /// The length of the shortest prefix that holds the stop reason's whole chunk.
    end: usize,
}

fn sample(random: &mut fastrand::Rng) -> Sample {
    let atoms = ["a", " ", "ø→🦀", "\n\n", "\r", "\"", "data: [DONE]", "\\", "\u{2028}", "{"];
    let pieces: Vec<&str> = (0..random.usize(1..5)).map(|_| atoms[random.usize(..atoms.len())]).collect();
    let text = format!("x{}", pieces.concat());
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}});
    let mut head = ["", "\u{feff}", "\n \n"][random.usize(..3)].to_owned();
    let mut tail = "\n\n".to_owned();
    if random.u8(..4) == 0 {
        let choice =
            json!({"message": {"role": "assistant", "content": text, "tool_calls": []}, "finish_reason": "stop"});
        head += &format!("{:#}", json!({"choices": [choice], "usage": usage}));
    } else {
        let noise = [
            String::new(),
            ": keep-alive\n\n".into(),
            "event: ping\ndata: 1\n\n".into(),
            "id: 4\nretry: 100\ndata:\n\n".into(),
            "data:{\"choices\":\ndata: []}\n\n".into(),
            delta(json!({"role": "assistant", "content": null, "refusal": null})),
            delta(json!({"reasoning_content": "hm…"})),
        ];
        for piece in ["x"].iter().chain(&pieces) {
            head += &noise[random.usize(..noise.len())];
            head += &say(piece);
        }
        head += stop("stop").trim_end();
        tail += &(data(json!({"choices": [], "usage": usage})) + ["", DONE, "data: [DONE]"][random.usize(..3)]);
    }
    let newline = ["\n", "\r\n", "\r"][random.usize(..3)];
    let [head, tail] = [head, tail].map(|part| part.replace('\n', newline));
    Sample { end: head.len(), body: (head + &tail).into(), text }
}

fn samples() -> impl Iterator<Item = Sample> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..40).map(move |_| sample(&mut random))
}

#[test]
fn a_reply_is_the_same_at_every_byte_split() {
    for Sample { body, text, .. } in samples() {
        let expected = decode([body.as_slice()]);
        let reply = expected.outcome.as_ref().unwrap();
        assert_eq!((reply.message.text(), &reply.finish), (text.clone(), &Finish::Stop));
        assert_eq!(expected.pieces.concat(), text);
        assert_eq!(expected.tokens, Tokens { input: Some(7), output: Some(3), cached: Some(2), cache_written: None });
        assert_eq!(decode(body.chunks(1)), expected);
        for split in 0..body.len() {
            assert_eq!(decode([&body[..split], &body[split..]]), expected);
        }
    }
}

#[test]
fn a_prefix_without_the_end_is_an_error_and_none_gives_other_text() {
    for Sample { body, text, end } in samples() {
        for cut in 0..body.len() {
            match decode([&body[..cut]]).outcome {
                Ok(reply) => assert!(cut >= end && reply.message.text() == text, "{cut} of {body:?}"),
                Err(error) => assert_eq!(error.class, Class::Transient),
            }
        }
    }
}

#[test]
fn a_damaged_reply_is_judged_alike_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(4);
    for Sample { body, .. } in samples() {
        for _ in 0..20 {
            let mut body = body.clone();
            let at = random.usize(..body.len());
            body[at] = random.u8(..);
            assert_eq!(decode(body.chunks(random.usize(1..9))), decode([body.as_slice()]));
        }
    }
}

#[test]
fn what_is_not_understood_is_never_an_answer() {
    let well = stop("stop") + DONE;
    for (rest, why) in [
        (DONE.to_owned(), "without a stop reason"),
        (stop("") + DONE, "without a stop reason"),
        (stop("stop") + &say("more"), "without a stop reason"),
        (stop("abort") + &well, "`abort`"),
        (data(json!({"error": {"message": "no capacity"}})) + &well, "no capacity"),
        (stop("stop") + &data(json!({"error": "too late"})), "too late"),
        (data(json!({"object": "error", "message": "engine died"})) + &well, "engine died"),
        (data(json!({"choices": [{"error": {"message": "upstream"}, "finish_reason": "stop"}]})), "upstream"),
        (format!("event: error\ndata: overloaded\n\n{well}"), "overloaded"),
        (format!("error: out of memory\n\n{well}"), "out of memory"),
        (format!("{{\"error\": \"bare\"}}\n{well}"), "bare"),
        (format!("data: {{oops}}\n\n{well}"), "{oops}"),
        (data(json!({"token": "lost"})) + &well, "lost"),
        (delta(json!({"content": ["lost"]})) + &well, "lost"),
        (data(json!({"choices": [{"index": 1, "delta": {"content": "b"}}]})) + &well, "several choices"),
    ] {
        let error = whole(&(say("a") + &rest)).outcome.unwrap_err();
        assert!(error.class.is_transient() && error.message.contains(why), "{rest}: {error:?}");
    }
    for (body, why) in [
        ("<html>Log in</html>".to_owned(), "Log in"),
        (json!({"error": {"message": "busy"}}).to_string(), "busy"),
        (json!({"choices": []}).to_string(), "without a stop reason"),
        (json!({"choices": [{"text": "a", "finish_reason": "stop"}]}).to_string(), "does not know"),
        (json!({"choices": [{"finish_reason": "stop"}]}).to_string(), "no message"),
        (delta(json!({"reasoning": "hm"})) + &well, "no answer"),
    ] {
        assert!(whole(&body).outcome.unwrap_err().message.contains(why), "{body}");
    }
}

#[test]
fn text_that_is_not_utf8_is_an_error() {
    let body =
        (say("a?b") + &stop("stop")).bytes().map(|byte| if byte == b'?' { 0xFF } else { byte }).collect::<Vec<_>>();
    assert!(decode([body.as_slice()]).outcome.is_err());
}

#[test]
fn a_plain_stop_hides_no_other_ending() {
    let finish = |body: String| whole(&(body + &stop("stop"))).outcome.unwrap().finish;
    assert_eq!(finish(say("a") + &stop("length")), Finish::Length);
    assert_eq!(
        finish(delta(json!({"refusal": "I can"})) + &delta(json!({"refusal": "not"}))),
        Finish::Refused("I cannot".into())
    );
    assert_eq!(finish(delta(json!({"tool_calls": [{"function": {"name": "f"}}]}))), Finish::ToolCalls);
    assert_eq!(finish(delta(json!({"function_call": {"name": "f"}}))), Finish::ToolCalls);
}

#[test]
fn reasoning_is_progress_and_is_kept_apart_from_the_answer() {
    let idle = format!(": ping\n\n{}{}", say(""), data(json!({"choices": [], "usage": {"prompt_tokens": 1}})));
    assert_eq!(whole(&idle).generated, 0);
    assert!(whole(&delta(json!({"reasoning_details": [{"data": "opaque"}]}))).generated > 0);
    let decoded = whole(&(delta(json!({"reasoning": "hm", "reasoning_content": "hm"})) + &say("a") + &stop("stop")));
    assert_eq!((decoded.generated, decoded.pieces), (3, vec!["a".to_owned()]));
    let parts = [
        Part::Reasoning(Reasoning {
            origin: target("http://localhost").origin("openai"),
            text: "hm".into(),
            opaque: json!({"field": "reasoning_content"}),
        }),
        Part::Text("a".into()),
    ];
    assert_eq!(*decoded.outcome.unwrap().message.parts, parts);
}

#[test]
fn counts_that_are_missing_or_all_zero_are_unknown() {
    let tokens = |usage: Json| whole(&data(json!({"choices": [], "usage": usage}))).tokens;
    assert_eq!(tokens(json!({"prompt_tokens": 0, "completion_tokens": 0})), Tokens::default());
    assert_eq!(
        tokens(json!({"prompt_tokens": 4, "completion_tokens": -1})),
        Tokens { input: Some(4), ..Tokens::default() }
    );
}

#[test]
fn an_endless_reply_or_line_is_refused() {
    let megabyte = "a".repeat(1 << 20);
    for (first, repeated) in [("", say(&megabyte)), ("data: ", megabyte)] {
        let error = decode([first.as_bytes()].into_iter().chain(std::iter::repeat(repeated.as_bytes()))).outcome;
        assert_eq!(error, Err(WireError::too_large()));
    }
}

#[test]
fn calls_are_told_apart_whatever_the_server_does_with_ids_and_indexes() {
    let call = |index: Option<u8>, id: Option<&str>, name: Option<&str>, arguments: Json| {
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let (f, one, two) = (Some("f"), || json!(r#"{"n":1}"#), || json!(r#"{"n":2}"#));
    let [first, second] =
        [(Some(0), Some("a")), (Some(1), Some("b"))].map(|(at, id)| call(at, id, f, json!(r#"{"n":"#)));
    for fragments in [
        vec![call(Some(0), Some("a"), f, one()), call(Some(0), Some("b"), f, two())],
        vec![call(Some(0), Some("a"), f, one()), call(Some(1), Some("a"), f, two())],
        vec![call(Some(0), Some("a"), f, one()), call(Some(0), Some("a"), f, two())],
        vec![call(None, None, f, one()), call(None, None, f, two())],
        vec![call(Some(0), None, f, json!({"n": 1})), call(Some(0), None, f, json!({"n": 2}))],
        vec![
            first.clone(),
            second.clone(),
            call(Some(0), None, None, json!("1}")),
            call(Some(1), None, None, json!("2}")),
        ],
        vec![first, second, call(None, Some("a"), f, json!("1}")), call(None, Some("b"), f, json!("2}"))],
    ] {
        let reply = whole(&(fragments.concat() + &stop("stop"))).outcome.unwrap();
        let calls: Vec<_> = reply.message.calls().map(|call| format!("{}{}", call.name, call.arguments)).collect();
        assert_eq!(calls, [r#"f{"n":1}"#, r#"f{"n":2}"#], "{fragments:?}");
    }
    let cut = whole(&(call(Some(0), Some("a"), f, one()) + &stop("length"))).outcome.unwrap();
    assert_eq!((cut.message.calls().count(), cut.finish), (0, Finish::Length));
}

#[test]
fn signed_reasoning_goes_back_in_the_field_that_it_came_in() {
    let detail = |text: &str, signature: Json| json!({"type": "reasoning.text", "text": text, "signature": signature});
    let thought =
        |text: &str, signature| delta(json!({"reasoning": text, "reasoning_details": [detail(text, signature)]}));
    for (reasoning, field, value) in [
        (delta(json!({"reasoning_content": "ab"})), "reasoning_content", json!("ab")),
        (thought("a", Json::Null) + &thought("b", json!("s")), "reasoning_details", json!([detail("ab", json!("s"))])),
    ] {
        let reply = whole(&(reasoning + &say("x") + &stop("stop"))).outcome.unwrap();
        let request = Request { messages: vec![reply.message], ..Request::default() };
        let sent = adapter("openai").encode(&target("http://localhost"), &request).unwrap().body;
        let expected = json!([{"role": "assistant", "content": "x", field: value}]);
        assert_eq!(serde_json::from_str::<Json>(&sent).unwrap()["messages"], expected);
    }
}

#[test]
fn the_token_limit_goes_under_the_name_that_the_host_reads() {
    for (base_url, url, field) in [
        ("https://api.openai.com/v1", "https://api.openai.com/v1/chat/completions", "max_completion_tokens"),
        ("https://eu.api.openai.com/v1/", "https://eu.api.openai.com/v1/chat/completions", "max_completion_tokens"),
        ("http://localhost:8000?v=1", "http://localhost:8000/chat/completions?v=1", "max_tokens"),
    ] {
        let sampling = Sampling { max_tokens: Some(9), ..Sampling::default() };
        let request = Request { messages: vec![Message::new(Role::User, "Hi")], sampling, ..Request::default() };
        let encoded = adapter("openai").encode(&target(base_url), &request).unwrap();
        let expected = json!({"model": "anthropic.m:0", "messages": [{"role": "user", "content": "Hi"}], "stream": false, field: 9});
        assert_eq!((encoded.url.as_str(), serde_json::from_str(&encoded.body).unwrap()), (url, expected));
    }
}

#[test]
fn only_a_closed_schema_within_the_limits_is_strict() {
    let qualifies = |fields: Json| {
        let ty = Type::declared_fields(&from_json(&fields.to_string()).unwrap()).unwrap();
        strict::qualifies(Output::new(ty).schema(), &strict::OPENAI)
    };
    assert!(qualifies(json!({"a": {"enum": ["x"]}, "b": [{"c": "number"}], "d": {"type": ["string", "null"]}})));
    assert!(qualifies(json!({"a": {"anyOf": [{"const": "x"}, {"type": "integer"}], "description": "d"}})));
    let many: Vec<String> = (0..1001).map(|n| n.to_string()).collect();
    let deep = (0..11).fold(json!("string"), |inner, _| json!({"a": inner}));
    let open = [json!("string?"), json!("any"), json!("object"), json!("list"), json!([{"b": "string?"}])];
    let beyond = [json!({"type": "integer", "default": 1}), json!({"enum": [1, "x"]}), json!({"enum": many}), deep];
    for field in open.into_iter().chain(beyond) {
        assert!(!qualifies(json!({"a": field})), "{field}");
    }
}

#[test]
fn a_message_that_repeats_the_deltas_adds_only_what_is_new() {
    let repeated = |delta: Json, text: &str| data(json!({"choices": [{"delta": delta, "message": {"content": text}}]}));
    for body in [
        say("a") + &repeated(Json::Null, "ab"),
        say("ab") + &repeated(json!({}), "ab"),
        repeated(json!({}), "ab"),
        repeated(json!({"content": "a"}), "a") + &repeated(json!({"content": "b"}), "ab"),
    ] {
        let decoded = whole(&(body + &stop("stop")));
        assert_eq!([decoded.pieces.concat(), decoded.outcome.unwrap().message.text()], ["ab"; 2]);
    }
    for lost in [
        repeated(Json::Null, "other"),
        data(json!({"choices": [{"text": "b"}]})),
        delta(json!({"images": [{}]})),
        "event: ping\ndata: {\"error\": \"down\"}\n\n".to_owned(),
    ] {
        assert!(whole(&(say("a") + &lost + &stop("stop"))).outcome.is_err(), "{lost}");
    }
}
