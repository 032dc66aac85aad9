//! One edge's stream.

use std::pin::pin;

use allot_lease::bounds::SILENCE;
use allot_proto::v1::node_message::Message;
use allot_proto::v1::{self, edge_message};
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tonic::{Status, Streaming};

use super::Leasing;
use super::upstream::Upstream;
use crate::bounds::{HELLO_WITHIN, MAX_EDGE_NAME_BYTES, REATTACH_AFTER};

pub(super) type Outbox = mpsc::Sender<Result<v1::NodeMessage, Status>>;

type Inbound = Streaming<v1::EdgeMessage>;

fn edge_left() -> Status {
    Status::cancelled("the edge ended its stream")
}

async fn send(outbox: &Outbox, message: Message) -> Result<(), Status> {
    outbox.send(Ok(v1::NodeMessage { message: Some(message) })).await.map_err(|_| edge_left())
}

async fn next_message(inbound: &mut Inbound) -> Result<edge_message::Message, Status> {
    let message = inbound.message().await?.ok_or_else(edge_left)?.message;
    let message = message.filter(|message| !matches!(message, edge_message::Message::Hello(_)));
    message.ok_or_else(|| {
        Status::invalid_argument("after its Hello, a lease stream carries only batches and usage")
    })
}

/// Drops batches, which belong to no session, until the stream ends.
async fn discard(inbound: &mut Inbound) -> Status {
    loop {
        if let Err(status) = next_message(inbound).await {
            return status;
        }
    }
}

impl Leasing {
    /// Runs until the stream ends, and says why. Rules have an outbox of their own, so that no reply waits behind them.
    pub(super) async fn serve_stream(
        &self,
        mut inbound: Inbound,
        leases: &Outbox,
        rules: &Outbox,
    ) -> Result<(), Status> {
        let first = allot_net::timeout(HELLO_WITHIN, inbound.message()).await.unwrap_or(Ok(None))?;
        let Some(edge_message::Message::Hello(hello)) = first.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("a lease stream must begin with Hello"));
        };
        if hello.name.len() > MAX_EDGE_NAME_BYTES {
            return Err(Status::invalid_argument(format!(
                "an edge's name is {MAX_EDGE_NAME_BYTES} bytes at most"
            )));
        }
        if hello.relayed {
            return self.serve_sessions(&hello, &mut inbound, leases).await;
        }
        let (rules_are_current, first_run) = oneshot::channel();
        let sessions = async {
            tokio::select! {
                biased;
                _ = first_run => self.serve_sessions(&hello, &mut inbound, leases).await,
                status = discard(&mut inbound) => Err(status),
            }
        };
        tokio::select! {
            biased;
            ended = sessions => ended,
            ended = self.push_rules(&hello, rules, rules_are_current) => ended,
        }
    }

    async fn push_rules(
        &self,
        hello: &v1::Hello,
        outbox: &Outbox,
        are_current: oneshot::Sender<()>,
    ) -> Result<(), Status> {
        let (mut pages, mut are_current) =
            (pin!(self.admin.clone().feed(hello.cursor.map(Into::into))), Some(are_current));
        while let Some(page) = pages.next().await {
            let ends_run = page.cursor.is_some();
            send(outbox, Message::Rules(page)).await?;
            if let Some(are_current) = are_current.take_if(|_| ends_run) {
                // The outbox holds one page, so room in it means that the session cannot overtake this one.
                drop(outbox.reserve().await);
                _ = are_current.send(());
            }
        }
        Err(Status::unavailable("the node is stopping"))
    }

    async fn serve_sessions(
        &self,
        hello: &v1::Hello,
        inbound: &mut Inbound,
        outbox: &Outbox,
    ) -> Result<(), Status> {
        loop {
            let upstream = tokio::select! {
                biased;
                status = discard(inbound) => return Err(status),
                upstream = Upstream::attach(self, hello) => upstream,
            };
            self.serve_upstream(upstream, inbound, outbox).await?;
            send(outbox, Message::Session(v1::Session::default())).await?;
            allot_net::sleep(REATTACH_AFTER / 10).await;
        }
    }

    /// Passes batches up and replies down, until the way to the leader is gone.
    async fn serve_upstream(
        &self,
        mut upstream: Upstream,
        inbound: &mut Inbound,
        outbox: &Outbox,
    ) -> Result<(), Status> {
        let (mut heard_at, mut in_session) = (self.clock.now(), false);
        let mut silence = pin!(self.clock.sleep(SILENCE));
        loop {
            tokio::select! {
                biased;
                message = upstream.receive() => {
                    let Some(message) = message? else { return Ok(()) };
                    if let Message::Session(session) = &message {
                        (heard_at, in_session) = (self.clock.now(), session.number != 0);
                    }
                    let unread = allot_net::timeout(SILENCE, send(outbox, message)).await;
                    unread.map_err(|_| Status::deadline_exceeded("the edge does not read its stream"))??;
                }
                message = next_message(inbound) => {
                    upstream.send(message?).await?;
                    heard_at = self.clock.now();
                }
                () = &mut silence, if in_session => {
                    if self.clock.now() >= heard_at + SILENCE {
                        return Err(Status::deadline_exceeded("the edge sent no heartbeat"));
                    }
                    silence.set(self.clock.sleep_until(heard_at + SILENCE));
                }
            }
        }
    }
}
