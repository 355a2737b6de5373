//! The numbered messages: when each is due, what it holds, and which a subscriber must get next.
//! Knows nothing of sockets, clocks or protocols.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Topics with many subscribers and little traffic.
pub const QUIET_TOPICS: Range<usize> = 0..100;
/// Topics with enough traffic to give a stalled reader a backlog. Backlogs share their bytes only
/// within a topic, a wire format and a core, so together these would far exceed the memory limit.
pub const FLOODED_TOPICS: Range<usize> = 100..108;
pub const TOPICS: usize = FLOODED_TOPICS.end;

const QUIET_MESSAGES_PER_SECOND: f64 = 2.0;
const FLOOD_MESSAGES_PER_SECOND: f64 = 160.0;
pub const FLOOD_MESSAGE_BYTES: usize = 16 << 10;
/// A payload begins with its topic and its number, in eight hexadecimal digits each.
const LABEL_BYTES: usize = 16;
/// After that comes a stretch of the filler, from one of this many places.
const FILLER_STARTS: usize = 4093;

pub struct Ledger {
    /// For each topic, how many messages have been handed to a publisher.
    published: [u32; TOPICS],
    /// For each topic, how many are known to have their place in the order, since someone got them.
    ordered: [u32; TOPICS],
    filler: Vec<u8>,
}

/// A subscriber's place in one topic.
pub struct Cursor {
    topic: usize,
    /// The bounds on the next message's number. They differ only until the first has come.
    least: u32,
    most: u32,
    /// How many messages had been published when the subscriber last set out to catch up.
    goal: u32,
}

impl Ledger {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let filler = (0..FILLER_STARTS + FLOOD_MESSAGE_BYTES).map(|_| random.alphanumeric() as u8);
        Self { published: [0; TOPICS], ordered: [0; TOPICS], filler: filler.collect() }
    }

    /// Gives the topic's next payload if it is due by this time, and counts it as published.
    pub fn take_due(&mut self, topic: usize, elapsed: Duration) -> Option<Vec<u8>> {
        let rate = match FLOODED_TOPICS.contains(&topic) {
            true => FLOOD_MESSAGES_PER_SECOND,
            false => QUIET_MESSAGES_PER_SECOND,
        };
        let number = self.published[topic];
        let stagger = topic as f64 / TOPICS as f64;
        if f64::from(number) + stagger > elapsed.as_secs_f64() * rate {
            return None;
        }
        self.published[topic] += 1;
        Some([format!("{topic:08x}{number:08x}").as_bytes(), self.filler(topic, number)].concat())
    }

    /// For a subscriber that is about to subscribe, and so must get nothing that is already ordered.
    pub fn open(&self, topic: usize) -> Cursor {
        Cursor { topic, least: self.ordered[topic], most: u32::MAX, goal: 0 }
    }

    /// From its acknowledgement on, a subscriber must get everything.
    pub fn acknowledge(&self, cursor: &mut Cursor) {
        cursor.most = self.published[cursor.topic];
    }

    pub fn set_goal(&self, cursor: &mut Cursor) {
        cursor.goal = self.published[cursor.topic];
    }

    pub fn unread_messages(&self, cursor: &Cursor) -> usize {
        self.published[cursor.topic].saturating_sub(cursor.most) as usize
    }

    /// Checks that a payload is whole, and the next of one of a subscriber's topics.
    pub fn receive(&mut self, cursors: &mut [Cursor], payload: &[u8]) -> Result<()> {
        let (topic, number) = self.identify(payload).with_context(|| {
            let beginning = payload[..payload.len().min(2 * LABEL_BYTES)].escape_ascii();
            format!("corrupted message of {} B, which begins `{beginning}`", payload.len())
        })?;
        let cursor = cursors.iter_mut().find(|cursor| cursor.topic == topic);
        let cursor = cursor.with_context(|| format!("misdelivered message of topic {topic}"))?;
        let Cursor { least, most, .. } = *cursor;
        ensure!(number <= most, "missed messages: topic {topic} gave {number} before {most}");
        ensure!(
            number >= least,
            "repeated or old message: topic {topic} gave {number}, not {least}"
        );
        (cursor.least, cursor.most) = (number + 1, number + 1);
        self.ordered[topic] = self.ordered[topic].max(number + 1);
        Ok(())
    }

    /// The topic and number of the published message that has exactly this payload.
    fn identify(&self, payload: &[u8]) -> Option<(usize, u32)> {
        let (label, filler) = payload.split_at_checked(LABEL_BYTES)?;
        let label = u64::from_str_radix(str::from_utf8(label).ok()?, 16).ok()?;
        let (topic, number) = ((label >> 32) as usize, label as u32);
        (number < *self.published.get(topic)? && filler == self.filler(topic, number))
            .then_some((topic, number))
    }

    fn filler(&self, topic: usize, number: u32) -> &[u8] {
        let payload_bytes = match number % 16 {
            _ if FLOODED_TOPICS.contains(&topic) => FLOOD_MESSAGE_BYTES,
            // Large enough for the server to share it, where it copies the small ones.
            15 => 2048,
            _ => 64,
        };
        &self.filler[(topic + number as usize) % FILLER_STARTS..][..payload_bytes - LABEL_BYTES]
    }
}

impl Cursor {
    pub fn has_reached_goal(&self) -> bool {
        self.most >= self.goal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(ledger: &mut Ledger, topic: usize) -> Vec<u8> {
        ledger.take_due(topic, Duration::from_secs(60)).unwrap()
    }

    fn subscribe(ledger: &Ledger) -> [Cursor; 1] {
        let mut cursor = ledger.open(0);
        ledger.acknowledge(&mut cursor);
        [cursor]
    }

    #[track_caller]
    fn assert_rejected(result: Result<()>, reason: &str) {
        let error = result.unwrap_err().to_string();
        assert!(error.starts_with(reason), "{error}");
    }

    #[test]
    fn only_the_next_message_is_accepted() {
        let mut ledger = Ledger::new();
        let mut cursors = subscribe(&ledger);
        let [first, second, third, other] = [0, 0, 0, 1].map(|topic| publish(&mut ledger, topic));
        assert_rejected(ledger.receive(&mut cursors, &second), "missed");
        ledger.receive(&mut cursors, &first).unwrap();
        assert_rejected(ledger.receive(&mut cursors, &first), "repeated");
        assert_rejected(ledger.receive(&mut cursors, &third), "missed");
        assert_rejected(ledger.receive(&mut cursors, &other), "misdelivered");
        assert_rejected(ledger.receive(&mut cursors, &second[..63]), "corrupted");
        for position in 0..second.len() {
            let mut damaged = second.clone();
            damaged[position] ^= 1;
            assert!(ledger.receive(&mut cursors, &damaged).is_err());
        }
        ledger.receive(&mut cursors, &second).unwrap();
    }

    #[test]
    fn a_newcomer_may_begin_with_a_message_in_flight_but_not_with_an_older_one() {
        let mut ledger = Ledger::new();
        let mut earlier = subscribe(&ledger);
        let [old, in_flight] = [0, 0].map(|topic| publish(&mut ledger, topic));
        ledger.receive(&mut earlier, &old).unwrap();
        let [mut one, mut other] = [subscribe(&ledger), subscribe(&ledger)];
        let new = publish(&mut ledger, 0);
        assert_rejected(ledger.receive(&mut one, &old), "repeated or old");
        ledger.receive(&mut one, &in_flight).unwrap();
        ledger.receive(&mut other, &new).unwrap();
    }

    #[test]
    fn a_lost_last_message_leaves_the_goal_unreached() {
        let mut ledger = Ledger::new();
        let mut cursors = subscribe(&ledger);
        let last = publish(&mut ledger, 0);
        ledger.set_goal(&mut cursors[0]);
        assert!(!cursors[0].has_reached_goal());
        ledger.receive(&mut cursors, &last).unwrap();
        assert!(cursors[0].has_reached_goal());
    }
}
