//! `Check` and `Adjust`, which the HTTP port serves too.

use std::collections::BTreeMap;

use allot_edge::{Explained, InvalidRequest, Limiter, Request, ceil_millis};
use allot_proto::v1::check_service_server::CheckService;
use allot_proto::v1::{AdjustRequest, AdjustResponse, CheckRequest, CheckResponse};
use smallvec::SmallVec;
use tonic::{Response, Status};

#[derive(Clone)]
pub(crate) struct Checks(pub Limiter);

impl Checks {
    pub(crate) async fn decide(&self, call: &CheckRequest) -> Result<Explained, InvalidRequest> {
        let request = Request {
            service: &call.service,
            api: &call.api,
            dimensions: &pairs(&call.dimensions, String::as_str),
            cost: call.cost.unwrap_or(1),
            costs: &pairs(&call.costs, |cost| *cost),
            peek: call.peek,
        };
        request.validate()?;
        Ok(self.0.begin(&[request]).await)
    }

    pub(crate) async fn settle(&self, call: &AdjustRequest) -> Result<(), InvalidRequest> {
        let (dimensions, costs) = (pairs(&call.dimensions, String::as_str), pairs(&call.costs, |cost| *cost));
        let adjustment = Request::adjustment(&call.service)
            .api(&call.api)
            .dimensions(&dimensions)
            .cost(call.cost)
            .costs(&costs);
        adjustment.validate()?;
        self.0.adjust(&[adjustment]).await;
        Ok(())
    }
}

fn pairs<'a, Held, Lent>(
    map: &'a BTreeMap<String, Held>,
    lend: impl Fn(&'a Held) -> Lent,
) -> SmallVec<[(&'a str, Lent); 8]> {
    map.iter().map(|(name, value)| (name.as_str(), lend(value))).collect()
}

#[tonic::async_trait]
impl CheckService for Checks {
    async fn check(&self, call: tonic::Request<CheckRequest>) -> Result<Response<CheckResponse>, Status> {
        let explained = self.decide(call.get_ref()).await.map_err(invalid_argument)?;
        let refusal = explained.decision.refusal.as_ref();
        Ok(Response::new(CheckResponse {
            allowed: refusal.is_none(),
            rule: refusal.map(|refusal| refusal.rule.to_string()).unwrap_or_default(),
            reason: refusal.map(|refusal| refusal.reason.as_str().to_owned()).unwrap_or_default(),
            retry_after_ms: refusal.and_then(|refusal| refusal.retry_after).map(ceil_millis),
            headers: explained.headers().iter().map(|(name, value)| (name.into(), value.into())).collect(),
            waited: explained.decision.waited,
            outage: explained.decision.outage,
            shadow_rule: explained.shadow_refusal.as_deref().unwrap_or_default().to_owned(),
        }))
    }

    async fn adjust(&self, call: tonic::Request<AdjustRequest>) -> Result<Response<AdjustResponse>, Status> {
        self.settle(call.get_ref()).await.map_err(invalid_argument)?;
        Ok(Response::new(AdjustResponse {}))
    }
}

fn invalid_argument(cause: InvalidRequest) -> Status {
    Status::invalid_argument(cause.to_string())
}
