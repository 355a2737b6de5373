//! The node-wide count of buffer memory, and the thresholds at which the node defends itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Who decides when a buffer is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// The node does: bundles and batches drain whatever peers do.
    Transit,
    /// A peer does: backlogs and unfinished input stay until it reads or writes.
    Held,
    /// Subscriptions, which stay for as long as their connections like.
    Subscriptions,
    /// Open requests, which stay until they are answered or time out.
    Requests,
}

/// Counts memory; it does not allocate any. Clones share one count.
///
/// A charge never fails, because what was accepted has to be routed. Instead the cores ask the
/// questions below once a turn, and the space above each threshold is the headroom for that turn.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    limit: usize,
    accounts: [AtomicUsize; 4],
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Counts { limit: limit_bytes, accounts: Default::default() }))
    }

    /// Starts a charge of no bytes.
    pub fn charge(&self, account: Account) -> Charge {
        Charge { pool: self.clone(), account, bytes: 0 }
    }

    pub fn used_by(&self, account: Account) -> usize {
        self.0.accounts[account as usize].load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.0.accounts.iter().map(|account| account.load(Relaxed)).sum()
    }

    /// Subscriptions are never shed, so they have to leave room for traffic.
    pub fn has_room_for_subscriptions(&self) -> bool {
        self.used_by(Account::Subscriptions) < self.0.limit / 2
    }

    /// Open requests are never shed either, and are the first thing to be refused.
    pub fn has_room_for_requests(&self) -> bool {
        !self.is_short() && self.used_by(Account::Requests) < self.0.limit / 8
    }

    /// Peers hold so much that what they have let go of is worth giving back to the system.
    pub fn is_much_held(&self) -> bool {
        self.used_by(Account::Held) > self.0.limit / 8
    }

    /// Buffers kept only to save an allocation should be given back.
    pub fn is_short(&self) -> bool {
        self.used() > self.0.limit / 4 * 3
    }

    /// Memory is short and peers hold enough of it that closing the largest will help.
    pub fn must_shed(&self) -> bool {
        self.is_short() && self.used_by(Account::Held) > self.0.limit / 4
    }

    /// Shedding was not enough, so publishers have to wait.
    pub fn must_pause(&self) -> bool {
        self.used() > self.0.limit / 8 * 7
    }

    /// No input can be taken from anyone.
    pub fn is_exhausted(&self) -> bool {
        self.used() >= self.0.limit
    }
}

/// One buffer's share of the pool, returned on drop.
#[derive(Debug)]
pub struct Charge {
    pool: Pool,
    account: Account,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // A wrapped difference subtracts when it is added.
            let difference = bytes.wrapping_sub(self.bytes);
            self.pool.0.accounts[self.account as usize].fetch_add(difference, Relaxed);
            self.bytes = bytes;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_are_shed_before_publishers_are_paused() {
        let pool = Pool::new(800);
        let mut backlog = pool.charge(Account::Held);
        backlog.set(600);
        assert!(!pool.must_shed());
        backlog.set(601);
        assert!(pool.must_shed() && !pool.must_pause());
        backlog.set(701);
        assert!(pool.must_pause() && !pool.is_exhausted());
        drop(backlog);
        assert_eq!(pool.used(), 0);
    }

    #[test]
    fn small_holders_are_not_blamed_for_traffic_in_transit() {
        let pool = Pool::new(800);
        let (mut input, mut batch) = (pool.charge(Account::Held), pool.charge(Account::Transit));
        input.set(100);
        batch.set(650);
        assert!(pool.must_pause() && !pool.must_shed());
    }
}
