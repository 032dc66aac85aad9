//! Tokens for callers that keep no rules.

use std::time::Duration;

use allot_lease::Charge;
use allot_lease::bounds::ALLOWANCE_SPAN;
use allot_proto::{MAX_KEY_VALUES_BYTES, v1};
use allot_rules::{BucketKey, KeyValues, MAX_TOKENS, Match};
use tonic::Status;

use super::Leasing;

fn refusal(rule: &str, reason: &str) -> v1::AcquireResponse {
    v1::AcquireResponse { rule: rule.into(), reason: reason.into(), ..v1::AcquireResponse::default() }
}

impl Leasing {
    pub(super) async fn acquire_tokens(
        &self,
        request: v1::AcquireRequest,
    ) -> Result<v1::AcquireResponse, Status> {
        if request.service.is_empty() {
            return Err(Status::invalid_argument("`service` is empty"));
        }
        if request.dimensions.values().map(|value| value.len() + 1).sum::<usize>() > MAX_KEY_VALUES_BYTES {
            return Err(Status::invalid_argument(format!(
                "the dimensions' values pass {MAX_KEY_VALUES_BYTES} bytes in all"
            )));
        }
        let wanted = request.tokens.clamp(1, MAX_TOKENS);
        let dimensions: Vec<_> = request.dimensions.iter().map(|(name, value)| (&**name, &**value)).collect();
        let (mut charges, mut rules, mut refused) = (Vec::new(), Vec::new(), None);
        let mut missing = None;
        let matcher = self.matching.current().await;
        matcher.visit(&request.service, &request.api, &dimensions, |found| match found {
            Match::Bucket { rule, limit, values } => {
                let cost =
                    rule.unit.as_deref().map_or(1, |unit| request.costs.get(unit).copied().unwrap_or(0));
                if !rule.space.shadow && cost.max(1) > limit.limit.burst {
                    refused = Some(charges.len());
                }
                let key = BucketKey { space: rule.space, values: KeyValues::from_slice(values) };
                charges.push(Charge { key, limit: limit.limit, cost });
                rules.push(rule);
            }
            Match::Missing { rule } if !rule.space.shadow || missing.is_none() => missing = Some(rule),
            Match::Missing { .. } | Match::Skipped { .. } => {}
        });
        if let Some(rule) = missing {
            self.usage.count_missing(rule);
            if !rule.space.shadow {
                return Ok(refusal(&rule.name, "missing_dimension"));
            }
        }
        if let Some(position) = refused {
            self.usage.count_refusal(rules[position], &charges[position]);
            let reason = if charges[position].limit.count == 0 { "limit" } else { "cost_too_large" };
            return Ok(refusal(&rules[position].name, reason));
        }
        if charges.is_empty() {
            // Not for long, since a rule may come.
            let valid_for_ms = ALLOWANCE_SPAN.as_millis() as u64 / 10;
            return Ok(v1::AcquireResponse {
                granted: wanted,
                valid_for_ms,
                ..v1::AcquireResponse::default()
            });
        }
        let acquired = self.granter.acquire(charges.clone(), wanted).await?;
        self.usage.count_acquired(&rules, &charges, &acquired);
        let ceil_ms = |wait: Duration| wait.as_nanos().div_ceil(1_000_000) as u64;
        Ok(v1::AcquireResponse {
            granted: acquired.granted,
            valid_for_ms: acquired.valid_for.as_millis() as u64,
            retry_after_ms: acquired.short.map(|(_, wait)| ceil_ms(wait)),
            ..acquired.short.map(|(charge, _)| refusal(&rules[charge].name, "limit")).unwrap_or_default()
        })
    }
}
