//! Samples the server's memory and descriptors, and shows progress.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Scene;
use super::verdict::{RETAINED_BYTES, Sample, mebibytes};
use crate::system;

/// Backlogs can grow by 100 MiB a second, so rarer readings would miss their peaks.
const READING_INTERVAL: Duration = Duration::from_millis(100);
/// Listing ten thousand descriptors is too dear for every reading.
const READINGS_PER_SAMPLE: usize = 10;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than the server waits for a closed connection to take its last words.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// Samples for this long, or until the scene is over.
pub fn follow(server_id: u32, duration: Duration, scene: &Scene) -> Result<Vec<Sample>> {
    let started = Instant::now();
    let (mut samples, mut next_progress) = (Vec::new(), PROGRESS_INTERVAL);
    while started.elapsed() < duration && !scene.is_over() {
        let mut resident_bytes = 0;
        for _ in 0..READINGS_PER_SAMPLE {
            thread::sleep(READING_INTERVAL);
            resident_bytes = resident_bytes.max(system::resident_bytes(server_id)?);
        }
        let (at, descriptors) = (started.elapsed(), system::open_descriptors(server_id)?);
        samples.push(Sample { at, resident_bytes, descriptors });
        if at >= next_progress {
            next_progress += PROGRESS_INTERVAL;
            let (seconds, resident) = (at.as_secs(), mebibytes(resident_bytes));
            let summary = scene.tally.summary();
            println!("{seconds:4} s: {resident:>9} resident, {descriptors} descriptors; {summary}");
        }
    }
    Ok(samples)
}

pub fn sample_at_rest(server_id: u32) -> Result<Sample> {
    Ok(Sample {
        at: Duration::ZERO,
        resident_bytes: system::resident_bytes(server_id)?,
        descriptors: system::open_descriptors(server_id)?,
    })
}

/// Gives the server time to get back to where it began, and says where it is then.
pub fn settle(server_id: u32, before: &Sample) -> Result<Sample> {
    let started = Instant::now();
    loop {
        let now = sample_at_rest(server_id)?;
        let is_back = now.descriptors == before.descriptors
            && now.resident_bytes <= before.resident_bytes + RETAINED_BYTES;
        if is_back || started.elapsed() > RELEASE_TIMEOUT {
            return Ok(now);
        }
        thread::sleep(READING_INTERVAL);
    }
}
