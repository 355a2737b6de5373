//! All that a door can do on behalf of one connection. Every door publishes and subscribes through
//! this, so limits are applied in one place.

use std::time::{Duration, Instant};

use crate::fanout::{Denial, Fanout};
use crate::message::{Bundle, Envelope, Message};
use crate::protocol::json::{Code, Rejection};
use crate::protocol::{Format, Scratch};
use crate::reactor::Token;
use crate::server::Node;
use crate::server::rate::Rate;
use crate::topic::Pattern;

/// Buffers that all of a core's doors share.
#[derive(Default)]
pub struct Scratches {
    pub parsing: Scratch,
    pub replying: Scratch,
}

pub struct Intake<'a> {
    pub socket: Token,
    pub now: Instant,
    pub node: &'a Node,
    pub bundle: &'a mut Bundle,
    pub fanout: &'a mut Fanout,
    pub scratches: &'a mut Scratches,
    pub is_admitted: &'a mut bool,
    pub has_published: bool,
}

impl Intake<'_> {
    /// Whether the node has room for this connection, which it may have made since accepting it.
    pub fn admit(&mut self) -> bool {
        *self.is_admitted = *self.is_admitted || self.node.admit();
        *self.is_admitted
    }

    pub fn set_delivery(&mut self, format: Format, echo: bool) {
        self.fanout.set_delivery(self.socket, format, echo);
    }

    #[inline]
    pub fn publish(&mut self, message: Message<'_>, rate: &mut Rate) -> Result<(), Rejection> {
        if let Some(most) = self.node.config.max_publish_rate
            && !rate.allows(most, Duration::from_secs(1), self.now)
        {
            let message = format!("a connection may publish {most} messages a second");
            return Err(Rejection::new(Code::RateLimited, message));
        }
        self.bundle.publish(self.socket, message);
        self.has_published = true;
        Ok(())
    }

    /// Returns the copy of the pattern that its subscribers share.
    pub fn subscribe(&mut self, pattern: Pattern) -> Result<&Pattern, Rejection> {
        let most = self.node.config.max_subscriptions;
        let outcome = self.fanout.subscriptions.subscribe(self.socket, pattern, most, self.bundle);
        outcome.map_err(|denial| match denial {
            Denial::TooMany => {
                Rejection::new(Code::Limit, format!("a connection may have {most} subscriptions"))
            }
            Denial::NoMemory => {
                Rejection::new(Code::Overloaded, "the server has no memory for more subscriptions")
            }
        })
    }

    pub fn unsubscribe(&mut self, pattern: &Pattern) {
        self.fanout.subscriptions.unsubscribe(self.socket, pattern, self.bundle);
    }

    /// Sends bytes that are ready for the wire.
    pub fn reply(&mut self, parts: &[&[u8]]) {
        self.bundle.reply(self.socket, parts, Envelope::None);
    }

    /// Sends the JSON that `write` appends, as an item of `format`.
    pub fn reply_json(&mut self, format: Format, write: impl FnOnce(&mut Vec<u8>)) {
        let item = format.json_item(&mut self.scratches.replying, write);
        self.bundle.reply(self.socket, &[&item.header, item.body], item.envelope);
    }
}
