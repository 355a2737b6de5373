//! Judges a soak that ran to its end. A client that is wronged ends it sooner, with its own error.

use std::time::Duration;

use super::tally::Incident;
use crate::measurement::median;

pub const MEMORY_LIMIT_BYTES: u64 = 256 << 20;
/// The largest group of stalled readers is replaced every 18 s, and a window must hold a peak of
/// their backlogs.
const SHORTEST_WINDOW: Duration = Duration::from_secs(20);
/// A warm-up and two windows.
pub const SHORTEST_SECONDS: u64 = 3 * SHORTEST_WINDOW.as_secs();
const MEMORY_SLACK_BYTES: u64 = 16 << 20;
/// Tables keep their size once the clients have gone.
pub const RETAINED_BYTES: u64 = 32 << 20;
/// Clients that are being replaced, or that the server is closing, come and go.
const DESCRIPTOR_SLACK: usize = 32;

pub struct Sample {
    pub at: Duration,
    /// The most since the sample before.
    pub resident_bytes: u64,
    pub descriptors: usize,
}

pub struct Evidence {
    pub duration: Duration,
    pub subscribers: usize,
    pub counts: Vec<(Incident, u64)>,
    pub samples: Vec<Sample>,
    /// The kernel's own high-water mark, which no peak between samples escapes.
    pub peak_resident_bytes: u64,
    /// With no client: before the first came, and after the last had gone.
    pub before: Sample,
    pub after: Sample,
}

pub struct Check {
    pub claim: &'static str,
    pub measured: String,
    pub holds: bool,
}

impl Evidence {
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = vec![self.every_incident(), self.within_limit()];
        // The first window is the warm-up.
        let window = (self.duration / 5).max(SHORTEST_WINDOW);
        let early: Vec<_> = self
            .samples
            .iter()
            .filter(|sample| (window..2 * window).contains(&sample.at))
            .collect();
        let late: Vec<_> =
            self.samples.iter().filter(|sample| sample.at + window >= self.duration).collect();
        if early.is_empty() || late.is_empty() {
            let measured = format!("{} early, {} late", early.len(), late.len());
            checks.push(Check { claim: "both windows have samples", measured, holds: false });
        } else {
            checks.extend([flat_memory(&early, &late), flat_descriptors(&early, &late)]);
        }
        checks.extend([
            self.stayed_connected(),
            self.descriptors_returned(),
            self.memory_returned(),
        ]);
        checks
    }

    fn every_incident(&self) -> Check {
        let absent = self.counts.iter().filter(|(_, count)| *count == 0);
        let absent: Vec<_> = absent.map(|(incident, _)| format!("no {incident}")).collect();
        Check {
            claim: "every kind of traffic and fault happened",
            measured: match absent.is_empty() {
                true => format!("{} kinds", self.counts.len()),
                false => absent.join(", "),
            },
            holds: absent.is_empty(),
        }
    }

    fn within_limit(&self) -> Check {
        let sampled = self.samples.iter().map(|sample| sample.resident_bytes);
        let peak_bytes = sampled.fold(self.peak_resident_bytes, u64::max);
        Check {
            claim: "resident memory is within the limit",
            measured: format!("{} of {}", mebibytes(peak_bytes), mebibytes(MEMORY_LIMIT_BYTES)),
            holds: peak_bytes <= MEMORY_LIMIT_BYTES,
        }
    }

    fn stayed_connected(&self) -> Check {
        let fewest = self.samples.iter().map(|sample| sample.descriptors).min().unwrap_or(0);
        Check {
            claim: "the server held every subscriber",
            measured: format!("at least {fewest} descriptors"),
            holds: fewest >= self.before.descriptors + self.subscribers,
        }
    }

    fn descriptors_returned(&self) -> Check {
        let (before, after) = (self.before.descriptors, self.after.descriptors);
        Check {
            claim: "descriptors return to their starting count",
            measured: format!("{before} before, {after} after"),
            holds: after == before,
        }
    }

    /// A leak that is charged to the pool only displaces backlogs, and so leaves the peaks flat.
    fn memory_returned(&self) -> Check {
        let (before, after) = (self.before.resident_bytes, self.after.resident_bytes);
        Check {
            claim: "resident memory is given back",
            measured: format!("{} before, {} after", mebibytes(before), mebibytes(after)),
            holds: after <= before + RETAINED_BYTES,
        }
    }
}

/// Backlogs rise and fall, so peaks are compared.
fn flat_memory(early: &[&Sample], late: &[&Sample]) -> Check {
    let [early, late] = [early, late]
        .map(|window| window.iter().map(|sample| sample.resident_bytes).fold(0, u64::max));
    Check {
        claim: "resident memory is flat",
        measured: format!("peaks of {} early, {} late", mebibytes(early), mebibytes(late)),
        holds: late <= early + MEMORY_SLACK_BYTES,
    }
}

fn flat_descriptors(early: &[&Sample], late: &[&Sample]) -> Check {
    let [early, late] = [early, late].map(|window| {
        median(window.iter().map(|sample| sample.descriptors as f64).collect()) as usize
    });
    Check {
        claim: "descriptors are flat",
        measured: format!("medians of {early} early, {late} late"),
        holds: late <= early + DESCRIPTOR_SLACK,
    }
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::super::tally::Tally;
    use super::*;

    /// The claims that fail once `spoil` has changed the evidence of a sound ten minutes.
    fn failures(spoil: impl FnOnce(&mut Evidence)) -> Vec<&'static str> {
        let sample = |second: u64| Sample {
            at: Duration::from_secs(second),
            resident_bytes: (20 + second % 18 * 10) << 20,
            descriptors: 10_400 + second as usize % 50,
        };
        let mut evidence = Evidence {
            duration: Duration::from_secs(600),
            subscribers: 10_000,
            counts: Tally::new().counts().into_iter().map(|(incident, _)| (incident, 1)).collect(),
            samples: (1..=600).map(sample).collect(),
            peak_resident_bytes: 200 << 20,
            before: Sample { descriptors: 12, ..sample(0) },
            after: Sample { descriptors: 12, ..sample(1) },
        };
        spoil(&mut evidence);
        evidence.checks().iter().filter(|check| !check.holds).map(|check| check.claim).collect()
    }

    fn failures_of_samples(spoil: fn(&mut Sample)) -> Vec<&'static str> {
        failures(|evidence| evidence.samples.iter_mut().for_each(spoil))
    }

    #[test]
    fn a_sound_run_passes_even_if_it_grows_while_warming_up() {
        assert!(failures(|_| {}).is_empty());
        let warm_up =
            |sample: &mut Sample| sample.resident_bytes = sample.at.as_secs().min(119) << 20;
        assert!(failures_of_samples(warm_up).is_empty());
    }

    #[test]
    fn any_kind_of_fault_that_never_happened_fails() {
        for kind in 0..Tally::new().counts().len() {
            let failed = failures(|evidence| evidence.counts[kind].1 = 0);
            assert_eq!(failed, ["every kind of traffic and fault happened"]);
        }
    }

    #[test]
    fn a_moment_over_the_limit_fails() {
        let expected = ["resident memory is within the limit"];
        let over = MEMORY_LIMIT_BYTES + 1;
        assert_eq!(failures(|evidence| evidence.peak_resident_bytes = over), expected);
        assert_eq!(failures(|evidence| evidence.samples[300].resident_bytes = over), expected);
    }

    #[test]
    fn a_leak_of_memory_fails_while_still_under_the_limit() {
        let failed =
            failures_of_samples(|sample| sample.resident_bytes += sample.at.as_secs() * 50_000);
        assert_eq!(failed, ["resident memory is flat"]);
        let failed = failures(|evidence| evidence.after.resident_bytes += RETAINED_BYTES);
        assert_eq!(failed, ["resident memory is given back"]);
    }

    #[test]
    fn a_leak_of_descriptors_fails_whether_or_not_they_are_freed_at_last() {
        let failed =
            failures_of_samples(|sample| sample.descriptors += sample.at.as_secs() as usize / 5);
        assert_eq!(failed, ["descriptors are flat"]);
        let failed = failures(|evidence| evidence.after.descriptors += 1);
        assert_eq!(failed, ["descriptors return to their starting count"]);
    }

    #[test]
    fn too_few_connections_or_samples_fail() {
        let failed = failures(|evidence| evidence.samples[7].descriptors = 9_000);
        assert_eq!(failed, ["the server held every subscriber"]);
        assert_eq!(
            failures(|evidence| evidence.samples.truncate(400)),
            ["both windows have samples"]
        );
    }
}
