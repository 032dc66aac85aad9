//! The checks that an item passes before it is stored, whether it came from a file or from a call.

use std::collections::BTreeMap;

use crate::bounds::{
    MAX_DESCRIPTION_BYTES, MAX_ITEM_BYTES, MAX_KEY_DIMENSIONS, MAX_NAME_BYTES, MAX_VALUE_BYTES,
};
use crate::dimension::parse_network;
use crate::invalid::{Invalid, ensure, invalid, is_unprintable, quoted};
use crate::{
    Algorithm, Condition, DimensionType, EmergencyOverride, Limit, LimitSpec, MAX_TOKENS, Name, OnOutage,
};
use crate::{OverrideAction, Rate, Rule, Template, Tenant};

/// What one string or limit adds to an encoded item, at most, beside its own text.
const ENTRY_OVERHEAD_BYTES: usize = 8;
const LIMIT_BYTES: usize = 48;

type Checked = Result<(), Invalid>;

fn under(key: &str, checked: Checked) -> Checked {
    checked.map_err(|invalid| invalid.under(key))
}

fn check_text(what: &str, text: &str, max_bytes: usize) -> Checked {
    ensure!(!text.is_empty(), "{what} is empty");
    ensure!(text.len() <= max_bytes, "{what} {} is longer than {max_bytes} bytes", quoted(text));
    ensure!(
        !text.contains(is_unprintable),
        "{what} {} has an invisible or control character in it",
        quoted(text)
    );
    ensure!(
        !(text.starts_with(['“', '‘']) && text.ends_with(['”', '’'])),
        "{what} {} is in curly quotes; use straight ones",
        quoted(text)
    );
    Ok(())
}

fn check_name(what: &str, name: &str, max_bytes: usize) -> Checked {
    check_text(what, name, max_bytes)?;
    ensure!(name.trim() == name, "{what} {} starts or ends with a space", quoted(name));
    Ok(())
}

pub fn validate_dimension_name(name: &str) -> Checked {
    check_name("the dimension", name, MAX_NAME_BYTES)?;
    ensure!(
        !name.contains([',', '=']),
        "the dimension {} has `,` or `=` in it; list several dimensions like `[tenant, user]`",
        quoted(name)
    );
    ensure!(name != "api", "`api` is not a dimension; match it with the rule's `api` key");
    Ok(())
}

fn check_size(bytes: usize) -> Checked {
    ensure!(bytes <= MAX_ITEM_BYTES, "it is larger than {} KiB; split it", MAX_ITEM_BYTES >> 10);
    Ok(())
}

fn check_count(what: &str, tokens: u64) -> Checked {
    ensure!(tokens <= MAX_TOKENS, "{what} can be {MAX_TOKENS} at most");
    Ok(())
}

impl LimitSpec {
    pub fn validate(&self) -> Checked {
        if let Rate::Limited { count, period } = self.rate {
            under("limit", check_count("a count", count).and(period.validate()))?;
        }
        under("burst", self.check_burst())
    }

    fn check_burst(&self) -> Checked {
        let Some(burst) = self.burst else { return Ok(()) };
        check_count("a burst", burst)?;
        match self.rate {
            Rate::Unlimited => Err(invalid!("`unlimited` has no burst; remove `burst`")),
            Rate::Limited { count: 0, .. } if burst > 0 => {
                Err(invalid!("a count of 0 refuses everything, so it has no burst; remove `burst`"))
            }
            Rate::Limited { count: 1.., .. } if burst == 0 => Err(invalid!(
                "a burst of 0 would refuse everything; write `burst: 1` for evenly spaced requests"
            )),
            Rate::Limited { .. } => Ok(()),
        }
    }

    /// Needs every lower layer applied, since one of them may choose the algorithm.
    fn check_burst_has_effect(&self) -> Checked {
        let is_window =
            self.resolve(OnOutage::Open).is_some_and(|limit| limit.algorithm != Algorithm::TokenBucket);
        ensure!(
            self.burst.is_none() || !is_window,
            "`{}` is counted in windows, which have no burst; remove `burst`, or add `algorithm: token_bucket`",
            self.rate
        );
        Ok(())
    }

    /// Whether a template or a tenant may give this limit to `rule`.
    pub fn check_for(&self, rule: &Rule) -> Checked {
        ensure!(
            rule.is_per_tenant(),
            "rule {} has no bucket for each tenant; add `tenant` to its `per`",
            quoted(&rule.name)
        );
        self.over(rule.limit).check_burst_has_effect()
    }
}

impl Limit {
    pub fn validate(&self) -> Checked {
        check_count("a count", self.count)?;
        check_count("a burst", self.burst)?;
        ensure!(
            self.algorithm == Algorithm::TokenBucket || self.burst == self.count,
            "the burst of a window must equal its count"
        );
        self.period.validate()
    }
}

impl Rule {
    /// The checks that need no other item.
    pub fn validate(&self) -> Checked {
        self.check().map_err(|invalid| invalid.of("rule", &self.name))
    }

    fn check(&self) -> Checked {
        under("name", check_name("the name", &self.name, MAX_NAME_BYTES))?;
        under("description", self.check_description())?;
        under("service", self.check_service())?;
        under("api", self.api.iter().try_for_each(|api| check_text("the pattern", api, MAX_VALUE_BYTES)))?;
        under("when", check_condition(&self.when))?;
        under("unless", check_condition(&self.unless))?;
        under("per", self.check_per())?;
        self.limit.validate()?;
        under("burst", self.limit.check_burst_has_effect())?;
        if let Some(unit) = &self.unit {
            under("unit", check_name("the unit", unit, MAX_NAME_BYTES))?;
        }
        for region in &self.regions {
            under("regions", check_name("the region", region, MAX_NAME_BYTES))?;
        }
        let tests = self.when.iter().chain(&self.unless).flatten();
        let texts = tests.flat_map(|(name, patterns)| patterns.iter().map(String::len).chain([name.len()]));
        let texts =
            texts.chain(self.api.iter().map(String::len)).chain(self.regions.iter().map(|name| name.len()));
        check_size(texts.map(|bytes| bytes + ENTRY_OVERHEAD_BYTES).sum())
    }

    fn check_description(&self) -> Checked {
        let one_line = self.description.replace(['\n', '\t', '\u{a0}', '“', '‘'], " ");
        if one_line.is_empty() {
            Ok(())
        } else {
            check_text("the description", &one_line, MAX_DESCRIPTION_BYTES)
        }
    }

    fn check_service(&self) -> Checked {
        ensure!(
            !self.service.contains('*'),
            "`service` is an exact name, not a pattern; write a rule for each service"
        );
        check_name("the service", &self.service, MAX_NAME_BYTES)
    }

    fn check_per(&self) -> Checked {
        ensure!(
            self.per.len() <= MAX_KEY_DIMENSIONS,
            "`per` can have {MAX_KEY_DIMENSIONS} dimensions at most"
        );
        for (position, name) in self.per.iter().enumerate() {
            validate_dimension_name(name)?;
            ensure!(!self.per[..position].contains(name), "`per` has {} twice", quoted(name));
        }
        Ok(())
    }

    /// Whether the patterns suit the types of their dimensions. One that does not would never match.
    pub fn check_patterns(&self, type_of: impl Fn(&str) -> DimensionType) -> Checked {
        for (key, condition) in [("when", &self.when), ("unless", &self.unless)] {
            for (name, patterns) in condition.iter().flatten() {
                let kind = type_of(name);
                let checked = patterns.iter().try_for_each(|pattern| check_pattern(name, kind, pattern));
                under(key, under(name, checked)).map_err(|invalid| invalid.of("rule", &self.name))?;
            }
        }
        Ok(())
    }
}

fn check_pattern(name: &str, kind: DimensionType, pattern: &str) -> Checked {
    let is_network = parse_network(pattern).is_some();
    match kind {
        DimensionType::Ip { .. } => ensure!(
            is_network || pattern == "*",
            "{} is not an address or a network such as `10.0.0.0/8`, and {} has the type `ip`",
            quoted(pattern),
            quoted(name)
        ),
        DimensionType::Exact | DimensionType::FoldCase => ensure!(
            !(is_network && pattern.contains('/')),
            "{} would be compared as text; to match a network, give {} the type `ip` under `dimensions`",
            quoted(pattern),
            quoted(name)
        ),
    }
    Ok(())
}

fn check_condition(condition: &Condition) -> Checked {
    for clause in condition {
        ensure!(!clause.is_empty(), "an empty map would match every request; name a dimension, or remove it");
        for (name, patterns) in clause {
            under(name, check_test(name, patterns))?;
        }
    }
    Ok(())
}

fn check_test(name: &str, patterns: &[String]) -> Checked {
    validate_dimension_name(name)?;
    ensure!(
        !patterns.is_empty(),
        "{} has no value, so nothing would match; `\"*\"` matches any",
        quoted(name)
    );
    // The empty pattern matches a dimension that is present and empty.
    let mut patterns = patterns.iter().filter(|pattern| !pattern.is_empty());
    patterns.try_for_each(|pattern| check_text("the pattern", pattern, MAX_VALUE_BYTES))
}

fn check_limits(limits: &BTreeMap<Name, LimitSpec>) -> Checked {
    for (rule, limit) in limits {
        under(rule, check_name("the rule", rule, MAX_NAME_BYTES).and_then(|()| limit.validate()))?;
    }
    check_size(limits.keys().map(|rule| rule.len() + LIMIT_BYTES).sum())
}

impl Template {
    /// The checks that need no other item.
    pub fn validate(&self) -> Checked {
        under("name", check_name("the name", &self.name, MAX_NAME_BYTES))
            .and_then(|()| under("limits", check_limits(&self.limits)))
            .map_err(|invalid| invalid.of("template", &self.name))
    }
}

impl Tenant {
    /// The checks that need no other item.
    pub fn validate(&self) -> Checked {
        let template = |name| under("template", check_name("the template", name, MAX_NAME_BYTES));
        under("name", check_name("the name", &self.name, MAX_VALUE_BYTES))
            .and_then(|()| self.template.as_deref().map_or(Ok(()), template))
            .and_then(|()| under("overrides", check_limits(&self.overrides)))
            .map_err(|invalid| invalid.of("tenant", &self.name))
    }
}

impl DimensionType {
    pub fn validate(&self) -> Checked {
        if let Self::Ip { v4_prefix, v6_prefix } = *self {
            ensure!(v4_prefix <= 32, "`v4_prefix` can be 32 at most");
            ensure!(v6_prefix <= 128, "`v6_prefix` can be 128 at most");
        }
        Ok(())
    }
}

impl EmergencyOverride {
    /// The checks that need no other item.
    pub fn validate(&self) -> Checked {
        for (what, name) in [("the rule", &self.rule), ("the region", &self.region)] {
            name.iter().try_for_each(|name| check_name(what, name, MAX_NAME_BYTES))?;
        }
        ensure!(
            self.key.len() <= MAX_KEY_DIMENSIONS,
            "a key can have {MAX_KEY_DIMENSIONS} dimensions at most"
        );
        for (name, value) in &self.key {
            validate_dimension_name(name)?;
            check_text("the key value", value, MAX_VALUE_BYTES)?;
        }
        match self.action {
            OverrideAction::Limit(limit) => limit.validate(),
            OverrideAction::Multiply(factor) => factor.validate(),
            OverrideAction::Disable => Ok(()),
        }
    }
}
