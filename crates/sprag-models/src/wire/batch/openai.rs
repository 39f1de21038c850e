//! OpenAI's Batch API: the lines go up as a file, and the replies and the errors come back as two.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::{Batches, Ended, Mark, Status, cancelled, expired};
use crate::wire::decoding::{required, text, unknown};
use crate::wire::sigv4::escape;
use crate::wire::{Class, Credential, Encoded, Target, WireError, failure};

const JSON: &str = "application/json";
/// The key of the tag in a batch's metadata.
const TAG: &str = "sprag";
/// An account's queue empties only as its other batches end.
const FULL_QUEUE: Duration = Duration::from_secs(1800);

/// It holds the path of the protocol's requests.
pub struct OpenAiBatches(pub &'static str);

impl Batches for OpenAiBatches {
    fn line(&self, id: &str, body: &str) -> String {
        format!(r#"{{"custom_id":"{id}","method":"POST","url":"{}","body":{body}}}"#, self.0)
    }

    fn upload(&self, target: &Target, tag: &str, lines: &[String]) -> Option<Encoded> {
        let part = format!("--{tag}\r\ncontent-disposition: form-data; name=");
        let file = format!("\"file\"; filename=\"sprag-{tag}.jsonl\"\r\ncontent-type: application/jsonl");
        let body =
            format!("{part}\"purpose\"\r\n\r\nbatch\r\n{part}{file}\r\n\r\n{}\n\r\n--{tag}--\r\n", lines.join("\n"));
        Some(post(target.url("/files"), &format!("multipart/form-data; boundary={tag}"), body))
    }

    fn create(&self, target: &Target, tag: &str, _: &[String], uploaded: &Json) -> Result<Encoded, WireError> {
        let file = required(uploaded, "id")?;
        let body =
            json!({"input_file_id": file, "endpoint": self.0, "completion_window": "24h", "metadata": {TAG: tag}});
        Ok(post(target.url("/batches"), JSON, body.to_string()))
    }

    fn retrieve(&self, target: &Target, id: &str) -> Encoded {
        get(target.url(&format!("/batches/{}", escape(id))))
    }

    fn list(&self, target: &Target, after: Option<&str>) -> Encoded {
        let mut url = target.url("/batches");
        url.query_pairs_mut().append_pair("limit", "100").extend_pairs(after.map(|id| ("after", id)));
        get(url)
    }

    fn status(&self, target: &Target, batch: &Json) -> Result<Status, WireError> {
        let ended = match required(batch, "status")? {
            "validating" | "in_progress" | "finalizing" | "cancelling" => None,
            "completed" => Some(None),
            "expired" => Some(Some(expired())),
            "cancelled" => Some(Some(cancelled())),
            "failed" => Some(Some(rejected(&batch["errors"]["data"][0]))),
            _ => return Err(unknown(&batch["status"])),
        };
        let files = [text(batch, "output_file_id")?, text(batch, "error_file_id")?];
        let files = files.iter().filter(|id| !id.is_empty());
        let files = files.map(|id| get(target.url(&format!("/files/{}/content", escape(id))))).collect();
        let created_at = batch["created_at"].as_i64().and_then(|seconds| Timestamp::from_second(seconds).ok());
        Ok(Status {
            id: required(batch, "id")?.to_owned(),
            created_at: created_at.ok_or_else(|| unknown(batch))?,
            mark: Mark::Tag(batch["metadata"][TAG].as_str().map(str::to_owned)),
            ended: ended.map(|cut_short| Ended { files, cut_short }),
        })
    }

    fn outcome<'a>(&self, line: &'a Json) -> Result<&'a Json, WireError> {
        let (error, response) = (&line["error"], &line["response"]);
        match response["status_code"].as_u64().and_then(|status| u16::try_from(status).ok()) {
            _ if error["code"] == "batch_expired" => Err(expired()),
            _ if error["code"] == "batch_cancelled" => Err(cancelled()),
            _ if !error.is_null() => Err(failure::inside(line)),
            Some(200..=299) => Ok(&response["body"]),
            Some(status) => Err(failure::read(Some(status), None, response["body"].to_string().as_bytes())),
            None => Err(unknown(line)),
        }
    }
}

/// Why a whole batch was turned down.
fn rejected(error: &Json) -> WireError {
    let message =
        format!("the provider rejected the batch: {}", error["message"].as_str().unwrap_or("it gave no reason"));
    if error["code"] != "token_limit_exceeded" {
        return WireError::of(Class::Permanent, message);
    }
    let hint = "the account's queue is full: wait for its other batches, or put fewer calls in one";
    WireError { retry_after: Some(FULL_QUEUE), ..WireError::new(Class::Overloaded, message, hint) }
}

fn get(url: Url) -> Encoded {
    Encoded { url, headers: Vec::new(), credential: Credential::Bearer, body: String::new() }
}

fn post(url: Url, content_type: &str, body: String) -> Encoded {
    Encoded { headers: vec![("content-type", content_type.to_owned())], body, ..get(url) }
}
