//! Ends a core: every connection is told, and has a moment to take what it is owed.

use std::time::{Duration, Instant};

use crate::reactor::{Io, Token, Wait};
use crate::server::Core;
use crate::server::close_reason::CloseReason;

const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Shutdown {
    deadline: Option<Instant>,
}

impl Core {
    /// Whether the node is stopping, and this core's loop need not turn again.
    pub fn has_stopped(&self, now: Instant) -> bool {
        self.shutdown
            .deadline
            .is_some_and(|deadline| deadline <= now || self.connections.is_empty())
    }
}

pub fn prepare(core: &mut Core, now: Instant, wait: &mut Wait) {
    wait.until(core.shutdown.deadline, now);
}

pub fn check(core: &mut Core, io: &mut Io) {
    if core.shutdown.deadline.is_some() || !core.node.is_stopping() {
        return;
    }
    core.shutdown.deadline = Some(io.now() + GRACE);
    io.backend.set_accepting(false);
    let tokens: Vec<Token> = core.connections.iter().map(|(key, _)| key as Token).collect();
    for token in tokens {
        core.close(io, token, CloseReason::Shutdown);
    }
}
