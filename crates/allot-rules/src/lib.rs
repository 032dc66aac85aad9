//! Rule model, file format, catalog of versions and compiled matcher.

mod key;
mod limit;

pub use key::{BucketKey, KeySpace, KeyValues, RuleId, VALUE_MISSING, VALUE_SEPARATOR};
pub use limit::{Algorithm, Limit, MAX_TOKENS, OnOutage, Period, Scope};
