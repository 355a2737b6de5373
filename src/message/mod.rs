//! Messages, the bundles that carry them between cores, and the one order that bundles take.
//!
//! Nothing here knows a wire format, a socket or the time.

mod bundle;
mod sealer;
mod sequencer;

pub use bundle::{Bundle, Op};
pub use sealer::Sealer;
pub use sequencer::Sequencer;

/// What a payload is known to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One valid JSON value, without white space around it.
    Json,
    /// Valid UTF-8.
    Text,
    /// Any bytes, which their sender marked as binary.
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub topic: &'a [u8],
    /// The sender's name, in UTF-8; empty if it has none.
    pub from: &'a [u8],
    pub kind: Kind,
    pub payload: &'a [u8],
}

/// What encoded bytes still need around them before they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Envelope {
    /// Nothing: they are ready for the wire.
    None,
    /// A pack of text, which they may share with their neighbours.
    Text,
    /// A pack of binary, likewise.
    Binary,
}
