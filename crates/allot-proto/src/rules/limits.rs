//! Limits, and the enums of a rule.

use allot_rules::{Algorithm, KeySpace, Limit, LimitSpec, Mode, OnMissing, OnOutage, Period, RuleId, Scope};

use crate::{DecodeError, required, v1};

/// Gives a wire enum `From<model>`, and a `decode` of the number that a message holds.
macro_rules! same_variants {
    ($name:ident, $field:literal, [$($variant:ident),+]) => {
        impl From<$name> for v1::$name {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$variant),+
                }
            }
        }

        impl v1::$name {
            pub fn decode(number: i32) -> Result<$name, DecodeError> {
                match Self::try_from(number) {
                    $(Ok(Self::$variant) => Ok($name::$variant),)+
                    _ => Err(DecodeError::BadValue($field)),
                }
            }
        }
    };
}

same_variants!(Algorithm, "algorithm", [TokenBucket, FixedWindow, SlidingWindow]);
same_variants!(Scope, "scope", [Region, Global]);
same_variants!(OnOutage, "on_outage", [Open, Closed]);
same_variants!(OnMissing, "on_missing", [Skip, Share, Refuse]);
same_variants!(Mode, "mode", [Enforce, Shadow]);

impl From<Period> for v1::Period {
    fn from(period: Period) -> Self {
        let length = match period {
            Period::Seconds(seconds) => v1::period::Length::Seconds(seconds),
            Period::Months(months) => v1::period::Length::Months(months),
        };
        Self { length: Some(length) }
    }
}

impl TryFrom<v1::Period> for Period {
    type Error = DecodeError;

    fn try_from(wire: v1::Period) -> Result<Self, DecodeError> {
        let period = match wire.length.ok_or(DecodeError::Missing("period"))? {
            v1::period::Length::Seconds(seconds) => Self::Seconds(seconds),
            v1::period::Length::Months(months) => Self::Months(months),
        };
        period.validate()?;
        Ok(period)
    }
}

impl From<Limit> for v1::Limit {
    fn from(limit: Limit) -> Self {
        Self {
            count: limit.count,
            burst: limit.burst,
            period: Some(limit.period.into()),
            algorithm: v1::Algorithm::from(limit.algorithm).into(),
            scope: v1::Scope::from(limit.scope).into(),
            on_outage: v1::OnOutage::from(limit.on_outage).into(),
        }
    }
}

impl TryFrom<v1::Limit> for Limit {
    type Error = DecodeError;

    fn try_from(wire: v1::Limit) -> Result<Self, DecodeError> {
        let limit = Self {
            count: wire.count,
            burst: wire.burst,
            period: required("period", wire.period)?,
            algorithm: v1::Algorithm::decode(wire.algorithm)?,
            scope: v1::Scope::decode(wire.scope)?,
            on_outage: v1::OnOutage::decode(wire.on_outage)?,
        };
        limit.validate()?;
        Ok(limit)
    }
}

impl From<LimitSpec> for v1::LimitSpec {
    fn from(spec: LimitSpec) -> Self {
        Self {
            rate: spec.rate.to_string(),
            burst: spec.burst,
            algorithm: spec.algorithm.map_or(v1::Algorithm::Unspecified, Into::into).into(),
            scope: spec.scope.map_or(v1::Scope::Unspecified, Into::into).into(),
        }
    }
}

impl TryFrom<v1::LimitSpec> for LimitSpec {
    type Error = DecodeError;

    fn try_from(wire: v1::LimitSpec) -> Result<Self, DecodeError> {
        let specified = |number: i32| (number != 0).then_some(number);
        let spec = Self {
            rate: wire.rate.parse()?,
            burst: wire.burst,
            algorithm: specified(wire.algorithm).map(v1::Algorithm::decode).transpose()?,
            scope: specified(wire.scope).map(v1::Scope::decode).transpose()?,
        };
        spec.validate()?;
        Ok(spec)
    }
}

impl From<KeySpace> for v1::KeySpace {
    fn from(space: KeySpace) -> Self {
        Self { rule_id: space.rule.0, generation: space.generation, shadow: space.shadow }
    }
}

impl From<v1::KeySpace> for KeySpace {
    fn from(wire: v1::KeySpace) -> Self {
        Self { rule: RuleId(wire.rule_id), generation: wire.generation, shadow: wire.shadow }
    }
}
