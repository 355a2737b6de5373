//! What TLS costs: the same workloads with and without it, side by side.

use std::num::NonZeroUsize;

use clap::Args;

use crate::cli::CommonOptions;
use crate::contender::ServerKind::{Fanfare, FanfareTls, FanfareTlsUring, FanfareUring};
use crate::report::{self, Figure};
use crate::results::Results;
use crate::runner::Experiment;
use crate::workload::{BURST, IDLE, LONE, TICKER, Workload};

const WORKLOADS: [Workload; 4] = [
    Workload { rounds: 5, ..BURST },
    Workload { rounds: 5, ..TICKER },
    LONE,
    Workload { rounds: 3, ..IDLE },
];

const TRAFFIC_FIGURES: &[Figure] = &[
    ("messages received", 0, |run| run.deliveries),
    ("server CPU, ms", 1, |run| run.server_cpu_ms),
    ("p50 delay, µs", 0, |run| run.p50_delay_us),
    ("p99 delay, µs", 0, |run| run.p99_delay_us),
];

const SILENCE_FIGURES: &[Figure] =
    &[("resident B a connection", 0, |run| run.resident_bytes_per_connection)];

#[derive(Args)]
pub struct Options {
    /// Use the io_uring backend, in place of epoll
    #[arg(long)]
    io_uring: bool,
    /// Divide subscribers and messages by N, to try the comparison out
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,
    #[command(flatten)]
    pub common: CommonOptions,
}

impl Options {
    pub fn experiments(&self) -> Vec<Experiment> {
        let servers = match self.io_uring {
            true => [FanfareUring, FanfareTlsUring],
            false => [Fanfare, FanfareTls],
        };
        let experiment = |workload| {
            let mut experiment = self.common.programs.experiment(workload, &servers);
            experiment.shrink(self.shrink.get());
            experiment
        };
        WORKLOADS.map(experiment).into()
    }
}

/// The medians and their ratios. A workload that failed either way is left out.
pub fn summary(results: &Results) -> String {
    let mut rows = Vec::new();
    for comparison in &results.comparisons {
        let [plain, tls] = &comparison.series[..] else { continue };
        let Workload { name, messages, .. } = comparison.workload;
        let figures = if messages == 0 { SILENCE_FIGURES } else { TRAFFIC_FIGURES };
        rows.extend(figures.iter().map(|&(title, decimals, read)| {
            let (plain, tls) = (read(&plain.median), read(&tls.median));
            vec![
                format!("{name}: {title}"),
                format!("{plain:.decimals$}"),
                format!("{tls:.decimals$}"),
                format!("{:.2}", tls / plain),
            ]
        }));
    }
    let table = report::table(vec!["median", "plain", "TLS", "TLS ÷ plain"], rows);
    format!("\n{table}\n\nDelays include the client's own TLS. Handshakes are not timed.\n")
}
