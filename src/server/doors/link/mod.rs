//! A link, at either end: the handshake, and the frames that both ends send.

mod incoming;
mod outgoing;

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Intake;
use crate::buffer::Leftover;
use crate::cluster;
use crate::protocol::Format;
use crate::protocol::link::{
    Command, Fault, Features, Forward, Frame, Handshake, Introduction, NodeId, Side,
    most_frame_bytes,
};
use crate::server::access::Permit;
use crate::server::close_reason::CloseReason;
use crate::server::liveness::Watch;
use crate::server::{Config, Node};
use incoming::Incoming;
use outgoing::Outgoing;

/// How far a source may run ahead of what its worker has read.
const CREDIT_BYTES: u64 = 4 << 20;

pub struct LinkDoor {
    leftover: Leftover,
    end: End,
    dialed: Option<NodeId>,
    /// For the log.
    address: Option<SocketAddr>,
    received_bytes: u64,
    /// The larger of the two ends' limits, so that one client cannot break a link while they differ.
    max_message: usize,
    fault: Option<Fault>,
    /// Whether its core [reviews](Self::review) it in every turn.
    pub is_reviewed: bool,
}

enum End {
    Opening { handshake: Handshake, since: Instant, has_missed: bool },
    Incoming(Incoming),
    Outgoing(Outgoing),
}

/// What a link is waiting for that no event of its own will announce.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    None,
    /// Its output, which its core's own turns bring.
    Output,
    /// The end of congestion, which may come on another core.
    Relief,
}

impl LinkDoor {
    pub fn new(
        dialed: Option<NodeId>,
        address: Option<SocketAddr>,
        node: &Node,
        now: Instant,
    ) -> Self {
        let (router, missed) = (node.config.role.is_router(), node.mesh.is_ready());
        let handshake = |side, features| {
            Handshake::new(
                side,
                cluster::greeting(node.mesh.id, features),
                Some(node.config.max_message),
            )
        };
        let handshake = match dialed {
            Some(worker) => {
                handshake(Side::Dialer, Features { router, missed, ..Features::default() })
                    .expecting(worker)
            }
            None => handshake(Side::Listener, Features::default()),
        };
        node.mesh.unproved_links.fetch_add(1, Relaxed);
        let end = End::Opening { handshake, since: now, has_missed: missed };
        Self {
            leftover: Leftover::default(),
            end,
            dialed,
            address,
            received_bytes: 0,
            max_message: 0,
            fault: None,
            is_reviewed: false,
        }
    }

    /// The worker that it leads to, if it is outgoing.
    pub fn dialed(&self) -> Option<NodeId> {
        self.dialed
    }

    pub fn receive(&mut self, input: &[u8], intake: &mut Intake<'_>) -> Result<(), CloseReason> {
        self.received_bytes += input.len() as u64;
        let (node, mut leftover) = (intake.node, std::mem::take(&mut self.leftover));
        let outcome = leftover.feed(input, &node.pool, |input| self.consume(input, intake));
        self.leftover = leftover;
        if let End::Incoming(incoming) = &mut self.end {
            incoming.confirm(intake);
        }
        match outcome {
            Ok(true) => Ok(()),
            Ok(false) => Err(CloseReason::Requested(None)),
            Err(fault) => Err(self.fail(fault)),
        }
    }

    /// Grants credit that is due, or notes whether the link is past its own.
    pub fn review(&mut self, intake: &mut Intake<'_>) -> Result<Attention, CloseReason> {
        match &mut self.end {
            End::Opening { .. } => Ok(Attention::None),
            End::Incoming(incoming) => Ok(incoming.grant(self.received_bytes, intake)),
            End::Outgoing(outgoing) => match outgoing.review(intake) {
                Ok(()) => Ok(Attention::Output),
                Err(fault) => Err(self.fail(fault)),
            },
        }
    }

    /// Undoes its part in the node, as it begins to close. Returns why, unless that was planned.
    pub fn finish(&mut self, reason: &CloseReason, intake: &mut Intake<'_>) -> Option<String> {
        let why = self.explain(reason);
        match &mut self.end {
            End::Opening { .. } => _ = intake.node.mesh.unproved_links.fetch_sub(1, Relaxed),
            End::Incoming(incoming) => incoming.finish(why.is_none(), intake),
            End::Outgoing(outgoing) => outgoing.finish(intake.node),
        }
        if let Some(worker) = self.dialed {
            intake.node.mesh.update(|peers| peers.note_lost(worker));
        }
        // A probe of the port is no news.
        why.filter(|_| self.received_bytes > 0 || self.dialed.is_some())
    }

    /// The other end, as a log line names it.
    pub fn describe(&self) -> String {
        let address = self.address.map_or("?".into(), |address| address.to_string());
        match (&self.end, self.dialed) {
            (_, Some(worker)) => format!("to {worker} at {address}"),
            (End::Incoming(incoming), _) => format!("from {} at {address}", incoming.source),
            _ => format!("from {address}"),
        }
    }

    pub fn watch(&self, config: &Config) -> Watch {
        match self.end {
            End::Opening { since, .. } => {
                Watch::Until(since + config.handshake_timeout, CloseReason::HandshakeTimeout)
            }
            _ => Watch::Link,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.leftover.charged_bytes()
    }

    pub fn heartbeat(intake: &mut Intake<'_>) {
        intake.reply_with(|out| Frame::new(Command::Heartbeat, &[]).write(out));
    }

    pub fn write_farewell(&self, reason: &CloseReason, out: &mut Vec<u8>) {
        Frame::new(Command::Goodbye, self.explain(reason).unwrap_or_default().as_bytes())
            .write(out);
    }

    fn explain(&self, reason: &CloseReason) -> Option<String> {
        Some(match (reason, &self.fault) {
            (CloseReason::Requested(_) | CloseReason::Shutdown, _) => return None,
            (_, Some(fault)) => fault.to_string(),
            (CloseReason::HandshakeTimeout, _) => "its handshake took too long".into(),
            (CloseReason::PingTimeout, _) => "it was silent for write-timeout".into(),
            (CloseReason::SlowConsumer | CloseReason::Overloaded, _) => {
                "it stalled, or memory ran short".into()
            }
            (CloseReason::Dismissed, _) => "a newer link has replaced it".into(),
            _ => "the connection ended without a goodbye".into(),
        })
    }

    pub fn fail(&mut self, fault: Fault) -> CloseReason {
        self.fault = Some(fault);
        CloseReason::LinkFault
    }

    /// Returns false once the other end has said goodbye in good order.
    fn consume(&mut self, input: &mut &[u8], intake: &mut Intake<'_>) -> Result<bool, Fault> {
        if let End::Opening { handshake, has_missed, .. } = &mut self.end {
            let (mut output, has_missed) = (Vec::new(), *has_missed);
            let outcome = handshake.feed(input, &intake.node.cluster_keys.get(), &mut output);
            intake.reply(&[&output]);
            let Some(introduction) = outcome? else { return Ok(true) };
            self.open(introduction, has_missed, intake);
        }
        let most_bytes = most_frame_bytes(self.max_message);
        while let Some(frame) = Frame::parse(input, most_bytes)? {
            match frame.command {
                Command::Heartbeat => {}
                Command::Goodbye if frame.body.is_empty() => return Ok(false),
                Command::Goodbye => return Err(Fault::from_peer(frame.body)),
                Command::Batch => {
                    let mut forwards = frame.body;
                    while !forwards.is_empty() {
                        let forward = Frame::parse(&mut forwards, most_bytes)?
                            .filter(|frame| frame.command == Command::Forward);
                        let forward = forward
                            .ok_or_else(|| Fault::new("a BATCH may hold only whole FORWARDs"))?;
                        self.handle(&forward, intake)?;
                    }
                }
                _ => self.handle(&frame, intake)?,
            }
        }
        Ok(true)
    }

    fn open(&mut self, introduction: Introduction, has_missed: bool, intake: &mut Intake<'_>) {
        let Config { max_message, memory_limit, .. } = intake.node.config;
        self.max_message =
            introduction.max_message.unwrap_or(0).clamp(max_message, memory_limit / 2);
        intake.node.mesh.unproved_links.fetch_sub(1, Relaxed);
        *intake.permit = Permit::Full;
        intake.set_delivery(Format::Link, false);
        self.end = match self.dialed {
            None => End::Incoming(Incoming::open(introduction, intake)),
            Some(worker) => End::Outgoing(Outgoing::open(worker, has_missed, intake)),
        };
    }

    #[inline]
    fn handle(&mut self, frame: &Frame<'_>, intake: &mut Intake<'_>) -> Result<(), Fault> {
        let max_message = self.max_message;
        match (&mut self.end, frame.command) {
            (End::Incoming(incoming), Command::Forward) => {
                incoming.take_call(Forward::read(frame, max_message)?, intake)
            }
            (End::Outgoing(_), Command::Forward) => {
                Outgoing::take_outcome(Forward::read(frame, max_message)?, intake)
            }
            (End::Incoming(incoming), _) => incoming.handle(frame, max_message, intake),
            (End::Outgoing(outgoing), _) => outgoing.handle(frame, intake),
            (End::Opening { .. }, _) => unreachable!("frames follow the handshake"),
        }
    }
}
