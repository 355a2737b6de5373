//! One thread's loop over all the publishers and subscribers: who they are, and when they come.

use std::io::{ErrorKind, IoSlice};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mio::{Events, Poll, Token};

use super::Scene;
use super::door::Door;
use super::ledger::{FLOODED_TOPICS, Ledger, QUIET_TOPICS, TOPICS};
use super::member::{INTOLERABLE_MIB, Member, Part};
use crate::client::WAVE_SIZE;
use crate::stream::READ_BUFFER_BYTES;

/// The first members. Each topic has one publisher, so that its numbers are in order.
const PUBLISHERS: [Door; 4] = [Door::Json, Door::Redis, Door::Json, Door::Redis];
const TICK: Duration = Duration::from_millis(5);
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
/// Keeps publishers that are behind their schedule from leaving the subscribers unread.
const PUBLISHES_PER_TOPIC_AND_TURN: usize = 8;
const EVENTS_PER_TURN: usize = 1024;
const SUBSCRIBERS_PER_VISITOR: usize = 32;
const FEWEST_VISITORS: usize = 40;
const STAY_MS: Range<u64> = 1_000..5_000;
/// Each flooded topic's stalled readers: how many MiB each leaves unread, and whether it then resets.
/// Memory pressure decides when one is closed, and it is told why only if it reads on soon after.
/// So the stalls range from one that it may survive, to one that outlasts the server's patience.
const STALLS: [(usize, bool); 6] = [
    (8, false),
    (12, true),
    (28, false),
    (INTOLERABLE_MIB, false),
    (INTOLERABLE_MIB, false),
    (2 * INTOLERABLE_MIB, false),
];

/// How many are there at a time. Each is replaced when it leaves.
pub fn visitors(subscribers: usize) -> usize {
    (subscribers / SUBSCRIBERS_PER_VISITOR).max(FEWEST_VISITORS)
}

pub struct Crowd<'a> {
    scene: &'a Scene,
    ledger: Ledger,
    poll: Poll,
    events: Events,
    read_buffer: Vec<u8>,
    /// Indexed by token. The residents come first.
    members: Vec<Member>,
    residents: usize,
    random: fastrand::Rng,
}

impl<'a> Crowd<'a> {
    /// Returns once the publishers are connected, and the healthy subscribers subscribed.
    pub fn gather(scene: &'a Scene, subscribers: usize) -> Result<Self> {
        let mut crowd = Self {
            scene,
            ledger: Ledger::new(),
            poll: Poll::new()?,
            events: Events::with_capacity(EVENTS_PER_TURN),
            read_buffer: vec![0; READ_BUFFER_BYTES],
            members: Vec::new(),
            residents: 0,
            random: fastrand::Rng::with_seed(1),
        };
        for door in PUBLISHERS {
            crowd.admit(door, Part::Resident, Vec::new())?;
        }
        // These share their topics with the stalled readers, and must not suffer for it.
        for (topic, door) in FLOODED_TOPICS.zip(Door::ALL.into_iter().cycle()) {
            crowd.admit(door, Part::Resident, vec![topic])?;
        }
        for number in FLOODED_TOPICS.len()..subscribers {
            let door = Door::of_subscriber(number);
            let topics = crowd.choose_topics(door);
            crowd.admit(door, Part::Resident, topics)?;
            if number % WAVE_SIZE == 0 {
                crowd.wait_while(number.saturating_sub(WAVE_SIZE), Member::is_joining)?;
            }
        }
        crowd.wait_while(0, Member::is_joining)?;
        crowd.residents = crowd.members.len();
        Ok(crowd)
    }

    /// Publishes, with visitors and stalled readers coming and going, until the scene is over.
    pub fn play(&mut self) -> Result<()> {
        self.admit_passers_by()?;
        let started = Instant::now();
        let mut last_review = started;
        while !self.scene.is_over() {
            self.publish_due(started.elapsed())?;
            self.turn()?;
            if last_review.elapsed() >= REVIEW_INTERVAL {
                last_review = Instant::now();
                self.review(self.residents)?;
                self.replace_the_gone()?;
            }
        }
        Ok(())
    }

    /// Checks that every healthy subscriber gets the last messages too, and closes everything.
    pub fn disperse(mut self) -> Result<()> {
        self.members.truncate(self.residents);
        self.members.iter_mut().for_each(|member| member.catch_up(&self.ledger));
        self.wait_while(0, Member::is_catching_up)
    }

    fn admit_passers_by(&mut self) -> Result<()> {
        for number in 0..visitors(self.residents - PUBLISHERS.len()) {
            let door = Door::of_subscriber(number);
            let (part, topics) = (self.choose_visit(), self.choose_topics(door));
            self.admit(door, part, topics)?;
        }
        for topic in FLOODED_TOPICS {
            for (number, (unread_mib, resets)) in STALLS.into_iter().enumerate() {
                let door = Door::ALL[(topic + number) % Door::ALL.len()];
                self.admit(door, Part::Stalled { unread_mib, resets }, vec![topic])?;
            }
        }
        Ok(())
    }

    fn replace_the_gone(&mut self) -> Result<()> {
        for place in self.residents..self.members.len() {
            let Member { door, part, .. } = self.members[place];
            if self.members[place].is_gone() {
                let (part, topics) = match part {
                    Part::Visitor { .. } => (self.choose_visit(), self.choose_topics(door)),
                    _ => (part, self.members[place].topics.clone()),
                };
                self.members[place] = self.join(place, door, part, topics)?;
            }
        }
        Ok(())
    }

    fn choose_visit(&mut self) -> Part {
        let stay = Duration::from_millis(self.random.u64(STAY_MS));
        Part::Visitor { stay, resets: self.random.bool() }
    }

    /// One in four has two topics, where its door allows that.
    fn choose_topics(&mut self, door: Door) -> Vec<usize> {
        let count = if door != Door::Room && self.random.u8(..4) == 0 { 2 } else { 1 };
        self.random.choose_multiple(QUIET_TOPICS, count)
    }

    fn admit(&mut self, door: Door, part: Part, topics: Vec<usize>) -> Result<()> {
        self.members.push(self.join(self.members.len(), door, part, topics)?);
        Ok(())
    }

    fn join(&self, place: usize, door: Door, part: Part, topics: Vec<usize>) -> Result<Member> {
        let registry = self.poll.registry();
        Member::join((door, part, topics), self.scene, &self.ledger, registry, Token(place))
            .with_context(|| format!("cannot connect to {door}"))
    }

    /// A publisher that the server has paused falls behind its schedule, and queues nothing more.
    fn publish_due(&mut self, elapsed: Duration) -> Result<()> {
        for topic in 0..TOPICS {
            let publisher = &mut self.members[topic % PUBLISHERS.len()];
            for _ in 0..PUBLISHES_PER_TOPIC_AND_TURN {
                if !publisher.stream.has_unsent()
                    && let Some(payload) = self.ledger.take_due(topic, elapsed)
                {
                    let mut bytes = Vec::new();
                    publisher.door.protocol().publish(false, topic, &payload, &mut bytes);
                    let sent = publisher.stream.send(&mut [IoSlice::new(&bytes)]);
                    sent.with_context(|| publisher.to_string())?;
                } else {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Each member's own deadline bounds this.
    fn wait_while(&mut self, first: usize, is_pending: fn(&Member) -> bool) -> Result<()> {
        while self.members[first..].iter().any(is_pending) {
            self.turn()?;
            self.review(first)?;
        }
        Ok(())
    }

    fn review(&mut self, first: usize) -> Result<()> {
        for (place, member) in self.members.iter_mut().enumerate().skip(first) {
            member
                .review(self.scene, &self.ledger, self.poll.registry(), Token(place))
                .with_context(|| member.to_string())?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(TICK)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            let member = &mut self.members[event.token().0];
            member
                .serve(event, &mut self.read_buffer, self.scene, &mut self.ledger)
                .with_context(|| member.to_string())?;
        }
        Ok(())
    }
}
