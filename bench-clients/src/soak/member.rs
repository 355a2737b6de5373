//! The life of one of the crowd's connections: it joins, checks all that it reads, and may stall
//! or leave.

use std::collections::VecDeque;
use std::fmt;
use std::io::IoSlice;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};
use memchr::memmem;
use mio::event::Event;
use mio::{Registry, Token};
use socket2::SockRef;

use super::Scene;
use super::door::Door;
use super::ledger::{Cursor, FLOOD_MESSAGE_BYTES, Ledger};
use super::tally::Incident;
use crate::client::dial;
use crate::protocol::{Exchange, Role};
use crate::stream::Stream;

/// How long the server may take over anything that it owes at once.
const PATIENCE: Duration = Duration::from_secs(10);
/// Well over what the kernel and the server together hold by default, which is 4 and 32 MiB.
pub const INTOLERABLE_MIB: usize = 44;

#[derive(Clone, Copy)]
pub enum Part {
    /// Stays to the end. One without topics is a publisher.
    Resident,
    /// Stays for a while, and leaves once it has all that was published in that time.
    Visitor { stay: Duration, resets: bool },
    /// Reads nothing after its acknowledgement, until this much is due to it. Then it resets, or
    /// reads on until it has either caught up or come to where the server closed it.
    Stalled { unread_mib: usize, resets: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Joining,
    Reading,
    Stalled,
    CatchingUp,
    /// It has said goodbye, and waits for the server to close.
    Leaving,
    Gone,
}

pub struct Member {
    pub door: Door,
    pub part: Part,
    pub topics: Vec<usize>,
    pub stream: Stream,
    /// The first has been sent, and awaits its answer.
    handshake: VecDeque<Exchange>,
    cursors: Vec<Cursor>,
    phase: Phase,
    phase_began: Instant,
}

impl Member {
    pub fn join(
        (door, part, topics): (Door, Part, Vec<usize>),
        scene: &Scene,
        ledger: &Ledger,
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let socket = dial(door.address(scene.addresses))?;
        socket.set_nonblocking(true)?;
        if let Part::Visitor { resets: false, .. } = part {
            SockRef::from(&socket).set_linger(None)?;
        }
        let role = Role { publishes: topics.is_empty(), topics };
        let handshake = door.protocol().handshake(&role);
        let mut stream = Stream::register(mio::net::TcpStream::from_std(socket), registry, token)?;
        stream.send(&mut [IoSlice::new(&handshake[0].request)])?;
        Ok(Self {
            door,
            part,
            cursors: role.topics.iter().map(|&topic| ledger.open(topic)).collect(),
            topics: role.topics,
            stream,
            handshake: handshake.into(),
            phase: Phase::Joining,
            phase_began: Instant::now(),
        })
    }

    pub fn is_joining(&self) -> bool {
        self.phase == Phase::Joining
    }

    pub fn is_catching_up(&self) -> bool {
        self.phase == Phase::CatchingUp
    }

    pub fn is_gone(&self) -> bool {
        self.phase == Phase::Gone
    }

    /// Sets out to read all that has been published so far.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        self.cursors.iter_mut().for_each(|cursor| ledger.set_goal(cursor));
        self.enter(Phase::CatchingUp);
    }

    /// Does whatever time has made due.
    pub fn review(
        &mut self,
        scene: &Scene,
        ledger: &Ledger,
        registry: &Registry,
        token: Token,
    ) -> Result<()> {
        let waited = self.phase_began.elapsed();
        match (self.phase, self.part) {
            (Phase::Reading, Part::Visitor { stay, .. }) if waited >= stay => self.catch_up(ledger),
            (Phase::Stalled, Part::Stalled { unread_mib, resets })
                if ledger.unread_messages(&self.cursors[0]) * FLOOD_MESSAGE_BYTES
                    >= unread_mib << 20 =>
            {
                if resets {
                    self.end(scene, Incident::ResetWithBacklog);
                } else {
                    self.catch_up(ledger);
                    self.stream.report_again(registry, token)?;
                }
            }
            (Phase::CatchingUp, _) if self.cursors.iter().all(Cursor::has_reached_goal) => {
                self.on_caught_up(scene)?;
            }
            (Phase::Joining, _) if waited > PATIENCE => bail!("no acknowledgement in {PATIENCE:?}"),
            (Phase::CatchingUp, _) if waited > PATIENCE => {
                bail!("missed messages: some have not come {PATIENCE:?} after they were published")
            }
            (Phase::Leaving, _) if waited > PATIENCE => {
                bail!("still open {PATIENCE:?} after its goodbye")
            }
            _ => {}
        }
        Ok(())
    }

    fn on_caught_up(&mut self, scene: &Scene) -> Result<()> {
        match (self.part, self.door.goodbye()) {
            (Part::Resident, _) => self.enter(Phase::Reading),
            (Part::Stalled { unread_mib, .. }, _) => {
                ensure!(
                    unread_mib < INTOLERABLE_MIB,
                    "not closed, though it left {unread_mib} MiB unread"
                );
                self.end(scene, Incident::Recovered);
            }
            (Part::Visitor { resets: true, .. }, _) => {
                self.end(scene, Incident::LeftByReset(self.door));
            }
            (Part::Visitor { .. }, None) => self.end(scene, Incident::Left(self.door)),
            (Part::Visitor { .. }, Some(goodbye)) => {
                self.stream.send(&mut [IoSlice::new(&goodbye)])?;
                self.enter(Phase::Leaving);
            }
        }
        Ok(())
    }

    pub fn serve(
        &mut self,
        event: &Event,
        buffer: &mut [u8],
        scene: &Scene,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let mut may_have_more = event.is_readable();
        while may_have_more && !matches!(self.phase, Phase::Stalled | Phase::Gone) {
            let input = match self.stream.read(event, buffer) {
                Ok(Some(input)) => input,
                Ok(None) => break,
                Err(error) => return self.on_closed(error, scene),
            };
            may_have_more = input.may_have_more;
            let mut rest = input.bytes;
            if self.phase == Phase::Joining {
                rest = self.shake_hands(rest, ledger)?;
            }
            match self.phase {
                Phase::Reading | Phase::CatchingUp => self.receive(rest, scene, ledger)?,
                Phase::Joining | Phase::Stalled => self.stream.keep(rest),
                Phase::Leaving | Phase::Gone => {}
            }
        }
        self.stream.resume_sending()
    }

    /// Gives what follows the answers. The topics are live, so messages may be in the same read.
    fn shake_hands<'a>(&mut self, mut bytes: &'a [u8], ledger: &Ledger) -> Result<&'a [u8]> {
        while let Some(exchange) = self.handshake.front() {
            let Some(at) = memmem::find(bytes, &exchange.ending) else {
                return Ok(bytes);
            };
            let answer;
            (answer, bytes) = bytes.split_at(at + exchange.ending.len());
            let is_accepted = memmem::find(answer, &exchange.proof).is_some();
            ensure!(is_accepted, "refused with `{}`", answer.escape_ascii());
            self.handshake.pop_front();
            if let Some(next) = self.handshake.front() {
                self.stream.send(&mut [IoSlice::new(&next.request)])?;
            }
        }
        self.cursors.iter_mut().for_each(|cursor| ledger.acknowledge(cursor));
        let stalls = matches!(self.part, Part::Stalled { .. });
        self.enter(if stalls { Phase::Stalled } else { Phase::Reading });
        Ok(bytes)
    }

    fn receive(&mut self, bytes: &[u8], scene: &Scene, ledger: &mut Ledger) -> Result<()> {
        let (mut payloads, mut replies) = (Vec::new(), Vec::new());
        let decoded = self.door.protocol().decode(bytes, Some(&mut payloads), &mut replies);
        // What precedes a close must be an unbroken run too.
        for payload in &payloads {
            ledger.receive(&mut self.cursors, payload)?;
        }
        scene.tally.add(Incident::Delivered(self.door), payloads.len());
        let has_stalled = matches!(self.part, Part::Stalled { .. });
        match decoded {
            Ok(decoded) => self.stream.keep(&bytes[decoded.consumed_bytes..]),
            Err(error) if has_stalled && error.to_string().contains("slow consumer") => {
                self.end(scene, Incident::ClosedAsSlow(self.door));
            }
            Err(error) => return Err(error),
        }
        // A pong to a server that has let go would bring a reset, and that would end the reading.
        if has_stalled { Ok(()) } else { self.stream.send(&mut [IoSlice::new(&replies)]) }
    }

    fn on_closed(&mut self, error: Error, scene: &Scene) -> Result<()> {
        match (self.phase, self.part) {
            (Phase::Leaving, _) => self.end(scene, Incident::Left(self.door)),
            (Phase::CatchingUp, Part::Stalled { .. }) => self.end(scene, Incident::Dropped),
            _ => return Err(error),
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.phase_began) = (phase, Instant::now());
    }

    fn end(&mut self, scene: &Scene, incident: Incident) {
        scene.tally.add(incident, 1);
        self.enter(Phase::Gone);
    }
}

impl fmt::Display for Member {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { door, topics, .. } = self;
        let name = match self.part {
            Part::Resident if topics.is_empty() => return write!(out, "a publisher on {door}"),
            Part::Resident => "healthy subscriber",
            Part::Visitor { .. } => "visitor",
            Part::Stalled { .. } => "stalled reader",
        };
        write!(out, "a {name} on {door}, of topics {topics:?}")
    }
}
