//! Errands: the ops that concern particular connections, wherever those are, and not a topic.

use std::time::Duration;

use super::Kind;

/// One step on a request's path. No id is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hop {
    Connection(u64),
}

/// What a connection can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A client of `/ws`, which takes anything.
    Client,
    /// A room's member. It has no protocol, so it can only be disconnected.
    Member,
    /// An HTTP connection, which waits for the outcome of one errand at a time.
    Backend,
}

/// What a *party*, a connection that has a name or calls one, is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    /// It becomes a party, under the name in `from` if there is one.
    Arrive {
        socket: u32,
        role: Role,
    },
    Depart,
    /// It has fallen behind with its output, or has caught up.
    Backlogged(bool),
    Request {
        timeout: Duration,
    },
    OneWay,
    Disconnect,
    /// It ends the request that it was given under this number.
    Conclude {
        oid: u64,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The parcel's body is the answer.
    Answered,
    /// The parcel's body is an error from the answering client.
    Declined,
    /// A one-way or a disconnect has found its client.
    Sent,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NoRoute,
    Timeout,
    Disconnected,
    TooManyRequests,
    Backlogged,
    NoMemory,
}

/// The bytes that go with a deed. Those that it has no use for are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parcel<'a> {
    pub to: &'a [u8],
    pub from: &'a [u8],
    /// The caller's own name for a request.
    pub id: &'a [u8],
    pub kind: Kind,
    pub body: &'a [u8],
}

impl Parcel<'_> {
    pub const EMPTY: Self = Self { to: b"", from: b"", id: b"", kind: Kind::Json, body: b"" };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errand<'a> {
    pub party: Hop,
    pub deed: Deed,
    pub parcel: Parcel<'a>,
}
