//! Emergency overrides between regions. Each region sends every record that it has to every other, so a record
//! crosses any chain of links that work. The set merges in any order.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_net::{Task, sleep, timeout};
use allot_rules::Name;
use allot_rules::catalog::{OverrideRecord, OverrideSet};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::Federation;
use super::link::{Call, Remote};
use crate::admin::Admin;
use crate::bounds::{
    CONFIRM_OVERRIDE_WITHIN, OVERRIDES_PER_CALL, RELAY_OVERRIDE_AFTER, RESEND_OVERRIDES_AFTER,
};

/// Whether any node of the remote says yes. The other calls are left to finish, for their nodes' edges.
async fn any_node_agrees(remote: &Remote, call: &Call) -> bool {
    let mut answers = remote.ask_nodes::<bool>(call, CONFIRM_OVERRIDE_WITHIN);
    while let Some(answer) = answers.next().await {
        if matches!(answer, Ok(true)) {
            allot_net::spawn_detached(answers.count());
            return true;
        }
    }
    false
}

impl Federation {
    /// Sends a new record to the other regions, and says which of them have committed it.
    pub async fn confirm_override(&self, record: &Arc<OverrideRecord>) -> Vec<(Name, bool)> {
        let neighbours = self.neighbours();
        let confirm = |remote: &Arc<Remote>| {
            let ways = FuturesUnordered::new();
            for via in &neighbours {
                let (call, delay) = match Arc::ptr_eq(via, remote) {
                    true => (Call::Overrides(vec![record.clone()]), None),
                    false => (
                        Call::RelayOverride { to: remote.name.clone(), record: record.clone() },
                        Some(RELAY_OVERRIDE_AFTER),
                    ),
                };
                ways.push(async move {
                    if let Some(delay) = delay {
                        sleep(delay).await;
                    }
                    any_node_agrees(via, &call).await
                });
            }
            let (name, confirmed) = (remote.name.clone(), ways.any(std::future::ready));
            timeout(CONFIRM_OVERRIDE_WITHIN, confirmed).map(|confirmed| (name, confirmed.unwrap_or(false)))
        };
        join_all(neighbours.iter().map(confirm).collect::<Vec<_>>()).await
    }

    pub(super) async fn relay_override(&self, to: &str, record: Arc<OverrideRecord>) -> bool {
        match self.neighbours().iter().find(|remote| &*remote.name == to) {
            Some(remote) => any_node_agrees(remote, &Call::Overrides(vec![record])).await,
            None => false,
        }
    }

    /// Keeps a task for each neighbour, so that one which is away delays no other.
    pub async fn spread_overrides(self: Arc<Self>, admin: Arc<Admin>) {
        let mut tasks: Vec<(Arc<Remote>, Task)> = Vec::new();
        loop {
            let neighbours = self.neighbours();
            tasks.retain(|(remote, _)| neighbours.iter().any(|it| Arc::ptr_eq(it, remote)));
            for remote in neighbours {
                if !tasks.iter().any(|(known, _)| Arc::ptr_eq(known, &remote)) {
                    tasks.push((
                        remote.clone(),
                        allot_net::spawn(self.clone().spread_to(remote, admin.clone())),
                    ));
                }
            }
            sleep(RESEND_OVERRIDES_AFTER).await;
        }
    }

    /// The leader speaks for the region. Another node sends only what it cannot get committed.
    async fn spread_to(self: Arc<Self>, remote: Arc<Remote>, admin: Arc<Admin>) {
        let (mut catalog, mut unreplicated) = admin.watch_overrides();
        let (mut confirmed, mut scanned) = (BTreeSet::new(), OverrideSet::default());
        loop {
            let is_leading = self.host.group().leadership().borrow().is_leading;
            let mut records = unreplicated.borrow_and_update().clone();
            let set = catalog.borrow_and_update().overrides().clone();
            if is_leading && set != scanned {
                records.extend(set.histories().flatten().cloned());
            }
            let identity = |record: &OverrideRecord| (record.emergency.id, record.stamp.clone());
            records.retain(|record| !confirmed.contains(&identity(record)));
            records.sort_by_key(|record| std::cmp::Reverse(record.stamp.time_utc_ms));
            records.truncate(OVERRIDES_PER_CALL);
            if records.is_empty() {
                scanned = if is_leading { set } else { scanned };
            } else if any_node_agrees(&remote, &Call::Overrides(records.clone())).await {
                confirmed.extend(records.iter().map(|record| identity(record)));
                continue;
            }
            tokio::select! {
                biased;
                () = sleep(RESEND_OVERRIDES_AFTER) => {}
                Ok(()) = catalog.changed(), if records.is_empty() => {}
                Ok(()) = unreplicated.changed() => {}
            }
        }
    }
}
