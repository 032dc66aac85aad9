//! Simulated TCP.
//!
//! madsim's own has one latency for all links, and moves at most one packet a millisecond on a connection,
//! which is slower than a round trip inside a region.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use madsim::plugin::{self, Simulator};
use madsim::rand::GlobalRng;
use madsim::task::NodeId;
use madsim::time::TimeHandle;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::Socket;
use crate::{Address, random_fraction, sleep};

/// A packet takes its link's latency, give or take this part of it.
const JITTER: f64 = 0.2;
/// As on Linux: a quick probe for a lost packet, and then a timeout that doubles.
const FIRST_RESEND: Duration = Duration::from_millis(10);
const RESEND_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_DOUBLINGS: u32 = 6;
const SYN_TIMEOUT: Duration = Duration::from_secs(1);

/// One direction between two machines.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub latency: Duration,
    /// The chance that a packet is lost. A cut link has 1.
    pub loss: f64,
}

type Links = Box<dyn Fn(IpAddr, IpAddr) -> Link + Send + Sync>;

/// The network of one simulation. Give it to `Runtime::add_simulator` before anything connects.
pub struct Network {
    time: TimeHandle,
    state: Mutex<State>,
}

struct State {
    links: Links,
    machines: BTreeMap<NodeId, IpAddr>,
    listeners: BTreeMap<SocketAddr, mpsc::UnboundedSender<Stream>>,
    pipes: Vec<Weak<Mutex<Pipe>>>,
    next_port: u16,
    trace: DefaultHasher,
}

impl Simulator for Network {
    fn new(_: &GlobalRng, time: &TimeHandle, _: &madsim::Config) -> Self {
        let state = State {
            links: Box::new(|_, _| Link { latency: Duration::from_micros(250), loss: 0.0 }),
            machines: BTreeMap::new(),
            listeners: BTreeMap::new(),
            pipes: Vec::new(),
            next_port: 0,
            trace: DefaultHasher::new(),
        };
        Self { time: time.clone(), state: Mutex::new(state) }
    }
}

impl Network {
    pub fn current() -> Arc<Self> {
        plugin::simulator()
    }

    pub fn attach(&self, machine: NodeId, address: IpAddr) {
        self.state.lock().machines.insert(machine, address);
    }

    /// `links` is asked about each packet, with its source and destination.
    pub fn set_links(&self, links: impl Fn(IpAddr, IpAddr) -> Link + Send + Sync + 'static) {
        self.state.lock().links = Box::new(links);
    }

    /// Breaks every connection to or from a machine.
    pub fn reset_connections(&self, address: IpAddr) {
        let pipes: Vec<_> = self.state.lock().pipes.iter().filter_map(Weak::upgrade).collect();
        for pipe in pipes {
            let mut pipe = pipe.lock();
            if pipe.from == address || pipe.to == address {
                pipe.is_reset = true;
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// A hash of the time, ends and bytes of every packet so far.
    pub fn trace(&self) -> u64 {
        self.state.lock().trace.finish()
    }

    /// How long a packet sent now takes, unless it is lost.
    fn transit(&self, from: IpAddr, to: IpAddr) -> Option<Duration> {
        let Link { latency, loss } = (self.state.lock().links)(from, to);
        let is_lost = loss > 0.0 && random_fraction() < loss;
        (!is_lost).then(|| latency.mul_f64(1.0 + JITTER * (2.0 * random_fraction() - 1.0)))
    }

    fn own_address(&self, port: u16) -> io::Result<SocketAddr> {
        const FIRST_EPHEMERAL: u16 = 32_768;
        let mut state = self.state.lock();
        let address = *state.machines.get(&plugin::node()).ok_or(io::ErrorKind::NetworkDown)?;
        state.next_port = (state.next_port + 1) % FIRST_EPHEMERAL;
        Ok(SocketAddr::new(address, if port == 0 { FIRST_EPHEMERAL + state.next_port } else { port }))
    }

    fn pipe(&self, from: IpAddr, to: IpAddr) -> Arc<Mutex<Pipe>> {
        let pipe = Pipe { from, to, packets: VecDeque::new(), reader: None, alarm: None, is_reset: false };
        let pipe = Arc::new(Mutex::new(pipe));
        let pipes = &mut self.state.lock().pipes;
        if pipes.len() == pipes.capacity() {
            pipes.retain(|pipe| pipe.strong_count() > 0);
        }
        pipes.push(Arc::downgrade(&pipe));
        pipe
    }
}

struct Packet {
    /// Empty at the end of the stream.
    bytes: Bytes,
    /// When it arrives or, if it was lost, is sent again.
    due: Instant,
    times_lost: u32,
}

/// One direction of a connection. The reader does the resending, as only it can tell the difference.
struct Pipe {
    from: IpAddr,
    to: IpAddr,
    packets: VecDeque<Packet>,
    reader: Option<Waker>,
    /// When a timer is set to wake `reader`.
    alarm: Option<Instant>,
    is_reset: bool,
}

impl Pipe {
    fn send(&mut self, bytes: Bytes, network: &Network) {
        let now = network.time.now_instant();
        (network.time.elapsed(), self.from, self.to, &bytes).hash(&mut network.state.lock().trace);
        let transit = network.transit(self.from, self.to);
        let due = now + transit.unwrap_or(FIRST_RESEND);
        self.packets.push_back(Packet { bytes, due, times_lost: transit.is_none().into() });
        self.set_alarm(network);
    }

    fn resend(&mut self, network: &Network) {
        let now = network.time.now_instant();
        if let Some(transit) = network.transit(self.from, self.to) {
            for packet in self.packets.iter_mut().filter(|packet| packet.times_lost > 0) {
                (packet.due, packet.times_lost) = (now + transit, 0);
            }
        } else if let Some(first) = self.packets.front_mut() {
            first.due = now + RESEND_TIMEOUT * (1 << (first.times_lost - 1).min(MAX_DOUBLINGS));
            first.times_lost += 1;
        }
    }

    fn set_alarm(&mut self, network: &Network) {
        let (Some(reader), Some(first)) = (&self.reader, self.packets.front()) else { return };
        if self.alarm.replace(first.due) != Some(first.due) {
            // madsim's timer outlives the future that set it.
            let mut timer = network.time.sleep_until(first.due);
            Pin::new(&mut timer).reset(first.due);
            if Pin::new(&mut timer).poll(&mut Context::from_waker(reader)).is_ready() {
                reader.wake_by_ref();
            }
        }
    }
}

struct Stream {
    network: Arc<Network>,
    peer: SocketAddr,
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
    unsent: BytesMut,
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (mut pipe, now) = (self.incoming.lock(), self.network.time.now_instant());
        if pipe.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        match pipe.packets.front_mut().filter(|packet| packet.due <= now) {
            Some(packet) if packet.times_lost > 0 => pipe.resend(&self.network),
            Some(packet) => {
                let length = packet.bytes.len().min(buffer.remaining());
                buffer.put_slice(&packet.bytes[..length]);
                packet.bytes.advance(length);
                if length > 0 && packet.bytes.is_empty() {
                    pipe.packets.pop_front();
                }
                return Poll::Ready(Ok(()));
            }
            None => {}
        }
        if !pipe.reader.as_ref().is_some_and(|reader| reader.will_wake(context.waker())) {
            (pipe.reader, pipe.alarm) = (Some(context.waker().clone()), None);
        }
        pipe.set_alarm(&self.network);
        Poll::Pending
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unsent.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unsent.is_empty() {
            let bytes = self.unsent.split().freeze();
            self.outgoing.lock().send(bytes, &self.network);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A simulation that has ended drops its tasks from outside, where there is nobody left to tell.
        if TimeHandle::try_current().is_some() {
            self.outgoing.lock().send(Bytes::new(), &self.network);
        }
    }
}

fn numeric(address: &Address) -> io::Result<SocketAddr> {
    let unsupported = || io::Error::new(io::ErrorKind::Unsupported, "only IP:PORT addresses are simulated");
    match address {
        Address::Tcp(host_and_port) => host_and_port.parse().map_err(|_| unsupported()),
        Address::Unix(_) => Err(unsupported()),
    }
}

pub(crate) async fn connect(address: &Address) -> io::Result<Socket> {
    let (network, server) = (Network::current(), numeric(address)?);
    let client = network.own_address(0)?;
    loop {
        match network.transit(client.ip(), server.ip()).zip(network.transit(server.ip(), client.ip())) {
            Some((there, back)) => break sleep(there + back).await,
            None => sleep(SYN_TIMEOUT).await,
        }
    }
    let listener = network.state.lock().listeners.get(&server).filter(|it| !it.is_closed()).cloned();
    let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
    let (up, down) = (network.pipe(client.ip(), server.ip()), network.pipe(server.ip(), client.ip()));
    let end = |peer, incoming, outgoing| Stream {
        network: network.clone(),
        peer,
        incoming,
        outgoing,
        unsent: BytesMut::new(),
    };
    _ = listener.send(end(client, up.clone(), down.clone()));
    Ok(Box::new(end(server, down, up)))
}

#[derive(Debug)]
pub(crate) struct Acceptor(tokio::sync::Mutex<mpsc::UnboundedReceiver<Stream>>);

impl Acceptor {
    pub(crate) async fn bind(address: &Address) -> io::Result<(Self, Address)> {
        let network = Network::current();
        let bound = network.own_address(numeric(address)?.port())?;
        let listeners = &mut network.state.lock().listeners;
        if listeners.get(&bound).is_some_and(|listener| !listener.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        listeners.insert(bound, sender);
        Ok((Self(receiver.into()), bound.into()))
    }

    pub(crate) async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        let stream = self.0.lock().await.recv().await.ok_or(io::ErrorKind::NetworkDown)?;
        let peer = stream.peer;
        Ok((Box::new(stream), Some(peer)))
    }
}
