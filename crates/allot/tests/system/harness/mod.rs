//! Starts nodes and edges on free loopback ports, and stops them when a test ends.
//!
//! The machine may be very busy, so tests wait for conditions and never assert on timing.

mod deployment;
mod ports;
mod process;

use std::fmt::Debug;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use deployment::{Deployment, Server};
pub use ports::{free_port_range, free_ports};
pub use process::Process;
pub use rustix::process::Signal;
use serde_json::Value;

/// Far beyond what anything needs on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Tries until `attempt` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

/// The program, without any `ALLOT_*` settings of whoever runs the tests.
pub fn allot() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ALLOT_")) {
        command.env_remove(name);
    }
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts a failure whose message has each of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) {
        assert!(self.code.is_some_and(|code| code != 0), "{self:?}");
        assert_contains(&self.stderr, parts);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[impl AsRef<str> + Debug]) {
    assert!(parts.iter().all(|part| text.contains(part.as_ref())), "expected all of {parts:?} in:\n{text}");
}

/// An HTTP client that uses no proxy, and for which a 4xx or 5xx is an answer like any other.
pub fn http() -> &'static ureq::Agent {
    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // A pooled connection could be to a process that a test has since killed.
        config.timeout_global(Some(PATIENCE)).max_idle_connections(0).build().into()
    });
    &AGENT
}

/// The status of a GET, or `None` if nothing answers.
pub fn get_status(address: &str, path: &str) -> Option<u16> {
    http().get(format!("http://{address}{path}")).call().ok().map(|response| response.status().as_u16())
}

/// Posts to an edge's `/v1/check`, and returns the verdict.
#[track_caller]
pub fn check(address: &str, request: &Value) -> Value {
    let mut response = http().post(format!("http://{address}/v1/check")).send_json(request).unwrap();
    let verdict: Value = response.body_mut().read_json().unwrap();
    assert_eq!(response.status(), if verdict["allowed"] == true { 200 } else { 429 }, "{verdict}");
    verdict
}
