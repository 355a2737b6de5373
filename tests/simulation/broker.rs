//! The naive broker that the server must be indistinguishable from: it takes one command at a time,
//! tries every pattern of every client, and encodes for each.

use std::collections::BTreeSet;

use base64::Engine;
use serde_json::Value;

use crate::wire::{BINARY, CLOSE, Frame, PONG, TEXT};

pub const MOST_SUBSCRIPTIONS: usize = 4;

#[derive(Clone, Debug)]
pub enum Payload {
    Json(String),
    Text(String),
    Binary(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Command {
    Upgrade,
    Subscribe { id: Option<u32>, pattern: &'static str },
    Unsubscribe { id: Option<u32>, pattern: &'static str },
    Publish { id: Option<u32>, topic: &'static str, payload: Payload },
    Ping(Vec<u8>),
    Close,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub room: Option<&'static str>,
    pub name: Option<String>,
    pub echo: bool,
    pub pack: bool,
}

pub struct Client {
    pub profile: Profile,
    pub expected: Vec<Frame>,
    patterns: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct Broker {
    pub clients: Vec<Client>,
}

impl Broker {
    pub fn add(&mut self, profile: Profile) {
        self.clients.push(Client { profile, expected: Vec::new(), patterns: BTreeSet::new() });
    }

    pub fn disconnect(&mut self, index: usize) {
        self.clients[index].patterns.clear();
    }

    pub fn apply(&mut self, index: usize, command: Command) {
        let client = &mut self.clients[index];
        match command {
            Command::Upgrade => client.patterns.extend(client.profile.room),
            Command::Subscribe { id, pattern } => client.subscribe(id, pattern),
            Command::Unsubscribe { id, pattern } => {
                client.patterns.remove(pattern);
                client.acknowledge(id);
            }
            Command::Publish { id, topic, payload } => {
                let from = client.profile.name.clone();
                for (other, client) in self.clients.iter_mut().enumerate() {
                    let is_wanted = client.patterns.iter().any(|pattern| matches(pattern, topic));
                    if is_wanted && (other != index || client.profile.echo) {
                        client.expected.push(match client.profile.room {
                            Some(_) => room_delivery(&payload),
                            None => json_delivery(topic, from.as_deref(), &payload),
                        });
                    }
                }
                self.clients[index].acknowledge(id);
            }
            Command::Ping(payload) => client.expected.push(Frame::new(PONG, payload)),
            Command::Close => {
                client.expected.push(Frame::new(CLOSE, 1000u16.to_be_bytes()));
                self.disconnect(index);
            }
        }
    }
}

impl Client {
    fn subscribe(&mut self, id: Option<u32>, pattern: &'static str) {
        if self.patterns.len() < MOST_SUBSCRIPTIONS || self.patterns.contains(pattern) {
            self.patterns.insert(pattern);
            return self.acknowledge(id);
        }
        let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        let message = format!("a connection may have {MOST_SUBSCRIPTIONS} subscriptions");
        let error = format!(r#"{{{id}"error":{{"code":"limit","message":"{message}"}}}}"#);
        self.expected.push(Frame::new(TEXT, error));
    }

    fn acknowledge(&mut self, id: Option<u32>) {
        self.expected.extend(id.map(|id| Frame::new(TEXT, format!(r#"{{"id":{id}}}"#))));
    }
}

fn matches(pattern: &str, topic: &str) -> bool {
    match (pattern.split_once('.'), topic.split_once('.')) {
        _ if pattern == ">" => true,
        (Some((first, pattern)), Some((segment, topic))) => {
            (first == "*" || first == segment) && matches(pattern, topic)
        }
        (None, None) => pattern == "*" || pattern == topic,
        _ => false,
    }
}

fn room_delivery(payload: &Payload) -> Frame {
    match payload {
        Payload::Json(json) => Frame::new(TEXT, serde_json::from_str(json).unwrap_or(json.clone())),
        Payload::Text(text) => Frame::new(TEXT, text.clone()),
        Payload::Binary(bytes) => Frame::new(BINARY, bytes.clone()),
    }
}

fn json_delivery(topic: &str, from: Option<&str>, payload: &Payload) -> Frame {
    let of_text = |text: &str| match serde_json::from_str(text) {
        Ok(Value::Object(_) | Value::Array(_)) => format!(r#""b":{text}"#),
        _ => format!(r#""b":{}"#, Value::from(text)),
    };
    let body = match payload {
        Payload::Json(json) => format!(r#""b":{json}"#),
        Payload::Text(text) => of_text(text),
        Payload::Binary(bytes) => str::from_utf8(bytes).map(of_text).unwrap_or_else(|_| {
            format!(r#""b64":"{}""#, base64::engine::general_purpose::STANDARD.encode(bytes))
        }),
    };
    let from = from.map(|name| format!(r#""from":"{name}","#)).unwrap_or_default();
    Frame::new(TEXT, format!(r#"{{"t":"{topic}",{from}{body}}}"#))
}
