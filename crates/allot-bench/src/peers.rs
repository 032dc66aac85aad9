//! The other limiters, each set up to do the work that Allot is given.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use allot_proto::envoy::rate_limit_response::Code;
use allot_proto::envoy::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use allot_proto::envoy::{RateLimitRequest, RateLimitResponse};
use anyhow::Result;
use clap::ValueEnum;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use limitador::limit::{Context, Limit, Namespace};
use tonic::{Request, Response, Status};

use crate::Bench;
use crate::process::{Process, free_ports};

/// More than any benchmark can spend.
pub const AMPLE_PER_SECOND: u32 = 200_000_000;

/// So many tokens every so many seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub u32, pub u32);

impl Rate {
    pub const AMPLE: Self = Self(AMPLE_PER_SECOND, 1);

    fn quota(self) -> Quota {
        let Self(count, seconds) = self;
        let quota =
            Quota::with_period(Duration::from_secs(seconds.into()) / count).zip(count.try_into().ok());
        quota.map(|(quota, burst)| quota.allow_burst(burst)).expect("a rate is never zero")
    }
}

/// A cap, a limit for each tenant and one for each caller. They match nothing: the code is the rule.
pub struct Governors {
    cap: DefaultDirectRateLimiter,
    tenants: DefaultKeyedRateLimiter<String>,
    callers: DefaultKeyedRateLimiter<String>,
    caller: String,
}

impl Governors {
    pub fn new(per_tenant: Rate) -> Self {
        Self {
            cap: RateLimiter::direct(Rate::AMPLE.quota()),
            tenants: RateLimiter::keyed(per_tenant.quota()),
            callers: RateLimiter::keyed(Rate::AMPLE.quota()),
            caller: "web".to_owned(),
        }
    }

    #[inline]
    pub fn admit(&self, tenant: &String) -> bool {
        self.cap.check().is_ok()
            && self.admit_by_tenant(tenant)
            && self.callers.check_key(&self.caller).is_ok()
    }

    #[inline]
    pub fn admit_by_tenant(&self, tenant: &String) -> bool {
        self.tenants.check_key(tenant).is_ok()
    }
}

/// Limitador in memory, with one limit for each tenant.
pub struct Limitador {
    limiter: limitador::RateLimiter,
    namespace: Namespace,
}

impl Limitador {
    pub fn new(Rate(count, seconds): Rate) -> Result<Self> {
        let limiter = limitador::RateLimiter::new(2_000_000);
        limiter.add_limit(Limit::new("bench", count.into(), seconds.into(), [], ["tenant".try_into()?]));
        Ok(Self { limiter, namespace: "bench".into() })
    }

    pub fn admit(&self, tenant: &str) -> bool {
        let context = Context::from(HashMap::from([("tenant".to_owned(), tenant.to_owned())]));
        self.limiter.check_rate_limited_and_update(&self.namespace, &context, 1).is_ok_and(|it| !it.limited)
    }
}

/// A rate limit service for Envoy: tonic, on the sidecar's HTTP/2 server, with a task for each call as tonic has.
#[derive(Clone, Copy, ValueEnum)]
pub enum Server {
    /// Admits everything without looking.
    Empty,
    /// The same, but run on the connection's task as the sidecar's calls are. No handler can be faster.
    EmptyInline,
    Limitador,
}

impl Server {
    /// In a process of its own.
    pub fn start(self, bench: &Bench) -> Result<(Process, SocketAddr)> {
        let (address, name) = (free_ports(1)?, self.to_possible_value().expect("none is skipped"));
        let mut command = Command::new(bench.binaries.join("allot-bench"));
        command.args(["--serve", name.get_name(), "--listen", &address.to_string()]);
        Ok((Process::serve(&mut command, address)?, address))
    }

    pub async fn serve(self, address: SocketAddr) -> Result<()> {
        let handler =
            Handler(matches!(self, Self::Limitador).then(|| Limitador::new(Rate::AMPLE)).transpose()?);
        let listener = allot_net::Transport::plaintext().listen(&address.into()).await?;
        let listener = if matches!(self, Self::EmptyInline) { listener.with_brief_calls() } else { listener };
        let routes = tonic::service::Routes::new(RateLimitServiceServer::new(handler)).prepare();
        listener.serve(routes, std::future::pending(), Duration::ZERO).await;
        Ok(())
    }
}

struct Handler(Option<Limitador>);

#[tonic::async_trait]
impl RateLimitService for Handler {
    async fn should_rate_limit(
        &self,
        call: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let is_admitted = self.0.as_ref().is_none_or(|limitador| {
            let mut entries = call.get_ref().descriptors.iter().flat_map(|descriptor| &descriptor.entries);
            let tenant = entries.find(|entry| entry.key == "tenant");
            tenant.is_some_and(|tenant| limitador.admit(&String::from_utf8_lossy(&tenant.value)))
        });
        let code = if is_admitted { Code::Ok } else { Code::OverLimit };
        Ok(Response::new(RateLimitResponse { overall_code: code.into(), ..RateLimitResponse::default() }))
    }
}
