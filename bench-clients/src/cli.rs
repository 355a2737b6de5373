//! The command line, and its translation into a suite to run.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser};

use crate::runner::Suite;
use crate::server::{Programs, ServerKind};
use crate::workload::{self, Workload};
use crate::{floor, launch};

/// Fanfare's load client, floor server and benchmark runner.
#[derive(Parser)]
#[command(name = "bench-clients", version)]
pub enum Command {
    /// Run burst, ticker and idle in about a minute, and show each figure beside its target
    Quick(CommonOptions),
    /// Run chosen workloads, for tuning and profiling
    Run(RunOptions),
    /// Be the floor: a fake server that shows what the kernel alone costs
    Floor(floor::Options),
    #[command(hide = true)]
    Launch(launch::Options),
}

#[derive(Args)]
pub struct CommonOptions {
    /// The Fanfare binary to measure
    #[arg(long, value_name = "PATH", default_value = "target/release/fanfare")]
    fanfare: PathBuf,
    /// Also write every run, the medians and the verdicts to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunOptions {
    /// The workloads to run
    #[arg(value_name = "WORKLOAD", required = true, value_parser = workload_parser())]
    workloads: Vec<Workload>,
    /// A server to measure; may repeat
    #[arg(long = "server", value_name = "NAME", default_values = ["floor", "fanfare"])]
    servers: Vec<ServerKind>,
    /// An extra argument for `fanfare serve`; may repeat
    #[arg(long = "server-arg", value_name = "ARG", allow_hyphen_values = true)]
    server_arguments: Vec<String>,
    /// Measured runs of each server [default: the workload's]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// Subscribed connections [default: the workload's]
    #[arg(long, value_name = "N")]
    subscribers: Option<NonZeroUsize>,
    /// Topics to spread the subscribers over [default: the workload's]
    #[arg(long, value_name = "N")]
    topics: Option<NonZeroUsize>,
    /// Messages published in a run [default: the workload's]
    #[arg(long, value_name = "N")]
    messages: Option<u32>,
    /// Seconds to keep measuring after the last delivery [default: the workload's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=3600))]
    quiet_seconds: Option<u64>,
    #[command(flatten)]
    common: CommonOptions,
}

fn workload_parser() -> impl TypedValueParser<Value = Workload> {
    PossibleValuesParser::new(workload::ALL.map(|workload| workload.name)).map(|name| {
        let named = workload::ALL.into_iter().find(|known| known.name == name);
        named.expect("the parser admits only known names")
    })
}

impl CommonOptions {
    pub fn into_suite(self) -> Suite {
        Suite {
            workloads: vec![workload::BURST, workload::TICKER, workload::IDLE],
            servers: vec![ServerKind::Floor, ServerKind::Fanfare],
            programs: Programs { fanfare: self.fanfare, fanfare_arguments: Vec::new() },
            json: self.json,
        }
    }
}

impl RunOptions {
    pub fn into_suite(mut self) -> Suite {
        self.servers.sort();
        self.servers.dedup();
        let workloads = self.workloads.iter().map(|workload| self.adjust(workload));
        Suite {
            workloads: workloads.collect(),
            servers: self.servers,
            programs: Programs {
                fanfare: self.common.fanfare,
                fanfare_arguments: self.server_arguments,
            },
            json: self.common.json,
        }
    }

    fn adjust(&self, workload: &Workload) -> Workload {
        let or = |chosen: Option<NonZeroUsize>, usual| chosen.map_or(usual, NonZeroUsize::get);
        Workload {
            rounds: or(self.rounds, workload.rounds),
            subscribers: or(self.subscribers, workload.subscribers),
            topics: or(self.topics, workload.topics),
            messages: self.messages.map_or(workload.messages, |count| count as usize),
            quiet: self.quiet_seconds.map_or(workload.quiet, Duration::from_secs),
            ..*workload
        }
    }
}
