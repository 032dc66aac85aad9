//! An HTTP client, and the service that the proxies protect.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use allot_net::{Address, Channel, Task, Transport};
use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        assert!(self.headers.get_all(name).iter().count() <= 1, "{name} repeats: {self:?}");
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Speaks HTTP/2, so any number of requests can be in flight.
#[derive(Clone)]
pub struct Client(pub Channel);

impl Client {
    pub fn new(address: &str) -> Self {
        Self(Transport::plaintext().channel(address.parse().unwrap()))
    }

    /// `line` is the method and the target, as in `GET /`.
    pub async fn try_send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> anyhow::Result<Answer> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, body) =
            self.0.clone().oneshot(request.body(Body::new(body.to_owned()))?).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        Ok(Answer { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Answer {
        self.try_send(line, headers, "").await.unwrap()
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.try_send(&format!("POST {path}"), &[], &body.to_string()).await.unwrap()
    }

    /// The statuses of the same request, sent `times` over.
    pub async fn repeat(&self, times: usize, line: &str, headers: &[(&str, &str)]) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..times {
            statuses.push(self.send(line, headers).await.status);
        }
        statuses
    }
}

/// Writes an HTTP/1.1 request in one piece, with exactly these bytes.
pub fn write_raw(address: &str, line: &str, headers: &[u8], body: &[u8]) -> TcpStream {
    let head = format!("{line} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n", body.len());
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(&[head.as_bytes(), headers, b"\r\n\r\n", body].concat()).unwrap();
    socket
}

pub fn read_status(socket: TcpStream) -> u16 {
    let mut line = String::new();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    BufReader::new(socket).read_line(&mut line).unwrap();
    line.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or_else(|| panic!("got {line:?}"))
}

/// Answers gRPC health checks, and any other request with the length of its body. It copies a request's
/// `x-use` to the response's `x-tokens-used`.
pub struct Service {
    pub address: String,
    requests: Arc<AtomicUsize>,
    _server: Task,
}

impl Service {
    pub async fn start() -> Self {
        Self::wrapped(|routes| routes).await
    }

    pub async fn wrapped(wrap: impl FnOnce(Router) -> Router) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let count = requests.clone();
        let routes = Routes::new(tonic_health::server::health_reporter().1)
            .into_axum_router()
            .fallback(async |headers: HeaderMap, body: Bytes| {
                let used = headers.get("x-use").map(|tokens| [("x-tokens-used", tokens.clone())]);
                (used, body.len().to_string())
            })
            .layer(DefaultBodyLimit::disable())
            .layer(tower::util::MapRequestLayer::new(move |request: axum::extract::Request| {
                count.fetch_add(1, SeqCst);
                request
            }));
        let any_port: Address = "127.0.0.1:0".parse().unwrap();
        let listener = Transport::plaintext().listen(&any_port).await.unwrap();
        let address = listener.address().to_string();
        let server = allot_net::spawn(listener.serve(wrap(routes), std::future::pending(), Duration::ZERO));
        Self { address, requests, _server: server }
    }

    /// How many requests have begun to arrive.
    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
}
