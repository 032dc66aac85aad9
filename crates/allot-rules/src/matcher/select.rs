//! Whether a rule applies to a request, and the key of its bucket.

use ipnet::IpNet;

use super::text::{ByName, Known, ShortStart};
use crate::dimension::{Scratch, parse_address, parse_network};
use crate::{Condition, DimensionType, Name, OnMissing, Rule, RuleBook, VALUE_MISSING, VALUE_SEPARATOR};

pub(super) type Dimensions<'a> = &'a [(&'a str, &'a str)];

/// Of a dimension that is given twice, the first counts.
#[inline(always)]
fn find<'a>(wanted: &Known, dimensions: Dimensions<'a>) -> Option<&'a str> {
    wanted.find_in(dimensions).copied()
}

pub(super) struct Dimension {
    name: Known,
    pub kind: DimensionType,
}

impl Dimension {
    pub fn new(name: &str, book: &RuleBook) -> Self {
        Self { name: Known::new(name), kind: book.dimensions().get(name).copied().unwrap_or_default() }
    }

    #[inline(always)]
    pub fn find<'a>(&self, dimensions: Dimensions<'a>) -> Option<&'a str> {
        find(&self.name, dimensions)
    }

    /// Calls `read` with the normal form of the request's value.
    #[inline(always)]
    pub fn read<T>(&self, dimensions: Dimensions, read: impl Fn(&[u8]) -> T) -> Option<T> {
        #[inline(never)]
        fn read_normal<T>(kind: DimensionType, value: &str, read: impl Fn(&[u8]) -> T) -> Option<T> {
            let mut normal = Scratch::new();
            kind.append_normal(value, &mut normal).map(|()| read(&normal))
        }
        match (self.find(dimensions)?, self.kind) {
            (value, DimensionType::Exact) => Some(read(value.as_bytes())),
            (value, kind) => read_normal(kind, value, read),
        }
    }
}

/// The text before the first star, between stars, and after the last.
struct Glob(Box<[Known]>);

impl Glob {
    /// Takes each middle part where it first occurs, which never needs backtracking.
    fn matches<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        let [first, middle @ .., last] = &*self.0 else { return false };
        let Some(end) = value.len().checked_sub(last.len()) else { return false };
        if !first.starts::<ANY_CASE>(&value[..end]) || !last.is::<ANY_CASE>(&value[end..]) {
            return false;
        }
        let mut middle = middle.iter().filter(|part| part.len() > 0);
        let rest = middle.try_fold(&value[first.len()..end], |rest, part| {
            let found = rest.windows(part.len()).position(|window| part.is::<ANY_CASE>(window))?;
            Some(&rest[found + part.len()..])
        });
        rest.is_some()
    }
}

/// Matches a value if any of them does.
enum Patterns {
    Exact(Known),
    Prefix(Known),
    List(Box<PatternList>),
}

struct PatternList {
    exact: Option<ByName<()>>,
    globs: Box<[Glob]>,
}

impl Patterns {
    fn new(patterns: Vec<String>) -> Self {
        if let [pattern] = &*patterns {
            match pattern.split_once('*') {
                None => return Self::Exact(Known::new(pattern)),
                Some((prefix, "")) => return Self::Prefix(Known::new(prefix)),
                Some(_) => {}
            }
        }
        let (globs, exact): (Vec<_>, Vec<_>) = patterns.iter().partition(|pattern| pattern.contains('*'));
        Self::List(Box::new(PatternList {
            exact: (!exact.is_empty()).then(|| exact.into_iter().map(|text| (text, ())).collect()),
            globs: globs
                .into_iter()
                .map(|pattern| Glob(pattern.split('*').map(Known::new).collect()))
                .collect(),
        }))
    }

    #[inline(always)]
    fn matches<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => text.is::<ANY_CASE>(value),
            Self::Prefix(text) => text.starts::<ANY_CASE>(value),
            Self::List(list) => list.matches::<ANY_CASE>(value),
        }
    }
}

impl PatternList {
    #[inline(never)]
    fn matches<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        self.exact.as_ref().is_some_and(|exact| exact.get::<ANY_CASE>(value).is_some())
            || self.globs.iter().any(|glob| glob.matches::<ANY_CASE>(value))
    }
}

/// The patterns of a text dimension, spelled as its normal values are.
pub(super) fn text_patterns(patterns: &[String], kind: DimensionType) -> Vec<String> {
    patterns.iter().filter_map(|pattern| kind.normalize(pattern)).collect()
}

/// The patterns of an `ip` dimension, sorted and with no overlaps.
pub(super) fn networks(patterns: &[String]) -> Vec<IpNet> {
    let spellings = patterns.iter().flat_map(|pattern| match &**pattern {
        "*" => vec!["0.0.0.0/0", "::/0"],
        network => vec![network],
    });
    let mut networks: Vec<IpNet> = spellings.filter_map(parse_network).collect();
    networks.sort();
    networks.dedup_by(|later, earlier| earlier.contains(&*later));
    networks
}

enum Accepted {
    Text(Patterns),
    Networks(Box<[IpNet]>),
}

/// One dimension of a `when` or an `unless`.
struct Test {
    dimension: Dimension,
    accepted: Accepted,
}

impl Test {
    fn new((name, patterns): (&Name, &Vec<String>), book: &RuleBook) -> Self {
        let dimension = Dimension::new(name, book);
        let accepted = match dimension.kind {
            DimensionType::Ip { .. } => Accepted::Networks(networks(patterns).into()),
            kind => Accepted::Text(Patterns::new(text_patterns(patterns, kind))),
        };
        Self { dimension, accepted }
    }

    fn holds(&self, dimensions: Dimensions) -> bool {
        match &self.accepted {
            Accepted::Text(patterns) => {
                self.dimension.read(dimensions, |value| patterns.matches::<false>(value)) == Some(true)
            }
            Accepted::Networks(networks) => {
                self.dimension.find(dimensions).and_then(parse_address).is_some_and(|address| {
                    let before = &networks[..networks.partition_point(|network| network.addr() <= address)];
                    before.last().is_some_and(|network| network.contains(&address))
                })
            }
        }
    }
}

/// By far the most common condition: one dimension has one value.
struct Equals {
    name: Known,
    value: Known,
}

impl Equals {
    #[inline(always)]
    fn holds(&self, dimensions: Dimensions) -> bool {
        matches!(find(&self.name, dimensions), Some(given) if self.value.is::<false>(given.as_bytes()))
    }
}

enum CompiledCondition {
    Equals(Equals),
    Clauses(Box<[Box<[Test]>]>),
}

impl CompiledCondition {
    fn new(condition: &Condition, book: &RuleBook) -> Option<Self> {
        let clauses =
            condition.iter().map(|clause| clause.iter().map(|test| Test::new(test, book)).collect());
        let clauses: Box<[Box<[Test]>]> = clauses.collect();
        if let [clause] = &*clauses
            && let [Test { dimension, accepted: Accepted::Text(Patterns::Exact(value)) }] = &**clause
            && dimension.kind == DimensionType::Exact
        {
            return Some(Self::Equals(Equals { name: dimension.name.clone(), value: value.clone() }));
        }
        (!clauses.is_empty()).then_some(Self::Clauses(clauses))
    }

    fn holds(&self, dimensions: Dimensions) -> bool {
        match self {
            Self::Equals(equals) => equals.holds(dimensions),
            Self::Clauses(clauses) => {
                clauses.iter().any(|clause| clause.iter().all(|test| test.holds(dimensions)))
            }
        }
    }
}

/// A rule's `api`, `when` and `unless`.
pub(super) struct Selector {
    /// The whole of the usual `api`: one short pattern that ends in its only star.
    api_start: Option<ShortStart>,
    rest: Option<Box<Tests>>,
}

struct Tests {
    api: Option<Patterns>,
    when: Option<CompiledCondition>,
    unless: Option<CompiledCondition>,
}

impl Selector {
    pub fn new(rule: &Rule, book: &RuleBook) -> Self {
        let api: Vec<_> = rule.api.iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
        let api_start = match &*api {
            [pattern] => pattern.strip_suffix('*').filter(|it| !it.contains('*')).and_then(ShortStart::new),
            _ => None,
        };
        let rest = Tests {
            api: (!api.is_empty() && api_start.is_none()).then(|| Patterns::new(api)),
            when: CompiledCondition::new(&rule.when, book),
            unless: CompiledCondition::new(&rule.unless, book),
        };
        let has_rest = rest.api.is_some() || rest.when.is_some() || rest.unless.is_some();
        Self { api_start, rest: has_rest.then(|| Box::new(rest)) }
    }

    /// The API is matched in any case: many servers route `/LOGIN` as `/login`, and that must not dodge a rule.
    #[inline(always)]
    pub fn selects(&self, api: &str, dimensions: Dimensions) -> bool {
        self.glance(api, dimensions)
            .unwrap_or_else(|| self.rest.as_ref().is_none_or(|rest| rest.pass(api, dimensions)))
    }

    /// The same, unless it takes a call to tell.
    #[inline(always)]
    pub fn glance(&self, api: &str, dimensions: Dimensions) -> Option<bool> {
        if matches!(&self.api_start, Some(start) if !start.starts(api.as_bytes())) {
            return Some(false);
        }
        match self.rest.as_deref() {
            None => Some(true),
            Some(Tests { api: None, when: Some(CompiledCondition::Equals(when)), unless: None }) => {
                Some(when.holds(dimensions))
            }
            Some(Tests { api: None, when: None, unless: Some(CompiledCondition::Equals(unless)) }) => {
                Some(!unless.holds(dimensions))
            }
            Some(_) => None,
        }
    }
}

impl Tests {
    #[inline(never)]
    fn pass(&self, api: &str, dimensions: Dimensions) -> bool {
        self.api.as_ref().is_none_or(|patterns| patterns.matches::<true>(api.as_bytes()))
            && self.when.as_ref().is_none_or(|when| when.holds(dimensions))
            && self.unless.as_ref().is_none_or(|unless| !unless.holds(dimensions))
    }
}

/// A rule's `per` and `on_missing`.
pub(super) struct KeyPlan {
    per: Box<[Dimension]>,
    /// The name of the only dimension, if the request's own bytes can be the key.
    verbatim: Option<Known>,
    pub on_missing: OnMissing,
}

impl KeyPlan {
    pub fn new(rule: &Rule, book: &RuleBook) -> Self {
        let per: Box<[Dimension]> = rule.per.iter().map(|name| Dimension::new(name, book)).collect();
        let verbatim = match &*per {
            [Dimension { name, kind: DimensionType::Exact }] => Some(name.clone()),
            _ => None,
        };
        Self { per, verbatim, on_missing: rule.on_missing }
    }

    /// The key's values, or the place in `per` of a dimension that the request lacks.
    #[inline(always)]
    pub fn values<'a>(
        &self,
        dimensions: Dimensions<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<&'a [u8], usize> {
        self.as_given(dimensions).map_or_else(|| self.build(dimensions, scratch), Ok)
    }

    /// The key's values, if they need no building.
    #[inline(always)]
    pub fn as_given<'a>(&self, dimensions: Dimensions<'a>) -> Option<&'a [u8]> {
        match &self.verbatim {
            Some(name) => find(name, dimensions).map(str::as_bytes),
            None => self.per.is_empty().then_some(&[]),
        }
    }

    fn build<'a>(&self, dimensions: Dimensions, key: &'a mut Scratch) -> Result<&'a [u8], usize> {
        for (position, dimension) in self.per.iter().enumerate() {
            if position > 0 {
                key.push(VALUE_SEPARATOR);
            }
            match dimension.find(dimensions).and_then(|value| dimension.kind.append_normal(value, key)) {
                Some(()) => {}
                None if self.on_missing == OnMissing::Share => key.push(VALUE_MISSING),
                None => return Err(position),
            }
        }
        Ok(key)
    }

    /// The value of the `per` dimension at `position`.
    #[inline(always)]
    pub fn value_at<'a>(&self, values: &'a [u8], position: usize) -> &'a [u8] {
        if self.per.len() == 1 { values } else { split_values(values).nth(position).unwrap_or_default() }
    }
}

pub(super) fn split_values(values: &[u8]) -> impl Iterator<Item = &[u8]> {
    values.split(|&byte| byte == VALUE_SEPARATOR)
}
