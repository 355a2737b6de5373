//! Clients that leave the server holding part of an input. Each is a thread with blocking sockets.
//!
//! A publish that is never finished goes to a topic of the healthy subscribers, who would take it
//! for a corrupted message if any of it were delivered.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::Scene;
use super::door::Door;
use super::ledger::{QUIET_TOPICS, TOPICS};
use super::tally::Incident;
use crate::client::{dial, open_one, read_answer};
use crate::protocol::{Exchange, Role};

/// The longest trickle then takes a third of the default `--handshake-timeout`.
const BYTE_INTERVAL: Duration = Duration::from_millis(20);
const RESET_INTERVAL: Duration = Duration::from_millis(100);
const LARGE_PAYLOAD_BYTES: usize = 64 << 10;
/// How much of the end of a large input is trickled.
const TRICKLED_BYTES: usize = 100;
/// By default a silent WebSocket has 45 s, and anything else 10 s.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Head,
    Frame,
    Body,
    Command,
}

#[derive(Clone, Copy)]
enum Habit {
    Trickles,
    Abandons,
    Resets,
}

pub struct Sender {
    input: Input,
    habit: Habit,
    /// A topic that nobody else uses.
    own_topic: usize,
}

/// Every habit with every input.
pub fn senders() -> Vec<Sender> {
    let habits = [&[Habit::Trickles; 4][..], &[Habit::Abandons; 8], &[Habit::Resets]].concat();
    let pairs = habits.into_iter().flat_map(|habit| Input::ALL.map(|input| (input, habit)));
    pairs
        .zip(TOPICS..)
        .map(|((input, habit), own_topic)| Sender { input, habit, own_topic })
        .collect()
}

impl Sender {
    /// Makes one connection after another, until the scene is over.
    pub fn play(&self, scene: &Scene) -> Result<()> {
        while !scene.is_over() {
            let (result, adjective) = match self.habit {
                Habit::Trickles => (self.trickle(scene), "trickled"),
                Habit::Abandons => (self.abandon(scene), "half-sent"),
                Habit::Resets => (self.reset(scene), "reset"),
            };
            result.with_context(|| format!("a {adjective} {}", self.input))?;
        }
        Ok(())
    }

    /// Sends a whole input a byte at a time, and checks that it takes effect.
    fn trickle(&self, scene: &Scene) -> Result<()> {
        let payload: Vec<_> = (0..32).map(|_| fastrand::alphanumeric() as u8).collect();
        let (mut socket, exchange) = self.input.prepare(scene, self.own_topic, payload)?;
        let mut witness = match self.input {
            Input::Head => socket.try_clone()?,
            _ => {
                let role = Role { topics: vec![self.own_topic], publishes: false };
                open_one(scene.addresses.web, Door::Room.protocol(), &role)?
            }
        };
        send_slowly(&mut socket, &exchange.request)?;
        read_answer(&mut witness, &exchange).context("it took no effect")?;
        scene.tally.add(Incident::Trickled(self.input), 1);
        Ok(())
    }

    /// Trickles up to the last byte of an input, and checks that the server closes and says why.
    fn abandon(&self, scene: &Scene) -> Result<()> {
        let (mut socket, bytes) = self.all_but_the_last_byte(scene)?;
        let (bulk, tail) = bytes.split_at(bytes.len().saturating_sub(TRICKLED_BYTES));
        socket.write_all(bulk)?;
        send_slowly(&mut socket, tail)?;
        socket.set_read_timeout(Some(STOP_CHECK_INTERVAL))?;
        let (silent_since, mut answer) = (Instant::now(), Vec::new());
        while let Err(error) = socket.read_to_end(&mut answer) {
            match error.kind() {
                ErrorKind::WouldBlock if scene.is_over() => return Ok(()),
                ErrorKind::WouldBlock if silent_since.elapsed() < CLOSE_TIMEOUT => {}
                ErrorKind::WouldBlock => bail!("still open after {CLOSE_TIMEOUT:?} of silence"),
                _ => return Err(error.into()),
            }
        }
        let says_why = memmem::find(&answer, self.input.timeout_notice()).is_some();
        ensure!(says_why, "closed with `{}`, and not for a timeout", answer.escape_ascii());
        scene.tally.add(Incident::TimedOut(self.input), 1);
        Ok(())
    }

    /// Resets at a random byte of an input, either right behind it or once the server has read it.
    fn reset(&self, scene: &Scene) -> Result<()> {
        let (mut socket, bytes) = self.all_but_the_last_byte(scene)?;
        socket.write_all(&bytes[..fastrand::usize(1..=bytes.len())])?;
        let held = if fastrand::bool() { RESET_INTERVAL } else { Duration::ZERO };
        thread::sleep(held);
        // What `dial` opens closes with a reset.
        drop(socket);
        scene.tally.add(Incident::ResetWithin(self.input), 1);
        thread::sleep(RESET_INTERVAL - held);
        Ok(())
    }

    fn all_but_the_last_byte(&self, scene: &Scene) -> Result<(TcpStream, Vec<u8>)> {
        let (topic, payload) = (fastrand::usize(QUIET_TOPICS), vec![b'x'; LARGE_PAYLOAD_BYTES]);
        let (socket, Exchange { mut request, .. }) = self.input.prepare(scene, topic, payload)?;
        request.pop();
        Ok((socket, request))
    }
}

impl Input {
    pub const ALL: [Self; 4] = [Self::Head, Self::Frame, Self::Body, Self::Command];

    /// A connection that is ready for this input; and the input, with the sign that it took effect.
    /// A head joins the topic's room, and the others publish to the topic.
    fn prepare(
        self,
        scene: &Scene,
        topic: usize,
        payload: Vec<u8>,
    ) -> Result<(TcpStream, Exchange)> {
        let door = match self {
            Self::Head => {
                let role = Role { topics: vec![topic], publishes: false };
                let upgrade = Door::Room.protocol().handshake(&role).remove(0);
                return Ok((dial(scene.addresses.web)?, upgrade));
            }
            Self::Frame => Door::Json,
            Self::Body => Door::Http,
            Self::Command => Door::Redis,
        };
        let role = Role { topics: Vec::new(), publishes: true };
        let socket = open_one(door.address(scene.addresses), door.protocol(), &role)?;
        let mut request = Vec::new();
        door.protocol().publish(false, topic, &payload, &mut request);
        Ok((socket, Exchange::new(request, payload)))
    }

    fn timeout_notice(self) -> &'static [u8] {
        match self {
            Self::Head | Self::Body => b"HTTP/1.1 408 ",
            Self::Frame => b"ping timeout",
            Self::Command => b"-ERR ",
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Head => "request head",
            Self::Frame => "WebSocket frame",
            Self::Body => "request body",
            Self::Command => "Redis command",
        })
    }
}

fn send_slowly(socket: &mut TcpStream, bytes: &[u8]) -> Result<()> {
    for byte in bytes.chunks(1) {
        thread::sleep(BYTE_INTERVAL);
        socket.write_all(byte)?;
    }
    Ok(())
}
