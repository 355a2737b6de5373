//! Gives sealed bundles one node-wide order, and queues each for the cores that need it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::{Bundle, Op};
use crate::topic::{Pattern, TopicTree};

/// About 20 µs of matching under the lock. A bundle that needs more goes to every core, which is
/// always correct, and costs little beside a bundle of that size.
const MOST_MATCH_STEPS: usize = 1000;

pub struct Sequencer {
    order: Mutex<Order>,
    /// For each core, the memory of the bundles that it has yet to finish routing.
    queued_bytes: Box<[AtomicUsize]>,
}

/// Subscriptions are counted under the same lock that orders bundles. A core is therefore left out
/// of a bundle only if, at that point in the order, it has no subscription that matches.
struct Order {
    counts: TopicTree<SmallVec<[Count; 2]>>,
    queues: Box<[VecDeque<Arc<Bundle>>]>,
}

/// One core's subscriptions to one pattern.
struct Count {
    core: u32,
    subscriptions: u32,
}

impl Sequencer {
    pub fn new(cores: usize) -> Self {
        let queues = vec![VecDeque::new(); cores].into();
        Self {
            order: Mutex::new(Order { counts: TopicTree::default(), queues }),
            queued_bytes: (0..cores).map(|_| AtomicUsize::new(0)).collect(),
        }
    }

    /// Orders a bundle, if there is one, and moves all that is queued for `core` into `inbox`.
    /// Afterwards `receivers` tells for each core whether the bundle was queued for it.
    pub fn exchange(
        &self,
        core: usize,
        bundle: Option<Arc<Bundle>>,
        receivers: &mut [bool],
        inbox: &mut VecDeque<Arc<Bundle>>,
    ) {
        receivers.fill(false);
        let mut order = self.lock();
        if let Some(bundle) = &bundle {
            order.admit(bundle, receivers);
            for receiver in (0..receivers.len()).filter(|&index| receivers[index]) {
                self.queued_bytes[receiver].fetch_add(bundle.charge.bytes(), Relaxed);
                order.queues[receiver].push_back(bundle.clone());
            }
        }
        inbox.append(&mut order.queues[core]);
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
        !self.lock().counts.is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, Order> {
        self.order.lock().expect("no core has panicked")
    }
}

impl Order {
    fn admit(&mut self, bundle: &Bundle, receivers: &mut [bool]) {
        receivers[bundle.origin] = true;
        let mut left_out = receivers.len() - 1;
        let (mut last_topic, mut steps) = (None, 0);
        for op in bundle.ops() {
            match op {
                Op::Subscribe { pattern, .. } => self.count_in(pattern, bundle.origin as u32),
                Op::Unsubscribe { pattern, .. } => self.count_out(pattern, bundle.origin as u32),
                Op::Publish(publish) if left_out > 0 && last_topic != Some(publish.topic) => {
                    last_topic = Some(publish.topic);
                    steps += self.counts.for_each_match(bundle.bytes(publish.topic), |counts| {
                        for count in counts {
                            let known =
                                std::mem::replace(&mut receivers[count.core as usize], true);
                            left_out -= usize::from(!known);
                        }
                    });
                    if steps > MOST_MATCH_STEPS {
                        receivers.fill(true);
                        left_out = 0;
                    }
                }
                _ => {}
            }
        }
    }

    fn count_in(&mut self, pattern: &Pattern, core: u32) {
        let counts = self.counts.get_or_default(pattern);
        match counts.iter_mut().find(|count| count.core == core) {
            Some(count) => count.subscriptions += 1,
            None => counts.push(Count { core, subscriptions: 1 }),
        }
    }

    fn count_out(&mut self, pattern: &Pattern, core: u32) {
        let counts = self.counts.get_or_default(pattern);
        counts.retain(|count| {
            count.subscriptions -= u32::from(count.core == core);
            count.subscriptions > 0
        });
        if counts.is_empty() {
            self.counts.remove(pattern);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Pool;
    use crate::message::{Kind, Message};

    fn receivers_of(sequencer: &Sequencer, core: usize, fill: impl Fn(&mut Bundle)) -> [bool; 3] {
        let mut bundle = Bundle::new(core, &Pool::new(1 << 20));
        fill(&mut bundle);
        let mut receivers = [false; 3];
        sequencer.exchange(core, Some(Arc::new(bundle)), &mut receivers, &mut VecDeque::new());
        receivers
    }

    #[test]
    fn only_interested_cores_are_given_a_bundle() {
        let sequencer = Sequencer::new(3);
        let pattern = || Pattern::parse(b"a.*").unwrap();
        let publish = |topic: &[u8]| {
            let message = Message { topic, from: b"", kind: Kind::Text, payload: b"" };
            receivers_of(&sequencer, 0, |bundle| bundle.publish(0, message))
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
