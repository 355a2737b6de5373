//! Coalescing: the poll waits out the window, and then the batch is written, a slice each turn.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::reactor::{Io, Wait};
use crate::server::Core;

pub fn prepare(core: &mut Core, now: Instant, wait: &mut Wait) {
    wait.until(core.fanout.flush_deadline(now), now);
}

pub fn check(core: &mut Core, io: &mut Io) {
    let start = io.now();
    let effort = core.fanout.flush(start, |writes, slices| io.backend.send(writes, slices));
    if effort.writes > 0 {
        core.fanout.window.note_writes(effort.writes, start..io.read_clock());
        core.peer().counters.writes.fetch_add(effort.writes as u64, Relaxed);
        core.tidying.note_traffic(effort.bytes, start);
    }
    core.peer().counters.filterings.store(core.fanout.filterings(), Relaxed);
    while let Some((token, notice)) = core.fanout.outboxes.next_notice() {
        core.handle_notice(io, token, notice);
    }
}
