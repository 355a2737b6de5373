//! The log and the signals of a command that runs until it is stopped.

use std::io::{self, IsTerminal};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::Failure;

pub fn start_logging() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.with_env_var("FANFARE_LOG").from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // A log that nobody reads any more must not take the server down.
        .log_internal_errors(false)
        .init();
}

pub struct StopSignals(Signals);

impl StopSignals {
    /// Call it before saying that anything is listening, so that no signal after that is missed.
    pub fn catch() -> Result<Self, Failure> {
        let failure = |error| Failure::Failed(format!("cannot handle signals: {error}"));
        Signals::new([SIGINT, SIGTERM]).map(Self).map_err(failure)
    }

    pub fn on_first(mut self, stop: impl FnOnce() + Send + 'static) {
        std::thread::spawn(move || {
            if self.0.forever().next().is_some() {
                tracing::info!("stopping");
                stop();
            }
        });
    }
}
