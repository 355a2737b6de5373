//! What the load client needs from a wire protocol. A protocol never touches a socket or a clock.

mod rooms;

use anyhow::Result;

pub use rooms::Rooms;

#[derive(Clone, Copy)]
pub enum Role {
    Subscriber { topic: usize },
    Publisher,
}

impl Role {
    pub fn of(subscribed_topic: Option<usize>) -> Self {
        subscribed_topic.map_or(Self::Publisher, |topic| Self::Subscriber { topic })
    }
}

/// What some received bytes held.
#[derive(Debug, Default, PartialEq)]
pub struct Decoded {
    /// The bytes after these are the start of something unfinished.
    pub consumed_bytes: usize,
    pub messages: usize,
    pub payload_bytes: usize,
    pub pings: usize,
}

pub trait Protocol {
    /// The first bytes that a connection sends.
    fn handshake(&self, role: Role) -> Vec<u8>;

    /// Gives the length of the server's answer once it is whole. A subscriber is then subscribed.
    fn parse_answer(&self, bytes: &[u8]) -> Result<Option<usize>>;

    /// Appends a publish. The payload is letters and digits, so it needs no escaping.
    fn publish(&self, role: Role, topic: usize, payload: &[u8], out: &mut Vec<u8>);

    /// Counts the whole messages in `bytes`, and appends to `replies` what the server is owed.
    /// Payloads are listed only if asked for: most connections are just counted, at full speed.
    fn decode<'a>(
        &self,
        bytes: &'a [u8],
        payloads: Option<&mut Vec<&'a [u8]>>,
        replies: &mut Vec<u8>,
    ) -> Result<Decoded>;
}
