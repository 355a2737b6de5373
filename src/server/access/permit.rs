//! The one place where permission is decided.

use std::time::Instant;

use super::token::TokenFault;
use crate::protocol::excerpt;
use crate::protocol::json::{Code, Rejection};
use crate::server::close_reason::CloseReason;
use crate::topic::Pattern;

/// Each command, ping or request gets a reply, so this bounds what a stranger can be owed.
const MOST_STRANGER_ACTS: u8 = 32;

/// Something that takes permission.
#[derive(Clone, Copy)]
pub enum Act<'a> {
    Publish(&'a [u8]),
    Subscribe(&'a Pattern),
    /// A request or a one-way to the client of this name.
    Send(&'a [u8]),
    /// Whatever else a backend can do: disconnect a client, count subscribers, read the metrics.
    Operate,
}

/// What a token allows, and until when.
pub struct Grants {
    pub subscribe: Box<[Pattern]>,
    pub publish: Box<[Pattern]>,
    pub send: Box<[Pattern]>,
    pub expires: Instant,
}

/// Every publish looks at it, and a tag of its own is quicker to read than a niche.
#[repr(u8)]
pub enum Permit {
    /// A backend or a link that has shown its key; or anyone, if the door asks for none.
    Full,
    Client(Box<Grants>),
    /// A Fluent sender.
    Shipper,
    /// It has yet to show a credential. Without a deadline, its door keeps the time.
    Stranger {
        acts: u8,
        deadline: Option<Instant>,
    },
}

impl Permit {
    pub fn stranger(deadline: Option<Instant>) -> Self {
        Permit::Stranger { deadline, acts: 0 }
    }

    #[inline]
    pub fn allows(&self, act: Act<'_>) -> bool {
        match self {
            Permit::Full => true,
            Permit::Client(grants) => grants.allow(act),
            Permit::Shipper => matches!(act, Act::Publish(_)),
            Permit::Stranger { .. } => false,
        }
    }

    #[inline]
    pub fn check(&self, act: Act<'_>) -> Result<(), Rejection> {
        if self.allows(act) { Ok(()) } else { Err(forbidden(act)) }
    }

    #[inline]
    pub fn is_stranger(&self) -> bool {
        matches!(self, Permit::Stranger { .. })
    }

    /// Counts something that is going to be answered, and returns false if it has to be the last.
    #[inline]
    pub fn tolerates_more(&mut self) -> bool {
        let Permit::Stranger { acts, .. } = self else { return true };
        *acts = acts.saturating_add(1);
        *acts < MOST_STRANGER_ACTS
    }

    /// When the connection is closed unless it has signed in or renewed, and why.
    #[inline]
    pub fn deadline(&self) -> Option<(Instant, CloseReason)> {
        match *self {
            Permit::Client(ref grants) => Some((grants.expires, TokenFault::Expired.into())),
            Permit::Stranger { deadline: Some(deadline), .. } => {
                Some((deadline, CloseReason::Unauthorized("it did not sign in in time")))
            }
            _ => None,
        }
    }

    /// We were not reading from it, so a stranger has until `later` at least. A token expires anyway.
    pub fn forgive(&mut self, later: Instant) {
        if let Permit::Stranger { deadline: Some(deadline), .. } = self {
            *deadline = later.max(*deadline);
        }
    }
}

impl Grants {
    #[inline(never)]
    fn allow(&self, act: Act<'_>) -> bool {
        match act {
            Act::Publish(topic) => self.publish.iter().any(|grant| grant.matches(topic)),
            Act::Subscribe(pattern) => self.subscribe.iter().any(|grant| grant.covers(pattern)),
            Act::Send(name) => self.send.iter().any(|grant| grant.matches(name)),
            Act::Operate => false,
        }
    }
}

#[cold]
#[inline(never)]
fn forbidden(act: Act<'_>) -> Rejection {
    let (doing, name) = match act {
        Act::Publish(topic) => ("publishing to", topic),
        Act::Subscribe(pattern) => ("subscribing to", pattern.as_bytes()),
        Act::Send(name) => ("sending to", name),
        Act::Operate => return Rejection::new(Code::Forbidden, "this takes an API key"),
    };
    Rejection::new(Code::Forbidden, format!("the token does not grant {doing} {}", excerpt(name)))
}
