//! Anthropic's Message Batches. A batch has no metadata, so only the ids in its results say whose it is.

use serde_json::Value as Json;

use super::{Batches, Ended, Mark, Status, cancelled, expired};
use crate::wire::anthropic::{Anthropic, KEY};
use crate::wire::decoding::{required, text, unknown};
use crate::wire::protocol::Protocol;
use crate::wire::sigv4::escape;
use crate::wire::{Encoded, Target, WireError, failure};

const COUNTS: [&str; 5] = ["processing", "succeeded", "errored", "canceled", "expired"];

pub struct AnthropicBatches;

impl Batches for AnthropicBatches {
    fn line(&self, id: &str, body: &str) -> String {
        format!(r#"{{"custom_id":"{id}","params":{body}}}"#)
    }

    fn upload(&self, _: &Target, _: &str, _: &[String]) -> Option<Encoded> {
        None
    }

    fn create(&self, target: &Target, _: &str, lines: &[String], _: &Json) -> Result<Encoded, WireError> {
        let mut request = Encoded { body: format!(r#"{{"requests":[{}]}}"#, lines.join(",")), ..get(target, "") };
        request.headers.push(("content-type", "application/json".into()));
        Ok(request)
    }

    fn retrieve(&self, target: &Target, id: &str) -> Encoded {
        get(target, &format!("/{}", escape(id)))
    }

    fn list(&self, target: &Target, after: Option<&str>) -> Encoded {
        let mut request = get(target, "");
        request.url.query_pairs_mut().append_pair("limit", "100").extend_pairs(after.map(|id| ("after_id", id)));
        request
    }

    fn status(&self, target: &Target, batch: &Json) -> Result<Status, WireError> {
        let id = required(batch, "id")?;
        let ended = match required(batch, "processing_status")? {
            "in_progress" | "canceling" => None,
            // Its `results_url` is not followed, since that could take the key elsewhere.
            "ended" => Some(Ended { files: vec![get(target, &format!("/{}/results", escape(id)))], cut_short: None }),
            _ => return Err(unknown(&batch["processing_status"])),
        };
        let counts = COUNTS.iter().filter_map(|key| batch["request_counts"][key].as_u64());
        Ok(Status {
            id: id.to_owned(),
            created_at: required(batch, "created_at")?.parse().map_err(|_| unknown(batch))?,
            mark: Mark::Calls(counts.fold(0, u64::saturating_add)),
            ended,
        })
    }

    fn outcome<'a>(&self, line: &'a Json) -> Result<&'a Json, WireError> {
        let result = &line["result"];
        match text(result, "type")? {
            "succeeded" => Ok(&result["message"]),
            "errored" => {
                let error = &result["error"];
                Err(failure::read(status_of(&error["error"]["type"]), None, error.to_string().as_bytes()))
            }
            "expired" => Err(expired()),
            "canceled" => Err(cancelled()),
            _ => Err(unknown(line)),
        }
    }
}

/// The status that an error would have had outside a batch, for those that trying again does not mend.
fn status_of(kind: &Json) -> Option<u16> {
    match kind.as_str()? {
        "invalid_request_error" => Some(400),
        "permission_error" => Some(403),
        "not_found_error" => Some(404),
        "request_too_large" => Some(413),
        _ => None,
    }
}

fn get(target: &Target, path: &str) -> Encoded {
    let headers = Anthropic::HEADERS.iter().map(|&(name, value)| (name, value.into())).collect();
    Encoded { url: target.url(&format!("/v1/messages/batches{path}")), headers, credential: KEY, body: String::new() }
}
