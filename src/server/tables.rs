//! What a node keeps under the sequencer's lock, so that it changes in step with the order.

use std::time::Instant;

use super::Config;
use crate::buffer::Pool;
use crate::message::{Bundle, Op, Post};
use crate::request::{Limits, Switchboard};

pub struct Tables {
    pub switchboard: Switchboard,
}

impl Tables {
    pub fn new(config: &Config, pool: &Pool) -> Self {
        let limits = Limits { open_requests: config.max_requests, timeout: config.request_timeout };
        Self { switchboard: Switchboard::new(limits, pool) }
    }

    /// Decides a bundle's errands, and returns when an [`Op::Expire`] is next due.
    pub fn decide(&mut self, bundle: &Bundle, now: Instant, post: &mut Post) -> Option<Instant> {
        let core = bundle.origin() as u32;
        for (index, op) in bundle.ops().iter().enumerate() {
            post.op = index;
            match *op {
                Op::Errand(errand) => {
                    self.switchboard.decide(core, bundle.errand(errand), now, post)
                }
                Op::Expire => self.switchboard.expire(now, post),
                _ => {}
            }
        }
        self.switchboard.settle_charge();
        self.switchboard.next_deadline()
    }
}
