//! The line of commands on their way into the log.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use openraft::errors::{ClientWriteError, ForwardToLeader};
use openraft::impls::OneshotResponder;
use openraft::raft::{ClientWriteResponse, ClientWriteResult};
use tokio::sync::{mpsc, oneshot};

use super::{Group, Leader};
use crate::types::{Command, Raft, Types};
use crate::{Error, bounds};

pub(super) struct Queued {
    command: Command,
    term: Option<u64>,
    responder: OneshotResponder<Types, ClientWriteResult<Types>>,
}

pub(crate) enum Submission {
    Queued(oneshot::Receiver<ClientWriteResult<Types>>, Group),
    Refused(Error),
}

impl Group {
    pub(crate) fn submit(&self, command: impl Into<Bytes>, term: Option<u64>) -> Submission {
        let command = command.into();
        if command.len() > bounds::MAX_COMMAND_BYTES {
            return Submission::Refused(Error::TooLarge(command.len()));
        }
        let (responder, outcome) = OneshotResponder::new_pair();
        // If the node has stopped, dropping the responder says so.
        let _ = self.0.proposals.send(Queued { command: Command(command), term, responder });
        Submission::Queued(outcome, self.clone())
    }

    pub(super) fn write_error(&self, error: ClientWriteError<Types>) -> Error {
        match error {
            ClientWriteError::ForwardToLeader(forward) => self.not_leader(forward),
            ClientWriteError::LogEntryDiscarded(_) => Error::Unconfirmed,
            other => Error::Refused(other.to_string()),
        }
    }

    pub(super) fn not_leader(&self, forward: ForwardToLeader<Types>) -> Error {
        let leader = forward.leader_id.zip(forward.leader_node);
        Error::NotLeader(
            leader.map(|(id, member)| Leader { id, address: self.peers().address_of(id, &member) }),
        )
    }
}

impl Submission {
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<ClientWriteResponse<Types>, Error>> {
        match self {
            Self::Refused(error) => Poll::Ready(Err(error.clone())),
            Self::Queued(outcome, group) => Pin::new(outcome).poll(context).map(|outcome| {
                let written = outcome.map_err(|_| Error::Stopped)?;
                written.map_err(|error| group.write_error(error))
            }),
        }
    }
}

/// openraft's own queue can only be entered by waiting, which would let later calls overtake.
pub(super) async fn forward(mut queue: mpsc::UnboundedReceiver<Queued>, raft: Raft) {
    while let Some(Queued { command, term, responder }) = queue.recv().await {
        let write = raft.write(command).responder(responder);
        let accepted = match term {
            Some(term) => write.with_leader(term).await,
            None => write.await,
        };
        if accepted.is_err() {
            return;
        }
    }
}
