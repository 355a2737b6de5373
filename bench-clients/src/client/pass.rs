//! The driver: one timed pass through a plan.

use std::io::{ErrorKind, IoSlice};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use mio::Events;
use mio::event::Event;

use super::verifier::Verifier;
use super::{ALARM, Client, Plan};
use crate::protocol::Role;
use crate::system;

/// With no publish or delivery for this long, what is outstanding counts as missing.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets a burst go out unbroken, yet keeps a flood from leaving the subscribers unread.
const PUBLISHES_PER_TURN: usize = 4096;
const EVENTS_PER_TURN: usize = 1024;
const LONGEST_DELAY_NS: u64 = 3_600_000_000_000;

pub struct Outcome {
    /// From the first publish to the last delivery.
    pub wall: Duration,
    pub client_cpu: Duration,
    /// From just before a publish is written to just after a sampled subscriber has read it.
    pub delays_ns: Histogram<u64>,
    pub reads: usize,
    pub pings: usize,
}

pub struct Pass<'a> {
    client: &'a mut Client,
    plan: &'a Plan,
    verifier: Verifier<'a>,
    /// When each message so far was published.
    published: Vec<Instant>,
    output: Vec<u8>,
    outcome: Outcome,
    started: Instant,
    last_progress: Instant,
}

impl<'a> Pass<'a> {
    pub fn new(client: &'a mut Client, plan: &'a Plan) -> Result<Self> {
        Ok(Self {
            client,
            plan,
            verifier: Verifier::new(plan),
            published: Vec::with_capacity(plan.messages.len()),
            output: Vec::new(),
            outcome: Outcome {
                wall: Duration::ZERO,
                client_cpu: Duration::ZERO,
                delays_ns: Histogram::new_with_max(LONGEST_DELAY_NS, 3)?,
                reads: 0,
                pings: 0,
            },
            started: Instant::now(),
            last_progress: Instant::now(),
        })
    }

    pub fn run(mut self, quiet: Duration) -> Result<Outcome> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let cpu_before = system::own_cpu_time();
        while let Some(wait) = self.time_to_next_publish() {
            if wait.is_zero() {
                self.publish_due()?;
                self.turn(&mut events, Duration::ZERO)?;
            } else {
                self.client.set_alarm(wait)?;
                self.turn(&mut events, STALL_TIMEOUT)?;
            }
        }
        while self.verifier.outstanding() > 0
            && let Some(wait) = STALL_TIMEOUT.checked_sub(self.last_progress.elapsed())
        {
            self.turn(&mut events, wait)?;
        }
        self.outcome.wall = self.last_progress - self.started;
        self.outcome.client_cpu = system::own_cpu_time() - cpu_before;

        let quiet_since = Instant::now();
        while let Some(wait) = quiet.checked_sub(quiet_since.elapsed()) {
            self.turn(&mut events, wait)?;
        }
        self.verifier.finish()?;
        Ok(self.outcome)
    }

    fn turn(&mut self, events: &mut Events, timeout: Duration) -> Result<()> {
        match self.client.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in events.iter().filter(|event| event.token() != ALARM) {
            self.serve(event).with_context(|| format!("connection {}", event.token().0))?;
            // A paced message must not wait for a long turn of reads to end.
            if self.plan.workload.messages_per_second.is_some() {
                self.publish_due()?;
            }
        }
        Ok(())
    }

    /// Gives nothing once every message is published.
    fn time_to_next_publish(&self) -> Option<Duration> {
        let number = self.published.len();
        (number < self.plan.messages.len())
            .then(|| self.plan.publish_time(number).saturating_sub(self.started.elapsed()))
    }

    /// The schedule never waits for the server, so a slow one cannot hide its delays.
    fn publish_due(&mut self) -> Result<()> {
        for _ in 0..PUBLISHES_PER_TURN {
            if self.time_to_next_publish() != Some(Duration::ZERO) {
                break;
            }
            let number = self.published.len();
            let message = self.plan.messages[number];
            let role = Role::of(self.plan.workload.topic_of(message.publisher));
            let payload = self.plan.payload(number);
            self.client.protocol.publish(role, message.topic, payload, &mut self.output);
            self.last_progress = Instant::now();
            self.published.push(self.last_progress);
            self.send_output(message.publisher)
                .with_context(|| format!("connection {} cannot publish", message.publisher))?;
        }
        Ok(())
    }

    fn send_output(&mut self, connection: usize) -> Result<()> {
        self.client.streams[connection].send(&mut [IoSlice::new(&self.output)])?;
        self.output.clear();
        Ok(())
    }

    fn serve(&mut self, event: &Event) -> Result<()> {
        if event.is_readable() {
            while self.receive(event)? {}
        }
        if event.is_writable() {
            self.client.streams[event.token().0].resume_sending()?;
        }
        Ok(())
    }

    /// Reads once, and says whether to read again.
    fn receive(&mut self, event: &Event) -> Result<bool> {
        let connection = event.token().0;
        let stream = &mut self.client.streams[connection];
        let Some(input) = stream.read(event, &mut self.client.read_buffer)? else {
            return Ok(false);
        };
        let now = Instant::now();
        let mut payloads = Vec::new();
        let wanted = self.verifier.is_sampled(connection).then_some(&mut payloads);
        let decoded = self.client.protocol.decode(input.bytes, wanted, &mut self.output)?;
        stream.keep(&input.bytes[decoded.consumed_bytes..]);

        self.verifier
            .count(connection, decoded.messages, decoded.payload_bytes)
            .with_context(|| format!("after reading {}", excerpt(input.bytes)))?;
        for payload in payloads {
            let number = self.verifier.examine(connection, payload)?;
            let published = self.published.get(number);
            let delay = now - *published.context("a message arrived before it was published")?;
            self.outcome.delays_ns.saturating_record(delay.as_nanos() as u64);
        }
        if decoded.messages > 0 {
            self.last_progress = now;
            self.outcome.reads += 1;
        }
        self.outcome.pings += decoded.pings;
        let may_have_more = input.may_have_more;
        self.send_output(connection)?;
        Ok(may_have_more)
    }
}

/// Enough of some input to show an error that the server sent in place of a message.
fn excerpt(bytes: &[u8]) -> String {
    const EXCERPT_BYTES: usize = 160;
    format!("`{}`", bytes[..bytes.len().min(EXCERPT_BYTES)].escape_ascii())
}
