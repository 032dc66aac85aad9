//! Steady load on plain sockets, which leaves most of a small machine to the servers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::PATIENCE;

/// Each connection keeps up as long as its answers take less than this many milliseconds.
const MILLISECONDS_PER_TURN: u32 = 20;

/// A request was decided between two times, both since the start of the load.
pub struct Exchange {
    pub sent: Duration,
    pub answered: Duration,
    /// The status line and the headers.
    pub head: String,
}

impl Exchange {
    pub fn has_status(&self, status: &str) -> bool {
        self.head["HTTP/1.1 ".len()..].starts_with(status)
    }
}

/// Offers `GET /v1/users` at a rate, or as near to it as the machine allows, and returns the exchanges in
/// the order of their sending.
pub fn offer(address: &str, headers: &str, per_second: u32, duration: Duration) -> Vec<Exchange> {
    let request = format!("GET /v1/users HTTP/1.1\r\nhost: test\r\n{headers}\r\n\r\n");
    let (started, next) = (Instant::now(), AtomicU32::new(0));
    let connection = || {
        let mut socket = BufReader::new(TcpStream::connect(address).unwrap());
        socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        let mut exchanges = Vec::new();
        loop {
            let due = Duration::from_secs(1) * next.fetch_add(1, Relaxed) / per_second;
            thread::sleep(due.saturating_sub(started.elapsed()));
            let sent = started.elapsed();
            if sent >= duration {
                return exchanges;
            }
            socket.get_mut().write_all(request.as_bytes()).unwrap();
            let head = read_response(&mut socket);
            exchanges.push(Exchange { sent, answered: started.elapsed(), head });
        }
    };
    let mut exchanges: Vec<_> = thread::scope(|scope| {
        let connections = (per_second * MILLISECONDS_PER_TURN).div_ceil(1000);
        let threads: Vec<_> = (0..connections).map(|_| scope.spawn(connection)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    exchanges.sort_by_key(|exchange| exchange.sent);
    exchanges
}

/// Returns the head, and skips the body.
fn read_response(socket: &mut BufReader<TcpStream>) -> String {
    let (mut head, mut body_len) = (String::new(), 0);
    while !head.ends_with("\r\n\r\n") {
        let start = head.len();
        assert_ne!(socket.read_line(&mut head).unwrap(), 0, "the connection closed");
        if let Some(number) = head[start..].strip_prefix("content-length: ") {
            body_len = number.trim_ascii_end().parse().unwrap();
        }
    }
    std::io::Read::read_exact(socket, &mut vec![0; body_len]).unwrap();
    head
}
