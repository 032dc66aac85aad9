use allot_net::Transport;
use allot_raft::{Error, Fault, Host, bounds};
use bytes::Bytes;
use futures_util::future::join_all;

use crate::cluster::{Cluster, List, eventually};

#[tokio::test]
async fn proposals_keep_their_order_and_their_term() {
    let mut cluster = Cluster::found(1).await;
    let (_, term) = cluster.leader().await;
    let host = cluster.host(1);
    let items: Vec<Bytes> = (0..300).map(|number: u32| number.to_string().into()).collect();
    let mut proposals: Vec<_> = items.iter().map(|item| host.propose_in_term(term, item)).collect();
    proposals.reverse();
    assert!(join_all(proposals).await.into_iter().eq((1..=300).rev().map(Ok)));
    let too_large = vec![0; bounds::MAX_COMMAND_BYTES].into();
    assert!(matches!(host.propose(&too_large).await, Err(Error::TooLarge(_))));
    assert_eq!(host.read().replayed, 0);

    cluster.stop(1).await;
    cluster.start(1).await.unwrap();
    assert!(cluster.leader().await.1 > term);
    let stale = cluster.host(1).propose_in_term(term, &"stale".into()).await;
    assert!(matches!(stale, Err(Error::NotLeader(_))), "{stale:?}");
    assert_eq!(cluster.items(1).await, items);
    cluster.push("live").await;
    assert_eq!(cluster.host(1).read().replayed, 300);
}

#[tokio::test]
async fn a_node_that_missed_the_log_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::found(3).await;
    cluster.push("first").await;
    let (absent, _) = cluster.leader().await;
    let missed_from = cluster.host(absent).group().report().last_index;
    cluster.stop(absent).await;
    // Too few entries to be compacted by count, and more bytes than a message may have.
    for number in 0..30 {
        cluster.push(vec![number; 700_000]).await;
    }
    let (leader, _) = cluster.leader().await;
    let compacted = async || {
        let report = cluster.host(leader).group().report();
        (report.last_index - report.log_entries > missed_from + 5).then_some(())
    };
    eventually("a compacted log", compacted).await;

    cluster.start(absent).await.unwrap();
    let items = cluster.items(leader).await;
    assert!(items.len() >= 31 && cluster.items(absent).await == items);
    cluster.stop(absent).await;
    cluster.start(absent).await.unwrap();
    assert!(cluster.host(absent).read().items == items, "the snapshot and the log survive a restart");
}

#[tokio::test]
async fn a_wiped_node_stops_and_the_others_carry_on() {
    let mut cluster = Cluster::found(3).await;
    cluster.push("kept").await;
    for id in 1..=3 {
        cluster.items(id).await;
    }
    cluster.stop(1).await;
    std::fs::remove_dir_all(cluster.root.path().join("1")).unwrap();
    cluster.start(1).await.unwrap();
    assert_eq!(cluster.host(1).group().stopped().await, Fault::Disowned { node: 1 });
    cluster.push("after").await;
    let items = cluster.items(2).await;
    assert!(items.contains(&"kept".into()) && items.contains(&"after".into()));
    assert!(cluster.host(1).read().items.is_empty());
}

#[tokio::test]
async fn a_disk_of_another_node_is_refused() {
    let mut cluster = Cluster::found(1).await;
    cluster.stop(1).await;
    let outcome =
        Host::start(cluster.config(2), cluster.disk(1).await, Transport::plaintext(), List::default).await;
    assert_eq!(outcome.err(), Some(Fault::ForeignDisk { cluster: "test".to_owned(), node: 1 }));
}

#[tokio::test]
async fn any_node_can_propose_by_way_of_the_leader() {
    let cluster = Cluster::found(3).await;
    for id in 1..=3 {
        let (host, item) = (cluster.host(id), Bytes::from(id.to_string()));
        eventually("a commit", async || host.propose_via_leader(&item).await.ok()).await;
        assert_eq!(host.read().items.last(), Some(&item));
    }
}
