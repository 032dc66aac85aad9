//! Which regions there are. The leader decides each change and logs the whole new roster.

use allot_lease::global::{RegionId, RegionShare, Terms};
use allot_net::Address;
use allot_rules::Name;
use serde::{Deserialize, Serialize};

use crate::federation::link::Directory;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: RegionId,
    pub name: Name,
    pub addresses: Vec<Address>,
    /// It has accepted terms under this id. Until that is committed it gives and is given nothing.
    pub is_seated: bool,
    /// It stays listed so that, if it is ever heard again, it is told that it has no share.
    pub is_evicted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Counts edits. One that is not based on the last is dropped.
    pub revision: u64,
    /// Odd while regions cut their shares for a change. See [`Terms`].
    pub epoch: u64,
    cut_by_utc_ns: u64,
    last_id: u32,
    pub members: Vec<Member>,
}

impl Roster {
    pub fn founded_by(regions: &[(Name, Vec<Address>)]) -> Self {
        let mut roster = Self::default();
        regions.iter().for_each(|(name, addresses)| roster.add(name, addresses));
        Self { epoch: 0, ..roster }
    }

    pub const fn is_changing(&self) -> bool {
        !self.epoch.is_multiple_of(2)
    }

    /// Those that are not evicted.
    pub fn regions(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_evicted)
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| &*member.name == name)
    }

    pub fn member_mut(&mut self, name: &str) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| &*member.name == name)
    }

    pub fn terms(&self, member: &Member) -> Terms {
        Terms {
            id: member.id,
            epoch: self.epoch,
            even: if member.is_evicted {
                RegionShare::NONE
            } else {
                RegionShare::even(self.regions().count())
            },
            cut_by_utc_ns: self.cut_by_utc_ns,
            is_seated: member.is_seated,
        }
    }

    pub fn directory(&self) -> Directory {
        let regions = self.regions().map(|member| (member.name.clone(), member.addresses.clone())).collect();
        Directory { revision: self.revision, regions }
    }

    /// As a newcomer, even if it was a member.
    pub fn add(&mut self, name: &Name, addresses: &[Address]) {
        self.members.retain(|member| member.name != *name);
        self.last_id += 1;
        let (id, name, addresses) = (RegionId(self.last_id), name.clone(), addresses.to_vec());
        self.members.push(Member { id, name, addresses, is_seated: false, is_evicted: false });
        self.begin_change();
    }

    pub fn evict(&mut self, name: &str) {
        if let Some(member) = self.member_mut(name).filter(|member| !member.is_evicted) {
            member.is_evicted = true;
            self.begin_change();
        }
    }

    fn begin_change(&mut self) {
        self.epoch += if self.is_changing() { 2 } else { 1 };
    }

    /// Every region has cut its shares, the last of them by `cut_by_utc_ns`.
    pub fn settle(&mut self, cut_by_utc_ns: u64) {
        self.epoch += 1;
        self.cut_by_utc_ns = cut_by_utc_ns;
    }
}
