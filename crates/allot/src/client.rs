//! Calling a region's nodes from the command line.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use allot_net::{Address, Backoff, Channel};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::{Code, Request, Response, Status};

use crate::args;
use crate::security::Credentials;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct NodeArgs {
    /// The gRPC host:port of any node, or several with commas
    #[arg(long, global = true, env = "ALLOT_ADDR", value_delimiter = ',', default_value = DEV_NODES)]
    pub addr: Vec<Address>,
    /// The author to record, where nodes have no authentication [default: the login name]
    #[arg(long, global = true, env = "ALLOT_USER")]
    pub user: Option<String>,
    /// How long to keep trying while no node answers or there is no leader
    #[arg(long, global = true, value_parser = args::duration, default_value = "10s")]
    pub timeout: Duration,
    #[command(flatten)]
    pub credentials: Credentials,
}

impl NodeArgs {
    /// For nodes that this process has just started, with no authentication.
    pub fn loopback(addr: Vec<Address>) -> Self {
        Self { addr, user: None, timeout: CALL_TIMEOUT, credentials: Credentials::default() }
    }
}

/// Where `allot dev` listens by default.
pub const DEV_NODES: &str = "127.0.0.1:7400,127.0.0.1:7402,127.0.0.1:7404";
/// For a call that a node has taken and is working on, such as a very large apply. A node that has died is
/// noticed much sooner, by the connection's pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    channels: Vec<Channel>,
    /// The node that answered last.
    preferred: AtomicUsize,
    user: String,
    patience: Duration,
}

/// A call that a node refused, or that none answered.
#[derive(Debug)]
pub struct CallError(pub Status);

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::output::Clean(self.0.message()).fmt(f)
    }
}

impl std::error::Error for CallError {}

impl Client {
    pub fn new(NodeArgs { addr, user, timeout, credentials }: NodeArgs) -> anyhow::Result<Self> {
        let transport = credentials.transport()?;
        let login = || ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        Ok(Self {
            channels: addr.into_iter().map(|address| transport.channel(address)).collect(),
            preferred: AtomicUsize::new(0),
            user: utf8_percent_encode(&user.or_else(login).unwrap_or_default(), NON_ALPHANUMERIC).to_string(),
            patience: timeout,
        })
    }

    /// What a suggested command needs in order to reach the same nodes.
    pub fn flags(&self) -> String {
        let addresses: Vec<_> = self.channels.iter().map(|channel| channel.address().to_string()).collect();
        match addresses.join(",") {
            addresses if addresses == DEV_NODES => String::new(),
            addresses => format!(" --addr {}", crate::output::shell_word(&addresses)),
        }
    }

    /// Makes the next call begin with another node, unless all have been tried.
    pub fn try_next_node(&self) -> bool {
        self.preferred.fetch_add(1, Relaxed) + 1 < self.channels.len()
    }

    /// Tries each node in turn until one answers, so `message` must be safe to send twice.
    pub async fn call<Q: Clone, R>(
        &self,
        message: &Q,
        send: impl AsyncFn(Channel, Request<Q>) -> Result<Response<R>, Status>,
    ) -> Result<R, CallError> {
        let (started, nodes) = (Instant::now(), self.channels.len());
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        let mut reached = false;
        loop {
            let mut failures = Vec::new();
            for _ in 0..nodes {
                let mut request = Request::new(message.clone());
                request.set_timeout(CALL_TIMEOUT.max(self.patience));
                request
                    .metadata_mut()
                    .insert(allot_proto::USER_METADATA, self.user.parse().expect("it is ASCII"));
                match send(self.channels[self.preferred.load(Relaxed) % nodes].clone(), request).await {
                    Ok(response) => return Ok(response.into_inner()),
                    Err(status) if status.code() == Code::Unavailable => {
                        failures.push(status.message().to_owned())
                    }
                    Err(status) => return Err(CallError(status)),
                }
                self.preferred.fetch_add(1, Relaxed);
            }
            // If nothing was ever there, the address is wrong, and waiting would not help.
            reached |= failures.iter().any(|failure| !failure.starts_with("cannot connect"));
            if !reached || started.elapsed() >= self.patience {
                failures.dedup();
                let advice =
                    "check --addr or ALLOT_ADDR, that the nodes are running, and --tls-ca if they use TLS";
                return Err(CallError(Status::unavailable(format!("{}; {advice}", failures.join("; ")))));
            }
            backoff.wait().await;
        }
    }
}
