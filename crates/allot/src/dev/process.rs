//! One child of `allot dev`.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use allot_net::Transport;
use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tokio::process::{Child, ChildStdin, Command};
use tower::ServiceExt;

use crate::output::shell_word;

/// Long enough for a large data directory on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

/// An item of `endpoints.json`.
#[derive(Serialize)]
pub struct Endpoint {
    pub region: String,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub pid: u32,
    argv: Vec<String>,
}

impl Endpoint {
    pub fn new(region: &str, grpc: SocketAddr, http: SocketAddr, arguments: &[&str]) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let argv = [super::utf8(&program)?].iter().chain(arguments).map(|&word| word.to_owned()).collect();
        Ok(Self { region: region.to_owned(), grpc, http, pid: 0, argv })
    }
}

pub struct Process {
    pub name: String,
    pub endpoint: Endpoint,
    log: PathBuf,
    child: Child,
    /// Kept apart from the child, which would close it when waited for.
    _lifeline: Option<ChildStdin>,
}

impl Process {
    pub fn start(name: String, directory: &Path, mut endpoint: Endpoint) -> Result<Self> {
        let log = directory.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log);
        let file = file.with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(&endpoint.argv[0]);
        command.args(&endpoint.argv[1..]).stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(file);
        // Settings that this shell has for a real cluster do not apply to this one.
        for (variable, _) in std::env::vars_os() {
            if variable
                .to_str()
                .is_some_and(|name| name.starts_with("ALLOT_") && !name.starts_with("ALLOT_LOG"))
            {
                command.env_remove(variable);
            }
        }
        command.env(crate::stop::STOP_WITH_STDIN, "1");
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        endpoint.pid = child.id().unwrap_or_default();
        Ok(Self { name, endpoint, log, _lifeline: child.stdin.take(), child })
    }

    pub async fn ready(&mut self) -> Result<()> {
        let channel = Transport::plaintext().channel(self.endpoint.http.into());
        let probe = async {
            loop {
                let request = http::Request::get("/readyz").body(tonic::body::Body::empty())?;
                if channel.clone().oneshot(request).await.is_ok_and(|response| response.status().is_success())
                {
                    return Ok(());
                }
                allot_net::sleep(Duration::from_millis(25)).await;
            }
        };
        let problem = tokio::select! {
            biased;
            _ = self.child.wait() => "exited",
            outcome = allot_net::timeout(START_TIMEOUT, probe) => match outcome {
                Ok(ready) => return ready,
                Err(_) => "did not become ready",
            },
        };
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        Err(anyhow!("{} {problem}. Its log ends:\n{}", self.name, log.lines().last().unwrap_or_default()))
    }

    /// Waits for the process to end, and says how to start it again.
    pub async fn exit_notice(&mut self) -> String {
        let status =
            self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let command: Vec<_> = self.endpoint.argv.iter().map(|word| shell_word(word)).collect();
        format!("{} has ended ({status}). To start it again:\n  {}", self.name, command.join(" "))
    }

    pub async fn stop(&mut self) {
        // A child that has been waited for has no id, so this never reaches a process that reuses it.
        let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) else { return };
        // It may have been paused, to try a failure. The only error is that it has ended already.
        let _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
        if allot_net::timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}
