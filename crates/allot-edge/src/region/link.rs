//! Keeps one stream open to some node of the region.

use std::pin::pin;
use std::sync::Arc;

use allot_lease::message::{Batch, Reply};
use allot_net::{Backoff, Channel};
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::{self, edge_message, node_message};
use allot_rules::BucketKey;
use tokio::sync::{Notify, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::rule_sync::RuleEvent;
use crate::Config;
use crate::bounds::{
    DIRECT_PROBE_EVERY, LEADERLESS_DWELL, MAX_DIRECT_RETRY_AFTER, OPEN_STREAM_WITHIN, RECONNECT_DELAYS,
};
use crate::engine::Engine;

pub enum Event {
    /// Ends the session before it.
    Session(Option<Session>),
    Reply(Reply),
    Recall(BucketKey),
    Receipt(allot_usage::Receipt),
}

/// The way to a leader that is granting.
pub struct Session {
    number: u64,
    pub edges: u32,
    // The driver bounds what is in flight.
    outbound: mpsc::UnboundedSender<v1::EdgeMessage>,
    abandon: Arc<Notify>,
}

impl Session {
    pub fn send(&self, batch: Batch) {
        let message = edge_message::Message::Batch(v1::Batch::encode_from(self.number, batch));
        // If the stream has ended, the link is about to say so.
        _ = self.outbound.send(v1::EdgeMessage { message: Some(message) });
    }

    pub fn send_usage(&self, report: v1::UsageReport) {
        _ = self.outbound.send(v1::EdgeMessage { message: Some(edge_message::Message::Usage(report)) });
    }

    /// Has the link try another node.
    pub fn abandon(self) {
        self.abandon.notify_one();
    }
}

struct Node {
    channel: Channel,
    /// How often in a row the edge has left a working stream for this node, and got no session.
    failed_moves: u32,
}

/// Returns a node's position once it accepts a stream. With no node it never returns.
async fn probe(node: Option<(usize, Channel, u32)>) -> usize {
    let Some((position, channel, failed_moves)) = node else { return std::future::pending().await };
    let mut pause =
        DIRECT_PROBE_EVERY.saturating_mul(2_u32.saturating_pow(failed_moves - 1)).min(MAX_DIRECT_RETRY_AFTER);
    loop {
        allot_net::sleep(std::mem::replace(&mut pause, DIRECT_PROBE_EVERY)).await;
        let mut client = LeaseServiceClient::new(channel.clone());
        if let Ok(Ok(_)) = allot_net::timeout(OPEN_STREAM_WITHIN, client.lease(tokio_stream::empty())).await {
            return position;
        }
        channel.reconnect();
    }
}

pub struct Link {
    engine: Arc<Engine>,
    nodes: Vec<Node>,
    hello: v1::Hello,
    to_driver: mpsc::Sender<Event>,
    to_rule_sync: mpsc::Sender<RuleEvent>,
    backoff: Backoff,
    /// The last stream had a session, so its end is news.
    had_session: bool,
}

impl Link {
    pub fn new(
        engine: Arc<Engine>,
        config: &Config,
        to_driver: mpsc::Sender<Event>,
        to_rule_sync: mpsc::Sender<RuleEvent>,
    ) -> Self {
        let node = |address| Node { channel: config.transport.channel(address), failed_moves: 0 };
        let name = config.name[..config.name.floor_char_boundary(crate::bounds::MAX_NAME_BYTES)].to_owned();
        Self {
            engine,
            nodes: config.nodes.iter().cloned().map(node).collect(),
            hello: v1::Hello {
                edge_id: allot_net::random_u64(),
                identity: config.identity,
                name,
                // Past the count of any earlier process with this identity.
                stream: config.clock.utc_ms(),
                ..v1::Hello::default()
            },
            to_driver,
            to_rule_sync,
            backoff: Backoff::new(RECONNECT_DELAYS.0, RECONNECT_DELAYS.1),
            had_session: true,
        }
    }

    pub async fn run(mut self) {
        if self.nodes.is_empty() {
            tracing::error!("the edge was given no node to connect to");
            return;
        }
        let (mut current, mut failures) = (allot_net::random_u64() as usize % self.nodes.len(), 0);
        let mut is_move = false;
        loop {
            let ended = self.follow(current).await;
            _ = self.to_driver.send(Event::Session(None)).await;
            let (node, had_session) = (&mut self.nodes[current], std::mem::take(&mut self.had_session));
            match ended {
                Ok(leader) => (current, is_move) = (leader, true),
                Err(status) => {
                    let (address, cause) = (node.channel.address(), status.message());
                    if had_session {
                        tracing::warn!(%address, ?cause, "no stream to the region; trying its other nodes");
                    } else {
                        tracing::debug!(%address, ?cause, "no stream to the region");
                    }
                    if std::mem::take(&mut is_move) && !had_session {
                        node.failed_moves = node.failed_moves.saturating_add(1);
                    }
                    node.channel.reconnect();
                    (current, failures) = ((current + 1) % self.nodes.len(), failures + 1);
                    if failures % self.nodes.len() == 0 {
                        self.backoff.wait().await;
                    }
                }
            }
        }
    }

    /// Follows one stream until it fails, or until it names a leader that the edge should go to directly.
    async fn follow(&mut self, node: usize) -> Result<usize, Status> {
        let (outbound, messages) = mpsc::unbounded_channel();
        self.hello.stream += 1;
        self.hello.cursor = self.engine.rules().cursor.map(Into::into);
        _ = outbound
            .send(v1::EdgeMessage { message: Some(edge_message::Message::Hello(self.hello.clone())) });
        let mut client = LeaseServiceClient::new(self.nodes[node].channel.clone());
        // With nowhere else to go, a slow node is better than none.
        let has_choice = self.nodes.len() > 1;
        let within = OPEN_STREAM_WITHIN.max(self.engine.ask_timeout) * if has_choice { 1 } else { 5 };
        let opened = allot_net::timeout(within, client.lease(UnboundedReceiverStream::new(messages))).await;
        let mut inbound =
            opened.map_err(|_| Status::deadline_exceeded("the node did not answer"))??.into_inner();
        _ = self.to_rule_sync.send(RuleEvent::NewStream).await;

        let (abandon, mut in_session) = (Arc::new(Notify::new()), false);
        let mut leader_is_reachable = pin!(probe(None));
        loop {
            let dwell = async { allot_net::sleep(LEADERLESS_DWELL.max(self.engine.ask_timeout)).await };
            let message = tokio::select! {
                biased;
                () = abandon.notified() => return Err(Status::deadline_exceeded("the leader stopped answering")),
                message = inbound.message() => message?.ok_or_else(|| Status::unavailable("the node ended the stream"))?,
                leader = &mut leader_is_reachable => return Ok(leader),
                () = dwell, if !in_session && has_choice => return Err(Status::unavailable("the node knows no leader")),
            };
            let event = match message.message {
                Some(node_message::Message::Reply(reply)) => Event::Reply(reply.try_into()?),
                Some(node_message::Message::Recall(recall)) => {
                    Event::Recall(allot_proto::bucket_key(recall.key)?)
                }
                Some(node_message::Message::Receipt(receipt)) => Event::Receipt(receipt.into()),
                Some(node_message::Message::Session(session)) => {
                    in_session = session.number != 0;
                    let leader =
                        self.direct_route(&session.leader_address).filter(|it| in_session && *it != node);
                    match leader.map(|leader| {
                        (leader, self.nodes[leader].channel.clone(), self.nodes[leader].failed_moves)
                    }) {
                        Some((leader, _, 0)) => return Ok(leader),
                        doubtful => leader_is_reachable.set(probe(doubtful)),
                    }
                    if in_session {
                        self.note_session(node, &session).await;
                    }
                    let (outbound, abandon) = (outbound.clone(), abandon.clone());
                    Event::Session(in_session.then_some(Session {
                        number: session.number,
                        edges: session.edges,
                        outbound,
                        abandon,
                    }))
                }
                Some(node_message::Message::Rules(page)) => {
                    _ = self.to_rule_sync.send(RuleEvent::Page(page)).await;
                    continue;
                }
                // From a later release.
                None => continue,
            };
            _ = self.to_driver.send(event).await;
        }
    }

    /// Only to an address that the edge was given: the one that the leader knows itself by may not reach it from here.
    fn direct_route(&self, leader_address: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.channel.address().to_string() == leader_address)
    }

    async fn note_session(&mut self, node: usize, session: &v1::Session) {
        tracing::info!(address = %self.nodes[node].channel.address(), "leasing from the region");
        self.had_session = true;
        self.nodes[node].failed_moves = 0;
        self.backoff.reset();
        self.engine.set_utc(session.utc_ns);
        _ = self.to_rule_sync.send(RuleEvent::Session).await;
    }
}
