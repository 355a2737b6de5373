//! What a node keeps under the sequencer's lock, so that it changes in step with the order.

use std::time::Instant;

use super::Config;
use crate::buffer::Pool;
use crate::cluster::Interests;
use crate::message::{Bundle, Op, Post};
use crate::request::{Settings, Switchboard};

pub struct Tables {
    pub switchboard: Switchboard,
    /// Only in a cluster.
    pub interests: Option<Interests>,
}

impl Tables {
    pub fn new(config: &Config, pool: &Pool) -> Self {
        let settings = Settings {
            open_requests: config.max_requests,
            timeout: config.request_timeout,
            is_router: config.role.is_router(),
        };
        let interests = config.cluster.as_ref().map(|_| Interests::default());
        Self { switchboard: Switchboard::new(settings, pool), interests }
    }

    /// Decides a bundle's ops, and returns when an [`Op::Expire`] is next due.
    pub fn decide(&mut self, bundle: &Bundle, now: Instant, post: &mut Post) -> Option<Instant> {
        let (Self { switchboard, interests }, core) = (self, bundle.origin() as u32);
        if let Some(interests) = interests {
            // Ahead of the whole bundle, since a transaction's replies precede its subscribes.
            post.op = 0;
            for op in bundle.ops() {
                match op {
                    Op::Subscribe(new) if !new.is_for_link => {
                        interests.subscribe(core, new, now, post)
                    }
                    Op::Unsubscribe(old) if !old.is_for_link => interests.unsubscribe(old),
                    _ => {}
                }
            }
        }
        for (index, op) in bundle.ops().iter().enumerate() {
            post.op = index;
            match (op, &mut *interests) {
                (&Op::Errand(errand), _) => {
                    switchboard.decide(core, bundle.errand(errand), now, post)
                }
                (Op::Expire, interests) => {
                    switchboard.expire(now, post);
                    interests.iter_mut().for_each(|interests| interests.expire(now, post));
                }
                (&Op::Signal(signal), Some(interests)) => interests.hear(core, signal, post),
                _ => {}
            }
        }
        switchboard.settle_charge();
        let hold_deadline = interests.as_mut().and_then(|interests| {
            interests.finish_bundle(post);
            interests.next_deadline()
        });
        hold_deadline.into_iter().chain(switchboard.next_deadline()).min()
    }
}
