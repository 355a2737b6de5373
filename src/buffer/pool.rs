//! Counts the buffer memory of the whole node, and defines the thresholds at which the node frees
//! spare buffers, disconnects slow clients, pauses publishers and stops reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// This keeps a bundle and each item of a batch far below the 4 GiB that their offsets can reach.
const MAX_ATOMIC_BYTES: usize = 512 << 20;

/// A category of memory use. The categories differ in who decides when the memory is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// Bundles and batches. The node releases them by itself, whatever its peers do.
    Transit,
    /// Backlogs and incomplete input. They stay until the peer reads or sends more.
    Held,
    /// Subscriptions. They stay until the client unsubscribes or disconnects.
    Subscriptions,
    /// Open requests. They stay until they are answered or time out.
    Requests,
    /// The state of connections: their places in tables, TLS, names and what their tokens grant. It
    /// stays until they close.
    Connections,
}

/// Counts memory against a limit, but does not allocate any. Clones share the same counters.
///
/// Charging the pool never fails, because a message that was accepted has to be routed. Instead,
/// each core checks the thresholds once per turn of its loop, and the space above each threshold is
/// the headroom for that turn.
#[derive(Clone, Debug)]
pub struct Pool(Arc<PoolUsage>);

#[derive(Debug)]
struct PoolUsage {
    limit_bytes: usize,
    accounts: [AtomicUsize; 5],
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(PoolUsage { limit_bytes, accounts: Default::default() }))
    }

    /// Returns a new charge of zero bytes against `account`.
    pub fn charge(&self, account: Account) -> Charge {
        Charge { pool: self.clone(), account, bytes: 0 }
    }

    /// Returns a new charge of `bytes` against `account`.
    pub fn charge_for(&self, account: Account, bytes: usize) -> Charge {
        let mut charge = self.charge(account);
        charge.set(bytes);
        charge
    }

    /// Returns the limit on what takes effect as a whole, such as a transaction or one reply.
    pub fn max_atomic_bytes(&self) -> usize {
        (self.0.limit_bytes / 16).min(MAX_ATOMIC_BYTES)
    }

    pub fn used_by(&self, account: Account) -> usize {
        self.0.accounts[account as usize].load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.0.accounts.iter().map(|account| account.load(Relaxed)).sum()
    }

    /// Returns the memory of connections, subscriptions, backlogs, incomplete input and open requests.
    pub fn used_by_peers(&self) -> usize {
        self.client_state_bytes() + self.used_by(Account::Held) + self.used_by(Account::Requests)
    }

    /// Returns true if a connection that has `count` subscriptions may add one of this size.
    ///
    /// Subscriptions are never shed, so they have to leave room for traffic. The more a connection
    /// seems to hold, the sooner it is refused, so that a few cannot take the room of all the others.
    pub fn has_room_for_subscription(&self, bytes: usize, count: usize) -> bool {
        let eighths = match (bytes, bytes * (count + 1)) {
            (2048.., 1_000_000..) => 2,
            (_, 16_000..) => 4,
            _ => 5,
        };
        self.used_by(Account::Subscriptions) < self.0.limit_bytes / 8 * eighths
            && self.has_room_for_client_state()
    }

    /// New connections are refused first, so that those that are open can still subscribe.
    pub fn has_room_for_connections(&self) -> bool {
        self.client_state_bytes() < self.0.limit_bytes / 16 * 9
    }

    /// Returns true if a connection that has been admitted may add to its state, as with a token.
    pub fn has_room_for_client_state(&self) -> bool {
        self.client_state_bytes() < self.0.limit_bytes / 8 * 5
    }

    /// Telling a client that it is refused takes memory too, above all for a TLS handshake. Returns
    /// false if not even that can be spared.
    pub fn has_room_for_refusals(&self) -> bool {
        self.client_state_bytes() < self.0.limit_bytes / 16 * 11
    }

    /// Returns the memory of connections and their subscriptions, which is never taken from them.
    fn client_state_bytes(&self) -> usize {
        self.used_by(Account::Connections) + self.used_by(Account::Subscriptions)
    }

    /// Open requests may use only an eighth of the limit, because they are never dropped to free
    /// memory. New requests are the first thing to be refused when memory is low.
    pub fn has_room_for_requests(&self) -> bool {
        !self.is_low_on_memory() && self.used_by(Account::Requests) < self.0.limit_bytes / 8
    }

    /// Returns true if backlogs and incomplete input are so large that the memory which they free
    /// is worth returning to the operating system.
    pub fn should_release_memory(&self) -> bool {
        self.used_by(Account::Held) > self.0.limit_bytes / 8
    }

    /// Returns true if memory is low, so buffers that are kept only for reuse should be freed.
    pub fn is_low_on_memory(&self) -> bool {
        self.used() > self.0.limit_bytes / 4 * 3
    }

    /// Returns true if memory is low, and peers hold enough of it that closing the connections with
    /// the largest buffers will help. Peers may hold a quarter of the limit, or less if the memory
    /// that cannot be freed would otherwise keep publishers paused.
    pub fn must_shed(&self) -> bool {
        let limit_bytes = self.0.limit_bytes;
        self.is_low_on_memory() && {
            let lasting_bytes = self.client_state_bytes() + self.used_by(Account::Requests);
            let room_bytes = (limit_bytes / 16 * 13).saturating_sub(lasting_bytes);
            self.used_by(Account::Held) > room_bytes.clamp(limit_bytes / 32, limit_bytes / 4)
        }
    }

    /// Returns true if closing connections has not freed enough, so publishers have to wait.
    pub fn must_pause(&self) -> bool {
        self.used() > self.0.limit_bytes / 8 * 7
    }

    /// Returns true if the limit has been reached, so no input may be read from any connection.
    pub fn is_exhausted(&self) -> bool {
        self.used() >= self.0.limit_bytes
    }
}

/// The number of bytes that one buffer counts against the pool. Dropping the charge releases them.
#[derive(Debug)]
pub struct Charge {
    pool: Pool,
    account: Account,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // If the charge shrinks, the difference wraps around, and adding it subtracts.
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
    fn what_cannot_be_freed_never_keeps_publishers_paused() {
        let pool = Pool::new(1600);
        let mut connections = pool.charge(Account::Connections);
        while pool.has_room_for_refusals() {
            connections.set(connections.bytes() + 1);
        }
        assert!(!pool.has_room_for_connections() && !pool.has_room_for_subscription(1, 0));
        let _requests = pool.charge_for(Account::Requests, 200);
        assert!(!pool.must_shed(), "idle connections are not closed");
        let mut backlog = pool.charge(Account::Held);
        while !pool.must_shed() {
            backlog.set(backlog.bytes() + 1);
        }
        assert!(!pool.must_pause());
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
