//! Reads the error bodies of chat-completions servers, and says which are worth another try.

use serde_json::Value as Json;

use crate::wire::{Class, WireError};

/// These come with status 429 like a rate limit, but waiting does not help.
const SPENT_QUOTA: [&str; 7] = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "usage_limit_exceeded",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
];
const FILTERED: [&str; 2] = ["content_filter", "content_policy_violation"];

/// `status` is `None` for an error inside a successful response.
pub fn read(status: Option<u16>, body: &[u8]) -> WireError {
    // A body that is no JSON, such as a proxy's page, is quoted as it is.
    let json: Json = serde_json::from_slice(body).unwrap_or(Json::Null);
    let error = [&json["error"], &json["choices"][0]["error"]].into_iter().find(|error| !error.is_null());
    let error = error.unwrap_or(&json);
    let raw = String::from_utf8_lossy(body);
    let said = [&error["message"], error, &error["detail"]].into_iter().find_map(Json::as_str).unwrap_or(&raw).trim();
    let is_one_of = |codes: &[&str]| codes.iter().any(|code| error["code"] == *code || error["type"] == *code);

    let mut message = match status {
        Some(status) => format!("the server answered {status}"),
        None => "the reply carried an error".to_owned(),
    };
    if !said.is_empty() {
        message = format!("{message}: {said}");
    }
    if is_one_of(&SPENT_QUOTA) || status == Some(402) || error["code"] == 402 {
        return WireError::new(Class::Permanent, message, "the quota is spent: add credit, or use another model");
    }
    if is_one_of(&FILTERED) {
        return WireError::new(Class::Refused, message, "the provider's filter stopped this: change the prompt");
    }
    let hint = match status {
        None | Some(408 | 429 | 500..) => return WireError::transient(message),
        Some(300..=399) => "redirects are not followed, since they could take the key elsewhere: correct `base_url`",
        Some(401) => return WireError::new(Class::Unauthorized, message, "check the model's key"),
        Some(403) => "check the model's key",
        Some(404 | 405) => "check the model's name, and `base_url`, which usually ends in /v1",
        _ if said.contains("response_format") || said.contains("json_schema") => {
            "for a server that cannot take this schema, set `structured_output: prompt` on the model"
        }
        _ if said.contains("max_completion_tokens") => "set the model's `max_tokens_field` to the name that it takes",
        _ => "change what the server objects to, in the step or in its model",
    };
    WireError::new(Class::Permanent, message, hint)
}
