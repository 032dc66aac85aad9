//! The log of a process that keeps running, on stderr.

use std::io::{self, Write};

use tracing_subscriber::EnvFilter;

use crate::output::Clean;

/// openraft reports every failed heartbeat; the host reports what changes. Name it in `--log` to hear it.
const QUIET_LIBRARIES: &str = "openraft=off,h2=warn,hyper=warn";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// What to log: a level, or directives such as `info,allot_raft=debug`
    #[arg(long, env = "ALLOT_LOG", default_value = "info", value_name = "FILTER", value_parser = check_filter)]
    log: String,
    /// How to write each line of the log
    #[arg(long, env = "ALLOT_LOG_FORMAT", value_enum, default_value_t, value_name = "FORMAT")]
    log_format: crate::output::Format,
}

fn check_filter(text: &str) -> Result<String, String> {
    EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

impl LogArgs {
    pub fn install(&self) {
        let filter = EnvFilter::new(format!("{QUIET_LIBRARIES},{}", self.log));
        let builder =
            tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(|| OneLine);
        match self.log_format {
            crate::output::Format::Text => builder.init(),
            crate::output::Format::Json => builder.json().flatten_event(true).init(),
        }
    }
}

/// Keeps each event to one line, whatever text from users is in it. An event arrives in one write.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", Clean(String::from_utf8_lossy(event.trim_ascii_end())));
        // A log that cannot be written is no reason to stop serving.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
