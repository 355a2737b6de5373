//! The log, the signals and the panics of a command that runs until it is stopped.

use std::io::{self, IsTerminal};
use std::process;
use std::sync::mpsc;

use clap::{Args, ValueEnum};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::Failure;

#[derive(Args, Default)]
pub struct LogOptions {
    /// The form of the log's lines; FANFARE_LOG=debug makes more of them [default: text]
    #[arg(long, env = "FANFARE_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub fn start_logging(&self) {
        let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
        let logger = tracing_subscriber::fmt()
            .with_env_filter(filter.with_env_var("FANFARE_LOG").from_env_lossy())
            .with_writer(io::stderr)
            .with_target(false)
            // A log that nobody reads any more must not take the server down.
            .log_internal_errors(false);
        match self.log_format {
            Some(LogFormat::Json) => logger.json().flatten_event(true).init(),
            Some(LogFormat::Text) | None => logger.with_ansi(io::stderr().is_terminal()).init(),
        }
    }
}

/// A process that has lost any thread would half serve, and its supervisor would not know.
pub fn end_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let (thread, backtrace) = (std::thread::current(), std::backtrace::Backtrace::capture());
        tracing::error!(thread = thread.name(), %panic, %backtrace, "ending, because of a bug");
        process::exit(1);
    }));
}

pub struct Signals(iterator::Signals);

impl Signals {
    /// Call it before saying that anything is listening, so that no signal after that is missed.
    pub fn catch() -> Result<Self, Failure> {
        let failure = |error| Failure::Failed(format!("cannot handle signals: {error}"));
        iterator::Signals::new([SIGHUP, SIGINT, SIGTERM]).map(Self).map_err(failure)
    }

    /// SIGHUP reloads. The first of the others stops, and a second ends the process.
    pub fn handle(
        mut self,
        reload: impl Fn() -> Result<(), Failure> + Send + 'static,
        stop: impl Fn() + Send + 'static,
    ) {
        // On a thread of its own, so that a file that hangs does not keep the process from stopping.
        let (hangups, due) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            for () in due {
                match reload() {
                    Ok(()) => tracing::info!("reloaded keys and certificates"),
                    Err(error) => {
                        tracing::error!(%error, "cannot reload; the old keys stay in force")
                    }
                }
            }
        });
        std::thread::spawn(move || {
            let mut is_stopping = false;
            for signal in self.0.forever() {
                if signal == SIGHUP {
                    // If one is waiting already, that will read the same files.
                    _ = hangups.try_send(());
                } else if std::mem::replace(&mut is_stopping, true) {
                    tracing::warn!("ending at once");
                    process::exit(1);
                } else {
                    stop();
                    tracing::info!("stopping; a second signal ends it at once");
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It runs itself again, in a process that can be ended.
    #[test]
    fn a_panic_on_any_thread_ends_the_process() {
        const MARK: &str = "FANFARE_TEST_PANICS";
        if std::env::var_os(MARK).is_some() {
            LogOptions { log_format: Some(LogFormat::Json) }.start_logging();
            end_on_panic();
            // Without the hook, this thread would go on and the test would pass.
            return drop(std::thread::spawn(|| panic!("an invariant is broken")).join());
        }
        let mut child = process::Command::new(std::env::current_exe().unwrap());
        let ended = child.arg("a_panic_on_any_thread").env(MARK, "1").output().unwrap();
        let line: serde_json::Value = serde_json::from_slice(&ended.stderr).unwrap();
        assert!(line["panic"].as_str().unwrap().contains("an invariant is broken"), "{line}");
        assert_eq!(ended.status.code(), Some(1));
    }
}
