//! The method: pinned processes, a fresh server and a warm-up for each run, alternating servers.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::client::{Client, Plan};
use crate::measurement::Measurement;
use crate::report::{Comparison, Report, Series};
use crate::server::{Programs, ServerKind, ServerProcess};
use crate::system::{self, Cpus};
use crate::workload::{Publishers, SETTLE_TIME, Workload};

/// For standard streams, the poller, a timer and files in `/proc`.
const SPARE_DESCRIPTORS: usize = 32;

pub struct Suite {
    pub workloads: Vec<Workload>,
    pub servers: Vec<ServerKind>,
    pub programs: Programs,
    pub json: Option<PathBuf>,
}

pub fn run(suite: &Suite) -> Result<()> {
    check_prerequisites(suite)?;
    let cpus = Cpus::choose()?;
    system::pin_to(cpus.client)?;

    let rounds: usize = suite.workloads.iter().map(|workload| workload.rounds).sum();
    let progress = ProgressBar::new((rounds * suite.servers.len()) as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let compare = |workload| compare(suite, workload, cpus, &progress);
    let comparisons = suite.workloads.iter().map(compare).collect::<Result<_>>()?;
    drop(progress);

    let report = Report { cpus, programs: &suite.programs, comparisons };
    print!("{report}");
    suite.json.as_ref().map_or(Ok(()), |path| report.write_json(path))
}

fn check_prerequisites(suite: &Suite) -> Result<()> {
    ensure!(
        !suite.servers.contains(&ServerKind::Fanfare) || suite.programs.fanfare.is_file(),
        "there is no Fanfare binary at {}: run `cargo build --release`, or pass --fanfare PATH",
        suite.programs.fanfare.display()
    );
    let limit = system::raise_descriptor_limit()?;
    for workload in &suite.workloads {
        let needed = workload.connections().saturating_add(SPARE_DESCRIPTORS);
        ensure!(
            needed as u64 <= limit,
            "{} needs {needed} descriptors and the hard limit is {limit}: \
             raise it, or use `run` with fewer --subscribers",
            workload.name
        );
    }
    Ok(())
}

fn compare(
    suite: &Suite,
    workload: &Workload,
    cpus: Cpus,
    progress: &ProgressBar,
) -> Result<Comparison> {
    let mut runs: Vec<_> = suite.servers.iter().map(|&kind| (kind, Vec::new())).collect();
    for round in 0..workload.rounds {
        for position in 0..runs.len() {
            // Rotating who goes first keeps a drifting machine from favouring one server.
            let (kind, runs) = &mut runs[(round + position) % suite.servers.len()];
            let (name, server_name) = (workload.name, kind.name());
            let label = format!("{name} {}/{} {server_name}", round + 1, workload.rounds);
            progress.set_message(label.clone());

            let server =
                ServerProcess::start(kind.command(&suite.programs, workload, cpus.server)?)?;
            let run = measure(&server, *kind, workload, round as u64)
                .map_err(|error| server.explain(error))
                .with_context(|| label.clone())?;
            progress.suspend(|| eprintln!("{label}: {:.1} ms of server CPU", run.server_cpu_ms));
            progress.inc(1);
            runs.push(run);
        }
    }
    let series = runs.into_iter().map(|(kind, runs)| Series::new(kind, runs));
    Ok(Comparison::new(*workload, series.collect()))
}

/// Every server gets the same messages from the same publishers in a given round.
fn measure(
    server: &ServerProcess,
    kind: ServerKind,
    workload: &Workload,
    round: u64,
) -> Result<Measurement> {
    let address = server.wait_until_listening()?;
    // One connection pages in the server's code and shared buffers, which are no cost of the rest.
    let lone_subscriber = Workload { subscribers: 1, publishers: Publishers::Members, ..*workload };
    drop(Client::connect(address, kind.protocol(), &lone_subscriber)?);
    let resident_bytes_before = system::resident_bytes(server.id())?;

    let mut client = Client::connect(address, kind.protocol(), workload)?;
    let warm_up = Plan::new(workload, 2 * round);
    let plan = Plan::new(workload, 2 * round + 1);
    client.play(&warm_up, SETTLE_TIME).context("in the warm-up")?;

    let started = Instant::now();
    let server_cpu_before = system::cpu_time(server.id())?;
    let outcome = client.play(&plan, workload.quiet)?;
    let server_cpu = system::cpu_time(server.id())?
        .checked_sub(server_cpu_before)
        .context("a server thread ended during the run, and took its CPU time with it")?;
    let observed = started.elapsed();
    let resident_bytes = system::resident_bytes(server.id())?;
    let growth_bytes = resident_bytes.saturating_sub(resident_bytes_before);

    Ok(Measurement {
        deliveries: plan.deliveries() as f64,
        wall_ms: milliseconds(outcome.wall),
        observed_ms: milliseconds(observed),
        server_cpu_ms: milliseconds(server_cpu),
        client_cpu_ms: milliseconds(outcome.client_cpu),
        p50_delay_us: outcome.delays_ns.value_at_quantile(0.5) as f64 / 1e3,
        p99_delay_us: outcome.delays_ns.value_at_quantile(0.99) as f64 / 1e3,
        reads_per_subscriber: outcome.reads as f64 / workload.subscribers as f64,
        pings: outcome.pings as f64,
        resident_bytes: resident_bytes as f64,
        resident_bytes_per_connection: growth_bytes as f64 / workload.connections() as f64,
    })
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
