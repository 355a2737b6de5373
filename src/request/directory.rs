//! The parties, and the names that they hold.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::message::{Address, Failure, Hop, Role};

struct Party {
    address: Address,
    name: Option<Arc<[u8]>>,
    /// Its index among the holders of its name.
    place: u32,
    last_oid: u64,
}

/// The connections of one name.
#[derive(Default)]
struct Holders {
    /// Those that can take a request come first, so that choosing one takes constant time.
    hops: SmallVec<[Hop; 1]>,
    ready: u32,
    /// How many speak the protocol, backlogged or not.
    clients: u32,
    turn: u32,
}

/// The party that is to answer a request, and the number by which it will know it.
pub struct Target {
    pub hop: Hop,
    pub address: Address,
    pub oid: u64,
}

#[derive(Default)]
pub struct Directory {
    parties: HashMap<Hop, Party>,
    names: HashMap<Arc<[u8]>, Holders>,
}

impl Directory {
    pub fn add(&mut self, hop: Hop, address: Address, name: &[u8]) {
        let mut party = Party { address, name: None, place: 0, last_oid: 0 };
        if !name.is_empty() {
            let known = self.names.get_key_value(name).map(|(name, _)| name.clone());
            let name = party.name.insert(known.unwrap_or_else(|| name.into()));
            let holders = self.names.entry(name.clone()).or_default();
            party.place = holders.hops.len() as u32;
            holders.hops.push(hop);
            holders.clients += u32::from(address.role == Role::Client);
        }
        self.parties.insert(hop, party);
        self.set_ready(hop, true);
    }

    pub fn remove(&mut self, hop: Hop) {
        self.set_ready(hop, false);
        let Some(Party { address, name: Some(name), place, .. }) = self.parties.remove(&hop) else {
            return;
        };
        let holders = self.names.get_mut(&name).expect("it holds the name");
        holders.clients -= u32::from(address.role == Role::Client);
        holders.hops.swap_remove(place as usize);
        if let Some(moved) = holders.hops.get(place as usize) {
            self.parties.get_mut(moved).expect("a holder is a party").place = place;
        }
        if holders.hops.is_empty() {
            self.names.remove(&name);
        }
    }

    /// Says whether a party is keeping up with its output.
    pub fn set_ready(&mut self, hop: Hop, is_ready: bool) {
        let Some(Party { address, name: Some(name), place, .. }) = self.parties.get(&hop) else {
            return;
        };
        let (holders, place) = (self.names.get_mut(name).expect("it holds the name"), *place);
        if address.role != Role::Client || is_ready == (place < holders.ready) {
            return;
        }
        let border = if is_ready { holders.ready } else { holders.ready - 1 };
        holders.ready = border + u32::from(is_ready);
        holders.hops.swap(place as usize, border as usize);
        for index in [place, border] {
            let party = self.parties.get_mut(&holders.hops[index as usize]);
            party.expect("a holder is a party").place = index;
        }
    }

    /// Nothing, once it has departed.
    pub fn address(&self, hop: Hop) -> Option<Address> {
        self.parties.get(&hop).map(|party| party.address)
    }

    /// The next of a name's connections that is keeping up.
    pub fn choose(&mut self, name: &[u8]) -> Result<Target, Failure> {
        let holders = self.names.get_mut(name).filter(|holders| holders.clients > 0);
        let holders = holders.ok_or(Failure::NoRoute)?;
        if holders.ready == 0 {
            return Err(Failure::Backlogged);
        }
        let place = if holders.turn < holders.ready { holders.turn } else { 0 };
        holders.turn = place + 1;
        let hop = holders.hops[place as usize];
        let party = self.parties.get_mut(&hop).expect("a holder is a party");
        party.last_oid += 1;
        Ok(Target { hop, address: party.address, oid: party.last_oid })
    }

    pub fn holders(&self, name: &[u8]) -> impl Iterator<Item = (Hop, Address)> + use<'_> {
        let hops = self.names.get(name).into_iter().flat_map(|holders| &holders.hops);
        hops.map(|hop| (*hop, self.parties[hop].address))
    }

    pub fn parties(&self) -> usize {
        self.parties.len()
    }
}
