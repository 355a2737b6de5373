//! The ways in which the soak's clients connect.

use std::fmt;
use std::net::SocketAddr;

use crate::protocol::{Framed, Http, Protocol, Resp};
use crate::websocket::{self, CLOSE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Door {
    Json,
    Room,
    Http,
    Redis,
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub web: SocketAddr,
    pub redis: SocketAddr,
}

impl Door {
    pub const ALL: [Self; 4] = [Self::Json, Self::Room, Self::Http, Self::Redis];

    /// Deals out seven in ten to `/ws`, and one to each of the others.
    pub fn of_subscriber(number: usize) -> Self {
        Self::ALL.get(number % 10).copied().unwrap_or(Self::Json)
    }

    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Json => &Framed::Json,
            Self::Room => &Framed::Rooms,
            Self::Http => &Http,
            Self::Redis => &Resp,
        }
    }

    pub fn address(self, addresses: Addresses) -> SocketAddr {
        if self == Self::Redis { addresses.redis } else { addresses.web }
    }

    /// What asks the server to close the connection. An event stream has no way to ask.
    pub fn goodbye(self) -> Option<Vec<u8>> {
        match self {
            Self::Json | Self::Room => {
                let mut frame = Vec::new();
                websocket::write_frame(
                    CLOSE,
                    Some(*b"mask"),
                    &[&1000_u16.to_be_bytes()],
                    &mut frame,
                );
                Some(frame)
            }
            Self::Http => None,
            Self::Redis => Some(b"QUIT\r\n".into()),
        }
    }
}

impl fmt::Display for Door {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Json => "/ws",
            Self::Room => "/room",
            Self::Http => "/sse",
            Self::Redis => "Redis",
        })
    }
}
