//! A server with the batch APIs of OpenAI and Anthropic. A batch ends when the test says so.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::providers::fixture;
use crate::mock_model::{KEY, MockModel, Reply, Request};
use crate::project::Project;

pub const APIS: [&str; 2] = ["openai", "anthropic"];

/// What becomes of one call.
#[derive(Clone)]
pub enum Fate {
    Says(String),
    /// The body of its reply.
    Gets(Value),
    Invalid,
    Expires,
    Cancelled,
    LeftOut,
}

pub struct Batch {
    /// The request that made it.
    pub creation: Value,
    /// Each with its id and the body of its request.
    pub calls: Vec<(String, Value)>,
    /// Fields that take the place of those of its status.
    pub overrides: Value,
    created_at: jiff::Timestamp,
    results: Option<Vec<Value>>,
}

/// What the next request to make a batch meets.
pub enum Mishap {
    /// The batch is made, and this is the reply.
    After(Reply),
    Instead(Reply),
}

#[derive(Default)]
pub struct State {
    files: HashMap<String, Vec<Value>>,
    pub batches: Vec<Batch>,
    pub mishap: Option<Mishap>,
    /// The reply to every GET whose path holds this text.
    pub outage: Option<(&'static str, Reply)>,
}

pub struct BatchApi {
    api: &'static str,
    pub server: MockModel,
    state: Arc<Mutex<State>>,
}

impl BatchApi {
    pub fn new(api: &'static str) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let served = state.clone();
        Self { api, server: MockModel::answering(move |request| served.lock().unwrap().answer(api, request)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// An entry of `models` for this server.
    pub fn entry(&self, settings: &str) -> String {
        let url = if self.api == "anthropic" { self.server.origin() } else { self.server.url() };
        let retry = if settings.contains("retry") { "" } else { "retry: {attempts: 2, delay: 1ms}," };
        format!(
            "{{api: {}, model: 'anthropic.m:0', base_url: '{url}', api_key: '${{KEY}}', {retry} {settings}}}",
            self.api
        )
    }

    pub fn project(&self, settings: &str) -> Project {
        let mut project = Project::new();
        project.set_env("KEY", KEY);
        project.write("sprag.yaml", &format!("models:\n  main: {}\n", self.entry(settings)));
        project
    }

    /// How many calls each batch has.
    pub fn sizes(&self) -> Vec<usize> {
        self.state().batches.iter().map(|batch| batch.calls.len()).collect()
    }

    /// How many requests there were whose method and path end in `end`.
    pub fn count(&self, end: &str) -> usize {
        self.server.requests().iter().filter(|it| format!("{} {}", it.method, it.path).ends_with(end)).count()
    }

    /// Ends the open batches, with their results in reverse. `fate` gets the last message of each call.
    pub fn end(&self, fate: impl Fn(&str) -> Fate) {
        for batch in self.state().batches.iter_mut().filter(|batch| batch.results.is_none()) {
            let line = |(id, body): &(String, Value)| {
                let last =
                    &body.get("messages").unwrap_or(&body["input"]).as_array().unwrap().last().unwrap()["content"];
                let text = last.as_str().or_else(|| last.as_array()?.last()?["text"].as_str());
                result(self.api, id, fate(text.unwrap()))
            };
            batch.results = Some(batch.calls.iter().rev().filter_map(line).collect());
        }
    }

    pub fn echo(&self) {
        self.end(|prompt| Fate::Says(prompt.into()));
    }

    /// Adds a batch that someone else has made.
    pub fn add_foreign(&self, calls: usize, hours_ago: i64) {
        let calls = (0..calls).map(|call| (format!("other-{call}"), json!({"messages": [{"content": "x"}]}))).collect();
        let created_at = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago);
        self.state().batches.push(Batch {
            creation: json!({}),
            calls,
            overrides: json!({}),
            created_at,
            results: None,
        });
    }
}

fn result(api: &str, id: &str, fate: Fate) -> Option<Value> {
    let invalid = json!({"type": "error", "error": {"type": "invalid_request_error", "message": "bad call"}});
    let failed = |code| json!({"custom_id": id, "response": null, "error": {"code": code, "message": "no"}});
    let answered =
        |status, body| json!({"custom_id": id, "response": {"status_code": status, "body": body}, "error": null});
    let (openai, anthropic) = match fate {
        Fate::Says(text) => {
            let mut body = fixture(api)["answer"]["whole"].clone();
            *body.pointer_mut(if api == "anthropic" { "/content/0/text" } else { "/choices/0/message/content" })? =
                text.into();
            return result(api, id, Fate::Gets(body));
        }
        Fate::Gets(body) => (answered(200, body.clone()), json!({"type": "succeeded", "message": body})),
        Fate::Invalid => (answered(400, invalid.clone()), json!({"type": "errored", "error": invalid})),
        Fate::Expires => (failed("batch_expired"), json!({"type": "expired"})),
        Fate::Cancelled => (failed("batch_cancelled"), json!({"type": "canceled"})),
        Fate::LeftOut => return None,
    };
    Some(if api == "anthropic" { json!({"custom_id": id, "result": anthropic}) } else { openai })
}

impl State {
    fn answer(&mut self, api: &str, request: &Request) -> Reply {
        if !request.headers.values().any(|value| value.ends_with(KEY)) {
            return Reply::error(401, "invalid_api_key", "who?");
        }
        if let Some((_, reply)) =
            self.outage.as_ref().filter(|it| request.method == "GET" && request.path.contains(it.0))
        {
            return reply.clone();
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let path = path.strip_prefix(if api == "anthropic" { "/v1/messages/" } else { "/v1/" }).unwrap();
        let number = |id: &str| id.rsplit('_').next().unwrap().parse::<usize>().unwrap();
        let lines = |id: &str, is_wanted: &dyn Fn(&Value) -> bool| {
            let lines = self.batches[number(id)].results.iter().flatten().filter(|line| is_wanted(line));
            Reply::stream().raw(&lines.map(|line| format!("{line}\n")).collect::<String>())
        };
        match (request.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("POST", ["files"]) => self.upload(request),
            ("POST", ["batches"]) => self.create(api, &request.body),
            ("GET", ["batches", id]) => Reply::json(200, self.status(api, number(id))),
            ("GET", ["batches", id, "results"]) => lines(id, &|_| true),
            ("GET", ["files", id, "content"]) => {
                lines(id, &|line| (line["response"]["status_code"] == 200) == id.starts_with("output"))
            }
            // One batch a page.
            ("GET", ["batches"]) => {
                let cursor = if api == "anthropic" { "&after_id=" } else { "&after=" };
                let next = query.split_once(cursor).map_or(self.batches.len(), |(_, id)| number(id)).checked_sub(1);
                let data = Vec::from_iter(next.map(|next| self.status(api, next)));
                Reply::json(200, json!({"data": data, "has_more": next.is_some_and(|next| next > 0)}))
            }
            _ => Reply::error(404, "missing", "no such route"),
        }
    }

    fn upload(&mut self, request: &Request) -> Reply {
        let boundary = request.headers["content-type"].strip_prefix("multipart/form-data; boundary=").unwrap();
        let body = format!("\r\n{}", request.body.as_str().unwrap());
        let parts: Vec<_> =
            body.split(&format!("\r\n--{boundary}")).filter_map(|it| it.split_once("\r\n\r\n")).collect();
        let [(first, "batch"), (second, file)] = parts[..] else { return Reply::error(400, "form", "bad parts") };
        assert!(first.ends_with("name=\"purpose\"") && second.contains("name=\"file\"") && second.contains(".jsonl\""));
        let id = format!("input_{}", self.files.len());
        self.files.insert(id.clone(), file.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
        Reply::json(200, json!({"id": id}))
    }

    fn create(&mut self, api: &str, creation: &Value) -> Reply {
        let reply = match self.mishap.take() {
            Some(Mishap::Instead(reply)) => return reply,
            Some(Mishap::After(reply)) => Some(reply),
            None => None,
        };
        let call = |line: &Value, key: &str| (line["custom_id"].as_str().unwrap().to_owned(), line[key].clone());
        let calls = match creation["input_file_id"].as_str() {
            Some(file) => {
                assert!(self.files[file].iter().all(|it| it["method"] == "POST" && it["url"] == creation["endpoint"]));
                self.files[file].iter().map(|line| call(line, "body")).collect()
            }
            None => creation["requests"].as_array().unwrap().iter().map(|line| call(line, "params")).collect(),
        };
        let (creation, created_at) = (creation.clone(), jiff::Timestamp::now());
        self.batches.push(Batch { creation, calls, overrides: json!({}), created_at, results: None });
        reply.unwrap_or_else(|| Reply::json(200, self.status(api, self.batches.len() - 1)))
    }

    fn status(&self, api: &str, number: usize) -> Value {
        let batch = &self.batches[number];
        let mut status = fixture(if api == "anthropic" { api } else { "openai" })["batch"]["status"].clone();
        let own = match (api, batch.results.is_some()) {
            ("anthropic", has_ended) => {
                status["request_counts"]["processing"] = batch.calls.len().into();
                let state = if has_ended { "ended" } else { "in_progress" };
                json!({"created_at": batch.created_at.to_string(), "processing_status": state})
            }
            (_, has_ended) => json!({
                "created_at": batch.created_at.as_second(),
                "metadata": batch.creation["metadata"],
                "status": if has_ended { "completed" } else { "in_progress" },
                "output_file_id": has_ended.then(|| format!("output_{number}")),
                "error_file_id": has_ended.then(|| format!("errors_{number}")),
            }),
        };
        status["id"] = format!("batch_{number}").into();
        for (key, value) in [&own, &batch.overrides].into_iter().flat_map(|fields| fields.as_object().unwrap()) {
            status[key] = value.clone();
        }
        status
    }
}
