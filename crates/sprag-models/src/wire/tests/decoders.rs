//! What holds for the decoder of every protocol.

use serde_json::{Value as Json, json};

use super::{APIS, decode, events, fixture, frame, stream};
use crate::wire::{Class, Finish};

const ANSWER: &str = "ø→🦀 \"a\"\n\ndata: [DONE]";

/// For each protocol, the text that only the event with a good stop reason holds.
fn stop_reason(api: &str) -> [&'static str; 2] {
    match api {
        "openai" | "azure" => ["\"stop\"", "\"tool_calls\"}"],
        "openai_responses" => ["\"response.completed\""; 2],
        "gemini" => ["\"STOP\""; 2],
        _ => ["\"end_turn\"", "reason\":\"tool_use\""],
    }
}

struct Sample {
    api: &'static str,
    body: Vec<u8>,
    /// The length of the shortest prefix that holds all of the event with the stop reason.
    end: usize,
}

/// Both replies of each protocol: buffered, and streamed with random line ends and keep-alives.
fn samples() -> Vec<Sample> {
    let mut random = fastrand::Rng::with_seed(5);
    let mut samples = Vec::new();
    // Azure has the reader of `openai`.
    for api in APIS.into_iter().filter(|api| *api != "azure") {
        for (reply, reason) in ["answer", "calls"].into_iter().zip(stop_reason(api)) {
            let body = fixture(api)[reply]["whole"].to_string().into_bytes();
            samples.push(Sample { api, end: body.len(), body });
            let (mut body, mut end) = (Vec::new(), None);
            for event in events(api, reply) {
                let mut framed = frame(api, &event);
                if api != "bedrock" {
                    let noise = ["", ": keep-alive\n\n", "event: ping\ndata: {}\n\n", "id: 1\n"][random.usize(..4)];
                    let text = noise.to_owned() + str::from_utf8(&framed).unwrap();
                    framed = text.replace('\n', ["\n", "\r\n"][random.usize(..2)]).into();
                }
                body.extend(framed);
                if event.to_string().to_lowercase().contains(&reason.to_lowercase()) {
                    end = Some(if api == "bedrock" { body.len() } else { body.trim_ascii_end().len() });
                }
            }
            samples.push(Sample { api, body, end: end.unwrap() });
        }
    }
    samples
}

#[test]
fn a_streamed_and_a_buffered_reply_are_the_same() {
    for api in APIS {
        for (name, text, finish) in [("answer", ANSWER, Finish::Stop), ("calls", "Looking.", Finish::ToolCalls)] {
            let streamed = decode(api, [stream(api, &events(api, name)).as_slice()]);
            let buffered = decode(api, [fixture(api)[name]["whole"].to_string().as_bytes()]);
            assert_eq!((&streamed.outcome, streamed.tokens), (&buffered.outcome, buffered.tokens), "{api}");
            assert_eq!([streamed.pieces.concat(), buffered.pieces.concat()], [text; 2], "{api}");
            let tokens = streamed.tokens;
            assert_eq!([tokens.input, tokens.output, tokens.cached], [7, 3, 2].map(Some), "{api}");
            let reply = streamed.outcome.unwrap();
            let calls: Vec<_> = reply.message.calls().map(|call| format!("{}{}", call.name, call.arguments)).collect();
            let both = [r#"weather{"city":"Oslo"}"#, r#"weather{"city":"Rome"}"#];
            assert_eq!(calls, if name == "calls" { both.as_slice() } else { &[] }, "{api}");
            assert_eq!((reply.message.text().as_str(), reply.finish), (text, finish), "{api}");
        }
    }
}

#[test]
fn a_reply_is_the_same_at_every_byte_split() {
    for Sample { api, body, .. } in samples() {
        let expected = decode(api, [body.as_slice()]);
        assert!(expected.outcome.is_ok(), "{api}: {expected:?}");
        assert_eq!(decode(api, body.chunks(1)), expected, "{api}");
        for split in 0..body.len() {
            assert_eq!(decode(api, [&body[..split], &body[split..]]), expected, "{api} at {split}");
        }
    }
}

#[test]
fn a_prefix_without_the_end_is_an_error_and_none_gives_another_reply() {
    for Sample { api, body, end } in samples() {
        let whole = decode(api, [body.as_slice()]).outcome.unwrap();
        for cut in 0..body.len() {
            match decode(api, [&body[..cut]]).outcome {
                Ok(reply) => assert!(cut >= end && reply == whole, "{api} at {cut} of {end}: {reply:?}"),
                Err(error) => assert_eq!(error.class, Class::Transient, "{api} at {cut}"),
            }
        }
    }
}

#[test]
fn a_damaged_reply_is_judged_alike_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(6);
    for Sample { api, body, .. } in samples() {
        for _ in 0..100 {
            let (mut damaged, at) = (body.clone(), random.usize(..body.len()));
            damaged[at] ^= random.u8(1..);
            let judged = decode(api, [damaged.as_slice()]);
            assert_eq!(decode(api, damaged.chunks(random.usize(1..9))), judged, "{api} at {at}");
            assert!(body[0] != 0 || judged.outcome.is_err(), "a checksum passed damage at {at}");
        }
    }
}

#[test]
fn a_value_of_any_type_in_any_place_is_judged_without_a_panic() {
    fn places(json: &Json, at: String, all: &mut Vec<String>) {
        match json {
            Json::Array(list) => list.iter().enumerate().for_each(|(key, it)| places(it, format!("{at}/{key}"), all)),
            Json::Object(map) => map.iter().for_each(|(key, it)| places(it, format!("{at}/{key}"), all)),
            _ => {}
        }
        all.push(at);
    }
    for api in APIS {
        let (good, mut all) = (events(api, "calls"), Vec::new());
        for (index, event) in good.iter().enumerate() {
            event.as_object().unwrap().iter().for_each(|(key, it)| places(it, format!("/{index}/{key}"), &mut all));
        }
        for (place, other) in
            all.iter().flat_map(|it| [json!(null), json!(-1), json!("x"), json!([[]])].map(|o| (it, o)))
        {
            let mut changed = Json::from(good.clone());
            *changed.pointer_mut(place).unwrap() = other;
            let decoded = decode(api, [stream(api, changed.as_array().unwrap()).as_slice()]);
            if let Ok(reply) = decoded.outcome {
                assert_eq!(reply.message.text(), decoded.pieces.concat(), "{api} at {place}");
            }
        }
    }
}

#[test]
fn only_a_known_good_stop_reason_gives_an_answer() {
    let outcome = |api: &str, good: &str, reason: &str| {
        let changed = Json::from(events(api, "answer")).to_string().replace(good, reason);
        decode(api, [stream(api, &serde_json::from_str::<Vec<Json>>(&changed).unwrap()).as_slice()]).outcome
    };
    let incomplete = |reason| format!(r#""status":"incomplete","incomplete_details":{{"reason":"{reason}"}},"output""#);
    let responses = ["max_output_tokens", "content_filter", "something_new"].map(incomplete);
    for (api, good, [cut, refused, unknown]) in [
        ("openai", "stop", ["length", "content_filter", "something_new"]),
        ("openai_responses", r#""status":"completed","output""#, responses.each_ref().map(String::as_str)),
        ("anthropic", "end_turn", ["max_tokens", "refusal", "something_new"]),
        ("gemini", "STOP", ["MAX_TOKENS", "SAFETY", "something_new"]),
        ("bedrock", "end_turn", ["max_tokens", "guardrail_intervened", "something_new"]),
    ] {
        assert_eq!(outcome(api, good, cut).unwrap().finish, Finish::Length, "{api}");
        assert!(matches!(outcome(api, good, refused).unwrap().finish, Finish::Refused(_)), "{api}");
        assert!(outcome(api, good, unknown).unwrap_err().message.contains("`something_new`"), "{api}");
    }
    for api in ["anthropic", "bedrock"] {
        assert_eq!(
            outcome(api, "end_turn", "model_context_window_exceeded").unwrap_err().class,
            Class::ContextOverflow
        );
    }
}

#[test]
fn an_error_or_an_unknown_event_anywhere_before_the_end_is_no_answer() {
    for api in APIS {
        let error = match api {
            "bedrock" => json!({"throttlingException": {"message": "no room"}}),
            "openai_responses" => json!({"type": "error", "code": "rate_limit_exceeded", "message": "no room"}),
            "anthropic" => json!({"type": "error", "error": {"type": "overloaded_error", "message": "no room"}}),
            _ => json!({"error": {"code": 429, "message": "no room"}}),
        };
        let good = events(api, "answer");
        for at in 0..good.len() - 1 {
            for (bad, class, words) in [
                (&error, Class::Overloaded, "no room"),
                (&json!({"novel": {"text": "lost"}}), Class::Transient, "lost"),
            ] {
                let body = stream(api, &[&good[..at], std::slice::from_ref(bad), &good[at..]].concat());
                let error = decode(api, [body.as_slice()]).outcome.unwrap_err();
                assert!(error.class == class && error.message.contains(words), "{api} at {at}: {error:?}");
            }
        }
    }
}

#[test]
fn commentary_is_no_part_of_a_response_and_a_streamed_refusal_holds() {
    let message = |phase: &str, text: &str| json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]});
    let streamed = |item: &Json| {
        let delta = json!({"type": "response.output_text.delta", "delta": item["content"][0]["text"]});
        [json!({"type": "response.output_item.added", "item": item}), delta]
    };
    let decoded = |first: &[Json], items: &[Json]| {
        let end = json!({"type": "response.completed", "response": {"status": "completed", "output": items}});
        let events: Vec<_> = first.iter().cloned().chain(items.iter().flat_map(streamed)).chain([end]).collect();
        decode("openai_responses", [stream("openai_responses", &events).as_slice()])
    };
    let items = [message("commentary", "Let me see."), message("final_answer", "42")];
    let both = decoded(&[], &items);
    assert_eq!([both.pieces.concat(), both.outcome.unwrap().message.text()], ["42"; 2]);
    assert!(decoded(&[], &items[..1]).outcome.is_err());
    let refused = decoded(&[json!({"type": "response.refusal.delta", "delta": "No"})], &items[1..]);
    assert_eq!(refused.outcome.unwrap().finish, Finish::Refused("No".into()));
}
