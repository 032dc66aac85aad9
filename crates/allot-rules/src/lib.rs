//! Rule model, file format, catalog of versions and compiled matcher.

mod book;
pub mod bounds;
pub mod catalog;
mod emergency;
mod key;
mod limit;
mod model;
mod spec;

pub use book::{Cursor, RuleBook, RuleVersion, Staged, Update, UpdatePage};
pub use emergency::{EmergencyOverride, Factor, OverrideAction, OverrideId};
pub use key::{BucketKey, KeySpace, KeyValues, RuleId, VALUE_MISSING, VALUE_SEPARATOR};
pub use limit::{Algorithm, Limit, MAX_TOKENS, OnOutage, Period, Scope};
pub use model::{
    Clause, Condition, Definitions, DimensionType, Mode, Name, OnMissing, Rule, TEMPLATE_DIMENSION,
    TENANT_DIMENSION, Template, Tenant,
};
pub use spec::{LimitSpec, Rate};
