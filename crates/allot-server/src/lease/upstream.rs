//! Where a stream's batches go: to this node's granter, or on to the leader.

use std::collections::VecDeque;

use allot_lease::EdgeId;
use allot_net::{Address, watch};
use allot_proto::v1::lease_service_client::LeaseServiceClient;
use allot_proto::v1::node_message::Message;
use allot_proto::v1::{self, edge_message};
use allot_raft::Leadership;
use allot_rules::BucketKey;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Leasing;
use super::granter::{Attachment, Output};
use crate::bounds::{HELLO_WITHIN, MAX_UNREAD_MESSAGES, REATTACH_AFTER};
use crate::usage::Inlet;

#[allow(clippy::large_enum_variant, reason = "there is one for each stream")]
pub(super) enum Upstream {
    Local {
        attachment: Attachment,
        recalls: VecDeque<BucketKey>,
        usage: Inlet,
        receipt: Option<v1::UsageReceipt>,
    },
    Relay {
        outbound: mpsc::Sender<v1::EdgeMessage>,
        inbound: Streaming<v1::NodeMessage>,
        leader: Address,
        leadership: watch::Receiver<Leadership>,
    },
}

async fn leader_changes(leadership: &mut watch::Receiver<Leadership>, from: &Address) {
    _ = leadership.wait_for(|now| now.leader.as_ref().is_none_or(|leader| leader.address != *from)).await;
}

impl Upstream {
    /// Waits until there is a leader to send to. A stream that is already relayed goes no further.
    pub async fn attach(leasing: &Leasing, hello: &v1::Hello) -> Self {
        let (mut leadership, own_id) = (leasing.group.leadership(), leasing.group.node());
        loop {
            let elsewhere =
                |now: &Leadership| now.leader.as_ref().is_some_and(|it| it.id != own_id && !hello.relayed);
            match leadership.wait_for(|now| now.in_contact && (now.is_leading || elsewhere(now))).await {
                Ok(Leadership { is_leading: true, .. }) => {
                    let attachment = leasing
                        .granter
                        .attach(
                            EdgeId(hello.identity.unwrap_or(hello.edge_id)),
                            hello.name.clone(),
                            hello.stream,
                        )
                        .await;
                    let usage = leasing.usage.inlet(EdgeId(hello.edge_id), &hello.name);
                    return Self::Local { attachment, recalls: VecDeque::new(), usage, receipt: None };
                }
                Ok(Leadership { leader: Some(leader), .. }) => {
                    let relay =
                        allot_net::timeout(HELLO_WITHIN, Self::relay(leasing, hello, leader.address.clone()));
                    tokio::select! {
                        biased;
                        () = leader_changes(&mut leadership, &leader.address) => continue,
                        relay = relay => if let Ok(Ok(relay)) = relay { return relay },
                    }
                }
                Ok(_) | Err(_) => {}
            }
            allot_net::sleep(REATTACH_AFTER).await;
        }
    }

    async fn relay(leasing: &Leasing, hello: &v1::Hello, leader: Address) -> Result<Self, Status> {
        let (outbound, messages) = mpsc::channel(MAX_UNREAD_MESSAGES);
        let hello = edge_message::Message::Hello(v1::Hello { relayed: true, cursor: None, ..hello.clone() });
        _ = outbound.try_send(v1::EdgeMessage { message: Some(hello) });
        let mut client = LeaseServiceClient::new(leasing.channel_to(&leader));
        let inbound = client.lease(ReceiverStream::new(messages)).await?.into_inner();
        Ok(Self::Relay { outbound, inbound, leader, leadership: leasing.group.leadership() })
    }

    /// Waits while the leader is behind, which slows the edge down.
    pub async fn send(&mut self, message: edge_message::Message) -> Result<(), Status> {
        match (self, message) {
            (Self::Local { attachment, .. }, edge_message::Message::Batch(batch)) => {
                attachment.send(batch.session, batch.try_into()?).await
            }
            (Self::Local { usage, receipt, .. }, edge_message::Message::Usage(report)) => {
                *receipt = Some(usage.receive(report)?)
            }
            (Self::Local { .. }, edge_message::Message::Hello(_)) => {}
            (Self::Relay { outbound, .. }, message) => {
                _ = outbound.send(v1::EdgeMessage { message: Some(message) }).await
            }
        }
        Ok(())
    }

    /// `None` once the way to the leader is gone. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Option<Message>, Status> {
        match self {
            Self::Local { attachment, recalls, receipt, .. } => loop {
                if let Some(receipt) = receipt.take() {
                    return Ok(Some(Message::Receipt(receipt)));
                }
                if let Some(key) = recalls.pop_front() {
                    return Ok(Some(Message::Recall(v1::Recall { key: Some((&key).into()) })));
                }
                return Ok(match attachment.outputs.recv().await {
                    Some(Output::Began { utc_ns, edges }) => Some(Message::Session(v1::Session {
                        number: attachment.session,
                        leader_address: String::new(),
                        utc_ns,
                        edges,
                    })),
                    Some(Output::Reply(reply)) => Some(Message::Reply(reply.into())),
                    Some(Output::Recalls(keys)) => {
                        recalls.extend(keys);
                        continue;
                    }
                    None => None,
                });
            },
            Self::Relay { inbound, leader, leadership, .. } => tokio::select! {
                biased;
                message = inbound.message() => match message {
                    Ok(Some(v1::NodeMessage { message: Some(Message::Session(session)) })) => {
                        Ok(Some(Message::Session(v1::Session { leader_address: leader.to_string(), ..session })))
                    }
                    Ok(message) => Ok(message.and_then(|it| it.message)),
                    Err(status) if status.code() == tonic::Code::InvalidArgument => Err(status),
                    Err(_) => Ok(None),
                },
                () = leader_changes(leadership, leader) => Ok(None),
            },
        }
    }
}
