//! Carries out dispatches, each at its place in the node's order.

use super::Core;
use super::close_reason::CloseReason;
use crate::message::{
    Address, Bundle, Deed, Dispatch, Errand, Failure, LapseCause, Message, Op, Outcome, Parcel,
    Role, Stage, Target, Task,
};
use crate::protocol::json;
use crate::protocol::link::{Call, Forward, NodeId, ReturnAddress};
use crate::reactor::{Io, Token};
use crate::topic::Namespace;

impl Core {
    pub(super) fn carry_out(&mut self, io: &mut Io, bundle: &Bundle, dispatch: Dispatch) {
        let errand = match bundle.ops()[dispatch.op] {
            Op::Errand(index) => Some(bundle.errand(index)),
            _ => None,
        };
        let parcel = errand.map_or(Parcel::EMPTY, |errand| errand.parcel);
        self.expecting.calls +=
            u32::from(matches!(dispatch.task, Task::Call(_) | Task::Conclude { .. }));
        match dispatch.task {
            Task::Call(target) => self.pass_on(target, errand.expect("a call is an errand")),
            Task::OneWay => {
                let Parcel { to: topic, from, kind, body: payload, .. } = parcel;
                let message = Message { namespace: Namespace::Clients, topic, from, kind, payload };
                self.fanout.deliver(message, io.now());
            }
            Task::Disconnect { socket } => self.close(io, socket, CloseReason::Dismissed),
            Task::Conclude { to, id, outcome } => {
                let is_answer = matches!(outcome, Outcome::Answered | Outcome::Declined);
                self.conclude(io, to, &id, outcome, if is_answer { parcel.body } else { &[] });
            }
            Task::Advertise { socket, frames } => self.fanout.reply_verbatim(socket, &frames),
            Task::Hold { socket, sequence } => self.fanout.outboxes.hold_back(socket, sequence),
            Task::Release { sequence } => self.fanout.outboxes.release(sequence),
            Task::Lapse { source, cause } => self.announce_lapse(io, NodeId(source), cause),
        }
    }

    fn pass_on(&mut self, Target { id, address, oid }: Target, errand: Errand<'_>) {
        // The switchboard hears of a backlog a turn late, which is time enough for a flood.
        if matches!(errand.deed, Deed::Request { .. })
            && self.fanout.outboxes.is_backlogged(address.socket)
        {
            let deed = Deed::Conclude { oid, outcome: Outcome::Failed(Failure::Backlogged) };
            self.sealer.open.add_errand(Errand { party: id, deed, parcel: Parcel::EMPTY });
        } else if address.role == Role::Peer {
            self.forward(address.socket, oid, errand);
        } else {
            self.send_json(address.socket, |out| json::write_request(oid, errand.parcel, out));
        }
    }

    fn forward(&mut self, socket: Token, oid: u64, Errand { party, deed, parcel }: Errand<'_>) {
        // If the link has begun to close, its departure will fail the call.
        let Some(peer) = self.connections[socket as usize].link().and_then(|link| link.dialed())
        else {
            return;
        };
        let config = &self.node.config;
        let call = match deed {
            Deed::Request { timeout } => {
                Call::Request { timeout: timeout.min(config.request_timeout) }
            }
            Deed::OneWay => Call::OneWay,
            Deed::Replace => Call::Replace,
            _ => Call::Disconnect,
        };
        let back = match parcel.stage {
            Stage::Origin => ReturnAddress::of_connection(party.0),
            _ => ReturnAddress::from_bytes(parcel.id),
        };
        let (destination, back) =
            (config.role.is_router().then_some(peer), back.through(self.node.mesh.id, oid));
        self.send_forward(socket, &Forward { call, destination, back, parcel });
    }

    fn conclude(&mut self, io: &mut Io, to: Address, id: &[u8], outcome: Outcome, body: &[u8]) {
        // Only a request has an id. A source's is counted where it began.
        if to.role != Role::Source && !id.is_empty() {
            self.peer().counters.count_request(outcome);
        }
        match to.role {
            Role::Backend => self.end_wait(io, to.socket, outcome, body),
            Role::Source if id.is_empty() => {}
            Role::Source => {
                let back = ReturnAddress::from_bytes(id);

                if back.oid() != 0 || outcome != Outcome::Sent {
                    let (call, parcel) = (Call::Outcome(outcome), Parcel { body, ..Parcel::EMPTY });
                    self.send_forward(
                        to.socket,
                        &Forward { call, destination: back.gateway(), back, parcel },
                    );
                }
            }
            _ => {
                let id = Some(id).filter(|id| !id.is_empty());
                self.send_json(to.socket, |out| json::write_outcome(id, outcome, body, out));
            }
        }
    }

    fn announce_lapse(&mut self, io: &mut Io, source: NodeId, cause: LapseCause) {
        self.fanout.announce_lapse(io.now());
        if self.index == 0 {
            self.peer().counters.lapses.add(1);
            let total = self.peer().counters.lapses.get();
            let cause = match cause {
                LapseCause::Broken => "its link broke",
                LapseCause::Lagging => "it is slow to acknowledge subscriptions",
                LapseCause::Resumed => "it was out of touch until now",
            };
            if self.linking.lapses.allows(io.now()) {
                tracing::warn!(%source, cause, total, "lapse: messages from a source may have been missed");
            }
        }
    }

    fn send_json(&mut self, socket: Token, write: impl FnOnce(&mut Vec<u8>)) {
        self.fanout.reply(socket, |encoder, format| encoder.json_item(format, write));
    }

    fn send_forward(&mut self, socket: Token, forward: &Forward<'_>) {
        self.fanout.reply(socket, |encoder, _| encoder.forward(forward));
    }
}
