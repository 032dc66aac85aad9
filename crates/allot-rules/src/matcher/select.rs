//! Whether a rule applies to a request, and the key of its bucket.

use ipnet::IpNet;

use super::text::{ByName, equals};
use crate::dimension::{Scratch, parse_address, parse_network};
use crate::{Condition, DimensionType, Name, OnMissing, Rule, RuleBook, VALUE_MISSING, VALUE_SEPARATOR};

pub(super) type Dimensions<'a> = &'a [(&'a str, &'a str)];

/// More exact patterns than this are looked up rather than tried in turn.
const FEW_PATTERNS: usize = 3;

#[derive(Clone)]
pub(super) struct Dimension {
    pub name: Name,
    pub kind: DimensionType,
}

impl Dimension {
    pub fn new(name: &str, book: &RuleBook) -> Self {
        Self { name: name.into(), kind: book.dimensions().get(name).copied().unwrap_or_default() }
    }

    /// Of a dimension that is given twice, the first counts.
    #[inline(always)]
    pub fn find<'a>(&self, dimensions: Dimensions<'a>) -> Option<&'a str> {
        let wanted = self.name.as_bytes();
        for (name, value) in dimensions {
            if equals::<false>(name.as_bytes(), wanted) {
                return Some(value);
            }
        }
        None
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

enum Glob {
    Exact(Box<[u8]>),
    Prefix(Box<[u8]>),
    /// The text before the first star, between stars, and after the last.
    Parts(Box<[Box<[u8]>]>),
}

impl Glob {
    fn new(pattern: &str) -> Self {
        let bytes = |text: &str| Box::from(text.as_bytes());
        match pattern.split_once('*') {
            None => Self::Exact(bytes(pattern)),
            Some((prefix, "")) => Self::Prefix(bytes(prefix)),
            Some(_) => Self::Parts(pattern.split('*').map(bytes).collect()),
        }
    }

    #[inline(always)]
    fn matches<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => equals::<ANY_CASE>(value, text),
            Self::Prefix(text) => {
                value.get(..text.len()).is_some_and(|start| equals::<ANY_CASE>(start, text))
            }
            Self::Parts(parts) => match_parts::<ANY_CASE>(parts, value).is_some(),
        }
    }
}

/// Takes each middle part where it first occurs, which never needs backtracking.
fn match_parts<const ANY_CASE: bool>(parts: &[Box<[u8]>], value: &[u8]) -> Option<()> {
    let [first, middle @ .., last] = parts else { return None };
    let (start, rest) = value.split_at_checked(first.len())?;
    let (mut rest, end) = rest.split_at(rest.len().checked_sub(last.len())?);
    if !equals::<ANY_CASE>(start, first) || !equals::<ANY_CASE>(end, last) {
        return None;
    }
    for part in middle.iter().filter(|part| !part.is_empty()) {
        let found = rest.windows(part.len()).position(|window| equals::<ANY_CASE>(window, part))?;
        rest = &rest[found + part.len()..];
    }
    Some(())
}

/// Matches a value if any of them does.
enum Patterns {
    One(Glob),
    Many { exact: Option<Box<ByName<()>>>, globs: Box<[Glob]> },
}

impl Patterns {
    fn new(patterns: Vec<String>) -> Self {
        if let [pattern] = &*patterns {
            return Self::One(Glob::new(pattern));
        }
        let (exact, mut globs): (Vec<_>, Vec<_>) =
            patterns.iter().partition(|pattern| !pattern.contains('*'));
        let exact = if exact.len() > FEW_PATTERNS {
            Some(Box::new(exact.into_iter().map(|text| (text, ())).collect()))
        } else {
            globs.extend(exact);
            None
        };
        Self::Many { exact, globs: globs.into_iter().map(|pattern| Glob::new(pattern)).collect() }
    }

    #[inline(always)]
    fn matches<const ANY_CASE: bool>(&self, value: &[u8]) -> bool {
        #[inline(never)]
        fn any<const ANY_CASE: bool>(exact: Option<&ByName<()>>, globs: &[Glob], value: &[u8]) -> bool {
            exact.is_some_and(|exact| exact.get::<ANY_CASE>(value).is_some())
                || globs.iter().any(|glob| glob.matches::<ANY_CASE>(value))
        }
        match self {
            Self::One(glob) => glob.matches::<ANY_CASE>(value),
            Self::Many { exact, globs } => any::<ANY_CASE>(exact.as_deref(), globs, value),
        }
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
    /// The clauses of a condition lie end to end, to spare a pointer to each.
    ends_clause: bool,
}

impl Test {
    #[inline(always)]
    fn holds(&self, dimensions: Dimensions) -> bool {
        #[inline(never)]
        fn contains(networks: &[IpNet], value: &str) -> bool {
            parse_address(value).is_some_and(|address| {
                let before = &networks[..networks.partition_point(|network| network.addr() <= address)];
                before.last().is_some_and(|network| network.contains(&address))
            })
        }
        match &self.accepted {
            Accepted::Text(patterns) => {
                self.dimension.read(
                    dimensions,
                    #[inline(always)]
                    |value| patterns.matches::<false>(value),
                ) == Some(true)
            }
            Accepted::Networks(networks) => {
                self.dimension.find(dimensions).is_some_and(|value| contains(networks, value))
            }
        }
    }
}

fn compile_condition(condition: &Condition, book: &RuleBook) -> Box<[Test]> {
    let tests = condition.iter().flat_map(|clause| {
        clause.iter().enumerate().map(|(position, (name, patterns))| {
            let dimension = Dimension::new(name, book);
            let accepted = match dimension.kind {
                DimensionType::Ip { .. } => Accepted::Networks(networks(patterns).into()),
                kind => Accepted::Text(Patterns::new(text_patterns(patterns, kind))),
            };
            Test { dimension, accepted, ends_clause: position + 1 == clause.len() }
        })
    });
    tests.collect()
}

#[inline(always)]
fn any_clause_holds(tests: &[Test], dimensions: Dimensions) -> bool {
    let mut holds = true;
    for test in tests {
        holds = holds && test.holds(dimensions);
        if test.ends_clause {
            if holds {
                return true;
            }
            holds = true;
        }
    }
    false
}

/// A rule's `api`, `when` and `unless`.
pub(super) struct Selector {
    api: Option<Patterns>,
    when: Box<[Test]>,
    unless: Box<[Test]>,
}

impl Selector {
    pub fn new(rule: &Rule, book: &RuleBook) -> Self {
        let api = rule.api.iter().map(|pattern| pattern.to_ascii_lowercase());
        Self {
            api: (!rule.api.is_empty()).then(|| Patterns::new(api.collect())),
            when: compile_condition(&rule.when, book),
            unless: compile_condition(&rule.unless, book),
        }
    }

    /// The API is matched in any case: many servers route `/LOGIN` as `/login`, and that must not dodge a rule.
    #[inline(always)]
    pub fn selects(&self, api: &str, dimensions: Dimensions) -> bool {
        if let Some(patterns) = &self.api
            && !patterns.matches::<true>(api.as_bytes())
        {
            return false;
        }
        (self.when.is_empty() || any_clause_holds(&self.when, dimensions))
            && !any_clause_holds(&self.unless, dimensions)
    }
}

/// A rule's `per` and `on_missing`.
pub(super) struct KeyPlan {
    per: Box<[Dimension]>,
    pub on_missing: OnMissing,
}

impl KeyPlan {
    pub fn new(rule: &Rule, book: &RuleBook) -> Self {
        Self {
            per: rule.per.iter().map(|name| Dimension::new(name, book)).collect(),
            on_missing: rule.on_missing,
        }
    }

    /// The key's values, or the dimension that the request lacks.
    #[inline(always)]
    pub fn values<'a>(
        &self,
        dimensions: Dimensions<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<&'a [u8], &Name> {
        match &*self.per {
            [] => return Ok(&[]),
            [only] if only.kind == DimensionType::Exact => {
                if let Some(value) = only.find(dimensions) {
                    return Ok(value.as_bytes());
                }
            }
            _ => {}
        }
        self.build(dimensions, scratch)
    }

    fn build<'a>(&self, dimensions: Dimensions, key: &'a mut Scratch) -> Result<&'a [u8], &Name> {
        key.clear();
        for (position, dimension) in self.per.iter().enumerate() {
            if position > 0 {
                key.push(VALUE_SEPARATOR);
            }
            match dimension.find(dimensions).and_then(|value| dimension.kind.append_normal(value, key)) {
                Some(()) => {}
                None if self.on_missing == OnMissing::Share => key.push(VALUE_MISSING),
                None => return Err(&dimension.name),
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
