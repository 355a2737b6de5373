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

use scenario::Scenario;

const SEED_VARIABLE: &str = "FANFARE_TEST_SEEDS";

/// `SEED` or `FIRST..END`.
fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var(SEED_VARIABLE).unwrap_or("0..400".into());
    let number = |text: &str| text.parse().expect("a seed is a number");
    match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    }
}

#[test]
fn every_client_gets_what_a_naive_broker_would_give_it() {
    let (mut frames, mut slow_consumers, mut pauses) = (0, 0, 0);
    for seed in seeds() {
        let Ok(tally) = panic::catch_unwind(|| Scenario::new(seed).run()) else {
            panic!("replay with: {SEED_VARIABLE}={seed} cargo test --test simulation model");
        };
        frames += tally.frames;
        slow_consumers += tally.stats.closes["slow_consumer"];
        pauses += tally.stats.pauses;
    }
    println!("{frames} frames, {slow_consumers} slow consumers, {pauses} pauses");
    if seeds().count() >= 100 {
        assert!(frames > 100_000 && slow_consumers > 0 && pauses > 0, "the scenarios are too tame");
    }
}
