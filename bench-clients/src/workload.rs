//! The workloads, as data. One driver runs them all.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::target::Target;

/// Long enough for a stray message to outlast any batching window, and for delayed
/// acknowledgements to be sent.
pub const SETTLE_TIME: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Serialize)]
pub struct Workload {
    pub name: &'static str,
    pub subscribers: usize,
    /// Subscribers are dealt out to the topics in turn.
    pub topics: usize,
    pub publishers: Publishers,
    pub messages: usize,
    pub message_bytes: usize,
    /// Without a rate, messages are published as fast as the sockets take them.
    pub messages_per_second: Option<u32>,
    /// How long a run goes on after the last delivery. Nothing may arrive in that time, and the
    /// server's CPU time still counts.
    pub quiet: Duration,
    /// Without a number, the floor flushes once, when it has every message.
    pub floor_flush_every: Option<usize>,
    pub rounds: usize,
    #[serde(skip)]
    pub targets: &'static [Target],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Publishers {
    /// Random subscribers publish to their own topic, and do not get their own messages.
    Members,
    /// This many connections, subscribed to nothing, take turns to publish to random topics.
    Separate(usize),
}

pub const ALL: [Workload; 3] = [BURST, TICKER, IDLE];

pub const BURST: Workload = Workload {
    name: "burst",
    subscribers: 10_000,
    topics: 1,
    publishers: Publishers::Members,
    messages: 1_000,
    message_bytes: 16,
    messages_per_second: None,
    quiet: SETTLE_TIME,
    floor_flush_every: None,
    rounds: 9,
    targets: &[Target::CpuOverFloor(1.3)],
};

pub const TICKER: Workload = Workload {
    name: "ticker",
    subscribers: 100,
    topics: 1,
    publishers: Publishers::Separate(10),
    messages: 2_000,
    message_bytes: 64,
    messages_per_second: Some(2_000),
    quiet: SETTLE_TIME,
    floor_flush_every: Some(4),
    rounds: 5,
    targets: &[],
};

pub const IDLE: Workload = Workload {
    name: "idle",
    subscribers: 10_000,
    topics: 1,
    publishers: Publishers::Members,
    messages: 0,
    message_bytes: 16,
    messages_per_second: None,
    quiet: Duration::from_secs(3),
    floor_flush_every: None,
    rounds: 1,
    targets: &[Target::BytesPerConnection(512.0), Target::NoCpuButPings],
};

impl Workload {
    /// Subscribers are numbered first, and separate publishers after them.
    pub fn connections(&self) -> usize {
        match self.publishers {
            Publishers::Members => self.subscribers,
            Publishers::Separate(count) => self.subscribers + count,
        }
    }

    /// The topic that a connection is subscribed to, if any.
    pub fn topic_of(&self, connection: usize) -> Option<usize> {
        (connection < self.subscribers).then(|| connection % self.topics)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {} subscribers", self.name, self.subscribers)?;
        if self.topics > 1 {
            write!(out, " in {} topics", self.topics)?;
        }
        if self.messages == 0 {
            return write!(out, ", silent for {:?}", self.quiet);
        }
        write!(out, ", {} messages of {} B", self.messages, self.message_bytes)?;
        if let Some(rate) = self.messages_per_second {
            write!(out, " at {rate}/s")?;
        }
        match self.publishers {
            Publishers::Members => write!(out, " from random members")?,
            Publishers::Separate(count) => write!(out, " from {count} publishers")?,
        }
        match self.floor_flush_every {
            Some(count) => write!(out, "; the floor flushes every {count} messages"),
            None => Ok(()),
        }
    }
}
