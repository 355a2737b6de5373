//! Dispatches: what the node's tables decide that one socket must be sent.
//!
//! A dispatch belongs to the op that caused it, and is carried out when routing reaches that op. It
//! therefore has a place in the node's order, and finds its bytes in that op's bundle.

use smallvec::SmallVec;

use super::{Hop, Outcome, Role};

/// A request's id as its caller wrote it; empty if there was none.
pub type CallerId = SmallVec<[u8; 16]>;

/// Where a party is. It departs before its socket's number is freed, so this cannot go stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub core: u32,
    pub socket: u32,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    /// Pass on the op's request, which `target` is to answer under this number.
    Request {
        target: Hop,
        oid: u64,
    },
    OneWay,
    Disconnect,
    Conclude {
        id: CallerId,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    pub op: usize,
    pub to: Address,
    pub task: Task,
}

/// Collects the dispatches of one bundle, for each core.
pub struct Post {
    /// The index of the op that is being decided.
    pub op: usize,
    pub dispatches: Box<[Vec<Dispatch>]>,
}

impl Post {
    pub fn new(cores: usize) -> Self {
        Self { op: 0, dispatches: vec![Vec::new(); cores].into() }
    }

    pub fn send(&mut self, to: Address, task: Task) {
        self.dispatches[to.core as usize].push(Dispatch { op: self.op, to, task });
    }
}
