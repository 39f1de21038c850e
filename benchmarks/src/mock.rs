//! A chat-completions server that answers at once: with a call of `page` for so many turns, and then with text.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

/// Returns its `base_url`. It serves one connection at a time, until the process ends.
pub fn serve(turns: u64) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    std::thread::spawn(move || {
        let mut turns = (0..=turns).map(move |turn| (turn < turns).then_some(turn)).cycle();
        for socket in listener.incoming() {
            if let Err(error) = socket.and_then(|socket| answer(&socket, &mut turns)) {
                eprintln!("the mock model: {error}");
            }
        }
    });
    Ok(url)
}

fn answer(mut socket: &TcpStream, turns: &mut impl Iterator<Item = Option<u64>>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(socket);
    loop {
        let head = (&mut reader).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = head.collect::<io::Result<Vec<String>>>()?;
        let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()) else {
            return Ok(());
        };
        io::copy(&mut (&mut reader).take(length), &mut io::sink())?;
        let (delta, reason) = match turns.next().flatten() {
            Some(turn) => {
                let function = json!({"name": "page", "arguments": json!({"number": turn}).to_string()});
                (
                    json!({"tool_calls": [{"index": 0, "id": format!("call_{turn}"), "function": function}]}),
                    "tool_calls",
                )
            }
            None => (json!({"content": "Done."}), "stop"),
        };
        let usage = json!({"prompt_tokens": length / 4, "completion_tokens": 12});
        let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}], "usage": usage});
        let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}
