//! Random clients of every door, split reads, short writes and disconnects over several cores must
//! give every client exactly what the naive broker does.
//!
//! A turn seals what it has read before another core runs, so the node's order is the order of the
//! reads. The broker is therefore given each command when its last byte is read.

mod author;
mod encoding;
mod scenario;
mod verdict;

use std::panic;

use crate::{SEED_VARIABLE, seeds};
use scenario::Scenario;

#[test]
fn every_client_gets_what_a_naive_broker_would_give_it() {
    let (mut frames, mut slow_consumers, mut pauses) = (0, 0, 0);
    for seed in seeds(400) {
        let Ok(tally) = panic::catch_unwind(|| Scenario::new(seed).run()) else {
            panic!("replay with: {SEED_VARIABLE}={seed} cargo test --test simulation model");
        };
        frames += tally.frames;
        slow_consumers += tally.stats.closes["slow_consumer"];
        pauses += tally.stats.pauses;
    }
    println!("{frames} frames, {slow_consumers} slow consumers, {pauses} pauses");
    if seeds(400).count() >= 100 {
        assert!(frames > 100_000 && slow_consumers > 0 && pauses > 0, "the scenarios are too tame");
    }
}
