//! The handle to the one task that grants, while this node leads.

use allot_lease::global::{Stake, Subject};
use allot_lease::message::{Batch, Reply};
use allot_lease::{Acquired, BucketView, Charge, EdgeId, Ledger, Now};
use allot_net::{Clock, Task};
use allot_raft::Host;
use allot_rules::{BucketKey, Limit};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::term;
use crate::bounds::{GRANTER_ANSWERS_WITHIN, MAX_QUEUED_INPUTS, MAX_UNREAD_MESSAGES};
use crate::region::{BucketStore, Region};

pub(super) enum Input {
    Attach { edge: EdgeId, name: String, stream: u64, session: u64, outbox: mpsc::Sender<Output> },
    Batch { edge: EdgeId, session: u64, batch: Batch },
    Detach { edge: EdgeId, session: u64 },
    Acquire { charges: Vec<Charge>, wanted: u64, reply: oneshot::Sender<Acquired> },
    Inspect { key: BucketKey, limit: Limit, reply: oneshot::Sender<BucketView> },
    Reset { key: BucketKey, reply: oneshot::Sender<()> },
    Debt { reply: oneshot::Sender<u64> },
    Edges { reply: oneshot::Sender<Vec<ConnectedEdge>> },
    Errand(Errand),
    AwaitShortage { reply: oneshot::Sender<()> },
}

/// Work on the ledger for another region's sake. It gives what to do once its changes are committed.
pub(super) type Errand = Box<dyn FnOnce(&mut Ledger, Now, &BucketStore) -> Box<dyn FnOnce() + Send> + Send>;

pub(super) enum Output {
    Began { utc_ns: u64, edges: u32 },
    Reply(Reply),
    Recalls(Vec<BucketKey>),
}

/// An edge that the leader has a session with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectedEdge {
    pub id: EdgeId,
    pub name: String,
}

/// Its calls fail with `UNAVAILABLE` on a node that does not lead.
#[derive(Clone)]
pub struct Granter {
    inputs: mpsc::Sender<Input>,
}

/// One edge's session. It ends when this is dropped, or when `outputs` closes.
pub(super) struct Attachment {
    inputs: mpsc::Sender<Input>,
    edge: EdgeId,
    pub session: u64,
    pub outputs: mpsc::Receiver<Output>,
}

impl Granter {
    pub fn start(host: Host<Region>, clock: Clock, max_buckets_per_rule: usize) -> (Self, Task) {
        let (inputs, inbox) = mpsc::channel(MAX_QUEUED_INPUTS);
        (
            Self { inputs },
            allot_net::spawn(term::grant_while_leading(host, clock, max_buckets_per_rule, inbox)),
        )
    }

    pub(super) async fn attach(&self, edge: EdgeId, name: String, stream: u64) -> Attachment {
        let ((outbox, outputs), session) =
            (mpsc::channel(MAX_UNREAD_MESSAGES), allot_net::random_u64().max(1));
        _ = self.inputs.send(Input::Attach { edge, name, stream, session, outbox }).await;
        Attachment { inputs: self.inputs.clone(), edge, session, outputs }
    }

    /// Refuses at once if the granter is behind: edges' streams, which carry far more tokens a message, come first.
    pub async fn acquire(&self, charges: Vec<Charge>, wanted: u64) -> Result<Acquired, Status> {
        if self.inputs.capacity() == 0 {
            return Err(Status::resource_exhausted("the leader is overloaded; back off and try again"));
        }
        self.call(|reply| Input::Acquire { charges, wanted, reply }).await
    }

    /// The bucket as it stands under `limit`.
    pub async fn inspect(&self, key: BucketKey, limit: Limit) -> Result<BucketView, Status> {
        self.call(|reply| Input::Inspect { key, limit, reply }).await
    }

    /// Fills the bucket.
    pub async fn reset(&self, key: BucketKey) -> Result<(), Status> {
        self.call(|reply| Input::Reset { key, reply }).await
    }

    pub async fn debt(&self) -> Result<u64, Status> {
        self.call(|reply| Input::Debt { reply }).await
    }

    pub async fn edges(&self) -> Result<Vec<ConnectedEdge>, Status> {
        self.call(|reply| Input::Edges { reply }).await
    }

    /// Runs `work` on the ledger, and returns once what it changed is committed.
    pub(crate) async fn with_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Ledger, Now, &BucketStore) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.call(|reply| {
            Input::Errand(Box::new(move |ledger, now, committed| {
                let value = work(ledger, now, committed);
                Box::new(move || _ = reply.send(value))
            }))
        })
        .await
    }

    /// What this region has of a global bucket.
    pub async fn stake(&self, subject: Subject) -> Result<Stake, Status> {
        self.with_ledger(move |ledger, now, committed| ledger.stake(&subject, now, committed)).await
    }

    /// Waits until a global bucket has run short.
    pub(crate) async fn shortage(&self) -> Result<(), Status> {
        let (reply, shortage) = oneshot::channel();
        _ = self.inputs.send(Input::AwaitShortage { reply }).await;
        shortage.await.map_err(|_| Status::unavailable("this node has stopped granting"))
    }

    async fn call<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let call = async {
            _ = self.inputs.send(input(reply)).await;
            answer.await.ok()
        };
        let answer = allot_net::timeout(GRANTER_ANSWERS_WITHIN, call).await.ok().flatten();
        answer.ok_or_else(|| Status::unavailable("no leader is granting; try again"))
    }
}

impl Attachment {
    pub async fn send(&self, session: u64, batch: Batch) {
        _ = self.inputs.send(Input::Batch { edge: self.edge, session, batch }).await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // If the queue is full, the granter finds the closed outbox at its next tick.
        _ = self.inputs.try_send(Input::Detach { edge: self.edge, session: self.session });
    }
}
