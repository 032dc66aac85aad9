//! The error of every check on rules, and helpers for wording it.

/// Says what is wrong and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Invalid {
    pub cause: String,
    /// The keys that lead from the item to the fault, as a rule file spells them.
    pub path: Vec<String>,
}

impl Invalid {
    /// Places the fault under `key`.
    #[must_use]
    pub(crate) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, key.to_owned());
        self
    }

    /// Names the item that has the fault.
    #[must_use]
    pub(crate) fn of(self, kind: &str, name: &str) -> Self {
        Self { cause: format!("{kind} {}: {}", quoted(name), self.cause), ..self }
    }
}

macro_rules! invalid {
    ($($cause:tt)+) => {
        $crate::Invalid { cause: format!($($cause)+), path: Vec::new() }
    };
}

macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => {
        if !$holds {
            return Err($crate::invalid::invalid!($($cause)+));
        }
    };
}

pub(crate) use {ensure, invalid};

/// A user's text, made short and safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN_CHARS: usize = 64;
    let shown: String = text.chars().take(SHOWN_CHARS).collect();
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{ellipsis}`", printable(&shown))
}

pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { printable.extend(c.escape_default()) } else { printable.push(c) }
    }
    printable
}

/// Control characters, and the invisible ones that pass for a space, or reorder or break a line.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{a0}' | '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// The known word that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String =
        word.chars().take(crate::bounds::MAX_NAME_BYTES).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&word, known), known));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// `; did you mean ...?`, or nothing.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let Some(known) = nearest(word, known) else { return String::new() };
    // The two may look the same.
    let has_loose_accent = |text: &str| text.contains(|c| ('\u{300}'..='\u{36f}').contains(&c));
    let differ = has_loose_accent(word) != has_loose_accent(known);
    let note = if differ { " Only one of them has its accent as a separate character" } else { "" };
    format!("; did you mean {}?{note}", quoted(known))
}
