//! Makes up what clients say.

use fastrand::Rng;

use crate::broker::{Call, Command, Door, Family, Message, Payload, RedisCommand};

pub const TOPICS: [&str; 5] = ["a", "b", "a.a", "a.b", "b.a.c"];
const PATTERNS: [&str; 10] = ["a", "b", "a.a", "a.b", "*", "a.*", "*.b", "a.>", "*.*.c", ">"];
/// Some are spelt like a pattern or a topic, and mean something else.
const GLOBS: [&str; 8] = ["*", "a*", "a.*", "*.b", "?", "[ab].a*", "a", ">"];

pub struct Author {
    random: Rng,
    /// Out of 100 publishes, how many ask for a confirm, which takes a socket out of the window.
    confirm_share: u8,
    pub allows_huge_payloads: bool,
    serial: u32,
}

impl Author {
    pub fn new(mut random: Rng) -> Self {
        let confirm_share = random.choice([0, 5, 50]).unwrap();
        Self { random, confirm_share, allows_huge_payloads: true, serial: 0 }
    }

    pub fn pattern(&mut self) -> &'static str {
        self.random.choice(PATTERNS).unwrap()
    }

    /// What a client begins with, once it is through its door.
    pub fn first_words(&mut self, door: Door) -> Vec<Command> {
        match door {
            Door::Json => vec![Command::Subscribe { id: None, pattern: self.pattern() }],
            Door::Redis => {
                let hello = self.random.bool().then_some(RedisCommand::Hello { is_resp3: true });
                let count = self.random.choice([0, 0, 1, 3]).unwrap();
                let subscribes = (0..count).map(|_| self.subscription(RedisCommand::Subscribe));
                hello.into_iter().chain(subscribes).map(Command::Redis).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn next_words(&mut self, door: Door, may_publish: bool) -> Vec<Command> {
        match door {
            Door::Json | Door::Room(_) => self.websocket(door, may_publish).into_iter().collect(),
            Door::Redis => self.redis(may_publish).into_iter().map(Command::Redis).collect(),
            Door::Http if may_publish => vec![self.post()],
            Door::Http | Door::Sse { .. } => Vec::new(),
        }
    }

    /// A request, a one-way or an answer.
    pub fn call(&mut self, names: &[&String]) -> Command {
        let body = format!(r#"{{"message":"no","k":"{}"}}"#, self.text());
        Command::Call(match self.random.u8(..8) {
            kind @ 0..3 => Call::Send {
                id: (kind > 0).then_some(self.serial),
                to: self.random.choice(names).map_or("nobody".into(), |&name| name.clone()),
                body,
            },
            kind => Call::Answer { oid: self.random.u64(..12), is_error: kind == 3, body },
        })
    }

    fn websocket(&mut self, door: Door, may_publish: bool) -> Option<Command> {
        self.serial += 1;
        let id = Some(self.serial).filter(|_| self.random.bool());
        Some(match (self.random.u8(..20), door) {
            (0, _) => Command::Ping(self.serial.to_string().into()),
            (1..3, Door::Json) => Command::Subscribe { id, pattern: self.pattern() },
            (3..6, Door::Json) => Command::Unsubscribe { id, pattern: self.pattern() },
            _ if !may_publish => return None,
            (_, Door::Room(topic)) => {
                let payload = match String::from_utf8(self.bytes()) {
                    Ok(text) if self.random.u8(..7) > 0 => Payload::Text(text),
                    Ok(text) => Payload::Binary(text.into()),
                    Err(error) => Payload::Binary(error.into_bytes()),
                };
                Command::Publish { id: None, topic, payload }
            }
            _ => Command::Publish {
                id: Some(self.serial).filter(|_| self.random.u8(..100) < self.confirm_share),
                topic: self.topic(),
                payload: self.json(),
            },
        })
    }

    fn redis(&mut self, may_publish: bool) -> Vec<RedisCommand> {
        match self.random.u8(..10) {
            0 => vec![RedisCommand::Hello { is_resp3: self.random.u8(..3) > 0 }],
            1 if may_publish => {
                let mut commands: Vec<_> =
                    (0..self.random.u8(..7)).map(|_| self.pubsub(true)).collect();
                // Redis does not take these in a transaction.
                commands.retain(|next| !matches!(next, RedisCommand::Subscribe(Family::Shard, _)));
                [vec![RedisCommand::Multi], commands, vec![RedisCommand::Exec]].concat()
            }
            _ => vec![self.pubsub(may_publish)],
        }
    }

    fn pubsub(&mut self, may_publish: bool) -> RedisCommand {
        match self.random.u8(..if may_publish { 16 } else { 7 }) {
            0..2 => self.subscription(RedisCommand::Subscribe),
            2..7 => self.subscription(RedisCommand::Unsubscribe),
            7..9 => RedisCommand::Publish(Family::Shard, self.topic(), self.bytes()),
            _ => RedisCommand::Publish(Family::Channel, self.topic(), self.bytes()),
        }
    }

    fn subscription(&mut self, verb: fn(Family, &'static str) -> RedisCommand) -> RedisCommand {
        match self.random.u8(..6) {
            0 => verb(Family::Shard, self.topic()),
            1..3 => verb(Family::Channel, self.topic()),
            _ => verb(Family::Glob, self.random.choice(GLOBS).unwrap()),
        }
    }

    fn post(&mut self) -> Command {
        if self.random.u8(..3) == 0 {
            let (topic, payload) = (self.topic(), Payload::Bytes(self.bytes()));
            let messages = vec![Message { topic, from: None, payload }];
            return Command::Post { messages, is_spoilt: false };
        }
        let count = self.random.choice([0, 1, 1, 1, 2, 5]).unwrap();
        let message = |_| {
            let from = (self.random.u8(..3) == 0).then(|| "backend".into());
            Message { topic: self.topic(), from, payload: self.json() }
        };
        let messages = (0..count).map(message).collect();
        Command::Post { messages, is_spoilt: self.random.u8(..5) == 0 }
    }

    fn topic(&mut self) -> &'static str {
        self.random.choice(TOPICS).unwrap()
    }

    fn json(&mut self) -> Payload {
        let text = self.text();
        Payload::Json(match self.random.bool() {
            true => format!(r#""{text}\u0041\n""#),
            false => format!("{{\"k\":\r\n\"{text}\"}}"),
        })
    }

    fn bytes(&mut self) -> Vec<u8> {
        let text = self.text();
        match self.random.u8(..40) {
            0 => Vec::new(),
            1..6 => [&[0xFF], text.as_bytes()].concat(),
            6..11 => format!(r#"["{text}"]"#).into(),
            _ => format!("{text}\"\r\n").into(),
        }
    }

    fn text(&mut self) -> String {
        let len = match self.random.u16(..1000) {
            0..2 if self.allows_huge_payloads => 140_000,
            2..10 => 9000,
            10..150 => self.random.usize(100..400),
            _ => self.random.usize(..12),
        };
        self.serial += 1;
        format!("{}é{}", self.serial, "x".repeat(len))
    }
}
