//! What a node has done, counted by each core for itself and added up on demand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::close_reason::CloseReason;

/// One core's counters.
#[derive(Default)]
pub struct Counters {
    pub writes: AtomicU64,
    pub pauses: AtomicU64,
    pub filterings: AtomicU64,
    pub links_opened: AtomicU64,
    pub link_messages: AtomicU64,
    pub lapses: AtomicU64,
    pub closes: [AtomicU64; CloseReason::NAMES.len()],
}

/// A reading of a node's counters and gauges.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// For each core, its open sockets, closing ones included.
    pub sockets: Vec<usize>,
    pub has_subscriptions: bool,
    /// The connections that have a name, or have called one.
    pub parties: usize,
    pub open_requests: usize,
    pub pool_bytes: usize,
    /// The part of `pool_bytes` that is backlogs and unfinished input.
    pub held_bytes: usize,
    /// The part that is open requests.
    pub request_bytes: usize,
    pub writes: u64,
    /// How often a publisher had to wait.
    pub pauses: u64,
    /// The distinct views, and how often one has been tried on a message.
    pub views: usize,
    pub filterings: u64,
    /// The workers that it has a link to.
    pub peers: usize,
    /// The links that lead to it, and how many have ever opened.
    pub sources: usize,
    pub links_opened: u64,
    /// The messages that those have brought.
    pub link_messages: u64,
    pub lapses: u64,
    pub closes: BTreeMap<&'static str, u64>,
}

impl Stats {
    pub(super) fn add(&mut self, counters: &Counters) {
        self.writes += counters.writes.load(Relaxed);
        self.pauses += counters.pauses.load(Relaxed);
        self.filterings += counters.filterings.load(Relaxed);
        self.links_opened += counters.links_opened.load(Relaxed);
        self.link_messages += counters.link_messages.load(Relaxed);
        self.lapses += counters.lapses.load(Relaxed);
        for (name, count) in CloseReason::NAMES.into_iter().zip(&counters.closes) {
            *self.closes.entry(name).or_default() += count.load(Relaxed);
        }
    }
}
