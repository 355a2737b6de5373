//! Keeps memory within its limit. It frees spare buffers once heavy traffic has passed, gives free
//! memory back to the system, and when memory is short closes the connections that hold the most.

use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::routing::BundleRouter;
use crate::buffer::Pool;
use crate::node::CoreHandle;
use crate::reactor::{Io, Wait, os};
use crate::server::connection::Connections;

/// Less than this at once cannot have grown any buffer by much.
const HEAVY_TRAFFIC_BYTES: usize = 16 << 10;
/// Spare buffers are freed once there has been no heavy traffic for this long.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// The allocator keeps for each thread the most that the thread ever had, so backlogs that come and
/// go on several cores add up to more than the limit. Trimming this often keeps the soak within it.
const TRIM_INTERVAL: Duration = Duration::from_millis(250);
/// Memory is also released after the use by peers has fallen this far, as when many have left. A
/// trim locks every thread's heap in turn, so the swings of a few large messages should not cause one.
const LARGE_FALL_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct MemoryManager {
    release_at: Option<Instant>,
    trim_at: Option<Instant>,
    /// The most memory that peers have used since the last large fall.
    peak_bytes: usize,
}

impl MemoryManager {
    pub fn prepare(&mut self, connections: &mut Connections, now: Instant, wait: &mut Wait) {
        self.postpone_release(connections, now);
        wait.until(self.release_at, now);
        wait.until(self.trim_at, now);
    }

    pub fn check(&mut self, connections: &mut Connections, router: &mut BundleRouter, io: &mut Io) {
        let now = io.now();
        self.postpone_release(connections, now);
        let is_quiet = self.release_at.take_if(|at| *at <= now).is_some();
        if is_quiet || connections.node.pool.is_low_on_memory() {
            connections.release_spare_memory();
            router.release_spare_memory(connections);
        }
        connections.update_charges();
        if connections.node.pool.must_shed() {
            shed(connections, io);
        }
        // One call trims every thread's memory, so the cores share one rate.
        let node = &connections.node;
        let is_due = is_quiet || self.trim_at.take_if(|at| *at <= now).is_some();
        let may_trim =
            || node.trims.try_lock().is_ok_and(|mut rate| rate.allows(1, TRIM_INTERVAL, now));
        if is_due && may_trim() {
            os::release_free_memory();
        } else if is_quiet {
            // If this is refused too, another core will have trimmed in the meantime.
            self.trim_at = Some(now + TRIM_INTERVAL);
        }
        if self.trim_at.is_none() && node.pool.should_release_memory() {
            self.trim_at = Some(now + TRIM_INTERVAL);
        }
        self.plan_release_after_fall(&node.pool, now);
    }

    fn postpone_release(&mut self, connections: &mut Connections, now: Instant) {
        if connections.take_peak_traffic_bytes() >= HEAVY_TRAFFIC_BYTES {
            self.release_at = Some(now + QUIET_TIME);
        }
    }

    /// Plans a release once the use by peers has fallen far. A trim alone would not do, because
    /// spare bundles still hold the patterns of those who left.
    fn plan_release_after_fall(&mut self, pool: &Pool, now: Instant) {
        let used_bytes = pool.used_by_peers();
        self.peak_bytes = self.peak_bytes.max(used_bytes);
        if self.release_at.is_none() && self.peak_bytes - used_bytes >= LARGE_FALL_BYTES {
            self.release_at = Some(now + QUIET_TIME);
            self.peak_bytes = used_bytes;
        }
    }
}

/// Closes the connections that hold the most memory, the largest first, until there is enough. It
/// leaves the work to another core if that core has a much larger connection.
fn shed(connections: &mut Connections, io: &mut Io) {
    let holders = connections.tokens().map(|token| (connections.held_bytes(token), token));
    let mut holders: BinaryHeap<_> = holders.filter(|&(held_bytes, _)| held_bytes > 0).collect();
    while connections.node.pool.must_shed()
        && let Some(&(held_bytes, token)) = holders.peek()
        && core_with_larger_holder(connections, held_bytes).is_none()
    {
        holders.pop();
        connections.evict(io, token);
        // What a connection keeps in order to get its close code may still be more than others
        // hold.
        holders.extend(Some((connections.held_bytes(token), token)).filter(|&(left, _)| left > 0));
    }
    let largest_bytes = holders.peek().map_or(0, |&(held_bytes, _)| held_bytes);
    connections.handle().largest_holder_bytes.store(largest_bytes, Relaxed);
    if connections.node.pool.must_shed()
        && let Some(other) = core_with_larger_holder(connections, largest_bytes)
    {
        other.notify();
    }
}

/// Returns another core that may have a connection holding more than twice `held_bytes`.
fn core_with_larger_holder(connections: &Connections, held_bytes: usize) -> Option<&CoreHandle> {
    let mut others =
        connections.node.cores.iter().filter(|&core| !std::ptr::eq(core, connections.handle()));
    others.find(|core| core.largest_holder_bytes.load(Relaxed) > 2 * held_bytes)
}
