//! Rules, templates, tenants, dimension types and emergency overrides.

use std::collections::BTreeMap;

use allot_rules::{Clause, Definitions, DimensionType, EmergencyOverride, LimitSpec, Name, OverrideAction};
use allot_rules::{OverrideId, Rule, RuleId, RuleVersion, Template, Tenant, validate_dimension_name};

use crate::v1::dimension::{Ip, Kind};
use crate::v1::override_action::Action;
use crate::{DecodeError, required, v1};

fn name_or_empty(name: &Option<Name>) -> String {
    name.as_deref().unwrap_or_default().to_owned()
}

fn name_unless_empty(name: String) -> Option<Name> {
    (!name.is_empty()).then(|| name.into())
}

fn limits_to_wire(limits: &BTreeMap<Name, LimitSpec>) -> BTreeMap<String, v1::LimitSpec> {
    limits.iter().map(|(rule, limit)| (rule.to_string(), (*limit).into())).collect()
}

fn map_from_wire<W, T>(wire: BTreeMap<String, W>) -> Result<BTreeMap<Name, T>, DecodeError>
where
    T: TryFrom<W, Error = DecodeError>,
{
    wire.into_iter().map(|(name, value)| Ok((name.into(), value.try_into()?))).collect()
}

fn clause_to_wire(clause: &Clause) -> v1::Clause {
    let dimensions = clause.iter().map(|(name, any)| (name.to_string(), v1::Patterns { any: any.clone() }));
    v1::Clause { dimensions: dimensions.collect() }
}

fn clause_from_wire(wire: v1::Clause) -> Clause {
    wire.dimensions.into_iter().map(|(name, patterns)| (name.into(), patterns.any)).collect()
}

impl From<&Rule> for v1::Rule {
    fn from(rule: &Rule) -> Self {
        Self {
            name: rule.name.to_string(),
            description: rule.description.clone(),
            service: rule.service.to_string(),
            api: rule.api.clone(),
            when: rule.when.iter().map(clause_to_wire).collect(),
            unless: rule.unless.iter().map(clause_to_wire).collect(),
            per: rule.per.iter().map(Name::to_string).collect(),
            limit: Some(rule.limit.into()),
            unit: name_or_empty(&rule.unit),
            mode: v1::Mode::from(rule.mode).into(),
            on_outage: v1::OnOutage::from(rule.on_outage).into(),
            on_missing: v1::OnMissing::from(rule.on_missing).into(),
            hidden: rule.hidden,
            regions: rule.regions.iter().map(Name::to_string).collect(),
        }
    }
}

impl TryFrom<v1::Rule> for Rule {
    type Error = DecodeError;

    fn try_from(wire: v1::Rule) -> Result<Self, DecodeError> {
        let rule = Self {
            name: wire.name.into(),
            description: wire.description,
            service: wire.service.into(),
            api: wire.api,
            when: wire.when.into_iter().map(clause_from_wire).collect(),
            unless: wire.unless.into_iter().map(clause_from_wire).collect(),
            per: wire.per.into_iter().map(Name::from).collect(),
            limit: required("limit", wire.limit)?,
            unit: Self::unit_named(&wire.unit),
            mode: v1::Mode::decode(wire.mode)?,
            on_outage: v1::OnOutage::decode(wire.on_outage)?,
            on_missing: v1::OnMissing::decode(wire.on_missing)?,
            hidden: wire.hidden,
            regions: wire.regions.into_iter().map(Name::from).collect(),
        };
        rule.validate()?;
        Ok(rule)
    }
}

impl From<&RuleVersion> for v1::RuleVersion {
    fn from(RuleVersion { id, generation, version, rule }: &RuleVersion) -> Self {
        Self { rule_id: id.0, generation: *generation, version: *version, rule: Some(rule.into()) }
    }
}

impl TryFrom<v1::RuleVersion> for RuleVersion {
    type Error = DecodeError;

    fn try_from(
        v1::RuleVersion { rule_id, generation, version, rule }: v1::RuleVersion,
    ) -> Result<Self, DecodeError> {
        Ok(Self { id: RuleId(rule_id), generation, version, rule: required("rule", rule)? })
    }
}

impl From<&Template> for v1::Template {
    fn from(template: &Template) -> Self {
        Self { name: template.name.to_string(), limits: limits_to_wire(&template.limits) }
    }
}

impl TryFrom<v1::Template> for Template {
    type Error = DecodeError;

    fn try_from(wire: v1::Template) -> Result<Self, DecodeError> {
        let template = Self { name: wire.name.into(), limits: map_from_wire(wire.limits)? };
        template.validate()?;
        Ok(template)
    }
}

impl From<&Tenant> for v1::Tenant {
    fn from(tenant: &Tenant) -> Self {
        Self {
            name: tenant.name.to_string(),
            template: name_or_empty(&tenant.template),
            overrides: limits_to_wire(&tenant.overrides),
        }
    }
}

impl TryFrom<v1::Tenant> for Tenant {
    type Error = DecodeError;

    fn try_from(wire: v1::Tenant) -> Result<Self, DecodeError> {
        let tenant = Self {
            name: wire.name.into(),
            template: name_unless_empty(wire.template),
            overrides: map_from_wire(wire.overrides)?,
        };
        tenant.validate()?;
        Ok(tenant)
    }
}

impl From<DimensionType> for v1::Dimension {
    fn from(kind: DimensionType) -> Self {
        let kind = match kind {
            DimensionType::Exact => None,
            DimensionType::FoldCase => Some(Kind::FoldCase(true)),
            DimensionType::Ip { v4_prefix, v6_prefix } => {
                Some(Kind::Ip(Ip { v4_prefix: Some(v4_prefix.into()), v6_prefix: Some(v6_prefix.into()) }))
            }
        };
        Self { kind }
    }
}

impl TryFrom<v1::Dimension> for DimensionType {
    type Error = DecodeError;

    fn try_from(wire: v1::Dimension) -> Result<Self, DecodeError> {
        Ok(match wire.kind {
            None | Some(Kind::FoldCase(false)) => Self::Exact,
            Some(Kind::FoldCase(true)) => Self::FoldCase,
            Some(Kind::Ip(ip)) => Self::ip(ip.v4_prefix, ip.v6_prefix)?,
        })
    }
}

impl From<&Definitions> for v1::Definitions {
    fn from(definitions: &Definitions) -> Self {
        Self {
            rules: definitions.rules.iter().map(Into::into).collect(),
            templates: definitions.templates.iter().map(Into::into).collect(),
            tenants: definitions.tenants.iter().map(Into::into).collect(),
            dimensions: definitions
                .dimensions
                .iter()
                .map(|(name, kind)| (name.to_string(), (*kind).into()))
                .collect(),
        }
    }
}

/// Validates each item by itself. [`Definitions::check`] looks at them together.
impl TryFrom<v1::Definitions> for Definitions {
    type Error = DecodeError;

    fn try_from(wire: v1::Definitions) -> Result<Self, DecodeError> {
        wire.dimensions.keys().try_for_each(|name| validate_dimension_name(name))?;
        Ok(Self {
            rules: wire.rules.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            templates: wire.templates.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            tenants: wire.tenants.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            dimensions: map_from_wire(wire.dimensions)?,
        })
    }
}

impl From<OverrideAction> for v1::OverrideAction {
    fn from(action: OverrideAction) -> Self {
        let action = match action {
            OverrideAction::Limit(limit) => Action::Limit(limit.into()),
            OverrideAction::Multiply(factor) => Action::Multiply(factor.to_string()),
            OverrideAction::Disable => Action::Disable(true),
        };
        Self { action: Some(action) }
    }
}

impl TryFrom<v1::OverrideAction> for OverrideAction {
    type Error = DecodeError;

    fn try_from(wire: v1::OverrideAction) -> Result<Self, DecodeError> {
        match wire.action {
            Some(Action::Limit(limit)) => Ok(Self::Limit(limit.try_into()?)),
            Some(Action::Multiply(factor)) => Ok(Self::Multiply(factor.parse()?)),
            Some(Action::Disable(true)) => Ok(Self::Disable),
            Some(Action::Disable(false)) | None => Err(DecodeError::Missing("action")),
        }
    }
}

/// Expiry travels as the time left, so each side gives the time on its own clock.
impl v1::EmergencyOverride {
    pub fn from_override(emergency: &EmergencyOverride, now_utc_ms: u64) -> Self {
        Self {
            id: emergency.id.0,
            rule: name_or_empty(&emergency.rule),
            action: Some(emergency.action.into()),
            key: emergency.key.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
            region: name_or_empty(&emergency.region),
            created_utc_ms: emergency.created_utc_ms,
            remaining_ms: emergency.expires_utc_ms.saturating_sub(now_utc_ms),
        }
    }

    pub fn into_override(self, now_utc_ms: u64) -> Result<EmergencyOverride, DecodeError> {
        let emergency = EmergencyOverride {
            id: OverrideId(self.id),
            rule: name_unless_empty(self.rule),
            action: required("action", self.action)?,
            key: self.key.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            region: name_unless_empty(self.region),
            created_utc_ms: self.created_utc_ms,
            expires_utc_ms: now_utc_ms.saturating_add(self.remaining_ms),
        };
        emergency.validate()?;
        Ok(emergency)
    }
}
