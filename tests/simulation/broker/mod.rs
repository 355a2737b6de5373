//! The naive broker that the server must be indistinguishable from: it takes one command at a time,
//! tries every pattern of every client, and encodes for each.

mod delivery;
mod redis;
mod requests;

use std::collections::BTreeSet;

use crate::wire::{CLOSE, Frame, PONG, TEXT};
pub use redis::{Family, RedisCommand};
pub use requests::{Call, MOST_REQUESTS};

pub const MOST_SUBSCRIPTIONS: usize = 4;

#[derive(Clone, Debug)]
pub enum Payload {
    Json(String),
    Text(String),
    /// A room's binary message.
    Binary(Vec<u8>),
    /// From a door that does not say whether it is text.
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: &'static str,
    pub from: Option<String>,
    pub payload: Payload,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Json,
    Room(&'static str),
    Sse { is_chunked: bool },
    Http,
    Redis,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// The request that opens a WebSocket or an event stream, with the patterns that it names.
    Open(Vec<&'static str>),
    Subscribe {
        id: Option<u32>,
        pattern: &'static str,
    },
    Unsubscribe {
        id: Option<u32>,
        pattern: &'static str,
    },
    Publish {
        id: Option<u32>,
        topic: &'static str,
        payload: Payload,
    },
    Ping(Vec<u8>),
    Call(Call),
    /// A spoilt batch ends with a bad item.
    Post {
        messages: Vec<Message>,
        is_spoilt: bool,
    },
    Redis(RedisCommand),
    Close,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub door: Door,
    pub name: Option<String>,
    pub echo: bool,
    pub pack: bool,
}

pub struct Client {
    pub profile: Profile,
    pub expected: Vec<Frame>,
    pub has_closed: bool,
    patterns: BTreeSet<&'static str>,
    session: redis::Session,
    /// Whether it can be called by its name.
    is_present: bool,
    last_oid: u64,
}

#[derive(Default)]
pub struct Broker {
    pub clients: Vec<Client>,
    open_requests: Vec<requests::Request>,
}

impl Broker {
    pub fn add(&mut self, profile: Profile) {
        let (expected, has_closed, patterns, session, is_present, last_oid) = Default::default();
        self.clients.push(Client {
            profile,
            expected,
            has_closed,
            patterns,
            session,
            is_present,
            last_oid,
        });
    }

    pub fn disconnect(&mut self, index: usize) {
        self.hang_up(index);
        self.clients[index].patterns.clear();
        self.clients[index].session = redis::Session::default();
    }

    pub fn apply(&mut self, index: usize, command: Command) {
        let client = &mut self.clients[index];
        match command {
            Command::Open(patterns) => {
                client.patterns.extend(patterns);
                client.is_present = client.profile.door == Door::Json;
            }
            Command::Call(call) => self.apply_call(index, call),
            Command::Subscribe { id, pattern } => client.subscribe(id, pattern),
            Command::Unsubscribe { id, pattern } => {
                client.patterns.remove(pattern);
                client.acknowledge(id);
            }
            Command::Publish { id, topic, payload } => {
                let from = client.profile.name.clone();
                self.publish(index, &Message { topic, from, payload }, false);
                self.clients[index].acknowledge(id);
            }
            Command::Ping(payload) => client.expected.push(Frame::new(PONG, payload)),
            Command::Post { is_spoilt: true, .. } => client.expected.push(Frame::item("400")),
            Command::Post { messages, .. } => {
                let response = format!(r#"200{{"published":{}}}"#, messages.len());
                client.expected.push(Frame::item(response));
                messages.iter().for_each(|message| _ = self.publish(index, message, false));
            }
            Command::Redis(command) => self.apply_redis(index, command),
            Command::Close => {
                client.expected.push(match client.profile.door {
                    Door::Redis => Frame::item("+OK\r\n"),
                    Door::Http => Frame::item("200ok\n"),
                    _ => Frame::new(CLOSE, 1000u16.to_be_bytes()),
                });
                client.has_closed = true;
                self.disconnect(index);
            }
        }
    }

    /// Returns how many subscriptions match.
    fn publish(&mut self, sender: usize, message: &Message, is_sharded: bool) -> usize {
        let clients = self.clients.iter_mut().enumerate();
        clients.map(|(index, client)| client.offer(message, is_sharded, index == sender)).sum()
    }
}

impl Client {
    fn offer(&mut self, message: &Message, is_sharded: bool, is_own: bool) -> usize {
        if self.profile.door == Door::Redis {
            let deliveries = self.session.deliveries(message, is_sharded);
            let count = deliveries.len();
            self.expected.extend(deliveries);
            return count;
        }
        let is_match = |pattern: &&&str| !is_sharded && matches(pattern, message.topic);
        let count = self.patterns.iter().filter(is_match).count();
        if count > 0 && (!is_own || self.profile.echo) {
            self.expected.push(match self.profile.door {
                Door::Room(_) => delivery::room(&message.payload),
                Door::Sse { .. } => delivery::event(message),
                _ => Frame::new(TEXT, delivery::json(message)),
            });
        }
        count
    }

    fn subscribe(&mut self, id: Option<u32>, pattern: &'static str) {
        if self.patterns.len() < MOST_SUBSCRIPTIONS || self.patterns.contains(pattern) {
            self.patterns.insert(pattern);
            return self.acknowledge(id);
        }
        self.refuse(
            id,
            "limit",
            &format!("a connection may have {MOST_SUBSCRIPTIONS} subscriptions"),
        );
    }

    fn refuse(&mut self, id: Option<u32>, code: &str, message: &str) {
        let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        let error = format!(r#"{{{id}"error":{{"code":"{code}","message":"{message}"}}}}"#);
        self.expected.push(Frame::new(TEXT, error));
    }

    fn acknowledge(&mut self, id: Option<u32>) {
        self.expected.extend(id.map(|id| Frame::new(TEXT, format!(r#"{{"id":{id}}}"#))));
    }
}

pub fn matches(pattern: &str, topic: &str) -> bool {
    match (pattern.split_once('.'), topic.split_once('.')) {
        _ if pattern == ">" => true,
        (Some((first, pattern)), Some((segment, topic))) => {
            (first == "*" || first == segment) && matches(pattern, topic)
        }
        (None, None) => pattern == "*" || pattern == topic,
        _ => false,
    }
}
