//! Seals what the turn accepted, and routes every core's bundles in the node's order.

use std::time::{Duration, Instant};

use crate::message::Inbox;
use crate::reactor::{Io, Wait};
use crate::server::Core;

pub struct Routing {
    /// Whether another thread asked for this turn.
    pub was_notified: bool,
    inbox: Inbox,
    /// How far the first bundle of the inbox has been routed.
    next_op: usize,
}

impl Routing {
    pub fn new(cores: usize) -> Self {
        Self { was_notified: false, inbox: Inbox::new(cores), next_op: 0 }
    }
}

pub fn prepare(core: &mut Core, _now: Instant, wait: &mut Wait) {
    let has_ops = !core.sealer.open.ops().is_empty() || !core.routing.inbox.bundles.is_empty();
    if has_ops || core.peer().is_notified() {
        wait.at_most(Duration::ZERO);
    }
}

pub fn check(core: &mut Core, io: &mut Io) {
    core.routing.was_notified = core.peer().take_notification();
    let (node, routing) = (&core.node, &mut core.routing);

    let sealed = core.sealer.seal();
    if sealed.is_some() || routing.was_notified {
        node.sequencer.exchange(core.index, sealed, &mut routing.inbox);
        for (index, peer) in node.cores.iter().enumerate() {
            if routing.inbox.receivers[index] && index != core.index {
                peer.notify();
            }
        }
    }

    let now = io.read_clock();
    let Inbox { bundles, answers, .. } = &mut routing.inbox;
    while let Some(bundle) = bundles.front() {
        let answers = (bundle.origin() == core.index).then_some(&mut *answers);
        routing.next_op = core.fanout.route(bundle, routing.next_op, answers, now);
        if routing.next_op < bundle.ops().len() {
            break;
        }
        node.sequencer.finish(core.index, bundles.pop_front().expect("it was just routed"));
        routing.next_op = 0;
    }
}
