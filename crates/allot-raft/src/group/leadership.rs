//! Who leads, boiled down from openraft's metrics, which change with every write.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use allot_net::{Address, watch};
use openraft::ServerState;
use openraft::errors::Fatal;

use super::Group;
use crate::bounds::LEASE_DRIFT_MARGIN;
use crate::peer::Peers;
use crate::store::Store;
use crate::types::Metrics;
use crate::{Fault, NodeId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub term: u64,
    /// The leader of this term, once this node has heard from it.
    pub leader: Option<Leader>,
    /// This node is the leader, and has applied everything of earlier terms. Once that ends, it does not
    /// come back in the same term. A leader that is cut off goes on believing it: see `in_contact`.
    pub is_leading: bool,
    /// The leader has lately heard from a majority, or the follower from its leader.
    pub in_contact: bool,
    /// Since it started, this node has at some time applied all that it knew to be committed, including
    /// an entry of the leader of that time.
    pub caught_up: bool,
}

impl Leadership {
    /// Whether the node is fit to be sent clients.
    pub fn is_ready(&self) -> bool {
        self.in_contact && self.caught_up
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: NodeId,
    pub address: Address,
}

impl Group {
    /// Whether this node leads `term`, and no other can have been elected yet.
    pub fn holds_lease(&self, term: u64) -> bool {
        let metrics = self.0.metrics.borrow();
        let lease = self.config().timing.election_max.mul_f64(1.0 - LEASE_DRIFT_MARGIN);
        metrics.current_term == term
            && is_leading(&metrics)
            && self.0.surrendered_term.load(SeqCst) < term
            && silence(&metrics).is_some_and(|silence| silence < lease)
    }
}

fn has_applied_this_term(metrics: &Metrics) -> bool {
    metrics.last_applied.is_some_and(|id| id.leader_id.term == metrics.current_term)
}

fn is_leading(metrics: &Metrics) -> bool {
    metrics.running_state.is_ok() && metrics.state == ServerState::Leader && has_applied_this_term(metrics)
}

/// How long ago the leader last heard from a majority, or the follower from its leader.
fn silence(metrics: &Metrics) -> Option<Duration> {
    if metrics.state != ServerState::Leader {
        return metrics.last_leader_contact.map(|time| time.elapsed());
    }
    let voter_sets = metrics.membership_config.get_joint_config();
    let is_sole_voter = voter_sets.iter().flatten().all(|&voter| voter == metrics.id);
    if is_sole_voter { Some(Duration::ZERO) } else { metrics.last_quorum_acked.map(|time| time.elapsed()) }
}

pub(super) struct Monitor {
    pub peers: Peers,
    pub store: Store,
    pub leadership: watch::Sender<Leadership>,
    pub fault: watch::Sender<Option<Fault>>,
}

impl Monitor {
    pub async fn run(self, mut metrics: watch::Receiver<Metrics>) {
        // Contact is lost by nothing happening, so it takes a timer to notice.
        let tick = || allot_net::sleep(self.peers.config.timing.heartbeat);
        let mut next_tick = pin!(tick());
        let fatal = loop {
            {
                let metrics = metrics.borrow_and_update();
                if let Err(fatal) = &metrics.running_state {
                    break fatal.clone();
                }
                self.publish(&metrics);
            }
            tokio::select! {
                biased;
                () = &mut next_tick => next_tick.set(tick()),
                change = metrics.changed() => if change.is_err() {
                    break Fatal::Panicked;
                },
            }
        };
        self.leadership.send_modify(|last| *last = Leadership { term: last.term, ..Leadership::default() });
        if fatal != Fatal::Stopped {
            self.fault.send(Some(super::fault(&self.store, &fatal)));
        }
    }

    fn publish(&self, metrics: &Metrics) {
        let (term, is_leading) = (metrics.current_term, is_leading(metrics));
        let in_contact =
            silence(metrics).is_some_and(|silence| silence < self.peers.config.timing.contact_timeout());
        let is_current = has_applied_this_term(metrics) && metrics.last_applied >= metrics.cluster_committed;
        let leader =
            metrics.current_leader.and_then(|id| Some((id, metrics.membership_config.get_node(&id)?)));
        let leader_id = leader.map(|(id, _)| id);
        self.leadership.send_if_modified(|last| {
            let caught_up = last.caught_up || (in_contact && is_current);
            let last_leader_id = last.leader.as_ref().map(|leader| leader.id);
            let same_leader = (term, leader_id) == (last.term, last_leader_id);
            if same_leader
                && (is_leading, in_contact, caught_up) == (last.is_leading, last.in_contact, last.caught_up)
            {
                return false;
            }
            match leader_id {
                Some(leader) if !same_leader => tracing::info!(term, leader, "a leader was elected"),
                Some(leader) if last.in_contact && !in_contact => {
                    tracing::warn!(term, leader, "lost contact with the leader or its majority");
                }
                _ => {}
            }
            let leader = leader.map(|(id, member)| Leader { id, address: self.peers.address_of(id, member) });
            *last = Leadership { term, leader, is_leading, in_contact, caught_up };
            true
        });
    }
}
