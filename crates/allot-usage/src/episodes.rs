//! The stretches of time in which a key was throttled.

use std::collections::{BTreeMap, BTreeSet};

use allot_rules::{KeyValues, Name};

use crate::bounds::{EPISODE_GAP_MS, MAX_CUT_OFF_EDGES};
use crate::{KeyCounts, Throttling, VersionKey, Window};

/// One bucket throttling under one limit, with no long pause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Episode {
    pub rule: VersionKey,
    pub values: KeyValues,
    /// Of the slots that it touches, and [disjoint](crate::Counts::disjoint).
    pub usage: KeyCounts,
    pub throttling: Throttling,
    /// Edges that decided with no leader in those slots.
    pub cut_off_edges: BTreeSet<Name>,
}

impl Window {
    /// The episodes of the keys that are `wanted`, in no order.
    pub fn episodes(&self, mut wanted: impl FnMut(&VersionKey, &[u8]) -> bool) -> Vec<Episode> {
        let mut by_key = BTreeMap::<_, Vec<Episode>>::new();
        // A slot that is partly committed is read as one, or its first part could be taken for a quiet one.
        for parts in self.slots.chunk_by(|one, next| one.start_ms == next.start_ms) {
            let mut keys = BTreeMap::<_, KeyCounts>::new();
            for (rule, digest) in parts.iter().flat_map(|slot| slot.digest.rules()) {
                for (values, usage) in digest.keys.iter().filter(|(values, _)| wanted(rule, values)) {
                    keys.entry((*rule, values)).and_modify(|known| known.add(usage)).or_insert(*usage);
                }
            }
            for ((rule, values), usage) in keys {
                let Some(throttling) = usage.throttling else { continue };
                let episodes = by_key.entry((rule, values)).or_default();
                let goes_on = |last: &&mut Episode| {
                    last.throttling.limit == throttling.limit
                        && throttling.span.first_ms.saturating_sub(last.throttling.span.last_ms)
                            < EPISODE_GAP_MS
                };
                let episode = match episodes.last_mut().filter(goes_on) {
                    Some(episode) => {
                        episode.usage.add(&usage);
                        episode.throttling =
                            Throttling { span: episode.throttling.span.join(throttling.span), ..throttling };
                        episode
                    }
                    None => {
                        let (values, cut_off_edges) = (values.clone(), BTreeSet::new());
                        episodes.push_mut(Episode { rule, values, usage, throttling, cut_off_edges })
                    }
                };
                let room = MAX_CUT_OFF_EDGES.saturating_sub(episode.cut_off_edges.len());
                let cut_off = parts.iter().flat_map(|slot| slot.digest.cut_off_edges());
                episode.cut_off_edges.extend(cut_off.take(room).cloned());
            }
        }
        let mut episodes: Vec<_> = by_key.into_values().flatten().collect();
        for Episode { rule, usage, .. } in &mut episodes {
            usage.counts = usage.counts.disjoint(rule.space.shadow);
        }
        episodes
    }
}
