//! Conversions for `rules.proto`. Whatever is read from the wire is validated.

mod items;
mod limits;
mod updates;
