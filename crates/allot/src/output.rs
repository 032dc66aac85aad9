//! Printing. Names and reasons come from other people, so nothing printed here can drive a terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::time::Duration;

pub use allot_server::web::to_json;
use comfy_table::{Table, presets};
use serde_json::Value;

/// `println!`, with control characters but the newline escaped. Wrap other people's text in [`Clean`] as well.
macro_rules! outln {
    () => { outln!("") };
    ($($argument:tt)*) => { $crate::output::print(&$crate::output::clean_lines(&format!($($argument)*))) };
}

/// The same, to stderr.
macro_rules! errln {
    ($($argument:tt)*) => { eprintln!("{}", $crate::output::clean_lines(&format!($($argument)*))) };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    /// Prints a message of the API: as JSON, or by calling `text`.
    pub fn show<M: prost::Name>(
        self,
        message: &M,
        text: impl FnOnce(&M) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Text => text(message)?,
            Self::Json => print_json(&to_json(message)),
        }
        Ok(())
    }
}

/// Prints a line as it is. A reader that has seen enough, such as `head`, is not an error.
pub fn print(line: &str) {
    if let Err(error) = writeln!(io::stdout().lock(), "{line}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        eprintln!("error: cannot write to stdout: {error}");
        std::process::exit(1);
    }
}

pub fn print_json(value: &Value) {
    print(&clean_lines(&format!("{value:#}")));
}

/// Shows text on one line, with control characters escaped.
pub struct Clean<T>(pub T);

impl<T: Display> Display for Clean<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape(&self.0.to_string(), is_unsafe))
    }
}

pub fn clean_lines(text: &str) -> String {
    escape(text, |c| c != '\n' && is_unsafe(c))
}

/// Controls, and the characters that break a line or reverse the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// In the notation that JSON and YAML share.
fn escape(text: &str, must: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, c| {
        let _ = match c {
            _ if !must(c) => escaped.write_char(c),
            '\n' => escaped.write_str("\\n"),
            _ => write!(escaped, "\\u{:04x}", u32::from(c)),
        };
        escaped
    })
}

/// Aligned columns, with every cell cleaned.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(Clean)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// RFC 3339 in UTC, exact enough to be given back to `--at`.
pub fn time(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok());
    time.map_or("-".to_owned(), |time| format!("{time:.3}"))
}

/// To the nearest second, as `1h 5m 3s`.
pub fn span(span: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(span.as_secs_f64().round() as i64))
}

/// The same for a duration of the API.
pub fn wire_span(wire: Option<prost_types::Duration>) -> String {
    span(wire.and_then(|wire| wire.try_into().ok()).unwrap_or_default())
}

/// One word of a command that is suggested for pasting into a shell.
pub fn shell_word(word: &str) -> String {
    if word.chars().any(is_unsafe) {
        let escaped = word.replace('\\', "\\\\").replace('\'', "\\'");
        format!("$'{}'", Clean(escaped))
    } else if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_.,:/=@".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `1 rule`, `2 rules`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
