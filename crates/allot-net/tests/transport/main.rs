//! The transport on real sockets.

#![cfg(not(madsim))]

use std::convert::Infallible;
use std::time::Duration;

use allot_net::{Address, Channel, Peer, Task, Transport};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

struct Server {
    address: Address,
    shutdown: oneshot::Sender<()>,
    task: Task,
}

/// Never answers `/hang`, and tells any other caller its address.
async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    if request.uri().path() == "/hang" {
        std::future::pending::<()>().await;
    }
    let peer = request.extensions().get::<Peer>().unwrap();
    Ok(Response::new(format!("{:?}", peer.address.map(|address| address.ip())).into()))
}

async fn start(transport: &Transport, address: &str) -> Server {
    let listener = transport.listen(&address.parse().unwrap()).await.unwrap();
    let (shutdown, signal) = oneshot::channel();
    let address = listener.address().clone();
    let signal = async { signal.await.unwrap_or_default() };
    let task = allot_net::spawn(listener.serve(tower::service_fn(answer), signal, Duration::from_millis(50)));
    Server { address, shutdown, task }
}

impl Server {
    async fn stop(self) {
        self.shutdown.send(()).unwrap();
        self.task.await;
    }
}

async fn call(channel: Channel, path: &str, timeout: &str) -> Result<String, Status> {
    let request = Request::post(path).header("grpc-timeout", timeout).body(Body::empty()).unwrap();
    let response = channel.oneshot(request).await?;
    if let Some(status) = Status::from_header_map(response.headers()) {
        return Err(status);
    }
    Ok(String::from_utf8(response.into_body().collect().await?.to_bytes().into()).unwrap())
}

#[tokio::test]
async fn a_channel_outlives_its_server() {
    let directory = tempfile::tempdir().unwrap();
    let address = format!("unix:{}/socket", directory.path().display());
    // Leaves a socket file behind, as a killed process does.
    drop(std::os::unix::net::UnixListener::bind(directory.path().join("socket")).unwrap());
    let transport = Transport::plaintext();
    let server = start(&transport, &address).await;
    let channel = transport.channel(server.address.clone());
    assert_eq!(call(channel.clone(), "/", "1M").await.unwrap(), "None");
    assert!(transport.listen(&server.address).await.is_err(), "a live socket is not taken over");

    let hanging = allot_net::spawn(call(channel.clone(), "/hang", "1H"));
    call(channel.clone(), "/", "1M").await.unwrap();
    server.stop().await;
    assert_eq!(hanging.await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(call(channel.clone(), "/", "1M").await.unwrap_err().code(), Code::Unavailable);

    let _server = start(&transport, &address).await;
    assert_eq!(call(channel, "/", "1M").await.unwrap(), "None");
}

#[tokio::test]
async fn the_client_keeps_a_deadline_when_the_server_is_silent() {
    let transport = Transport::plaintext();
    let never_served = transport.listen(&"127.0.0.1:0".parse().unwrap()).await.unwrap();
    let channel = transport.channel(never_served.address().clone());
    assert_eq!(call(channel, "/", "20m").await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn the_server_speaks_http1_and_keeps_deadlines() {
    let server = start(&Transport::plaintext(), "127.0.0.1:0").await;
    for (path, expected) in [("/", "Some(127.0.0.1)"), ("/hang", "grpc-status: 4")] {
        let mut socket = tokio::net::TcpStream::connect(server.address.to_string()).await.unwrap();
        let request =
            format!("GET {path} HTTP/1.1\r\nhost: x\r\ngrpc-timeout: 20m\r\nconnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.contains(expected), "{response}");
    }
}

#[tokio::test]
async fn a_flood_of_bulk_calls_leaves_the_runtime_to_the_others() {
    const BULK_CALLS: usize = 2 * allot_net::bounds::BULK_CALLS_BEFORE_OVERFLOW;
    let (threads, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let service = tower::service_fn(move |request| {
        let threads = threads.clone();
        async move {
            threads.send(std::thread::current().id()).unwrap();
            answer(request).await
        }
    });
    let transport = Transport::plaintext();
    let listener = transport.listen(&"127.0.0.1:0".parse().unwrap()).await.unwrap().with_bulk_calls("/hang");
    let [bulk, other] = [(); 2].map(|()| transport.channel(listener.address().clone()));
    let _server = allot_net::spawn(listener.serve(service, std::future::pending(), Duration::ZERO));

    let _calls: Vec<_> =
        (0..BULK_CALLS).map(|_| allot_net::spawn(call(bulk.clone(), "/hang", "1H"))).collect();
    let mut stayed = 0;
    for _ in 0..BULK_CALLS {
        stayed += usize::from(seen.recv().await == Some(std::thread::current().id()));
    }
    assert_eq!(stayed, BULK_CALLS / 2);
    call(other, "/", "1M").await.unwrap();
    assert_eq!(seen.recv().await, Some(std::thread::current().id()));
}
