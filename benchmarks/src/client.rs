//! A `sprag serve` process, and the least that a client of it needs, since both share the machine's cores.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader as AsyncReader};
use tokio::net::TcpStream;

use crate::Result;

/// It is killed when this is dropped.
pub struct Server {
    child: Child,
    address: String,
}

pub struct Connection(AsyncReader<TcpStream>);

impl Server {
    /// Returns when it listens.
    pub fn start(folder: &Path) -> Result<Self> {
        Self::on(folder, "store")
    }

    pub fn on(folder: &Path, store: &str) -> Result<Self> {
        for name in ["fan_out", "three_steps", "parked", "long_stream", "chain", "waits"] {
            std::fs::copy(crate::workflow(name), folder.join(format!("{name}.yaml")))?;
        }
        let mut command = Command::new(std::env::current_exe()?.with_file_name("sprag"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--store", store]).current_dir(folder);
        let (mut child, mut url) = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?, String::new());
        BufReader::new(child.stdout.take().ok_or("no stdout")?).read_line(&mut url)?;
        Ok(Self { child, address: url.trim().strip_prefix("http://").ok_or("the server did not start")?.into() })
    }

    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection(AsyncReader::new(TcpStream::connect(&self.address).await?)))
    }

    /// Its resident memory.
    pub fn megabytes(&self) -> Result<f64> {
        let size = Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]).output()?.stdout;
        Ok(String::from_utf8(size)?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("the server may still run: {error}");
        }
    }
}

impl Connection {
    /// `headers` are whole lines.
    pub async fn send(&mut self, target: &str, headers: &str, body: &str) -> Result<()> {
        let head = format!("{target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{headers}", body.len());
        Ok(self.0.write_all(format!("{head}\r\n{body}").as_bytes()).await?)
    }

    /// The JSON of a response that must be a success.
    pub async fn ask(&mut self, target: &str, headers: &str, body: &str) -> Result<Value> {
        self.send(target, headers, body).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head).await? == 0 {
                return Err("the connection has ended".into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).ok_or("no length")?;
        let mut body = vec![0; length.parse()?];
        self.0.read_exact(&mut body).await?;
        let json = serde_json::from_slice(&body)?;
        if head.starts_with("HTTP/1.1 20") { Ok(json) } else { Err(format!("{target}: {json}").into()) }
    }
}
