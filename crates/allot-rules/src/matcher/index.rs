//! Narrows the rules of one service to the few that a request could match.
//!
//! The index is a tree. A branch hashes one part of the request, such as the first 12 bytes of its API, and
//! goes on to the rules that accept that part. It only filters: each rule that it gives is still tested, so
//! a collision costs time and nothing else. A request takes one child of a branch, and a rule is under one
//! branch of a node, so no rule is given twice.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::select::{Dimension, Dimensions, networks, text_patterns};
use super::text::{TextHasher, mix};
use crate::dimension::parse_address;
use crate::{DimensionType, Name, Rule, RuleBook};

/// A branch costs about as much as testing this many rules, so it must rule out more.
const BRANCH_COST: usize = 2;
const MAX_DEPTH: usize = 6;
const MAX_BRANCHES: usize = 12;
/// How many of the most used fields are tried for each branch.
const FIELDS_TRIED: usize = 4;
/// A rule with a list of patterns goes under several children. This keeps lists from multiplying.
const MAX_COPIES: usize = 64;

/// Room for the numbers of the rules that a request may match.
pub type Shortlist = SmallVec<[u32; 128]>;

pub(super) struct Index {
    /// The rules that no branch narrows.
    rules: SmallVec<[u32; 4]>,
    branches: Box<[Branch]>,
}

struct Branch {
    /// `None` is the API.
    dimension: Option<Dimension>,
    part: Part,
    children: HashTable<(u64, Index)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Whole,
    Prefix(usize),
    Suffix(usize),
    /// The leading bits of an address, with IPv4 mapped into IPv6.
    Network(u8),
}

impl Part {
    #[inline(always)]
    fn of_text(self, text: &[u8]) -> Option<u64> {
        let part = match self {
            Self::Whole => text,
            Self::Prefix(len) => text.get(..len)?,
            Self::Suffix(len) => &text[text.len().checked_sub(len)?..],
            Self::Network(_) => return None,
        };
        Some(TextHasher::FIXED.hash(part))
    }

    fn of_address(self, address: IpAddr) -> Option<u64> {
        let Self::Network(len) = self else { return None };
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let network = address.to_bits().unbounded_shr(128 - u32::from(len));
        Some(mix(network as u64, (network >> 64) as u64))
    }
}

impl Index {
    /// `rules` pairs each rule with the number that [`Self::candidates`] gives for it. Each node keeps their order.
    pub fn new(rules: &[(u32, &Rule)], book: &RuleBook) -> Self {
        let needs: Vec<Needs> = rules.iter().map(|(_, rule)| needs_of(rule, book)).collect();
        let members =
            rules.iter().zip(&needs).map(|(&(number, _), needs)| Member { number, needs, copies: 1 });
        Self::build(members.collect(), book, 0)
    }

    fn build(mut members: Vec<Member>, book: &RuleBook, depth: usize) -> Self {
        let mut branches = Vec::new();
        while depth < MAX_DEPTH
            && branches.len() < MAX_BRANCHES
            && let Some((field, part)) = best_split(&members)
        {
            let mut groups = BTreeMap::<u64, Vec<Member>>::new();
            members.retain(|member| {
                let Some(keys) = member.keys(field, part) else { return true };
                let copy = Member { copies: member.copies * keys.len(), ..*member };
                keys.into_iter().for_each(|key| groups.entry(key).or_default().push(copy));
                false
            });
            let mut children = HashTable::with_capacity(groups.len());
            for (key, group) in groups {
                children.insert_unique(key, (key, Self::build(group, book, depth + 1)), |(key, _)| *key);
            }
            branches.push(Branch {
                dimension: field.as_ref().map(|name| Dimension::new(name, book)),
                part,
                children,
            });
        }
        Self { rules: members.iter().map(|member| member.number).collect(), branches: branches.into() }
    }

    /// The rules to test. `found` is room for them.
    #[inline(always)]
    pub fn candidates<'a>(
        &'a self,
        api: &str,
        dimensions: Dimensions,
        found: &'a mut Shortlist,
    ) -> &'a [u32] {
        if self.branches.is_empty() {
            return &self.rules;
        }
        self.gather(api, dimensions, found);
        found
    }

    fn gather(&self, api: &str, dimensions: Dimensions, found: &mut Shortlist) {
        self.rules.iter().for_each(|&number| found.push(number));
        for branch in &self.branches {
            let key = match (&branch.dimension, branch.part) {
                (None, part) => part.of_text(api.as_bytes()),
                (Some(dimension), part @ Part::Network(_)) => {
                    dimension.find(dimensions).and_then(|value| part.of_address(parse_address(value)?))
                }
                (Some(dimension), part) => dimension.read(dimensions, |value| part.of_text(value)).flatten(),
            };
            if let Some((_, child)) =
                key.and_then(|key| branch.children.find(key, |(known, _)| *known == key))
            {
                child.gather(api, dimensions, found);
            }
        }
    }
}

/// A dimension's name, or `None` for the API.
type Field = Option<Name>;

/// The fields that a rule cannot match without, each with the patterns of which it must match one.
type Needs = BTreeMap<Field, Vec<Shape>>;

/// What is fixed in a pattern.
enum Shape {
    Text { pattern: String, prefix_len: usize, suffix_len: usize, exact: bool },
    Network { address: IpAddr, len: u8 },
}

impl Shape {
    fn text(pattern: String) -> Self {
        let prefix_len = pattern.find('*').unwrap_or(pattern.len());
        let suffix_len = pattern.rsplit('*').next().map_or(0, str::len);
        Self::Text { prefix_len, suffix_len, exact: prefix_len == pattern.len(), pattern }
    }

    /// The hash of `part` of every value that matches, if the pattern fixes that part.
    fn key(&self, part: Part) -> Option<u64> {
        match (self, part) {
            (Self::Text { pattern, exact: true, .. }, Part::Whole) => part.of_text(pattern.as_bytes()),
            (Self::Text { pattern, prefix_len: fixed, .. }, Part::Prefix(len))
            | (Self::Text { pattern, suffix_len: fixed, .. }, Part::Suffix(len))
                if len <= *fixed =>
            {
                part.of_text(pattern.as_bytes())
            }
            (Self::Network { address, len: fixed }, Part::Network(len)) if len <= *fixed => {
                part.of_address(*address)
            }
            _ => None,
        }
    }
}

fn needs_of(rule: &Rule, book: &RuleBook) -> Needs {
    let mut needs = Needs::new();
    if !rule.api.is_empty() {
        needs.insert(None, rule.api.iter().cloned().map(Shape::text).collect());
    }
    for name in rule.when.first().into_iter().flat_map(BTreeMap::keys) {
        let in_each_clause: Option<Vec<&[String]>> =
            rule.when.iter().map(|clause| Some(&**clause.get(name)?)).collect();
        let Some(patterns) = in_each_clause.map(|lists| lists.concat()) else { continue };
        let shapes = match Dimension::new(name, book).kind {
            DimensionType::Ip { .. } => (networks(&patterns).into_iter())
                .map(|net| Shape::Network {
                    address: net.addr(),
                    len: 128 - net.max_prefix_len() + net.prefix_len(),
                })
                .collect(),
            kind => text_patterns(&patterns, kind).into_iter().map(Shape::text).collect(),
        };
        needs.insert(Some(name.clone()), shapes);
    }
    needs
}

#[derive(Clone, Copy)]
struct Member<'a> {
    number: u32,
    needs: &'a Needs,
    /// How many nodes the branches above have put this rule in.
    copies: usize,
}

impl<'a> Member<'a> {
    fn may_copy(&self, times: usize) -> bool {
        self.copies == 1 || self.copies * times <= MAX_COPIES
    }

    fn shapes(&self, field: &Field) -> Option<&'a [Shape]> {
        self.needs.get(field).filter(|shapes| self.may_copy(shapes.len())).map(Vec::as_slice)
    }

    /// The children that the rule belongs under, if every one of its patterns fixes the part.
    fn keys(&self, field: &Field, part: Part) -> Option<Vec<u64>> {
        let mut keys: Vec<u64> =
            self.shapes(field)?.iter().map(|shape| shape.key(part)).collect::<Option<_>>()?;
        keys.sort_unstable();
        keys.dedup();
        Some(keys)
    }
}

fn best_split<'a>(members: &[Member<'a>]) -> Option<(&'a Field, Part)> {
    if members.len() <= BRANCH_COST + 1 {
        return None;
    }
    let mut uses = BTreeMap::<&Field, usize>::new();
    for member in members.iter().filter(|member| member.may_copy(member.needs.len())) {
        member.needs.keys().for_each(|field| *uses.entry(field).or_default() += 1);
    }
    let mut fields: Vec<_> = uses.into_iter().collect();
    fields.sort_by_key(|&(_, uses)| std::cmp::Reverse(uses));

    let mut best = None;
    let mut to_beat = BRANCH_COST;
    for (field, uses) in fields.into_iter().take(FIELDS_TRIED) {
        for part in parts_to_try(members, field) {
            if to_beat + 1 >= uses {
                break;
            }
            let worth = worth_of(members, field, part);
            if worth > to_beat {
                (best, to_beat) = (Some((field, part)), worth);
            }
        }
    }
    best
}

/// The whole value, and a few of the lengths that the patterns fix, from the shortest to the longest.
fn parts_to_try(members: &[Member], field: &Field) -> Vec<Part> {
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for shape in members.iter().filter_map(|member| member.shapes(field)).flatten() {
        match *shape {
            Shape::Text { prefix_len, suffix_len, .. } => {
                starts.extend((prefix_len > 0).then_some(Part::Prefix(prefix_len)));
                ends.extend((suffix_len > 0).then_some(Part::Suffix(suffix_len)));
            }
            Shape::Network { len, .. } => starts.push(Part::Network(len)),
        }
    }
    let mut parts = vec![Part::Whole];
    for mut lengths in [starts, ends].into_iter().filter(|lengths| !lengths.is_empty()) {
        lengths.sort_unstable();
        parts.extend([0, 1, 8, 32, 60].map(|sixty_fourths| lengths[lengths.len() * sixty_fourths / 64]));
    }
    parts.dedup();
    parts
}

/// How many rules a branch rules out for the request that it helps least. It is worth less if its children
/// must branch again, since each level is one more wait for memory.
fn worth_of(members: &[Member], field: &Field, part: Part) -> usize {
    let (mut narrowed, mut all_keys) = (0, Vec::new());
    for keys in members.iter().filter_map(|member| member.keys(field, part)) {
        narrowed += 1;
        all_keys.extend(keys);
    }
    all_keys.sort_unstable();
    let largest_child = all_keys.chunk_by(u64::eq).map(<[u64]>::len).max().unwrap_or(0);
    let ruled_out = narrowed - largest_child;
    if largest_child > BRANCH_COST + 1 { ruled_out - ruled_out / 4 } else { ruled_out }
}
