//! Decides each errand. A request leaves the table in exactly one way, and its caller hears of it
//! then, so it has exactly one outcome.

use std::time::{Duration, Instant};

use smallvec::smallvec;

use super::directory::{Directory, Target};
use super::open::{OpenRequests, Request, Side};
use crate::buffer::{Account, Charge, Pool};
use crate::message::{Address, Deed, Errand, Failure, Hop, Outcome, Post, Role, Task};

/// Expiring holds the node's lock, so what is left over waits for the next turn.
const MOST_EXPIRED_AT_ONCE: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each caller.
    pub open_requests: usize,
    pub timeout: Duration,
}

pub struct Switchboard {
    directory: Directory,
    open: OpenRequests,
    limits: Limits,
    charge: Charge,
}

impl Switchboard {
    pub fn new(limits: Limits, pool: &Pool) -> Self {
        let (directory, open) = Default::default();
        Self { directory, open, limits, charge: pool.charge(Account::Requests) }
    }

    /// Decides an errand that `core` accepted.
    pub fn decide(&mut self, core: u32, errand: Errand<'_>, now: Instant, post: &mut Post) {
        let Errand { party, deed, parcel } = errand;
        let outcome = match deed {
            Deed::Arrive { socket, role } => {
                return self.directory.add(party, Address { core, socket, role }, parcel.from);
            }
            Deed::Depart => return self.remove(party, post),
            Deed::Backlogged(is_behind) => return self.directory.set_ready(party, !is_behind),
            Deed::Conclude { oid, outcome } => {
                // Late, repeated and forged answers all find nothing here.
                let Some(request) = self.open.take(party, oid) else { return };
                return self.conclude(request, outcome, post);
            }
            // It has been disconnected, and its core has yet to hear.
            _ if self.directory.address(party).is_none() => return,
            Deed::Request { timeout } => match self.request(errand, timeout, now, post) {
                Ok(()) => return,
                Err(failure) => Outcome::Failed(failure),
            },
            Deed::OneWay => self.send_one_way(parcel.to, post),
            Deed::Disconnect => self.disconnect(parcel.to, post),
        };
        if let Some(caller) = self.directory.address(party)
            && (outcome != Outcome::Sent || caller.role == Role::Backend)
        {
            post.send(caller, Task::Conclude { id: parcel.id.into(), outcome });
        }
    }

    /// Fails requests whose time is up.
    pub fn expire(&mut self, now: Instant, post: &mut Post) {
        for _ in 0..MOST_EXPIRED_AT_ONCE {
            let Some(request) = self.open.take_expired(now) else { break };
            self.conclude(request, Outcome::Failed(Failure::Timeout), post);
        }
    }

    /// When [`expire`](Self::expire) is next due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.open.next_deadline()
    }

    /// Brings its charge up to date, after a bundle.
    pub fn settle_charge(&mut self) {
        self.charge.set(self.open.bytes());
    }

    pub fn open_requests(&self) -> usize {
        self.open.len()
    }

    pub fn parties(&self) -> usize {
        self.directory.parties()
    }

    fn request(
        &mut self,
        Errand { party, parcel, .. }: Errand<'_>,
        timeout: Duration,
        now: Instant,
        post: &mut Post,
    ) -> Result<(), Failure> {
        if self.open.count_made_by(party) >= self.limits.open_requests {
            return Err(Failure::TooManyRequests);
        }
        let Target { hop: target, address, oid } = self.directory.choose(parcel.to)?;
        let request = Request { path: smallvec![party], id: parcel.id.into(), target, oid };
        self.open.insert(request, now, now + timeout.min(self.limits.timeout));
        post.send(address, Task::Request { target, oid });
        Ok(())
    }

    fn send_one_way(&mut self, name: &[u8], post: &mut Post) -> Outcome {
        let mut outcome = Outcome::Failed(Failure::NoRoute);
        for (_, address) in self.directory.holders(name) {
            if address.role == Role::Client {
                post.send(address, Task::OneWay);
                outcome = Outcome::Sent;
            }
        }
        outcome
    }

    /// The name is free from this point in the order, though its sockets take a moment to close.
    fn disconnect(&mut self, name: &[u8], post: &mut Post) -> Outcome {
        let holders: Vec<_> = self.directory.holders(name).collect();
        for &(hop, address) in &holders {
            post.send(address, Task::Disconnect);
            self.remove(hop, post);
        }
        if holders.is_empty() { Outcome::Failed(Failure::NoRoute) } else { Outcome::Sent }
    }

    fn remove(&mut self, party: Hop, post: &mut Post) {
        self.directory.remove(party);
        while self.open.take_any(party, Side::Caller).is_some() {}
        while let Some(request) = self.open.take_any(party, Side::Target) {
            self.conclude(request, Outcome::Failed(Failure::Disconnected), post);
        }
    }

    fn conclude(&self, request: Request, outcome: Outcome, post: &mut Post) {
        let caller = self.directory.address(request.party(Side::Caller));
        let caller = caller.expect("a party's requests go with it");
        post.send(caller, Task::Conclude { id: request.id, outcome });
    }
}
