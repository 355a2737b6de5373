//! Decides each errand. A request leaves the table in exactly one way, and its caller hears of it
//! then, so it has exactly one outcome. Every node on its path keeps an entry for it, so that a link
//! that breaks fails it at once.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::directory::Directory;
use super::open::{OpenRequests, Request, Side};
use super::remote::Remote;
use crate::buffer::{Account, Charge, Pool};
use crate::message::{
    Address, Deed, Errand, Failure, Outcome, Parcel, PartyId, Post, Role, Stage, Task,
};

/// Expiring holds the node's lock, so what is left over waits for the next turn.
const MOST_EXPIRED_AT_ONCE: usize = 1024;
/// A target's requests all fail under the lock when it goes, which this keeps to milliseconds.
const MOST_OPEN_PER_TARGET: usize = 1 << 16;
/// A one-way for more connections goes to every core, without a look at where they are.
const MOST_HOLDERS_LOOKED_UP: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// For each caller.
    pub open_requests: usize,
    pub timeout: Duration,
    /// Whether the node is told every peer's names. If not, it leaves finding them to one that is.
    pub is_router: bool,
}

pub struct Switchboard {
    directory: Directory,
    remote: Remote,
    open: OpenRequests,
    settings: Settings,
    charge: Charge,
}

impl Switchboard {
    pub fn new(settings: Settings, pool: &Pool) -> Self {
        let (directory, remote, open) = Default::default();
        Self { directory, remote, open, settings, charge: pool.charge(Account::Requests) }
    }

    /// Decides an errand that `core` accepted.
    pub fn decide(&mut self, core: u32, errand: Errand<'_>, now: Instant, post: &mut Post) {
        let Errand { party, deed, parcel } = errand;
        match deed {
            Deed::Arrive { socket, role } => {
                self.directory.add(party, Address { core, socket, role }, parcel.from);
            }
            Deed::Depart => self.remove(party, post),
            Deed::Backlogged(is_behind) => self.directory.set_ready(party, !is_behind),
            Deed::Advertise { role, holds } => self.remote.set(party, role, parcel.to, holds),
            Deed::Conclude { oid, outcome } => {
                // Late, repeated and forged answers all find nothing here.
                if let Some(request) = self.open.take(party, oid) {
                    self.conclude(request, outcome, post);
                }
            }
            Deed::Bounce { caller } => {
                if let Some(to) =
                    self.directory.address(caller).filter(|to| to.role == Role::Client)
                {
                    let outcome = Outcome::Failed(Failure::NoRoute);
                    post.send(to.core, Task::Conclude { to, id: SmallVec::new(), outcome });
                }
            }
            Deed::Replace => self.replace(party, parcel, post),
            Deed::Request { .. } | Deed::OneWay | Deed::Disconnect => {
                // It may have been disconnected, and its core has yet to hear.
                let Some(to) = self.directory.address(party) else { return };
                let outcome = match self.call(errand, to.role, now, post) {
                    Ok(None) => return,
                    Ok(Some(outcome)) => outcome,
                    Err(failure) => Outcome::Failed(failure),
                };
                if outcome != Outcome::Sent || to.role != Role::Client {
                    post.send(to.core, Task::Conclude { to, id: parcel.id.into(), outcome });
                }
            }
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

    /// Whether it is waiting for an answer, or owes one.
    pub fn is_engaged(&self, party: PartyId) -> bool {
        self.open.count(party, Side::Caller) + self.open.count(party, Side::Target) > 0
    }

    pub fn parties(&self) -> usize {
        self.directory.parties()
    }

    /// Passes a call on, and returns its outcome if that is known already.
    fn call(
        &mut self,
        errand: Errand<'_>,
        role: Role,
        now: Instant,
        post: &mut Post,
    ) -> Result<Option<Outcome>, Failure> {
        let Errand { party, deed, parcel } = errand;
        let is_request = matches!(deed, Deed::Request { .. });
        if is_request
            && role != Role::Source
            && self.open.count(party, Side::Caller) >= self.settings.open_requests
        {
            return Err(Failure::TooManyRequests);
        }
        let needs_router = !self.settings.is_router && parcel.stage == Stage::Origin;
        let target = match needs_router.then(|| self.remote.router_for(party)).flatten() {
            Some(router) if deed == Deed::OneWay && role == Role::Client => {
                self.pass_on(router, post);
                return Ok(None);
            }
            Some(router) => router,
            None if is_request => self.choose(parcel)?,
            None if self.spread(deed, parcel, post) => return Ok(Some(Outcome::Sent)),
            None => return Err(Failure::NoRoute),
        };
        if self.open.count(target, Side::Target) >= MOST_OPEN_PER_TARGET {
            return Err(Failure::Backlogged);
        }
        let timeout = if let Deed::Request { timeout } = deed { timeout } else { Duration::MAX };
        let target = self.directory.target(target, true);
        let request =
            Request { caller: party, id: parcel.id.into(), target: target.id, oid: target.oid };
        self.open.insert(request, now, now + timeout.min(self.settings.timeout));
        post.send(target.address.core, Task::Call(target));
        Ok(None)
    }

    /// Each of this node's connections has a turn, and so has each peer that holds the name.
    fn choose(&mut self, Parcel { to: name, stage, .. }: Parcel<'_>) -> Result<PartyId, Failure> {
        let Some(holding) = self.remote.holding(name).filter(|_| stage != Stage::Destination)
        else {
            return self.directory.choose(name);
        };
        let turns = holding.peers.len() + self.directory.ready(name).unwrap_or(0);
        for _ in 0..turns {
            holding.turn = (holding.turn + 1) % turns;
            match holding.peers.get(holding.turn) {
                None => return self.directory.choose(name),
                Some(&peer) if self.directory.is_ready(peer) => return Ok(peer),
                Some(_) => {}
            }
        }
        Err(Failure::Backlogged)
    }

    /// Gives a one-way or a disconnect to all who hold its name, and returns whether there are any.
    fn spread(&mut self, deed: Deed, parcel: Parcel<'_>, post: &mut Post) -> bool {
        let is_here = match deed {
            Deed::OneWay => self.send_one_way(parcel.to, post),
            _ => self.disconnect(parcel.to, None, post),
        };
        if parcel.stage == Stage::Destination {
            return is_here;
        }
        let peers = self.remote.peers(parcel.to, deed == Deed::Disconnect);
        peers.iter().for_each(|&peer| self.pass_on(peer, post));
        is_here || !peers.is_empty()
    }

    /// Disconnects the other holders of a name: here at once, and elsewhere as far as is known.
    fn replace(&mut self, party: PartyId, parcel: Parcel<'_>, post: &mut Post) {
        self.disconnect(parcel.to, Some(party), post);
        let peers = match parcel.stage {
            Stage::Destination => return,
            Stage::Origin if !self.settings.is_router => {
                self.remote.router_for(party).into_iter().collect()
            }
            _ => self.remote.peers(parcel.to, true),
        };
        peers.into_iter().for_each(|peer| self.pass_on(peer, post));
    }

    fn pass_on(&mut self, peer: PartyId, post: &mut Post) {
        let target = self.directory.target(peer, false);
        post.send(target.address.core, Task::Call(target));
    }

    fn send_one_way(&self, name: &[u8], post: &mut Post) -> bool {
        let holders = self.directory.holders(name).take(MOST_HOLDERS_LOOKED_UP + 1);
        let mut cores: SmallVec<[u32; 16]> = holders.map(|(_, address)| address.core).collect();
        if cores.len() > MOST_HOLDERS_LOOKED_UP {
            post.send_to_all(&Task::OneWay);
        } else {
            cores.sort_unstable();
            cores.dedup();
            cores.into_iter().for_each(|core| post.send(core, Task::OneWay));
        }
        self.directory.ready(name).is_some()
    }

    /// The name is free from this point in the order, though its sockets take a moment to close.
    fn disconnect(&mut self, name: &[u8], spared: Option<PartyId>, post: &mut Post) -> bool {
        let holders: Vec<_> =
            self.directory.holders(name).filter(|&(id, _)| Some(id) != spared).collect();
        for &(id, Address { core, socket, .. }) in &holders {
            post.send(core, Task::Disconnect { socket });
            self.remove(id, post);
        }
        !holders.is_empty()
    }

    fn remove(&mut self, party: PartyId, post: &mut Post) {
        if self.directory.address(party).is_some_and(|address| address.role == Role::Peer) {
            self.remote.forget(party);
        }
        self.directory.remove(party);
        while self.open.take_any(party, Side::Caller).is_some() {}
        while let Some(request) = self.open.take_any(party, Side::Target) {
            self.conclude(request, Outcome::Failed(Failure::Disconnected), post);
        }
    }

    fn conclude(&self, request: Request, outcome: Outcome, post: &mut Post) {
        let to = self.directory.address(request.caller).expect("a party's requests go with it");
        post.send(to.core, Task::Conclude { to, id: request.id, outcome });
    }
}
