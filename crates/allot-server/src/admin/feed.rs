//! The rules that one edge is sent.

use std::sync::Arc;

use allot_proto::v1;
use allot_rules::catalog::Catalog;
use allot_rules::{Cursor, UpdatePage};
use futures_util::Stream;

use super::Admin;

impl Admin {
    /// What brings an edge at `cursor` up to date, and then each change as this node learns of it. A slow edge
    /// is sent the net of the changes that it missed, so nothing queues.
    pub fn feed(
        self: Arc<Self>,
        mut cursor: Option<Cursor>,
    ) -> impl Stream<Item = v1::RulesUpdate> + Send + use<> {
        let (mut replica, mut unreplicated) = (self.home.catalog.clone(), self.unreplicated.subscribe());
        let (mut caught_up, mut greeted) = (false, false);
        async_stream::stream! {
            loop {
                // In this order, a record that is being replicated is found in at least one of the two.
                let records = unreplicated.borrow_and_update().clone();
                let catalog = replica.borrow_and_update().clone();
                let mut merged = catalog.clone();
                let ids: Vec<_> = records.into_iter().filter(|it| merged.merge_override(it.clone())).map(|it| it.emergency.id).collect();
                let mut urgent: Vec<_> = ids.into_iter().map(|id| merged.overrides().update(id)).collect();

                let waits = !caught_up && may_be_behind(&catalog, cursor);
                if !waits {
                    for mut page in catalog.updates_since(cursor) {
                        if page.cursor.is_some() {
                            page.updates.append(&mut urgent);
                            (cursor, greeted) = (page.cursor, true);
                        }
                        yield self.encode(&page);
                        allot_net::yield_now().await;
                    }
                }
                if cursor.is_some() && !(greeted && urgent.is_empty()) {
                    greeted = true;
                    yield self.encode(&UpdatePage { reset: false, updates: urgent, cursor });
                }

                tokio::select! {
                    biased;
                    changed = replica.changed() => if changed.is_err() { return },
                    _ = unreplicated.changed() => {}
                    current = self.current(), if waits => caught_up = current.is_ok(),
                }
            }
        }
    }

    fn encode(&self, page: &UpdatePage) -> v1::RulesUpdate {
        v1::RulesUpdate::from_page(page, &self.home.policy.home, self.home.clock.utc_ms())
    }
}

/// A replica that lags would take an edge back to older rules, or tell a new one that there are none.
fn may_be_behind(catalog: &Catalog, cursor: Option<Cursor>) -> bool {
    cursor.map_or(catalog.cursor().sequence == 0, |cursor| !catalog.has_passed(cursor))
}
