//! A hub on loopback that has one tiny model. Like the real one, it sends a client elsewhere for the weights.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use crate::support::fixture;

pub const MODEL: &str = "tiny/bert";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// How much of the weights comes before a cut or a stall.
pub const PART: usize = 1000;

/// What goes wrong with one request for the weights.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Cut,
    Stall,
    Silence,
    Corruption,
    Excess,
    NoRanges,
    Outage,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub line: String,
    pub is_to_storage: bool,
    pub authorization: Option<String>,
    pub from: Option<usize>,
}

#[derive(Default)]
pub struct State {
    pub requests: Vec<Request>,
    pub faults: VecDeque<Fault>,
    /// The status and headers with which to answer requests whose path ends so.
    pub answer: Option<(&'static str, String)>,
}

#[derive(Clone)]
pub struct Mock {
    pub address: String,
    storage: String,
    state: Arc<Mutex<State>>,
}

pub fn weights() -> Vec<u8> {
    fs::read(fixture(MODEL).join("model.safetensors")).unwrap()
}

pub fn hash_of_weights() -> String {
    hex(digest(&SHA256, &weights()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Mock {
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, storage] = listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
        let mock = Self { address, storage, state: Arc::default() };
        for (listener, is_storage) in listeners.into_iter().zip([false, true]) {
            let mock = mock.clone();
            thread::spawn(move || {
                for stream in listener.incoming().map(Result::unwrap) {
                    let mock = mock.clone();
                    thread::spawn(move || mock.serve(&stream, is_storage));
                }
            });
        }
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Where each request for the weights asked to start.
    pub fn starts(&self) -> Vec<usize> {
        self.state().requests.iter().filter(|it| it.is_to_storage).map(|it| it.from.unwrap_or(0)).collect()
    }

    fn serve(&self, mut stream: &TcpStream, is_to_storage: bool) -> io::Result<()> {
        let lines: Vec<_> =
            BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        let Some(line) = lines.first().and_then(|line| line.strip_suffix(" HTTP/1.1")) else { return Ok(()) };
        let from = header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
        let authorization = header("authorization: ").map(str::to_owned);
        self.state().requests.push(Request { line: line.to_owned(), is_to_storage, authorization, from });
        if is_to_storage {
            return self.serve_weights(stream, from);
        }
        let (method, path) = line.split_once(' ').unwrap();
        let answer = self.state().answer.clone().filter(|(end, _)| path.ends_with(end));
        let (head, body) = answer.map_or_else(|| self.answer(path), |(_, head)| (head, Vec::new()));
        send_head(stream, &head, body.len())?;
        stream.write_all(if method == "HEAD" { &[] } else { &body })
    }

    fn answer(&self, path: &str) -> (String, Vec<u8>) {
        let found = |status: &str| format!("{status}\r\nx-repo-commit: {COMMIT}");
        let head = match path.splitn(6, '/').collect::<Vec<_>>()[1..] {
            ["org", "model", "resolve", revision, _] if !["main", "refs%2Fpr%2F1", COMMIT].contains(&revision) => {
                "404 Not Found\r\nx-error-code: RevisionNotFound".to_owned()
            }
            ["org", "model", "resolve", _, name] if !fixture(MODEL).join(name).exists() => {
                found("404 Not Found\r\nx-error-code: EntryNotFound")
            }
            ["org", "model", "resolve", _, "model.safetensors"] => {
                let (storage, hash, size) = (&self.storage, hash_of_weights(), weights().len());
                found(&format!(
                    "302 Found\r\nlocation: {storage}/\r\nx-linked-etag: \"{hash}\"\r\nx-linked-size: {size}"
                ))
            }
            ["org", "model", "resolve", _, name] => found(&format!("307 Moved\r\nlocation: /api/a/b/c/{name}")),
            ["api", _, _, _, name] => {
                let body = fs::read(fixture(MODEL).join(name)).unwrap();
                let object = [format!("blob {}\0", body.len()).as_bytes(), &body].concat();
                let hash = hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, &object).as_ref());
                return (found(&format!("200 OK\r\netag: W/\"{hash}\"")), body);
            }
            _ => "401 Unauthorized".to_owned(),
        };
        (head, Vec::new())
    }

    fn serve_weights(&self, mut stream: &TcpStream, from: Option<usize>) -> io::Result<()> {
        let fault = self.state().faults.pop_front();
        let from = from.filter(|_| fault != Some(Fault::NoRanges));
        let mut body = weights().split_off(from.unwrap_or(0));
        match fault {
            Some(Fault::Outage) => return send_head(stream, "503 Service Unavailable", 0),
            Some(Fault::Corruption) => *body.last_mut().unwrap() ^= 1,
            Some(Fault::Excess) => body.push(0),
            _ => {}
        }
        send_head(stream, if from.is_some() { "206 Partial Content" } else { "200 OK" }, body.len())?;
        match fault {
            Some(Fault::Cut | Fault::Stall) => stream.write_all(&body[..PART])?,
            Some(Fault::Silence) => {}
            _ => stream.write_all(&body)?,
        }
        if matches!(fault, Some(Fault::Stall | Fault::Silence)) {
            stream.read_to_end(&mut Vec::new())?;
        }
        Ok(())
    }
}

fn send_head(mut stream: &TcpStream, head: &str, length: usize) -> io::Result<()> {
    stream.write_all(format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n").as_bytes())
}
