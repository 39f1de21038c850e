//! A chat-completions server that answers at once, and keeps nothing.
//!
//! The model `mock-N` calls `lookup` until a request carries N results of tools. They are counted in the request, so a
//! client that drops its history never gets the answer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use memchr::memmem;
use serde_json::json;

/// Returns its `base_url`. It serves until the process ends.
pub fn serve() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            std::thread::spawn(move || match socket.and_then(|socket| answer(&socket)) {
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => eprintln!("the mock model: {error}"),
                _ => {}
            });
        }
    });
    Ok(url)
}

fn answer(mut socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut request) = (BufReader::new(socket), Vec::new());
    loop {
        let head = (&mut reader).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = head.collect::<io::Result<Vec<String>>>()?;
        let length = |line: &String| line.to_ascii_lowercase().strip_prefix("content-length: ")?.parse().ok();
        let Some(length) = head.iter().find_map(length) else { return Ok(()) };
        request.resize(length, 0);
        reader.read_exact(&mut request)?;
        let (kind, body) = reply(&request).ok_or_else(|| io::Error::other("an unknown model, or results were cut"))?;
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

/// Its media type and its body.
fn reply(request: &[u8]) -> Option<(&'static str, String)> {
    let digits = request[memmem::find(request, b"mock-")? + 5..].split(|byte| !byte.is_ascii_digit()).next()?;
    let turns: usize = str::from_utf8(digits).ok()?.parse().ok()?;
    let done = Some(memmem::find_iter(request, b"\"tool_call_id\"").count()).filter(|it| request.len() >= it * 1024)?;
    let (message, reason) = if done < turns {
        let function = json!({"name": "lookup", "arguments": json!({"key": done}).to_string()});
        let call = json!({"index": 0, "id": format!("call_{done}"), "type": "function", "function": function});
        (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
    } else {
        (json!({"role": "assistant", "content": format!("done after {done}")}), "stop")
    };
    let streams = memmem::find(request, b"\"stream\":true").is_some();
    let (object, key) = if streams { ("chat.completion.chunk", "delta") } else { ("chat.completion", "message") };
    let tokens = request.len() / 4;
    let body = json!({
        "id": format!("chatcmpl-{done}"), "object": object, "created": 1, "model": format!("mock-{turns}"),
        "choices": [{"index": 0, key: message, "finish_reason": reason}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 12, "total_tokens": tokens + 12},
    });
    Some(match streams {
        true => ("text/event-stream", format!("data: {body}\n\ndata: [DONE]\n\n")),
        false => ("application/json", body.to_string()),
    })
}
