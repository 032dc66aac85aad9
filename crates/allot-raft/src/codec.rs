//! The one encoding of everything that is stored, or sent between nodes.
//!
//! It is not self-describing: fields and variants count by position, `#[serde(untagged)]`, `flatten` and
//! `skip_serializing_if` do not work, and whatever holds the bytes must carry a format version.

use bincode::config::Config;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_DECODED_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged or foreign data: {0}")]
pub struct DecodeError(String);

impl From<DecodeError> for std::io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

fn settings() -> impl Config {
    bincode::config::standard().with_limit::<MAX_DECODED_BYTES>()
}

/// # Panics
/// If `T` needs a self-describing format, or its `Serialize` fails.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

/// The same, at the end of `bytes`.
pub fn append<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, settings())
        .expect("a replicated type must be encodable");
}

/// Decodes a value that takes up all of `bytes`.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    let value = decode_next(&mut bytes)?;
    if bytes.is_empty() { Ok(value) } else { Err(DecodeError(format!("{} bytes left over", bytes.len()))) }
}

/// Decodes the value that `bytes` starts with, which may borrow from them, and moves past it.
pub fn decode_next<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, DecodeError> {
    let (value, length) = bincode::serde::borrow_decode_from_slice(bytes, settings())
        .map_err(|error| DecodeError(error.to_string()))?;
    *bytes = &bytes[length..];
    Ok(value)
}
