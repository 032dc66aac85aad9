//! What a node does about membership when it starts: found the group, wait to be added, or give up.
//!
//! A member is a node id together with the id of its disk. The founders learn each other's disk ids
//! before the group exists, so a node that later loses its disk is never mistaken for the member it was.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allot_net::{Backoff, watch};
use futures_util::future::join_all;

use crate::peer::{Call, Hello, Peers};
use crate::types::{DiskId, Member, Raft};
use crate::{Config, Fault, NodeId};

const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Found,
    /// The node is a member, and nobody has a reason to doubt it.
    Done,
    GiveUp,
    Wait(&'static str),
}

/// What one of the other configured nodes knows: the disk of each member, if it is in a group.
type Knowledge<'a> = &'a BTreeMap<NodeId, DiskId>;

fn next_step(config: &Config, disk: DiskId, is_in_group: bool, answers: &[Knowledge]) -> Step {
    let others = config.members.keys().filter(|&&id| id != config.node).count();
    let opinions = || answers.iter().filter_map(|disks| disks.get(&config.node));
    let doubters = opinions().filter(|&&known| known != disk).count();
    if is_in_group {
        // One doubter may itself be the node that has the wrong disk.
        return match (
            doubters * 2 > config.members.len(),
            answers.len() == others || opinions().count() > doubters,
        ) {
            (true, _) => Step::GiveUp,
            (false, true) => Step::Done,
            (false, false) => Step::Wait("waiting for the other nodes"),
        };
    }
    if doubters > 0 {
        Step::GiveUp
    } else if opinions().count() > 0 {
        Step::Wait("waiting for the leader's log")
    } else if answers.iter().any(|disks| !disks.is_empty()) || !config.members.contains_key(&config.node) {
        Step::Wait("waiting for `allot cluster add`")
    } else if answers.len() == others && config.members.keys().next() == Some(&config.node) {
        // Only one node founds, so that there cannot be two different first entries.
        Step::Found
    } else {
        Step::Wait("a new cluster starts once all its members are up")
    }
}

pub(super) async fn run(raft: Raft, peers: Peers, disk: DiskId, fault: watch::Sender<Option<Fault>>) {
    let config = &peers.config;
    let others = config.members.iter().filter(|(id, _)| **id != config.node);
    let clients: Vec<_> = others.map(|(&id, address)| (id, peers.stranger(id, address.clone()))).collect();
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(300));
    let mut next_reminder = Instant::now() + REMINDER_INTERVAL;
    loop {
        let (mut hellos, mut problems) = (BTreeMap::new(), Vec::new());
        let calls =
            clients.iter().map(|(id, client)| async { (*id, client.call::<Hello>(&Call::Hello).await) });
        for (id, outcome) in join_all(calls).await {
            match outcome {
                Ok(hello) => drop(hellos.insert(id, hello)),
                Err(status) => problems.push(format!("node {id}: {}", status.message())),
            }
        }
        let Ok(is_in_group) = raft.is_initialized().await else { return };
        let answers: Vec<_> = hellos.values().map(|hello| &hello.member_disks).collect();
        match next_step(config, disk, is_in_group, &answers) {
            Step::Done => return,
            Step::Found => {
                let founders = config.members.iter().map(|(&id, address)| {
                    let disk = hellos.get(&id).map_or(disk, |hello| hello.disk);
                    (id, Member { address: address.clone(), disk, is_founder: true })
                });
                match raft.initialize(founders.collect::<BTreeMap<_, _>>()).await {
                    Ok(()) => return tracing::info!(members = config.members.len(), "founded the cluster"),
                    Err(error) => tracing::warn!(%error, "cannot found the cluster"),
                }
            }
            Step::GiveUp => {
                fault.send(Some(Fault::Disowned { node: config.node }));
                let _ = raft.shutdown().await;
                return;
            }
            Step::Wait(reason) if Instant::now() >= next_reminder => {
                next_reminder = Instant::now() + 6 * REMINDER_INTERVAL;
                tracing::warn!(?problems, "{reason}");
            }
            Step::Wait(_) => {}
        }
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MY_DISK: DiskId = 7;

    /// Each answer is the disk that a peer has for `node`: 0 for none, and `None` if it is in no group.
    fn step(node: NodeId, is_in_group: bool, answers: &[Option<DiskId>]) -> Step {
        let members = (1..=3).map(|id| (id, "localhost:1".parse().unwrap())).collect();
        let knowledge =
            |answer: &Option<DiskId>| answer.map(|disk| (if disk == 0 { 99 } else { node }, disk));
        let answers: Vec<BTreeMap<_, _>> =
            answers.iter().map(|answer| knowledge(answer).into_iter().collect()).collect();
        next_step(
            &Config::new("r1", node, members),
            MY_DISK,
            is_in_group,
            &answers.iter().collect::<Vec<_>>(),
        )
    }

    #[test]
    fn only_the_first_member_founds_and_only_when_all_are_new() {
        assert_eq!(step(1, false, &[None, None]), Step::Found);
        for (node, answers) in
            [(2, &[None, None][..]), (1, &[None]), (1, &[None, Some(0)]), (4, &[None, None, None])]
        {
            assert!(matches!(step(node, false, answers), Step::Wait(_)), "{node} {answers:?}");
        }
    }

    #[test]
    fn a_wiped_node_gives_up_at_the_first_doubt() {
        assert_eq!(step(1, false, &[Some(8)]), Step::GiveUp);
    }

    #[test]
    fn a_member_gives_up_only_to_a_majority() {
        assert_eq!(step(1, true, &[Some(8), Some(8)]), Step::GiveUp);
        assert_eq!(step(1, true, &[Some(8), Some(MY_DISK)]), Step::Done);
        assert!(matches!(step(1, true, &[Some(8)]), Step::Wait(_)));
    }
}
