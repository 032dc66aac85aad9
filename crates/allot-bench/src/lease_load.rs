//! Edges reduced to their lease streams, so that a small machine can play a hundred of them.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use allot_edge::bounds::MAX_BATCHES_IN_FLIGHT;
use allot_lease::bounds::HEARTBEAT_EVERY;
use allot_net::Transport;
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::{self, edge_message, node_message};
use allot_rules::{Limit, Matcher, RuleBook};
use anyhow::{Context, Result, bail};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::keys::tenant;

/// The buckets of one rule, which is `per: [tenant]`.
#[derive(Clone, Copy)]
pub struct Buckets {
    space: v1::KeySpace,
    limit: Limit,
}

impl Buckets {
    /// Of the first rule in a file.
    pub fn of(rules: &str) -> Result<Self> {
        let book = RuleBook::from(allot_rules::file::parse("rules.yaml", rules.as_bytes())?.definitions);
        let matcher = Matcher::new(&book, "", 0);
        let bucket = matcher.bucket(
            &matcher.rules().next().context("there is no rule")?.name,
            false,
            &[("tenant", "any")],
        )?;
        Ok(Self {
            space: bucket.key.space.into(),
            limit: bucket.limit.context("the rule has no limit")?.limit,
        })
    }
}

/// What each report says.
#[derive(Clone, Copy)]
pub struct Habit {
    /// Tokens spent since the last report, besides the whole of the last grant.
    pub spends: i64,
    pub wants: u64,
}

/// One edge, which reports its wallets in turn and has one batch in flight.
pub struct Stream {
    outbound: mpsc::Sender<v1::EdgeMessage>,
    inbound: Streaming<v1::NodeMessage>,
    session: u64,
    buckets: Buckets,
    first_tenant: usize,
    /// For each wallet, what it was charged and what it holds.
    wallets: Vec<(i64, u64)>,
    turn: usize,
}

/// What came of one batch.
pub struct Exchange {
    /// Reports that were given all the tokens that they wanted.
    pub grants: usize,
    pub took: Duration,
}

impl Stream {
    pub async fn open(leader: SocketAddr, buckets: Buckets, tenants: Range<usize>) -> Result<Self> {
        let (outbound, messages) = mpsc::channel(MAX_BATCHES_IN_FLIGHT);
        let hello = v1::Hello { edge_id: rand::random(), stream: 1, ..v1::Hello::default() };
        outbound.try_send(v1::EdgeMessage { message: Some(edge_message::Message::Hello(hello)) })?;
        let mut client = LeaseServiceClient::new(Transport::plaintext().channel(leader.into()));
        let mut inbound = client.lease(ReceiverStream::new(messages)).await?.into_inner();
        let session = loop {
            match receive(&mut inbound).await? {
                node_message::Message::Session(session) if session.number != 0 => break session.number,
                _ => {}
            }
        };
        let wallets = vec![(0, 0); tenants.len()];
        Ok(Self { outbound, inbound, session, buckets, first_tenant: tenants.start, wallets, turn: 0 })
    }

    /// Whether every wallet has been reported.
    pub const fn has_gone_round(&self) -> bool {
        self.turn >= self.wallets.len()
    }

    fn send(&self, batch: v1::Batch) -> Result<()> {
        let message = edge_message::Message::Batch(v1::Batch { session: self.session, ..batch });
        Ok(self.outbound.try_send(v1::EdgeMessage { message: Some(message) })?)
    }

    /// The positions of the next `size` wallets, and their reports.
    fn next_batch(&mut self, size: usize, Habit { spends, wants }: Habit) -> (Vec<usize>, v1::Batch) {
        let positions: Vec<_> = (self.turn..self.turn + size).map(|turn| turn % self.wallets.len()).collect();
        self.turn += size;
        let report = |&position: &usize| {
            let ((charged, held), values) =
                (self.wallets[position], tenant(self.first_tenant + position).into());
            v1::Report {
                key: Some(v1::BucketKey { space: Some(self.buckets.space), values }),
                wallet: position as u64,
                spent: charged + held as i64 + spends,
                charged,
                want: wants,
                usual_cost: 1,
                demand: wants as f32,
                steady_demand: wants as f32,
                wants_share: wants > 0,
                ..v1::Report::default()
            }
        };
        let (limits, reports) = (vec![self.buckets.limit.into()], positions.iter().map(report).collect());
        (positions, v1::Batch { limits, reports, ..v1::Batch::default() })
    }

    /// The next reply that is not to a heartbeat.
    pub async fn answers(&mut self) -> Result<Vec<v1::Answer>> {
        loop {
            match receive(&mut self.inbound).await? {
                node_message::Message::Reply(reply) if !reply.answers.is_empty() => return Ok(reply.answers),
                node_message::Message::Session(_) => bail!("the leader ended a session"),
                _ => {}
            }
        }
    }

    /// Reports the next `size` wallets if the stream takes any more, and does not wait.
    pub fn offer(&mut self, size: usize, habit: Habit) {
        if self.outbound.capacity() > 0 {
            let (_, batch) = self.next_batch(size, habit);
            _ = self.send(batch);
        }
    }

    /// Reports the next `size` wallets, and waits for the reply.
    pub async fn exchange(&mut self, size: usize, habit: Habit) -> Result<Exchange> {
        let ((positions, batch), sent_at) = (self.next_batch(size, habit), Instant::now());
        self.send(batch)?;
        let answers = loop {
            match allot_net::timeout(HEARTBEAT_EVERY, self.answers()).await {
                Ok(answers) => break answers?,
                Err(_) => self.send(v1::Batch::default())?,
            }
        };
        positions
            .into_iter()
            .zip(&answers)
            .for_each(|(position, it)| self.wallets[position] = (it.charged, it.hold));
        let grants = answers.iter().filter(|answer| answer.hold == habit.wants).count();
        Ok(Exchange { grants, took: sent_at.elapsed() })
    }
}

async fn receive(inbound: &mut Streaming<v1::NodeMessage>) -> Result<node_message::Message> {
    inbound.message().await?.and_then(|it| it.message).context("the leader ended a stream")
}
