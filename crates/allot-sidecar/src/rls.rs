//! Envoy's rate limit service.

use std::sync::atomic::{AtomicU64, Ordering};

use allot_edge::{Explained, Headers, InvalidRequest, Limiter, Protocol, Quota, Reply, ceil_seconds};
use allot_proto::envoy::rate_limit_response::rate_limit::Unit;
use allot_proto::envoy::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use allot_proto::envoy::rate_limit_service_server::RateLimitService;
use allot_proto::envoy::{HeaderValue, RateLimitRequest, RateLimitResponse};
use allot_rules::Period;
use futures_util::future::join;
use smallvec::SmallVec;
use tonic::{Response, Status};

use crate::bounds::MAX_DESCRIPTORS;
use crate::descriptor::{Descriptor, Hits, Misconfigured};

pub(crate) struct RateLimits {
    limiter: Limiter,
    misconfigured_calls: AtomicU64,
}

#[tonic::async_trait]
impl RateLimitService for RateLimits {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let call = call.get_ref();
        let descriptors = read(call).map_err(|cause| self.misconfigured(&cause))?;
        let protocols = descriptors.iter().filter_map(|descriptor| descriptor.protocol);
        let protocol = protocols.max_by_key(|said| *said == Protocol::Grpc).unwrap_or(Protocol::Unknown);
        let response = self.decide(&call.domain, &descriptors, protocol).await.unwrap_or_else(|cause| {
            // Envoy would take an error for an outage and fail open, so a long header would dodge every limit.
            let refused = DescriptorStatus { code: Code::OverLimit.into(), ..DescriptorStatus::default() };
            over_limit(Reply::invalid(cause, protocol), vec![refused; descriptors.len()])
        });
        Ok(Response::new(response))
    }
}

fn read(call: &RateLimitRequest) -> Result<SmallVec<[Descriptor<'_>; 2]>, Misconfigured> {
    if call.domain.is_empty() {
        return Err(Misconfigured::NoDomain);
    }
    if call.descriptors.len() > MAX_DESCRIPTORS {
        return Err(Misconfigured::TooManyDescriptors(call.descriptors.len()));
    }
    call.descriptors.iter().map(|descriptor| Descriptor::read(descriptor, call.hits_addend)).collect()
}

impl RateLimits {
    pub(crate) fn new(limiter: Limiter) -> Self {
        Self { limiter, misconfigured_calls: AtomicU64::new(0) }
    }

    async fn decide(
        &self,
        service: &str,
        descriptors: &[Descriptor<'_>],
        protocol: Protocol,
    ) -> Result<RateLimitResponse, InvalidRequest> {
        let (mut to_check, mut to_adjust) = (SmallVec::<[_; 2]>::new(), Vec::new());
        for (position, descriptor) in descriptors.iter().enumerate() {
            match descriptor.hits {
                Hits::Check(cost) => to_check.push((position, descriptor.lend(cost))),
                Hits::Adjust(cost) => to_adjust.push((cost < 0, descriptor.lend(cost))),
            }
        }
        // A descriptor can become two requests, so each request notes the descriptor that it came from.
        let (mut checks, mut origins) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        for (position, lent) in &to_check {
            checks.extend(lent.requests(service)?);
            origins.resize(checks.len(), *position);
        }
        // One adjustment changes a bucket once, so an estimate's refund goes apart from the true charge.
        let (mut refunds, mut charges) = (Vec::new(), Vec::new());
        for (is_refund, lent) in &to_adjust {
            if *is_refund { &mut refunds } else { &mut charges }.extend(lent.requests(service)?);
        }
        if !to_adjust.is_empty() {
            let reported = join(self.limiter.adjust(&charges), self.limiter.adjust(&refunds));
            // A client may be waiting for the checks, and the adjustments already count at this edge.
            if checks.is_empty() {
                reported.await;
            }
        }
        let explained = self.limiter.begin(&checks).await;

        let statuses = statuses(&explained, &origins, descriptors.len());
        let mut response = match Reply::refusal(&explained, protocol) {
            Some(reply) => over_limit(reply, statuses),
            None => RateLimitResponse {
                overall_code: Code::Ok.into(),
                statuses,
                response_headers_to_add: header_values(&explained.headers()),
                ..RateLimitResponse::default()
            },
        };
        // Envoy pays for metadata on every request, so a plain admission goes without.
        if !explained.decision.is_allowed() || explained.decision.outage || explained.shadow_refusal.is_some()
        {
            let fields = explained.log_fields().map(|(name, value)| (name.to_owned(), value.into()));
            response.dynamic_metadata = Some(prost_types::Struct { fields: fields.collect() });
        }
        Ok(response)
    }

    /// Envoy only counts an error, so the cause is logged here, ever more rarely.
    fn misconfigured(&self, cause: &Misconfigured) -> Status {
        let calls = self.misconfigured_calls.fetch_add(1, Ordering::Relaxed) + 1;
        if calls.is_power_of_two() {
            tracing::error!(calls, "cannot answer Envoy: {cause}");
        }
        Status::invalid_argument(cause.to_string())
    }
}

fn over_limit(reply: Reply, statuses: Vec<DescriptorStatus>) -> RateLimitResponse {
    RateLimitResponse {
        overall_code: Code::OverLimit.into(),
        statuses,
        response_headers_to_add: header_values(&reply.headers),
        raw_body: reply.body.into(),
        dynamic_metadata: None,
    }
}

fn header_values(headers: &Headers) -> Vec<HeaderValue> {
    headers.iter().map(|(key, value)| HeaderValue { key: key.into(), value: value.into() }).collect()
}

/// Each descriptor reports its refusing bucket with the longest wait, or else its emptiest visible one.
fn statuses(explained: &Explained, origins: &[usize], descriptors: usize) -> Vec<DescriptorStatus> {
    let mut worst = SmallVec::<[Option<&Quota>; 4]>::from_elem(None, descriptors);
    let severity = |quota: &Quota| (quota.refused.then_some(quota.reset), u64::MAX - quota.remaining);
    for quota in explained.quotas.iter().filter(|quota| quota.refused || !quota.hidden) {
        let held = &mut worst[origins[quota.request]];
        if held.is_none_or(|held| severity(quota) > severity(held)) {
            *held = Some(quota);
        }
    }
    // A refusal for a missing dimension has no bucket to say which descriptor lacked it.
    let is_unplaced = !explained.decision.is_allowed() && !explained.quotas.iter().any(|quota| quota.refused);
    let status = |(position, quota): (usize, Option<&Quota>)| {
        let refused = quota.is_some_and(|quota| quota.refused) || is_unplaced && origins.contains(&position);
        let code = if refused { Code::OverLimit } else { Code::Ok };
        DescriptorStatus { code: code.into(), ..quota.filter(|q| !q.hidden).map(numbers).unwrap_or_default() }
    };
    worst.into_iter().enumerate().map(status).collect()
}

fn numbers(quota: &Quota) -> DescriptorStatus {
    let clamp = |tokens: u64| u32::try_from(tokens).unwrap_or(u32::MAX);
    let unit = match quota.limit.period {
        Period::Seconds(1) => Unit::Second,
        Period::Seconds(60) => Unit::Minute,
        Period::Seconds(3_600) => Unit::Hour,
        Period::Seconds(86_400) => Unit::Day,
        Period::Seconds(604_800) => Unit::Week,
        Period::Months(1) => Unit::Month,
        Period::Months(12) => Unit::Year,
        Period::Seconds(_) | Period::Months(_) => Unit::Unknown,
    };
    let seconds = i64::try_from(ceil_seconds(quota.reset)).unwrap_or(i64::MAX);
    DescriptorStatus {
        current_limit: Some(RateLimit {
            requests_per_unit: clamp(quota.limit.count),
            unit: unit.into(),
            name: quota.rule.to_string(),
        }),
        limit_remaining: clamp(quota.remaining),
        duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
        ..DescriptorStatus::default()
    }
}
