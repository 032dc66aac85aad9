//! Sends the edge's log to Envoy's.

use std::io;

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

pub fn start() {
    let subscriber = tracing_subscriber::fmt().without_time().with_level(false).with_ansi(false);
    // It fails only when Envoy initialises the module again, and then the first one serves.
    subscriber.with_writer(EnvoyLog(Level::INFO)).try_init().ok();
}

struct EnvoyLog(Level);

impl MakeWriter<'_> for EnvoyLog {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(*event.level())
    }
}

impl io::Write for EnvoyLog {
    /// The subscriber writes each event in one call.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        crate::abi::log(self.0, String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
