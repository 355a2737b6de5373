//! A door is a protocol that outsiders connect by. Its handler turns a connection's input into ops
//! in the open bundle. It never writes: even its replies take their place in the order.

mod http;
mod intake;
mod json;
mod redis;
mod sse;
mod websocket;

pub use intake::{Intake, Scratches};

use std::time::Instant;

use super::close_reason::CloseReason;
use super::liveness::Watch;
use super::{Config, Node};
use http::HttpDoor;
use redis::RedisDoor;
use sse::SseDoor;
use websocket::WebSocketDoor;

/// An address that the node listens on. Listeners are registered in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    Web,
    Redis,
}

impl Entrance {
    pub const ALL: [Entrance; 2] = [Entrance::Web, Entrance::Redis];
}

pub enum Door {
    Http(HttpDoor),
    WebSocket(WebSocketDoor),
    Sse(SseDoor),
    Redis(RedisDoor),
}

impl Door {
    pub fn new(entrance: Entrance, node: &Node, now: Instant) -> Self {
        match entrance {
            Entrance::Web => Door::Http(HttpDoor::new(now)),
            Entrance::Redis => Door::Redis(RedisDoor::new(node.next_client_id(), now)),
        }
    }

    /// Handles input. An error closes the connection, after what was handled before it.
    pub fn receive(
        &mut self,
        input: &mut [u8],
        intake: &mut Intake<'_>,
    ) -> Result<(), CloseReason> {
        match self {
            Door::WebSocket(door) => door.receive(input, intake),
            Door::Redis(door) => door.receive(input, intake),
            Door::Sse(_) => Ok(()),
            Door::Http(door) => match door.receive(input, intake)? {
                None => Ok(()),
                Some((successor, unread_len)) => {
                    *self = successor;
                    let start = input.len() - unread_len;
                    self.receive(&mut input[start..], intake)
                }
            },
        }
    }

    /// What is expected of the peer now.
    pub fn watch(&self, config: &Config) -> Watch {
        match self {
            Door::Http(door) => door.watch(config),
            Door::WebSocket(_) => Watch::Pings,
            Door::Sse(_) => Watch::Heartbeats,
            Door::Redis(door) => door.watch(config),
        }
    }

    /// The memory of its unfinished input.
    pub fn held_bytes(&self) -> usize {
        match self {
            Door::Http(door) => door.held_bytes(),
            Door::WebSocket(door) => door.held_bytes(),
            Door::Sse(_) => 0,
            Door::Redis(door) => door.held_bytes(),
        }
    }

    /// Sends the ping or the heartbeat that its watch asks for.
    pub fn ping(&self, intake: &mut Intake<'_>) {
        match self {
            Door::WebSocket(_) => websocket::ping(intake),
            Door::Sse(door) => door.heartbeat(intake),
            Door::Http(_) | Door::Redis(_) => unreachable!("its watch asks for neither"),
        }
    }

    /// Appends the last bytes that the peer gets, which tell it why.
    pub fn write_farewell(&self, reason: &CloseReason, out: &mut Vec<u8>) {
        match self {
            Door::Http(door) => door.write_farewell(reason, out),
            Door::WebSocket(_) => websocket::write_farewell(reason, out),
            Door::Sse(door) => door.write_farewell(reason, out),
            Door::Redis(door) => door.write_farewell(reason, out),
        }
    }
}
