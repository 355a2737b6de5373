//! Gives sealed bundles one node-wide order, and queues each for the cores that need it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::census::Census;
use super::{Answer, Bundle};

pub struct Sequencer {
    order: Mutex<Order>,
    /// For each core, the memory of the bundles that it has yet to finish routing.
    queued_bytes: Box<[AtomicUsize]>,
}

/// Subscriptions are counted under the same lock that orders bundles. A core is therefore left out
/// of a bundle only if, at that point in the order, it has no subscription that matches.
struct Order {
    census: Census,
    queues: Box<[VecDeque<Arc<Bundle>>]>,
}

/// What a core has taken from the sequencer.
pub struct Inbox {
    pub bundles: VecDeque<Arc<Bundle>>,
    /// For the queries in its own bundles, in their order.
    pub answers: VecDeque<Answer>,
    /// For each core, whether it was given the bundle of the last exchange.
    pub receivers: Box<[bool]>,
}

impl Inbox {
    pub fn new(cores: usize) -> Self {
        Self {
            bundles: VecDeque::new(),
            answers: VecDeque::new(),
            receivers: vec![false; cores].into(),
        }
    }
}

impl Sequencer {
    pub fn new(cores: usize) -> Self {
        let queues = vec![VecDeque::new(); cores].into();
        Self {
            order: Mutex::new(Order { census: Census::default(), queues }),
            queued_bytes: (0..cores).map(|_| AtomicUsize::new(0)).collect(),
        }
    }

    /// Orders a bundle, if there is one, and moves all that is queued for `core` into `inbox`.
    pub fn exchange(&self, core: usize, bundle: Option<Arc<Bundle>>, inbox: &mut Inbox) {
        let Inbox { bundles, answers, receivers } = inbox;
        receivers.fill(false);
        let mut order = self.lock();
        if let Some(bundle) = &bundle {
            order.census.admit(bundle, receivers, answers);
            for receiver in (0..receivers.len()).filter(|&index| receivers[index]) {
                self.queued_bytes[receiver].fetch_add(bundle.charge.bytes(), Relaxed);
                order.queues[receiver].push_back(bundle.clone());
            }
        }
        bundles.append(&mut order.queues[core]);
    }

    /// `core` has routed all of a bundle.
    pub fn finish(&self, core: usize, bundle: Arc<Bundle>) {
        self.queued_bytes[core].fetch_sub(bundle.charge.bytes(), Relaxed);
    }

    /// How much the core that is furthest behind has yet to route.
    pub fn longest_queue_bytes(&self) -> usize {
        self.queued_bytes.iter().map(|bytes| bytes.load(Relaxed)).max().unwrap_or(0)
    }

    pub fn has_subscriptions(&self) -> bool {
        !self.lock().census.is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, Order> {
        self.order.lock().expect("no core has panicked")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Pool;
    use crate::message::{Kind, Message, Op};
    use crate::topic::Pattern;

    fn receivers_of(sequencer: &Sequencer, core: usize, fill: impl Fn(&mut Bundle)) -> Vec<bool> {
        let (mut bundle, mut inbox) = (Bundle::new(core, &Pool::new(1 << 20)), Inbox::new(3));
        fill(&mut bundle);
        sequencer.exchange(core, Some(Arc::new(bundle)), &mut inbox);
        inbox.receivers.into()
    }

    #[test]
    fn only_interested_cores_are_given_a_bundle() {
        let sequencer = Sequencer::new(3);
        let pattern = || Pattern::parse(b"a.*").unwrap();
        let publish = |topic: &[u8]| {
            let message = Message::new(topic, Kind::Text, b"");
            receivers_of(&sequencer, 0, |bundle| bundle.publish(0, message, false))
        };
        for subscription in 0..2 {
            receivers_of(&sequencer, 2, |b| {
                b.push(Op::Subscribe { subscription, pattern: pattern() })
            });
        }
        assert_eq!(publish(b"b.b"), [true, false, false]);
        for subscription in 0..2 {
            assert_eq!(publish(b"a.b"), [true, false, true]);
            receivers_of(&sequencer, 2, |b| {
                b.push(Op::Unsubscribe { subscription, pattern: pattern() });
            });
        }
        assert_eq!(publish(b"a.b"), [true, false, false]);
        assert!(!sequencer.has_subscriptions());
    }
}
