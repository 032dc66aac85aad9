//! A revision's way to the regions, wave by wave. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_rules::Name;
use serde::{Deserialize, Serialize};

use crate::federation::link::Throttling;

/// What the operator has decided about rollouts.
#[derive(Clone, Debug, PartialEq)]
pub struct Staging {
    /// Regions that are not named come last. With none, the waves are one region, half of the rest, and the rest.
    pub waves: Vec<Vec<Name>>,
    /// In all. It is divided evenly among the waves before the last.
    pub bake_time: Duration,
    /// A rise in the fraction of a rule's requests that are throttled.
    pub halt_above: f64,
}

impl Default for Staging {
    fn default() -> Self {
        Self { waves: Vec::new(), bake_time: Duration::from_secs(30 * 60), halt_above: 0.05 }
    }
}

impl Staging {
    /// The waves of these regions. None is empty.
    pub fn waves(&self, regions: &[Name]) -> Vec<Vec<Name>> {
        let mut waves: Vec<Vec<Name>> = match (&self.waves[..], regions) {
            ([], [first, rest @ ..]) => vec![vec![first.clone()], rest[..rest.len() / 2].to_vec()],
            (waves, _) => waves
                .iter()
                .map(|wave| wave.iter().filter(|it| regions.contains(it)).cloned().collect())
                .collect(),
        };
        let rest = regions
            .iter()
            .filter(|region| !waves.iter().flatten().any(|it| it == *region))
            .cloned()
            .collect();
        waves.push(rest);
        waves.retain(|wave| !wave.is_empty());
        waves
    }

    pub fn bake_per_wave(&self, waves: usize) -> Duration {
        self.bake_time / waves.saturating_sub(1).max(1) as u32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Rolling,
    Paused,
    Halted,
    /// It goes nowhere any more.
    Aborted,
    /// It undoes an aborted revision, and goes only where that one went.
    Undoing,
    Complete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// Counts edits. One that is not based on the last is dropped.
    pub edits: u64,
    pub phase: Phase,
    /// How many waves have been released.
    pub wave: usize,
    pub released: BTreeSet<Name>,
    /// The regions of the present wave, and any that stand in for them.
    pub watched: BTreeSet<Name>,
    pub baking_since_utc_ms: Option<u64>,
    /// Someone has resumed it after a halt in this wave.
    pub accepts_throttling: bool,
    /// The idempotency key of the changeset that will undo it.
    pub undo_key: Option<Name>,
    pub note: String,
}

/// What the leader knows of one region, for one rollout.
#[derive(Clone, Debug, Default)]
pub struct Sign {
    /// It has not answered for a good while. A region that has only just gone quiet is waited for.
    pub is_away: bool,
    pub has_revision: bool,
    /// Its latest word on the present bake, and how far into the bake that was.
    pub reading: Option<(Duration, Option<Throttling>)>,
}

impl Rollout {
    pub const fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Rolling | Phase::Paused | Phase::Halted)
    }

    pub fn is_released_to(&self, region: &str) -> bool {
        self.phase == Phase::Complete || (self.phase != Phase::Aborted && self.released.contains(region))
    }

    /// The rollout a step further on, or as it is. `ahead` are the earlier ones that are under way: a later
    /// revision may build on them, so it never overtakes them.
    #[must_use]
    pub fn advanced(
        &self,
        ahead: &[(u64, &Self)],
        staging: &Staging,
        waves: &[Vec<Name>],
        signs: &BTreeMap<Name, Sign>,
        now_utc_ms: u64,
    ) -> Self {
        if self.phase != Phase::Rolling {
            return self.clone();
        }
        let is_present = |region: &&Name| signs.get(*region).is_some_and(|sign| !sign.is_away);
        let watched: Vec<_> =
            self.watched.iter().filter(is_present).map(|region| (region, &signs[region])).collect();
        let bake = staging.bake_per_wave(waves.len());
        if self.wave == 0 || bake.is_zero() {
            return self.next_wave(ahead, waves);
        }
        if watched.is_empty() {
            return match waves
                .iter()
                .flatten()
                .filter(is_present)
                .find(|region| !self.released.contains(*region))
            {
                Some(stand_in) => self.release(std::slice::from_ref(stand_in), ahead, self.wave),
                None if self.released.iter().any(|region| is_present(&region)) => {
                    self.next_wave(ahead, waves)
                }
                None => Self { baking_since_utc_ms: None, note: "no region answers".into(), ..self.clone() },
            };
        }
        if self.baking_since_utc_ms.is_none() {
            let has_arrived = watched.iter().all(|(_, sign)| sign.has_revision);
            return Self {
                baking_since_utc_ms: has_arrived.then_some(now_utc_ms),
                note: String::new(),
                ..self.clone()
            };
        }
        for (region, sign) in watched.iter().filter(|_| !self.accepts_throttling) {
            if let Some((_, Some(Throttling { rule, before, now }))) = &sign.reading
                && now - before > staging.halt_above
            {
                let (now, before) = (now * 100.0, before * 100.0);
                let note = format!(
                    "in {region}, rule {rule:?} throttles {now:.1}% of its requests, up from {before:.1}%"
                );
                return Self { phase: Phase::Halted, baking_since_utc_ms: None, note, ..self.clone() };
            }
        }
        let has_baked =
            watched.iter().all(|(_, sign)| sign.reading.as_ref().is_some_and(|(baked, _)| *baked >= bake));
        if has_baked { self.next_wave(ahead, waves) } else { self.clone() }
    }

    fn next_wave(&self, ahead: &[(u64, &Self)], waves: &[Vec<Name>]) -> Self {
        let unreleased = |wave: &Vec<Name>| -> Vec<Name> {
            wave.iter().filter(|it| !self.released.contains(*it)).cloned().collect()
        };
        let mut to_come = waves.iter().map(unreleased).enumerate().filter(|(_, regions)| !regions.is_empty());
        match (to_come.next(), to_come.next(), ahead.last()) {
            (Some((wave, regions)), Some(_), _) => self.release(&regions, ahead, wave + 1),
            (.., Some((revision, _))) => self.waiting_for(*revision),
            // There is nobody left to protect, so the last wave does not bake.
            (.., None) => {
                Self { edits: self.edits, phase: Phase::Complete, wave: waves.len(), ..Self::default() }
            }
        }
    }

    fn release(&self, regions: &[Name], ahead: &[(u64, &Self)], wave: usize) -> Self {
        let blocks = |earlier: &Self| regions.iter().any(|region| !earlier.released.contains(region));
        if let Some((revision, _)) = ahead.iter().find(|(_, earlier)| blocks(earlier)) {
            return self.waiting_for(*revision);
        }
        let (released, watched) =
            (self.released.iter().chain(regions).cloned().collect(), regions.iter().cloned().collect());
        Self { edits: self.edits, wave, released, watched, ..Self::default() }
    }

    fn waiting_for(&self, revision: u64) -> Self {
        Self { note: format!("waiting for revision {revision} to go ahead"), ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAKE: Duration = Duration::from_secs(15 * 60);

    fn names(text: &str) -> Vec<Name> {
        text.split_whitespace().map(Name::from).collect()
    }

    struct World(BTreeMap<Name, Sign>);

    impl World {
        fn new() -> Self {
            Self(names("a b c").into_iter().map(|name| (name, Sign::default())).collect())
        }

        fn sign(&mut self, region: &str) -> &mut Sign {
            self.0.get_mut(region).unwrap()
        }

        fn step(&self, rollout: &Rollout, ahead: &[(u64, &Rollout)]) -> Rollout {
            let staging = Staging::default();
            rollout.advanced(ahead, &staging, &staging.waves(&names("a b c")), &self.0, 1)
        }

        /// Has the revision arrive in `region`, and bake there for `baked`.
        fn bake(&mut self, rollout: &Rollout, region: &str, baked: Duration, rates: (f64, f64)) -> Rollout {
            self.sign(region).has_revision = true;
            let baking = self.step(rollout, &[]);
            let throttling = Throttling { rule: "login".into(), before: rates.0, now: rates.1 };
            self.sign(region).reading = Some((baked, Some(throttling)));
            self.step(&baking, &[])
        }
    }

    fn released(rollout: &Rollout) -> Vec<Name> {
        names("a b c").into_iter().filter(|region| rollout.is_released_to(region)).collect()
    }

    #[test]
    fn the_default_waves_are_one_region_half_of_the_rest_and_the_rest() {
        let waves = |regions| Staging::default().waves(&names(regions));
        assert_eq!(waves("a b c d e"), [names("a"), names("b c"), names("d e")]);
        assert_eq!(waves("a b"), [names("a"), names("b")]);
        let named = Staging { waves: vec![names("gone"), names("c")], ..Staging::default() };
        assert_eq!(named.waves(&names("a b c")), [names("c"), names("a b")]);
    }

    #[test]
    fn each_wave_but_the_last_bakes() {
        let mut world = World::new();
        let first = world.step(&Rollout::default(), &[]);
        assert_eq!(released(&world.step(&first, &[])), names("a"));
        assert_eq!(released(&world.bake(&first, "a", BAKE / 2, (0.0, 0.0))), names("a"));
        let second = world.bake(&first, "a", BAKE, (0.0, 0.0));
        assert_eq!(released(&second), names("a b"));
        assert_eq!(world.bake(&second, "b", BAKE, (0.0, 0.0)).phase, Phase::Complete);
    }

    #[test]
    fn new_throttling_halts_it_and_old_throttling_does_not() {
        let mut world = World::new();
        let first = world.step(&Rollout::default(), &[]);
        assert_eq!(world.bake(&first, "a", BAKE / 2, (0.30, 0.32)).phase, Phase::Rolling);
        let halted = world.bake(&first, "a", BAKE, (0.01, 0.2));
        assert_eq!((halted.phase, released(&halted)), (Phase::Halted, names("a")));
        assert_eq!(halted.note, "in a, rule \"login\" throttles 20.0% of its requests, up from 1.0%");
    }

    #[test]
    fn another_region_bakes_for_one_that_is_away() {
        let mut world = World::new();
        world.sign("a").is_away = true;
        let stood_in = world.step(&world.step(&Rollout::default(), &[]), &[]);
        assert_eq!(released(&world.step(&stood_in, &[])), names("a b"));
        assert_eq!(world.bake(&stood_in, "b", BAKE, (0.0, 0.0)).phase, Phase::Complete);
    }

    #[test]
    fn nothing_moves_while_no_region_answers() {
        let mut world = World::new();
        world.0.values_mut().for_each(|sign| sign.is_away = true);
        let later = (0..5).fold(Rollout::default(), |rollout, _| world.step(&rollout, &[]));
        assert_eq!(released(&later), names("a"));
    }

    #[test]
    fn a_revision_never_overtakes_an_earlier_one() {
        let mut world = World::new();
        let halted = Rollout { phase: Phase::Halted, ..world.step(&Rollout::default(), &[]) };
        let ahead = [(1, &halted)];
        *world.sign("a") = Sign { is_away: false, has_revision: true, reading: Some((BAKE, None)) };
        let later = (0..5).fold(Rollout::default(), |rollout, _| world.step(&rollout, &ahead));
        assert_eq!((released(&later), &*later.note), (names("a"), "waiting for revision 1 to go ahead"));
    }
}
