//! Ends a core: every connection is told, and has a moment to take what it is owed. Links go last,
//! so that all that was confirmed here reaches the other workers.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::pressure::RECHECK_INTERVAL;
use crate::reactor::{Io, Token, Wait};
use crate::server::Core;
use crate::server::close_reason::CloseReason;

const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Shutdown {
    deadline: Option<Instant>,
    has_closed_links: bool,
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
    if core.shutdown.deadline.is_some() && !core.shutdown.has_closed_links {
        wait.at_most(RECHECK_INTERVAL);
    }
}

pub fn check(core: &mut Core, io: &mut Io) {
    if core.shutdown.has_closed_links || !core.node.is_stopping() {
        return;
    }
    if core.shutdown.deadline.is_none() {
        core.shutdown.deadline = Some(io.now() + GRACE);
        io.backend.set_accepting(false);
        close_all(core, io, false);
        // Routing has come before this hook, so all that the core's clients sent is ordered.
        core.node.cores_without_clients.fetch_add(1, SeqCst);
    }
    if core.node.cores_without_clients.load(SeqCst) == core.node.cores.len() {
        core.shutdown.has_closed_links = true;
        close_all(core, io, true);
    }
}

fn close_all(core: &mut Core, io: &mut Io, with_links: bool) {
    let doomed =
        core.connections.iter().filter(|(_, connection)| with_links || connection.link().is_none());
    for token in doomed.map(|(key, _)| key as Token).collect::<Vec<_>>() {
        core.close(io, token, CloseReason::Shutdown);
    }
}
