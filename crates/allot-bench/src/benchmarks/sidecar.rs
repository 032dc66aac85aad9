//! The sidecar under h2load, by its own CPU time: on a small machine the load generator takes the rest.

use std::net::SocketAddr;
use std::process::Command;

use allot_proto::envoy::rate_limit_response::Code;
use allot_proto::envoy::rate_limit_service_client::RateLimitServiceClient;
use allot_proto::envoy::{Entry, RateLimitDescriptor, RateLimitRequest};
use allot_proto::v1::CheckRequest;
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use serde_json::json;

use super::{dimensions, request, three_rules};
use crate::Bench;
use crate::peers::{Rate, Server};
use crate::process::{cpu_time_during, number_after, output_of};
use crate::region::Region;
use crate::report::{Row, Unit};

const TENANT: &str = "contoso";
const ROUNDS: usize = 5;

/// One call, which h2load repeats.
struct Load<'r> {
    region: &'r Region<'r>,
    path: &'static str,
    body: Vec<u8>,
    flags: &'static [&'static str],
    calls: usize,
}

impl<'r> Load<'r> {
    /// As Envoy calls: many at once, on a connection for each of its workers.
    fn grpc(region: &'r Region<'r>, path: &'static str, message: &impl prost::Message, calls: usize) -> Self {
        let body =
            [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        let flags = &["-c2", "-m32", "-Hcontent-type: application/grpc", "-Hte: trailers"];
        Self { region, path, body, flags, calls }
    }

    fn calls_per_cpu_second(&self, server: Pid, address: SocketAddr) -> Result<f64> {
        let mut command = Command::new("h2load");
        command
            .args(self.flags)
            .arg(format!("-n{}", self.calls))
            .arg("-d")
            .arg(self.region.file("body", &self.body)?);
        command.arg(format!("http://{address}{}", self.path));
        let (output, cpu) = cpu_time_during(server, || output_of(&mut command))?;
        // A gRPC error has the status 200 too, but no body.
        let has_bodies = !output.contains("(0) data");
        ensure!(
            has_bodies && number_after("status codes:", &output)? == self.calls as f64,
            "calls failed:\n{output}"
        );
        Ok(self.calls as f64 / cpu.as_secs_f64())
    }

    /// The servers take turns, and each figure is the median of its rounds.
    fn compare<const N: usize>(&self, servers: [(Pid, SocketAddr); N]) -> Result<[f64; N]> {
        let mut rates = [[0.0; ROUNDS]; N];
        for round in 0..ROUNDS {
            for (rates, (server, address)) in rates.iter_mut().zip(servers) {
                rates[round] = self.calls_per_cpu_second(server, address)?;
            }
        }
        Ok(rates.map(|mut rates| *rates.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
    }
}

pub fn envoy_protocol(bench: &Bench) -> Result<Vec<Row>> {
    let region = Region::start(bench, &three_rules(Rate::AMPLE), 1)?;
    let (sidecar, request) = (&region.sidecars[0], request(&[]));
    let entry =
        |(key, value): (&str, &str)| Entry { key: key.to_owned().into(), value: value.to_owned().into() };
    let entries = dimensions(TENANT).into_iter().chain([("api", request.api)]).map(entry).collect();
    let descriptors = vec![RateLimitDescriptor { entries, ..RateLimitDescriptor::default() }];
    let call = RateLimitRequest { domain: request.service.into(), descriptors, hits_addend: 0 };

    let peers =
        [Server::Empty.start(bench)?, Server::EmptyInline.start(bench)?, Server::Limitador.start(bench)?];
    let [empty, inline, limitador] = peers.each_ref().map(|(process, address)| (process.pid(), *address));
    let servers = [(sidecar.pid(), sidecar.grpc), empty, inline, limitador];
    let path = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
    let load = Load::grpc(&region, path, &call, if bench.is_quick { 20_000 } else { 80_000 });
    let [allot, empty, inline, limitador] = load.compare(servers)?;
    for (_, address) in servers {
        let mut client =
            RateLimitServiceClient::new(allot_net::Transport::plaintext().channel(address.into()));
        let reply = bench.runtime.block_on(client.should_rate_limit(call.clone()))?.into_inner();
        ensure!(reply.overall_code() == Code::Ok, "the call is refused");
    }
    let row = |work| Row::new(work, allot, Unit::PerCpuSecond);
    Ok(vec![
        row("Envoy's protocol, three rules").beside("an empty tonic handler", empty).must(0.85).goal(0.95),
        row("The same").beside("the same with no task for each call", inline),
        row("The same").beside("limitador in memory, one rule", limitador),
    ])
}

pub fn own_protocols(bench: &Bench) -> Result<Vec<Row>> {
    let region = Region::start(bench, &three_rules(Rate::AMPLE), 1)?;
    let (sidecar, request) = (&region.sidecars[0], request(&[]));
    let call = CheckRequest {
        service: request.service.into(),
        api: request.api.into(),
        dimensions: dimensions(TENANT).map(|(name, value)| (name.into(), value.into())).into(),
        ..CheckRequest::default()
    };
    let grpc = Load::grpc(&region, "/allot.v1.CheckService/Check", &call, 40_000);
    let body =
        json!({"service": call.service, "api": call.api, "dimensions": call.dimensions}).to_string().into();
    let flags = &["--h1", "-c32", "-Hcontent-type: application/json"];
    let http = Load { path: "/v1/check", body, flags, ..grpc };
    let [grpc] = grpc.compare([(sidecar.pid(), sidecar.grpc)])?;
    let [http] = http.compare([(sidecar.pid(), sidecar.http)])?;
    Ok(vec![
        Row::new("gRPC `Check`, three rules", grpc, Unit::PerCpuSecond),
        Row::new("`POST /v1/check` on HTTP/1.1", http, Unit::PerCpuSecond),
    ])
}
