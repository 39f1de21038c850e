//! A model's server on loopback that plays scripted replies and keeps the requests. The helpers speak chat completions.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::project::Project;

/// The key of the model `main`.
pub const KEY: &str = "zq-7d41c09be2";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    /// A body that is no JSON is a string.
    pub body: Value,
    pub bytes: Vec<u8>,
}

impl Request {
    /// The contents of the chat messages that have this role.
    pub fn said_by(&self, role: &str) -> Vec<String> {
        let messages = self.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
        let text = |content: &Value| content.as_str().map_or_else(|| content.to_string(), str::to_owned);
        messages.map(|message| text(&message["content"])).collect()
    }

    /// The names of the tools that a chat request offers.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }
}

#[derive(Clone)]
enum Action {
    Send(Vec<u8>),
    Pause(Duration),
    Until(Arc<dyn Fn() -> bool + Send + Sync>),
}

/// A response, built up in the order in which it is sent. The connection closes after it.
#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    actions: Vec<Action>,
}

impl Reply {
    /// A stream with nothing in it yet.
    pub fn stream() -> Self {
        Self { status: 200, headers: String::new(), actions: Vec::new() }.header("content-type", "text/event-stream")
    }

    /// A whole streamed answer, which counts 10 tokens in and 5 out.
    pub fn text(text: &str) -> Self {
        Self::stream().say(text).end("stop")
    }

    /// A whole reply that calls tools. The ids are `c0`, `c1` and so on, in every reply.
    pub fn calls(calls: &[(&str, Value)]) -> Self {
        let call = |(index, (name, args)): (usize, &(&str, Value))| json!({"index": index, "id": format!("c{index}"), "function": {"name": name, "arguments": args.to_string()}});
        Self::stream()
            .delta(json!({"tool_calls": calls.iter().enumerate().map(call).collect::<Value>()}))
            .end("tool_calls")
    }

    pub fn json(status: u16, body: Value) -> Self {
        let actions = vec![Action::Send(body.to_string().into())];
        Self { status, headers: String::new(), actions }.header("content-type", "application/json")
    }

    /// A response with no header or body yet.
    pub fn bare(status: u16) -> Self {
        Self { status, headers: String::new(), actions: Vec::new() }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::json(status, json!({"error": {"code": code, "message": message}}))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn raw(self, text: &str) -> Self {
        self.bytes(text.into())
    }

    pub fn bytes(self, bytes: Vec<u8>) -> Self {
        self.then(Action::Send(bytes))
    }

    pub fn data(self, data: Value) -> Self {
        self.raw(&format!("data: {data}\n\n"))
    }

    pub fn delta(self, delta: Value) -> Self {
        self.data(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
    }

    pub fn say(self, text: &str) -> Self {
        self.delta(json!({"content": text}))
    }

    /// The stop reason, a usage of 10 tokens in and 5 out, and `[DONE]`.
    pub fn end(self, reason: &str) -> Self {
        self.end_with(reason, json!({"prompt_tokens": 10, "completion_tokens": 5}))
    }

    pub fn end_with(self, reason: &str, usage: Value) -> Self {
        self.data(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
            .data(json!({"choices": [], "usage": usage}))
            .raw("data: [DONE]\n\n")
    }

    pub fn pause(self, duration: Duration) -> Self {
        self.then(Action::Pause(duration))
    }

    /// Sends only keep-alives until `ready` says so, or the client hangs up.
    pub fn until(self, ready: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.then(Action::Until(Arc::new(ready)))
    }

    fn then(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }

    fn send(&self, socket: &mut TcpStream) -> io::Result<()> {
        write!(socket, "HTTP/1.1 {} Scripted\r\nconnection: close\r\n{}\r\n", self.status, self.headers)?;
        for action in &self.actions {
            match action {
                Action::Send(bytes) => socket.write_all(bytes)?,
                Action::Pause(duration) => thread::sleep(*duration),
                Action::Until(ready) => {
                    while !ready() {
                        socket.write_all(b": keep-alive\n\n")?;
                        thread::sleep(Duration::from_millis(10));
                    }
                }
            }
        }
        Ok(())
    }
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    closed: AtomicBool,
}

pub struct MockModel {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl MockModel {
    /// Plays the replies in order, and rejects any further request.
    pub fn playing(replies: impl IntoIterator<Item = Reply>) -> Self {
        let script = Mutex::new(VecDeque::from_iter(replies));
        Self::answering(move |_| {
            script.lock().unwrap().pop_front().unwrap_or_else(|| Reply::error(400, "mock", "the script has ended"))
        })
    }

    /// Serves requests side by side.
    pub fn answering(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared { answer: Box::new(answer), requests: Mutex::default(), closed: false.into() });
        let mock = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !shared.closed.load(Ordering::Acquire)) {
                let shared = shared.clone();
                // An error here is a client that hung up, as it may.
                thread::spawn(move || serve(socket?, &shared));
            }
        });
        mock
    }

    /// What `base_url` should be.
    pub fn url(&self) -> String {
        self.origin() + "/v1"
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// A project in which the model `main` is this server. `settings` are further keys of its entry, as in
    /// `stream: false, retry: 1`. Without a `retry` among them it is tried twice, with next to no wait.
    pub fn project(&self, settings: &str) -> Project {
        let mut project = Project::new();
        project.set_env("MODEL_URL", &self.url());
        project.set_env("MODEL_KEY", KEY);
        let retry = if settings.contains("retry") { "" } else { "retry: {attempts: 2, delay: 1ms}," };
        let place = r#"base_url: "${MODEL_URL}", api_key: "${MODEL_KEY}""#;
        project
            .write("sprag.yaml", &format!("models:\n  main: {{api: openai, model: m, {place}, {retry} {settings}}}\n"));
        project
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Release);
        // This wakes the listener, unless another client has just done so.
        drop(TcpStream::connect(self.address));
    }
}

fn serve(mut socket: TcpStream, shared: &Shared) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(&socket);
    let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let [method, path] = [0, 1].map(|word| first.split(' ').nth(word).unwrap().to_owned());
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();
    if method == "POST" && !headers.contains_key("content-length") {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut bytes)?;
    let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    let request = Request { method, path, headers, body, bytes };
    shared.requests.lock().unwrap().push(request.clone());
    (shared.answer)(&request).send(&mut socket)
}
