//! How long a worker or a producer waits before it dials a worker again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(2);

/// From half to all of a time that doubles with each failure in a row. The jitter comes from
/// `seed`, which should have a node's random id in it, so that nodes do not dial in step.
pub fn redial_delay(failures: u32, seed: impl Hash) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    let longest = (FIRST * (1 << doublings.min(16))).min(LONGEST);
    let jitter = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, failures));
    longest * (500 + (jitter % 500) as u32) / 1000
}
