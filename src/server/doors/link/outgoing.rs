//! The source's end of a link between workers. To fan-out it is one more subscriber, to whatever the
//! other worker wants.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::CREDIT_BYTES;
use crate::message::{Deed, Parcel, PartyId, Role};
use crate::protocol::link::{
    Call, Command, Fault, Forward, Frame, Hop, Interest, InterestFrame, InterestKind, NodeId,
};
use crate::server::Node;
use crate::server::doors::Intake;
use crate::topic::Pattern;

pub struct Outgoing {
    worker: NodeId,
    /// Whether the worker's list has yet to end, so that it is sent everything.
    is_listing: bool,
    granted: u64,
    /// While it is past its credit: when that began, or when credit last came.
    full_since: Option<Instant>,
}

impl Outgoing {
    pub fn open(worker: NodeId, intake: &mut Intake<'_>) -> Result<Self, Fault> {
        subscribe(Pattern::all(), intake)?;
        intake.arrive(Role::Peer, b"");
        Ok(Self { worker, is_listing: true, granted: CREDIT_BYTES, full_since: None })
    }

    pub fn handle(&mut self, frame: &Frame<'_>, intake: &mut Intake<'_>) -> Result<(), Fault> {
        match frame.command {
            Command::Credit => {
                self.granted = frame.number()?;
                self.full_since = self.full_since.and(Some(intake.now));
            }
            Command::Interest => {
                let InterestFrame { sequence, changes } = InterestFrame::parse(frame.body)?;
                changes
                    .iter()
                    .try_for_each(|(interest, is_wanted)| obey(interest, *is_wanted, intake))?;
                sequence.into_iter().for_each(|sequence| self.acknowledge(sequence, intake));
            }
            other => return Err(Fault::unexpected(other)),
        }
        Ok(())
    }

    pub fn take_outcome(forward: Forward<'_>, intake: &mut Intake<'_>) -> Result<(), Fault> {
        let Call::Outcome(outcome) = forward.call else {
            return Err(Fault::new("a call came from a worker that was dialed"));
        };
        let deed = match (forward.back.oid(), forward.back.hops().next()) {
            (0, Some(Hop::Connection(caller))) => Deed::Bounce { caller: PartyId(caller) },
            (oid, _) => Deed::Conclude { oid, outcome },
        };
        intake.tell(deed, Parcel { body: forward.parcel.body, ..Parcel::EMPTY });
        Ok(())
    }

    /// What was accepted is sent whatever the credit, so that no control frame waits behind it. It
    /// is the node's publishers that wait.
    pub fn check_credit(&mut self, intake: &Intake<'_>) -> Result<(), Fault> {
        let is_full = intake.fanout.outboxes[intake.socket].offered_bytes > self.granted;
        match self.full_since {
            None if is_full => {
                self.full_since = Some(intake.now);
                intake.node.mesh.full_links.fetch_add(1, Relaxed);
            }
            Some(since) if is_full && intake.now >= since + intake.node.config.write_timeout => {
                return Err(Fault::new("it got no credit for write-timeout"));
            }
            _ if is_full => {}
            _ => self.finish(intake.node),
        }
        Ok(())
    }

    /// Stops holding up the node's publishers.
    pub fn finish(&mut self, node: &Node) {
        if self.full_since.take().is_some() {
            node.mesh.full_links.fetch_sub(1, Relaxed);
        }
    }

    /// The reply is ordered after the subscriptions, and so is every publish that follows it.
    fn acknowledge(&mut self, sequence: u64, intake: &mut Intake<'_>) {
        if std::mem::take(&mut self.is_listing) {
            intake.unsubscribe(&Pattern::all());
            intake.node.mesh.update(|peers| peers.note_linked(self.worker));
            tracing::info!(node = %self.worker, "linked to a worker");
        }
        intake.reply_with(|out| Frame::write_number(Command::InterestAck, sequence, out));
    }
}

fn obey(interest: &Interest, is_wanted: bool, intake: &mut Intake<'_>) -> Result<(), Fault> {
    match interest.pattern()? {
        Some(pattern) if is_wanted => subscribe(pattern, intake)?,
        Some(pattern) => intake.unsubscribe(&pattern),
        None => {
            let role =
                if interest.kind == InterestKind::Member { Role::Member } else { Role::Client };
            let parcel = Parcel { to: &interest.text, ..Parcel::EMPTY };
            intake.tell(Deed::Advertise { role, holds: is_wanted }, parcel);
        }
    }
    Ok(())
}

fn subscribe(pattern: Pattern, intake: &mut Intake<'_>) -> Result<(), Fault> {
    intake.subscribe(pattern, usize::MAX).map(drop).map_err(|why| Fault::new(why.message))
}
