//! Everything that will be published in one pass, decided before the clock starts.

use std::time::Duration;

use crate::workload::{Publishers, Workload};

/// Each payload begins with its message's number in this many hexadecimal digits.
pub const NUMBER_DIGITS: usize = 8;
/// How many subscribers have their messages' order, content and delay examined.
const SAMPLE_SIZE: usize = 100;

#[derive(Clone, Copy)]
pub struct Message {
    /// A connection's number.
    pub publisher: usize,
    pub topic: usize,
}

pub struct Plan {
    pub workload: Workload,
    /// In publishing order. A message's number is its place here.
    pub messages: Vec<Message>,
    /// How many messages each connection must get.
    pub due: Vec<usize>,
    /// The subscribers that are examined closely.
    pub sample: Vec<usize>,
    /// Each connection's topics.
    pub topics: Vec<Vec<usize>>,
    /// Whether members get their own messages.
    echo: bool,
    payloads: Vec<u8>,
}

impl Plan {
    pub fn new(workload: &Workload, echo: bool, seed: u64) -> Self {
        assert!(workload.message_bytes >= NUMBER_DIGITS);
        let mut random = fastrand::Rng::with_seed(seed);
        let topics: Vec<_> =
            (0..workload.connections()).map(|connection| workload.topics_of(connection)).collect();
        let mut messages = Vec::with_capacity(workload.messages);
        let mut payloads = Vec::with_capacity(workload.messages * workload.message_bytes);
        for number in 0..workload.messages {
            let publisher = match workload.publishers {
                Publishers::Members => random.usize(..workload.subscribers),
                Publishers::Separate(count) => workload.subscribers + number % count,
                Publishers::Callers { .. } => number % workload.subscribers,
            };
            let own_topic = topics[publisher].first().copied();
            let topic = own_topic.unwrap_or_else(|| random.usize(..workload.topics));
            messages.push(Message { publisher, topic });
            payloads.extend(format!("{number:0NUMBER_DIGITS$x}").bytes());
            let filler = NUMBER_DIGITS..workload.message_bytes;
            payloads.extend(filler.map(|_| random.alphanumeric() as u8));
        }
        Self {
            workload: *workload,
            due: count_due(workload, &topics, echo, &messages),
            sample: random.choose_multiple(0..workload.subscribers, SAMPLE_SIZE),
            messages,
            topics,
            echo,
            payloads,
        }
    }

    pub fn deliveries(&self) -> usize {
        self.due.iter().sum()
    }

    pub fn payload(&self, number: usize) -> &[u8] {
        &self.payloads[number * self.workload.message_bytes..][..self.workload.message_bytes]
    }

    /// The number of the message that has exactly this payload.
    pub fn identify(&self, payload: &[u8]) -> Option<usize> {
        let digits = str::from_utf8(payload.get(..NUMBER_DIGITS)?).ok()?;
        let number = usize::from_str_radix(digits, 16).ok()?;
        (number < self.messages.len() && self.payload(number) == payload).then_some(number)
    }

    pub fn is_due(&self, number: usize, connection: usize) -> bool {
        let Message { publisher, topic } = self.messages[number];
        (self.echo || publisher != connection) && self.topics[connection].contains(&topic)
    }

    /// When a message should be published, from the start of the pass.
    pub fn publish_time(&self, number: usize) -> Duration {
        let rate = self.workload.messages_per_second;
        rate.map_or(Duration::ZERO, |rate| Duration::from_secs(number as u64) / rate)
    }
}

fn count_due(
    workload: &Workload,
    topics: &[Vec<usize>],
    echo: bool,
    messages: &[Message],
) -> Vec<usize> {
    let mut by_topic = vec![0_usize; workload.topics];
    let mut by_publisher = vec![0_usize; workload.connections()];
    for message in messages {
        by_topic[message.topic] += 1;
        by_publisher[message.publisher] += usize::from(!echo);
    }
    let due = |(topics, own): (&Vec<usize>, usize)| {
        topics.iter().map(|&topic| by_topic[topic]).sum::<usize>().saturating_sub(own)
    };
    topics.iter().zip(by_publisher).map(due).collect()
}
