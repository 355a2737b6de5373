//! Gives memory back once heavy traffic has passed.

use std::time::{Duration, Instant};

use crate::reactor::{Io, Wait, os};
use crate::server::Core;

/// Less than this at once cannot have grown any buffer by much.
const HEAVY_BYTES: usize = 16 << 10;
const QUIET_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tidying {
    due: Option<Instant>,
}

impl Tidying {
    /// This many bytes were read, written or dropped at once.
    pub fn note_traffic(&mut self, bytes: usize, now: Instant) {
        if bytes >= HEAVY_BYTES {
            self.due = Some(now + QUIET_TIME);
        }
    }
}

impl Core {
    pub(super) fn release_spare_memory(&mut self) {
        self.sealer.release_spare_memory();
        self.node.sequencer.release_spare_memory(self.index, &mut self.routing.inbox);
        self.fanout.release_spare_memory();
        self.scratches.release_spare_memory();
    }
}

pub fn prepare(core: &mut Core, now: Instant, wait: &mut Wait) {
    wait.until(core.tidying.due, now);
}

pub fn check(core: &mut Core, io: &mut Io) {
    if core.tidying.due.take_if(|due| *due <= io.now()).is_some() {
        core.release_spare_memory();
        os::release_free_memory();
    }
}
