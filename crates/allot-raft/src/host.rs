//! The typed surface of a node: commands in, state out.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use allot_net::Transport;
use futures_util::future::BoxFuture;
use parking_lot::{RwLock, RwLockReadGuard};

use crate::group::{Errand, Submission};
use crate::replica::TypedReplica;
use crate::types::Command;
use crate::{Config, Disk, Error, Fault, Group, StateMachine, codec};

/// One node of a Raft group, with its replica of `M`. Cheap to clone.
pub struct Host<M> {
    machine: Arc<RwLock<M>>,
    group: Group,
}

impl<M: StateMachine> Host<M> {
    /// Restores what `disk` holds and starts taking part in the group. It does not wait for a leader:
    /// serve [`Group::peer_service`] next, at this node's address.
    pub async fn start(
        config: Config,
        disk: Arc<dyn Disk>,
        transport: Transport,
        new_machine: impl Fn() -> M + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let replica = TypedReplica::new(new_machine);
        let machine = replica.live.clone();
        Ok(Self { machine, group: Group::start(config, disk, transport, Arc::new(replica)).await? })
    }

    /// Leadership, membership and status.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This node's replica, which may lag unless [`Group::read_barrier`] came first. Nothing is applied
    /// while the guard lives.
    pub fn read(&self) -> RwLockReadGuard<'_, M> {
        self.machine.read()
    }

    /// Puts a command in line for the log, now, behind those of earlier calls.
    ///
    /// The line has no bound and the result no deadline: callers limit what they have in flight.
    pub fn propose(&self, command: &M::Command) -> Proposal<M::Reply> {
        Proposal(self.group.submit(codec::encode(command), None), PhantomData)
    }

    /// Like [`propose`](Self::propose), but the command enters the log only if this node leads `term`.
    pub fn propose_in_term(&self, term: u64, command: &M::Command) -> Proposal<M::Reply> {
        Proposal(self.group.submit(codec::encode(command), Some(term)), PhantomData)
    }

    /// Has the leader, whichever node that is, commit a command, and waits until it is applied here.
    /// It tries once, for a bounded time, and the machine's reply is not passed back.
    pub fn propose_via_leader(&self, command: &M::Command) -> BoxFuture<'_, Result<(), Error>> {
        self.group.via_leader(Errand::Commit(Command(codec::encode(command).into())))
    }
}

impl<M> Clone for Host<M> {
    fn clone(&self) -> Self {
        Self { machine: self.machine.clone(), group: self.group.clone() }
    }
}

/// The reply to a command, once it is committed and applied here. Dropping it does not withdraw the command.
pub struct Proposal<R>(Submission, PhantomData<fn() -> R>);

impl<R: 'static> Future for Proposal<R> {
    type Output = Result<R, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context).map_ok(|written| {
            *written
                .data
                .value
                .and_then(|reply| reply.downcast().ok())
                .expect("the reply comes from this host's machine")
        })
    }
}
