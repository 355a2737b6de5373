//! The worker's end of a link. It is never paused: a source is slowed only by withholding credit.

use super::{Attention, CREDIT_BYTES};
use crate::message::{Deed, Failure, Op, Origin, Outcome, Parcel, Role, Signal, Stage};
use crate::protocol::link::{self, Call, Command, Fault, Forward, Frame, Introduction, NodeId};
use crate::server::doors::Intake;

pub struct Incoming {
    pub source: NodeId,
    wants_confirms: bool,
    messages: u64,
    confirmed: u64,
    granted: u64,
    /// Whether it has brought one-ways to pass on since it was last granted credit.
    is_relayed: bool,
}

impl Incoming {
    pub fn open(
        Introduction { node: source, features, .. }: Introduction,
        intake: &mut Intake<'_>,
    ) -> Self {
        intake.reply_with(|out| Frame::write_number(Command::Credit, CREDIT_BYTES, out));
        intake.arrive(Role::Source, b"");
        // Until it is ready, a worker has no subscriber who could have missed anything.
        let has_missed = features.missed && intake.node.mesh.is_ready();
        let (socket, is_router) = (intake.socket, features.router);
        intake.bundle.push(Op::Signal(Signal::Opened {
            socket,
            source: source.0,
            is_router,
            has_missed,
        }));
        intake.counters.links_opened.add(1);
        tracing::debug!(%source, "a source has linked");
        Self {
            source,
            wants_confirms: features.confirms,
            messages: 0,
            confirmed: 0,
            granted: CREDIT_BYTES,
            is_relayed: false,
        }
    }

    #[inline]
    pub fn handle(
        &mut self,
        frame: &Frame<'_>,
        max_message: usize,
        intake: &mut Intake<'_>,
    ) -> Result<(), Fault> {
        let (node, socket) = (intake.node, intake.socket);
        match frame.command {
            Command::Message => {
                let message = link::read_message(frame, max_message)?;
                intake.publish_as(message, Origin::Link).map_err(|why| Fault::new(why.message))?;
                self.messages += 1;
            }
            Command::InterestAck => {
                intake
                    .bundle
                    .push(Op::Signal(Signal::Acknowledged { socket, sequence: frame.number()? }));
                if !node.mesh.is_ready() {
                    node.mesh.update(|peers| peers.note_source(self.source));
                }
            }
            other => return Err(Fault::unexpected(other)),
        }
        Ok(())
    }

    pub fn take_call(
        &mut self,
        forward: Forward<'_>,
        intake: &mut Intake<'_>,
    ) -> Result<(), Fault> {
        let deed = match forward.call {
            _ if forward.parcel.to.is_empty() => return Err(Fault::new("a call names no client")),
            Call::Request { timeout } => Deed::Request { timeout },
            Call::OneWay => Deed::OneWay,
            Call::Disconnect => Deed::Disconnect,
            // It began here, where it took effect at once.
            Call::Replace if forward.back.gateway() == Some(intake.node.mesh.id) => return Ok(()),
            Call::Replace => Deed::Replace,
            Call::Outcome(_) => return Err(Fault::new("an outcome came from a source")),
        };
        let stage = match forward.destination {
            None => Stage::Router,
            Some(node) if node == intake.node.mesh.id => Stage::Destination,
            Some(node) => return Err(Fault::new(format!("a call is for node {node}"))),
        };
        self.is_relayed |= (stage, deed) == (Stage::Router, Deed::OneWay);
        // Other workers may hold the name too, so one that finds nobody has nothing to report.
        let is_silent = stage == Stage::Destination && forward.back.oid() == 0;
        let id = if is_silent { &[] } else { forward.back.as_bytes() };
        // A link is refused for no other reason.
        if intake.call(Role::Source, deed, Parcel { id, stage, ..forward.parcel }).is_err() {
            let call = Call::Outcome(Outcome::Failed(Failure::NoMemory));
            let refusal = Forward {
                call,
                parcel: Parcel::EMPTY,
                destination: forward.back.gateway(),
                ..forward
            };
            intake.reply_with(|out| refusal.write(out));
        }
        Ok(())
    }

    /// Confirms the messages of one read together.
    pub fn confirm(&mut self, intake: &mut Intake<'_>) {
        let new = self.messages - std::mem::replace(&mut self.confirmed, self.messages);
        intake.counters.link_messages.add(new);
        if new > 0 && self.wants_confirms {
            intake.reply_with(|out| Frame::write_number(Command::Confirm, self.messages, out));
        }
    }

    /// Renews the credit once a quarter of it is used.
    pub fn grant(&mut self, received_bytes: u64, intake: &mut Intake<'_>) -> Attention {
        if received_bytes + CREDIT_BYTES < self.granted + CREDIT_BYTES / 4 {
            return Attention::None;
        }
        // Only a gateway's link is relayed, and a gateway relays nothing, so no cycle can wait here.
        if intake.node.is_congested() || (self.is_relayed && intake.node.mesh.has_full_link()) {
            return Attention::Relief;
        }
        self.is_relayed = false;
        self.granted = received_bytes + CREDIT_BYTES;
        intake.reply_with(|out| Frame::write_number(Command::Credit, self.granted, out));
        Attention::None
    }

    pub fn finish(&self, is_clean: bool, intake: &mut Intake<'_>) {
        intake.bundle.push(Op::Signal(Signal::Closed { socket: intake.socket, is_clean }));
    }
}
