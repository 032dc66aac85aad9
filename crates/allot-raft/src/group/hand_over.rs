//! Giving leadership away, which takes a round trip where an election takes a second.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::BoxFuture;

use super::{Group, Leadership};
use crate::types::Metrics;
use crate::{Error, NodeId};

impl Group {
    /// Makes `to` the leader, or else the follower that is furthest along. Only the leader can.
    pub fn transfer_leadership(&self, to: Option<NodeId>) -> BoxFuture<'_, Result<NodeId, Error>> {
        Box::pin(async move {
            let metrics = self.metrics_as_leader()?;
            if to == Some(self.node()) {
                return Ok(self.node());
            }
            let (term, successor) = (metrics.current_term, self.choose_successor(&metrics, to)?);
            // The successor does not wait for the leader lease to run out.
            self.0.surrendered_term.fetch_max(term, SeqCst);
            self.raft().trigger().transfer_leader(successor).await.map_err(|_| Error::Stopped)?;
            let mut leadership = self.leadership();
            let elected = leadership.wait_for(|now| now.term > term && now.leader.is_some());
            match allot_net::timeout(self.config().timing.contact_timeout() * 2, elected).await {
                Ok(Ok(Leadership { leader: Some(leader), .. })) if leader.id == successor => Ok(successor),
                _ => Err(Error::Unavailable(format!(
                    "node {successor} did not take over; see `allot cluster status`"
                ))),
            }
        })
    }

    fn choose_successor(&self, metrics: &Metrics, wanted: Option<NodeId>) -> Result<NodeId, Error> {
        let candidates = metrics.membership_config.voter_ids().filter(|&id| {
            id != self.node()
                && wanted.is_none_or(|wanted| wanted == id)
                && self.has_answered_lately(metrics, id)
        });
        let progress = |id: &NodeId| metrics.replication.as_ref().and_then(|matched| *matched.get(id)?);
        candidates.max_by_key(progress).ok_or_else(|| {
            Error::Refused(match wanted {
                Some(id) => format!("node {id} is not a voter that answers; see `allot cluster status`"),
                None => "no other voter answers; see `allot cluster status`".to_owned(),
            })
        })
    }

    /// Whether the leader has heard from a member within its lease.
    pub(super) fn has_answered_lately(&self, metrics: &Metrics, id: NodeId) -> bool {
        let last_answer = metrics.heartbeat.as_ref().and_then(|answers| *answers.get(&id)?);
        id == self.node()
            || last_answer.is_some_and(|time| time.elapsed() < self.config().timing.election_max)
    }

    /// Hands over leadership if this node has it and another can take it.
    pub async fn step_down(&self) {
        match self.transfer_leadership(None).await {
            Ok(to) => tracing::info!(to, "handed over leadership"),
            Err(Error::Unavailable(cause)) => tracing::warn!(cause, "cannot hand over leadership"),
            Err(_) => {}
        }
    }
}
