//! CPUs, limits and resource use, as Linux reports them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cpus {
    pub server: usize,
    pub client: usize,
}

impl Cpus {
    /// Picks two of the CPUs that this process may use, or the only one twice.
    pub fn choose() -> Result<Self> {
        let mut cpus = allowed_cpus()?.into_iter();
        let client = cpus.next().context("no CPU is allowed")?;
        let server = cpus.next().unwrap_or(client);
        Ok(Self { server, client })
    }
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None).context("cannot read the CPU affinity")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Pins the calling thread, and so whatever it starts afterwards.
pub fn pin_to(cpus: &[usize]) -> Result<()> {
    let mut only = CpuSet::new();
    cpus.iter().for_each(|&cpu| only.set(cpu));
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPUs {cpus:?}"))
}

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit { current: maximum, maximum };
    setrlimit(Resource::Nofile, raised).context("cannot raise the descriptor limit")?;
    Ok(maximum.unwrap_or(u64::MAX))
}

pub fn own_cpu_time() -> Duration {
    cpu_time(ClockId::ProcessCPUTime)
}

pub fn thread_cpu_time() -> Duration {
    cpu_time(ClockId::ThreadCPUTime)
}

fn cpu_time(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).expect("CPU time is never negative")
}

/// User and system time of a process's threads. `stat` counts in 10 ms ticks, which is too coarse;
/// `schedstat` counts nanoseconds, and is exact for a thread that is asleep.
pub struct ThreadTimes(HashMap<OsString, Duration>);

impl ThreadTimes {
    pub fn read(process_id: u32) -> Result<Self> {
        let mut times = HashMap::new();
        for task in fs::read_dir(format!("/proc/{process_id}/task"))? {
            let task = task?;
            // A thread may end between the listing and this.
            let text = fs::read_to_string(task.path().join("schedstat")).unwrap_or_default();
            times
                .extend(first_number(&text).map(|ns| (task.file_name(), Duration::from_nanos(ns))));
        }
        anyhow::ensure!(!times.is_empty(), "cannot read /proc/{process_id}/task/*/schedstat");
        Ok(Self(times))
    }

    /// Leaves out threads that have ended.
    pub fn since(&self, earlier: &Self) -> Duration {
        let before = |thread| earlier.0.get(thread).copied().unwrap_or_default();
        self.0.iter().map(|(thread, time)| time.saturating_sub(before(thread))).sum()
    }

    pub fn has_every_thread_of(&self, earlier: &Self) -> bool {
        earlier.0.keys().all(|thread| self.0.contains_key(thread))
    }
}

/// The processor, the number of CPUs and the kernel.
pub fn describe_machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    let count = processors.lines().filter(|line| line.starts_with("processor")).count();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("{model}, {count} CPUs, Linux {}", kernel.trim())
}

/// `smaps_rollup` walks the page tables, where `status` may lag by a batch of pages for each CPU.
pub fn resident_bytes(process_id: u32) -> Result<u64> {
    memory_bytes(&format!("/proc/{process_id}/smaps_rollup"), "Rss:")
}

pub fn peak_resident_bytes(process_id: u32) -> Result<u64> {
    memory_bytes(&format!("/proc/{process_id}/status"), "VmHWM:")
}

fn memory_bytes(path: &str, label: &str) -> Result<u64> {
    let unreadable = || format!("cannot read resident memory from {path}");
    let text = fs::read_to_string(path).with_context(unreadable)?;
    let line = text.lines().find_map(|line| line.strip_prefix(label));
    Ok(line.and_then(first_number).with_context(unreadable)? * 1024)
}

pub fn open_descriptors(process_id: u32) -> Result<usize> {
    let path = format!("/proc/{process_id}/fd");
    Ok(fs::read_dir(&path).with_context(|| format!("cannot list {path}"))?.count())
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
