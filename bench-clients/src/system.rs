//! CPUs, limits and resource use, as Linux reports them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Cpus {
    pub server: usize,
    pub client: usize,
}

impl Cpus {
    /// Picks two of the CPUs that this process may use, or the only one twice.
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(None).context("cannot read the CPU affinity")?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let client = cpus.next().context("no CPU is allowed")?;
        let server = cpus.next().unwrap_or(client);
        Ok(Self { server, client })
    }
}

/// Pins the calling thread, and so whatever it starts afterwards.
pub fn pin_to(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPU {cpu}"))
}

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit { current: maximum, maximum };
    setrlimit(Resource::Nofile, raised).context("cannot raise the descriptor limit")?;
    Ok(maximum.unwrap_or(u64::MAX))
}

pub fn own_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::try_from(time).expect("CPU time is never negative")
}

/// User and system time of a process's threads. `stat` counts in 10 ms ticks, which is too coarse;
/// `schedstat` counts nanoseconds, and is exact for a thread that is asleep.
pub fn cpu_time(process_id: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for task in fs::read_dir(format!("/proc/{process_id}/task"))? {
        let path = task?.path().join("schedstat");
        let unreadable = || format!("cannot read CPU time from {}", path.display());
        let text = fs::read_to_string(&path).with_context(unreadable)?;
        total += Duration::from_nanos(first_number(&text).with_context(unreadable)?);
    }
    Ok(total)
}

/// `smaps_rollup` walks the page tables, where `status` may lag by a batch of pages for each CPU.
pub fn resident_bytes(process_id: u32) -> Result<u64> {
    let path = format!("/proc/{process_id}/smaps_rollup");
    let unreadable = || format!("cannot read resident memory from {path}");
    let text = fs::read_to_string(&path).with_context(unreadable)?;
    let line = text.lines().find_map(|line| line.strip_prefix("Rss:"));
    Ok(line.and_then(first_number).with_context(unreadable)? * 1024)
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
