//! The soak: healthy clients and faulty ones on one server, for long enough to show a leak.

mod crowd;
mod door;
mod ledger;
mod member;
mod tally;
mod unfinished;
mod verdict;
mod watch;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use clap::{Args, value_parser};

use crate::server::ServerProcess;
use crate::{contender, report, system};
use crowd::Crowd;
use door::Addresses;
use tally::Tally;
use verdict::{Evidence, MEMORY_LIMIT_BYTES, SHORTEST_SECONDS};

/// Beyond the subscribers and the visitors: for the other clients, and what a process needs anyway.
const SPARE_DESCRIPTORS: usize = 300;

#[derive(Args)]
pub struct Options {
    /// How long to run, once the subscribers are connected; at least 60
    #[arg(long, value_name = "N", default_value = "600")]
    #[arg(value_parser = value_parser!(u64).range(SHORTEST_SECONDS..=86_400))]
    seconds: u64,
    /// Healthy subscribers that stay throughout; the other clients come on top
    #[arg(long, value_name = "N", default_value = "10000")]
    #[arg(value_parser = value_parser!(u16).range(100..=20_000))]
    subscribers: u16,
    /// The Fanfare binary to soak
    #[arg(long, value_name = "PATH", default_value = "target/release/fanfare")]
    fanfare: PathBuf,
    /// An extra argument for `fanfare serve`; may repeat
    #[arg(long = "server-arg", value_name = "ARG", allow_hyphen_values = true)]
    server_arguments: Vec<String>,
}

/// What the threads share.
struct Scene {
    addresses: Addresses,
    tally: Tally,
    is_over: AtomicBool,
    /// Only the first is kept, since the others may follow from it.
    failure: OnceLock<Error>,
}

impl Scene {
    fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// The first thread to end stops the others.
    fn end(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_init(|| error);
        }
        self.is_over.store(true, Relaxed);
    }
}

pub fn run(options: &Options) -> Result<()> {
    let Options { seconds, subscribers, fanfare, .. } = options;
    ensure!(
        fanfare.is_file(),
        "there is no {}: run `cargo build --release`, or pass --fanfare PATH",
        fanfare.display()
    );
    let limit = system::raise_descriptor_limit()?;
    let subscribers = usize::from(*subscribers);
    let needed = subscribers + crowd::visitors(subscribers) + SPARE_DESCRIPTORS;
    ensure!(
        needed as u64 <= limit,
        "the soak needs {needed} descriptors and the hard limit is {limit}: \
         raise it, or pass fewer --subscribers"
    );
    let memory_limit = format!("--memory-limit={}MiB", MEMORY_LIMIT_BYTES >> 20);
    let mut arguments =
        vec!["serve", &memory_limit, "--redis-listen", contender::ANY_LOOPBACK_PORT];
    arguments.extend(options.server_arguments.iter().map(String::as_str));
    let (server, web) = contender::start_fanfare(fanfare, &arguments)?;
    println!("{}. {subscribers} subscribers for {seconds} s.", system::describe_machine());
    let result = server.wait_until_listening().and_then(|redis| {
        soak(&server, Addresses { web, redis }, subscribers, Duration::from_secs(*seconds))
    });
    judge(&result.map_err(|error| server.explain(error))?)
}

fn soak(
    server: &ServerProcess,
    addresses: Addresses,
    subscribers: usize,
    duration: Duration,
) -> Result<Evidence> {
    let server_id = server.id();
    let scene = &Scene {
        addresses,
        tally: Tally::new(),
        is_over: AtomicBool::new(false),
        failure: OnceLock::new(),
    };
    let before = watch::sample_at_rest(server_id)?;
    let mut crowd = Crowd::gather(scene, subscribers)?;
    let mut samples = Vec::new();
    thread::scope(|scope| {
        for sender in unfinished::senders() {
            scope.spawn(move || scene.end(sender.play(scene)));
        }
        scope.spawn(|| {
            scene.end(watch::follow(server_id, duration, scene).map(|taken| samples = taken));
        });
        scene.end(crowd.play());
        if scene.failure.get().is_none() {
            scene.end(crowd.disperse());
        }
    });
    if let Some(error) = scene.failure.get() {
        bail!("{error:#}");
    }
    Ok(Evidence {
        duration,
        subscribers,
        counts: scene.tally.counts(),
        samples,
        after: watch::settle(server_id, &before)?,
        before,
        peak_resident_bytes: system::peak_resident_bytes(server_id)?,
    })
}

fn judge(evidence: &Evidence) -> Result<()> {
    let counts =
        evidence.counts.iter().map(|(what, count)| vec![what.to_string(), count.to_string()]);
    println!("\n{}", report::table(vec!["what happened", "times"], counts.collect()));
    println!("\nNo healthy client missed a message or was closed.");
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for verdict::Check { claim, measured, holds } in evidence.checks() {
        if !holds {
            failures.push(format!("\"{claim}\" fails with {measured}"));
        }
        rows.push(vec![claim.into(), measured, if holds { "holds" } else { "FAILS" }.into()]);
    }
    println!("\n{}", report::table(vec!["check", "measured", "verdict"], rows));
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}
