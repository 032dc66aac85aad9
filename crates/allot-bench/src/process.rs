//! Other processes: starting and stopping them, and what they cost.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(90);

/// A child that is stopped when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        child.map(Self).with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// Starts a server, and waits until it listens on `address`.
    pub fn serve(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let mut server = Self::start(command)?;
        server.wait_until("listen", || TcpStream::connect(address).ok())?;
        Ok(server)
    }

    pub fn wait_until<T>(&mut self, what: &str, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        wait_for(what, || match self.0.try_wait()? {
            Some(status) => bail!("a server ended ({status}) before it could {what}"),
            None => Ok(ready()),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another process's.
        if matches!(self.0.try_wait(), Ok(None)) && kill(self.pid(), Signal::SIGTERM).is_ok() {
            _ = self.0.wait();
        }
    }
}

/// Tries every two milliseconds.
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        match ready()? {
            Some(value) => return Ok(value),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    bail!("gave up waiting: {what}")
}

/// Runs a command to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// The first of `count` loopback ports in a row that are free. They are below those that clients are given.
pub fn free_ports(count: u16) -> Result<SocketAddr> {
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let are_free =
        |first: &u16| (*first..first + count).all(|port| TcpListener::bind(loopback(port)).is_ok());
    let first = (0..100).map(|_| rand::random_range(10_000..17_000)).find(are_free);
    first.map(loopback).context("no loopback port is free")
}

/// Of all the process's threads, in user and kernel mode.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    Ok(ClockId::pid_cpu_clock_id(pid)?.now()?.into())
}

pub fn thread_cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// Runs `work`, and also returns the CPU time that the process used meanwhile.
pub fn cpu_time_during<T>(pid: Pid, work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let before = cpu_time(pid)?;
    let result = work()?;
    Ok((result, cpu_time(pid)? - before))
}

/// Resident memory that no file backs.
pub fn memory_bytes(pid: Pid) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(number_after("RssAnon:", &status)? * 1024.0)
}

/// The word that follows `label` in a tool's output.
pub fn number_after(label: &str, text: &str) -> Result<f64> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.and_then(|word| word.parse().ok())
        .with_context(|| format!("no number follows {label:?} in:\n{text}"))
}
