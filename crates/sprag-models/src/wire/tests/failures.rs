//! The kind of trouble that each provider's error bodies stand for.

use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::wire::{Class, failure};

fn google(status: &str, message: &str, detail: Json) -> Json {
    json!({"error": {"status": status, "message": message, "details": [detail]}})
}

#[test]
fn each_error_has_its_class_and_keeps_the_words_of_the_server() {
    let coded = |code: &str| json!({"error": {"message": "words", "code": code}});
    let typed = |kind: &str, more: &str| json!({"error": {"type": kind, "message": format!("words {more}")}});
    let quota = |id: &str| google("RESOURCE_EXHAUSTED", "words", json!({"violations": [{"quotaId": id}]}));
    let aws = |more: &str| json!({"message": format!("words {more}")});
    for (status, kind, body, class) in [
        (408, None, coded("x"), Class::Transient),
        (502, None, json!("words"), Class::Transient),
        (429, None, coded("rate_limit_exceeded"), Class::Overloaded),
        (529, None, typed("overloaded_error", ""), Class::Overloaded),
        (429, None, quota("RequestsPerMinute"), Class::Overloaded),
        (429, None, quota("RequestsPerDay"), Class::Quota),
        (429, None, coded("insufficient_quota"), Class::Quota),
        (429, None, typed("", "You exceeded your current quota"), Class::Quota),
        (
            429,
            None,
            google("RESOURCE_EXHAUSTED", "words You exceeded your current quota", json!({})),
            Class::Overloaded,
        ),
        (402, None, coded("x"), Class::Quota),
        (400, None, typed("invalid_request_error", "Your credit balance is too low"), Class::Quota),
        (400, None, coded("context_length_exceeded"), Class::ContextOverflow),
        (400, None, typed("exceed_context_size_error", ""), Class::ContextOverflow),
        (400, None, typed("invalid_request_error", "prompt is too long"), Class::ContextOverflow),
        (400, Some("ValidationException:x"), aws("Input is too long"), Class::ContextOverflow),
        (400, None, coded("content_filter"), Class::Refused),
        (401, None, coded("x"), Class::Unauthorized),
        (400, None, google("INVALID_ARGUMENT", "words", json!({"reason": "API_KEY_INVALID"})), Class::Unauthorized),
        (403, Some("ExpiredTokenException"), aws(""), Class::Unauthorized),
        (307, None, coded("x"), Class::Permanent),
        (404, None, coded("x"), Class::Permanent),
    ] {
        let error = failure::read(Some(status), kind, body.to_string().as_bytes());
        assert!(error.class == class && error.message.contains("words"), "{body}: {error:?}");
    }
}

#[test]
fn a_wait_in_the_body_is_read() {
    let body = google("RESOURCE_EXHAUSTED", "words", json!({"retryDelay": "2.5s"})).to_string();
    assert_eq!(failure::read(Some(429), None, body.as_bytes()).retry_after, Some(Duration::from_millis(2500)));
}
