//! A scripted chat-completions server on loopback, which stands in for a language model.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

/// Serves until the process ends, and returns the base URL.
pub fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    thread::spawn(move || {
        for socket in listener.incoming() {
            thread::spawn(move || {
                if let Err(error) = socket.and_then(answer) {
                    eprintln!("the scripted model lost a connection: {error}");
                }
            });
        }
    });
    Ok(url)
}

fn answer(mut socket: TcpStream) -> io::Result<()> {
    let request = read_request(&socket)?;
    let said = request["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    match said.unwrap_or("") {
        said if said.contains("bread") => {
            stream(&mut socket, "We have rye. We have spelt and sourdough and a very long list of others. And ")?;
            // This reply never ends, so the caller has to interrupt it.
            io::copy(&mut socket, &mut io::sink()).map(drop)
        }
        said if said.contains("open") => {
            stream(&mut socket, "We open at seven. See you then!")?;
            let end = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
            write!(socket, "data: {end}\n\ndata: [DONE]\n\n")
        }
        _ => {
            let body = json!({"error": {"message": "the model is overloaded"}});
            write!(
                socket,
                "HTTP/1.1 503 Overloaded\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{body}"
            )
        }
    }
}

fn stream(socket: &mut TcpStream, text: &str) -> io::Result<()> {
    socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    text.split_inclusive(' ').try_for_each(|token| {
        let chunk = json!({"choices": [{"index": 0, "delta": {"content": token}}]});
        socket.write_all(format!("data: {chunk}\n\n").as_bytes())
    })
}

fn read_request(socket: &TcpStream) -> io::Result<Value> {
    let (mut reader, mut length) = (BufReader::new(socket), 0);
    for line in reader.by_ref().lines() {
        let line = line?.to_ascii_lowercase();
        if let Some(number) = line.strip_prefix("content-length:") {
            length = number.trim().parse().map_err(io::Error::other)?;
        } else if line.is_empty() {
            break;
        }
    }
    Ok(serde_json::from_reader(reader.take(length))?)
}
