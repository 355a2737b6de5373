//! A door is a protocol that outsiders connect by. Its handler turns a connection's input into ops
//! in the open bundle. It never writes: even its replies take their place in the order.

mod http;
mod intake;
mod json;
mod upgrade;
mod websocket;

pub use intake::{Intake, Scratches};

use super::close_reason::CloseReason;
use http::HttpDoor;
use websocket::WebSocketDoor;

pub enum Door {
    Http(HttpDoor),
    WebSocket(WebSocketDoor),
}

impl Door {
    pub fn new() -> Self {
        Door::Http(HttpDoor::default())
    }

    /// Handles input. An error closes the connection, after what was handled before it.
    pub fn receive(
        &mut self,
        input: &mut [u8],
        intake: &mut Intake<'_>,
    ) -> Result<(), CloseReason> {
        match self {
            Door::WebSocket(door) => door.receive(input, intake),
            Door::Http(door) => match door.receive(input, intake).map_err(CloseReason::Refused)? {
                None => Ok(()),
                Some((upgraded, head_len)) => {
                    *self = Door::WebSocket(upgraded);
                    self.receive(&mut input[head_len..], intake)
                }
            },
        }
    }

    pub fn is_in_handshake(&self) -> bool {
        matches!(self, Door::Http(_))
    }

    /// The memory of its unfinished input.
    pub fn held_bytes(&self) -> usize {
        match self {
            Door::Http(door) => door.held_bytes(),
            Door::WebSocket(door) => door.held_bytes(),
        }
    }

    /// Asks the peer for a sign of life.
    pub fn ping(&self, intake: &mut Intake<'_>) {
        match self {
            Door::Http(_) => unreachable!("a handshake has a timeout of its own"),
            Door::WebSocket(_) => websocket::ping(intake),
        }
    }

    /// Appends the last bytes that the peer gets, which tell it why.
    pub fn write_farewell(&self, reason: &CloseReason, out: &mut Vec<u8>) {
        match self {
            Door::Http(door) => door.write_farewell(reason, out),
            Door::WebSocket(_) => websocket::write_farewell(reason, out),
        }
    }
}
