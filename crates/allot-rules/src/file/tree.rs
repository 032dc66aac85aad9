//! YAML as a tree in which every scalar is the text that was written, and every node knows its line.
//!
//! YAML would read `no` as false and `1.10` as 1.1. In a rule file they are a country and a version.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Location, Spanned, UserMessageFormatter};

use super::Fault;
use crate::bounds::{ALIAS_ALLOWANCE_BYTES, MAX_ALIAS_GROWTH, MAX_FILE_DEPTH, MAX_FILE_NODES};
use crate::invalid::{printable, quoted};

/// What one node counts for when the growth from aliases is measured.
const NODE_BYTES: usize = 8;

pub(super) struct Node<'a> {
    pub line: u32,
    pub value: Value<'a>,
}

pub(super) enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Map(Vec<Field<'a>>),
    /// A scalar that YAML took for a number or a boolean, until [`documents`] puts its text back.
    Typed(std::ops::Range<usize>),
}

pub(super) struct Field<'a> {
    pub key: String,
    pub line: u32,
    pub node: Node<'a>,
}

impl<'a> Node<'a> {
    pub fn field(&self, key: &str) -> Option<&Field<'a>> {
        let Value::Map(fields) = &self.value else { return None };
        fields.iter().find(|field| field.key == key)
    }

    /// The line of the last key of `path` that is there. Lists on the way are searched.
    pub fn line_of(&self, path: &[String]) -> u32 {
        let Some((key, rest)) = path.split_first() else { return self.line };
        let field = match &self.value {
            Value::List(nodes) => nodes.iter().find_map(|node| node.field(key)),
            _ => self.field(key),
        };
        match field {
            Some(field) if rest.is_empty() => field.line,
            Some(field) => field.node.line_of(rest),
            None => self.line,
        }
    }

    fn restore_text(&mut self, source: &'a str) {
        match &mut self.value {
            Value::Typed(span) => {
                self.value = source.get(span.clone()).map_or(Value::Null, |text| Value::Text(text.into()))
            }
            Value::List(nodes) => nodes.iter_mut().for_each(|node| node.restore_text(source)),
            Value::Map(fields) => fields.iter_mut().for_each(|field| field.node.restore_text(source)),
            Value::Null | Value::Text(_) => {}
        }
    }
}

/// Parses every document, with aliases and merge keys expanded.
pub(super) fn documents(source: &str) -> Result<Vec<Node<'_>>, Fault> {
    let expanded_bytes = source.len() * MAX_ALIAS_GROWTH + ALIAS_ALLOWANCE_BYTES;
    let replayed_nodes = (expanded_bytes / NODE_BYTES).min(MAX_FILE_NODES);
    // Counts of anchors, aliases and documents need no bounds of their own: each is also a node.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_FILE_DEPTH,
            max_nodes: MAX_FILE_NODES,
            max_events: 2 * MAX_FILE_NODES,
            max_total_scalar_bytes: expanded_bytes,
            max_recorded_anchor_events: replayed_nodes,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_documents: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: replayed_nodes },
        emit_comments: false,
        with_snippet: false,
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        // `caller: !billing` is a tag to YAML, and must not be read as an empty value.
        reject_unsupported_tags: true,
    };
    let mut documents: Vec<Node> = serde_saphyr::from_str_multiple_with_options(source, options)
        .map_err(|error| explain(&error, source))?;
    documents.iter_mut().for_each(|document| document.restore_text(source));
    Ok(documents)
}

fn explain(error: &Error, source: &str) -> Fault {
    let line = error.location().map(line);
    let too_deep = format!("lists and maps are nested more than {MAX_FILE_DEPTH} deep");
    let cause = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep,
        // The scanner reads ahead, so it may reach a limit of its own first.
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_deep,
        Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("the file has more than {MAX_FILE_NODES} keys and values; split it")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!(
                "aliases make the file more than {MAX_ALIAS_GROWTH} times as large; use fewer, or a template"
            )
        }
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!("the key {} is given twice; remove one", quoted(key))
        }
        Error::UnsupportedTag { tag, .. } => {
            format!(
                "{} is a YAML tag; quote it if it is text, or use `unless` to exclude a value",
                quoted(tag)
            )
        }
        Error::UnknownAnchor { .. } => {
            "this alias has no anchor earlier in its document; quote a pattern that starts with `*`"
                .to_owned()
        }
        other => {
            let message = serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, other);
            if let Some(fault) = line.and_then(|line| bad_space_near(line, source, &message)) {
                return fault;
            }
            let hint = if message.contains("alias") { "; quote a pattern that starts with `*`" } else { "" };
            format!("this is not valid YAML: {}{hint}", printable(&message))
        }
    };
    Fault { line, cause }
}

/// White space that looks right and is not. The library blames the line before or after it.
fn bad_space_near(blamed: u32, source: &str, message: &str) -> Option<Fault> {
    let mut near = (1u32..).zip(source.lines()).filter(|(line, _)| line.abs_diff(blamed) <= 1);
    near.find_map(|(line, text)| {
        let rest = text.trim_start_matches(' ');
        let cause = if rest.starts_with('\t') && message.contains("tab") {
            "this line is indented with a tab; YAML needs spaces"
        } else if rest.starts_with('\u{a0}') || rest.contains(":\u{a0}") {
            "this line has a no-break space, as text from a web page may; replace it with a plain one"
        } else {
            return None;
        };
        Some(Fault::at(line, cause.to_owned()))
    })
}

fn line(location: Location) -> u32 {
    location.line().try_into().unwrap_or(u32::MAX)
}

impl<'de> Deserialize<'de> for Node<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { mut value, defined, .. } = Spanned::<Value>::deserialize(deserializer)?;
        if let Value::Typed(range) = &mut value {
            let span = defined.span();
            let (start, len) = span
                .byte_offset()
                .zip(span.byte_len())
                .ok_or_else(|| de::Error::custom("quote this value"))?;
            *range = start as usize..(start + len) as usize;
        }
        Ok(Self { line: line(defined), value })
    }
}

impl<'de> Deserialize<'de> for Value<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! visit_typed {
    ($($method:ident($scalar:ty)),+) => {
        $(fn $method<E>(self, _: $scalar) -> Result<Self::Value, E> {
            Ok(Value::Typed(0..0))
        })+
    };
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list or a map")
    }

    visit_typed!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            fields.push(Field { line: line(key.defined), key: key.value, node });
        }
        Ok(Value::Map(fields))
    }
}
