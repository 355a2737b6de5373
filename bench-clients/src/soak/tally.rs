//! Counts of what has happened, which every thread adds to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::door::Door;
use super::unfinished::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    Delivered(Door),
    Left(Door),
    LeftByReset(Door),
    ClosedAsSlow(Door),
    /// The server closed a stalled reader, and gave up on telling it why.
    Dropped,
    Recovered,
    ResetWithBacklog,
    Trickled(Input),
    TimedOut(Input),
    ResetWithin(Input),
}

pub struct Tally(BTreeMap<Incident, AtomicU64>);

impl Tally {
    pub fn new() -> Self {
        use Incident::*;
        let at_doors =
            Door::ALL.map(|door| [Delivered, Left, LeftByReset, ClosedAsSlow].map(|at| at(door)));
        let of_inputs =
            Input::ALL.map(|input| [Trickled, TimedOut, ResetWithin].map(|of| of(input)));
        let all = [
            at_doors.as_flattened(),
            of_inputs.as_flattened(),
            &[Dropped, Recovered, ResetWithBacklog],
        ];
        Self(all.concat().into_iter().map(|incident| (incident, AtomicU64::new(0))).collect())
    }

    pub fn add(&self, incident: Incident, count: usize) {
        self.0[&incident].fetch_add(count as u64, Relaxed);
    }

    /// Every kind of incident, even one that has not happened.
    pub fn counts(&self) -> Vec<(Incident, u64)> {
        self.0.iter().map(|(&incident, count)| (incident, count.load(Relaxed))).collect()
    }

    pub fn summary(&self) -> String {
        use Incident::*;
        let [mut deliveries, mut visits, mut slow, mut trickled, mut resets] = [0; 5];
        for (incident, count) in self.counts() {
            *match incident {
                Delivered(_) => &mut deliveries,
                Left(_) | LeftByReset(_) => &mut visits,
                ClosedAsSlow(_) | Dropped => &mut slow,
                Recovered => continue,
                Trickled(_) | TimedOut(_) => &mut trickled,
                ResetWithin(_) | ResetWithBacklog => &mut resets,
            } += count;
        }
        format!(
            "{deliveries} deliveries, {visits} visits, {slow} slow, {trickled} trickled, {resets} reset"
        )
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivered(door) => write!(out, "deliveries verified on {door}"),
            Self::Left(door) => write!(out, "visitors that left {door} in order"),
            Self::LeftByReset(door) => write!(out, "visitors that left {door} by a reset"),
            Self::ClosedAsSlow(door) => write!(out, "stalled readers closed as slow on {door}"),
            Self::Dropped => write!(out, "stalled readers dropped before they read why"),
            Self::Recovered => write!(out, "stalled readers that caught up"),
            Self::ResetWithBacklog => write!(out, "stalled readers that reset with a backlog"),
            Self::Trickled(input) => write!(out, "{input} trickled, and in effect"),
            Self::TimedOut(input) => write!(out, "{input} left unfinished, and timed out"),
            Self::ResetWithin(input) => write!(out, "{input} cut off by a reset"),
        }
    }
}
