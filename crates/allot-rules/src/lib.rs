//! Rule model, file format, catalog of versions and compiled matcher.

mod book;
pub mod bounds;
pub mod catalog;
mod describe;
mod dimension;
mod emergency;
pub mod file;
mod invalid;
mod key;
mod limit;
mod matcher;
mod model;
mod spec;
mod spelling;
mod together;
mod validate;

pub use book::{Cursor, RuleBook, RuleVersion, Staged, Update, UpdatePage};
pub use describe::{describe, describe_limit, grouped};
pub use emergency::{EmergencyOverride, Factor, OverrideAction, OverrideId};
pub use invalid::{Invalid, suggestion};
pub use key::{BucketKey, KeySpace, KeyValues, RuleId, VALUE_MISSING, VALUE_SEPARATOR};
pub use limit::{Algorithm, Limit, MAX_TOKENS, OnOutage, Period, Scope};
pub use matcher::{
    Bucket, Candidate, CompiledLimit, CompiledRule, Glance, LimitSource, LookupError, Match, Matcher,
    Shortlist, ends, same_bytes,
};
pub use model::{
    Clause, Condition, Definitions, DimensionType, Mode, Name, OnMissing, Rule, TEMPLATE_DIMENSION,
    TENANT_DIMENSION, Template, Tenant, winning_limit,
};
pub use spec::{LimitSpec, Rate};
pub use spelling::parse_count;
pub use together::{Clash, Section};
pub use validate::validate_dimension_name;
