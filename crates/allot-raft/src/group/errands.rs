//! What any node can have the leader do: confirm a read, or commit a command.

use std::future::poll_fn;

use futures_util::future::BoxFuture;
use openraft::ReadPolicy;
use openraft::errors::{LinearizableReadError, RaftError};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::peer::{Call, Client};
use crate::types::Command;
use crate::{Error, bounds};

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    ConfirmRead,
    Commit(Command),
}

impl Group {
    /// Waits until this node's replica holds every write that was acknowledged before the call.
    pub fn read_barrier(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.via_leader(Errand::ConfirmRead)
    }

    pub(crate) fn via_leader(&self, errand: Errand) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let done_and_applied = async {
                let index = match self.client_of_other_leader() {
                    None => self.run_as_leader(errand).await?,
                    Some(leader) => leader.call(&Call::Errand(errand)).await.map_err(|status| {
                        Error::Unavailable(format!("the leader is unavailable: {}", status.message()))
                    })?,
                };
                self.applied()
                    .wait_for(|&applied| applied >= index)
                    .await
                    .map(drop)
                    .map_err(|_| Error::Stopped)
            };
            let too_late = |_| Err(Error::Unavailable("this node is not keeping up; try another".to_owned()));
            allot_net::timeout(bounds::ERRAND_TIMEOUT, done_and_applied).await.unwrap_or_else(too_late)
        })
    }

    /// Returns the index that a replica must reach to reflect the errand.
    pub(crate) async fn run_as_leader(&self, errand: Errand) -> Result<u64, Error> {
        match errand {
            Errand::Commit(command) => {
                let mut submission = self.submit(command.0, None);
                Ok(poll_fn(|context| submission.poll(context)).await?.log_id.index)
            }
            Errand::ConfirmRead => match self.raft().get_read_log_id(ReadPolicy::ReadIndex).await {
                Ok((id, _)) => Ok(id.index()),
                Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(to))) => {
                    Err(self.not_leader(to))
                }
                Err(RaftError::APIError(_)) => Err(Error::NotLeader(None)),
                Err(RaftError::Fatal(_)) => Err(Error::Stopped),
            },
        }
    }

    fn client_of_other_leader(&self) -> Option<Client> {
        let metrics = self.0.metrics.borrow();
        let leader = metrics.current_leader.filter(|&leader| leader != self.node())?;
        let member = metrics.membership_config.get_node(&leader)?;
        let mut cached = self.0.leader_client.lock();
        cached.take_if(|(term, _)| *term != metrics.current_term);
        Some(
            cached
                .get_or_insert_with(|| (metrics.current_term, self.peers().member(leader, member)))
                .1
                .clone(),
        )
    }
}
