//! Stands between sprag and PostgreSQL, and cuts connections at a chosen moment.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub struct Proxy {
    pub port: u16,
    seen: Arc<AtomicUsize>,
}

impl Proxy {
    /// Every third time that the server says `word`, the client is cut off in place of hearing it.
    pub fn start(server: u16, word: &'static [u8]) -> Self {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
        let proxy = Self { port: listener.local_addr().unwrap().port(), seen: seen.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let (server, seen) = (TcpStream::connect(("127.0.0.1", server)).unwrap(), seen.clone());
                let ends = (client.try_clone().unwrap(), server.try_clone().unwrap());
                let cuts = move |said: &[u8]| {
                    said.windows(word.len()).any(|it| it == word) && seen.fetch_add(1, Ordering::Relaxed) % 3 == 0
                };
                thread::spawn(move || carry(ends.0, ends.1, |_| false));
                thread::spawn(move || carry(server, client, cuts));
            }
        });
        proxy
    }

    pub fn cuts(&self) -> usize {
        self.seen.load(Ordering::Relaxed).div_ceil(3)
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, cuts: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && !cuts(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    [from, to].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
}
