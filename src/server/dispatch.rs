//! Carries out dispatches, each at its place in the node's order.

use super::Core;
use super::close_reason::CloseReason;
use crate::message::{Bundle, Deed, Dispatch, Errand, Failure, Op, Outcome, Parcel, Role, Task};
use crate::protocol::json;
use crate::reactor::{Io, Token};

impl Core {
    pub(super) fn carry_out(&mut self, io: &mut Io, bundle: &Bundle, dispatch: Dispatch) {
        let Dispatch { op, to, task } = dispatch;
        let parcel = match bundle.ops()[op] {
            Op::Errand(index) => bundle.errand(index).parcel,
            _ => Parcel::EMPTY,
        };
        match task {
            // The switchboard hears of a backlog a turn late, which is time enough for a flood.
            Task::Request { target, oid } if self.fanout.outboxes.is_backlogged(to.socket) => {
                let deed = Deed::Conclude { oid, outcome: Outcome::Failed(Failure::Backlogged) };
                self.sealer.open.add_errand(Errand { party: target, deed, parcel: Parcel::EMPTY });
            }
            Task::Request { oid, .. } => {
                self.send_json(to.socket, |out| json::write_call(Some(oid), parcel, out));
            }
            Task::OneWay => self.send_json(to.socket, |out| json::write_call(None, parcel, out)),
            Task::Disconnect => self.close(io, to.socket, CloseReason::Dismissed),
            Task::Conclude { outcome, .. } if to.role == Role::Backend => {
                self.end_wait(io, to.socket, outcome, parcel.body);
            }
            Task::Conclude { id, outcome } => {
                let id = Some(&*id).filter(|id| !id.is_empty());
                self.send_json(to.socket, |out| json::write_outcome(id, outcome, parcel.body, out));
            }
        }
    }

    fn send_json(&mut self, socket: Token, write: impl FnOnce(&mut Vec<u8>)) {
        self.fanout.reply(socket, |encoder, format| encoder.json_item(format, write));
    }
}
