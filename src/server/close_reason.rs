//! Every way in which a connection ends.

use crate::protocol::http::Refusal;
use crate::protocol::websocket::{Violation, code};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// The client sent a close frame, with this code.
    Requested(Option<u16>),
    /// The connection ended or broke without one.
    Disconnected,
    Refused(Refusal),
    HandshakeTimeout,
    Violation(Violation),
    RateLimited,
    SlowConsumer,
    PingTimeout,
    /// Its unfinished input was among the largest holders when memory ran short.
    Overloaded,
    Shutdown,
}

impl CloseReason {
    /// The names under which closes are counted and logged.
    pub const NAMES: [&str; 11] = [
        "requested",
        "disconnected",
        "refused",
        "handshake_timeout",
        "protocol_error",
        "too_big",
        "rate_limited",
        "slow_consumer",
        "ping_timeout",
        "overloaded",
        "shutdown",
    ];

    /// Its place in [`NAMES`](Self::NAMES).
    pub fn index(&self) -> usize {
        match self {
            Self::Requested(_) => 0,
            Self::Disconnected => 1,
            Self::Refused(_) => 2,
            Self::HandshakeTimeout => 3,
            Self::Violation(Violation::Framing(_) | Violation::NotUtf8) => 4,
            Self::Violation(Violation::TooBig) => 5,
            Self::RateLimited => 6,
            Self::SlowConsumer => 7,
            Self::PingTimeout => 8,
            Self::Overloaded => 9,
            Self::Shutdown => 10,
        }
    }

    /// Whether the connection is owed messages that it will now never get.
    pub fn drops_backlog(&self) -> bool {
        matches!(self, Self::SlowConsumer | Self::PingTimeout | Self::Overloaded)
    }

    /// Whether an operator may want to change a limit because of it.
    pub fn deserves_warning(&self) -> bool {
        use Violation::TooBig;
        matches!(
            self,
            Self::SlowConsumer | Self::Overloaded | Self::RateLimited | Self::Violation(TooBig)
        )
    }

    /// The code and text of the close frame, if one is to be sent.
    pub fn close_frame(&self) -> Option<(Option<u16>, &'static str)> {
        let (code, text) = match *self {
            Self::Requested(code) => return Some((code, "")),
            Self::Disconnected | Self::Refused(_) | Self::HandshakeTimeout => return None,
            Self::Violation(violation) => violation.code_and_reason(),
            Self::RateLimited => (code::POLICY, "rate_limited"),
            Self::SlowConsumer => (code::SLOW_CONSUMER, "slow consumer"),
            Self::PingTimeout => (code::PING_TIMEOUT, "ping timeout"),
            Self::Overloaded => (code::TRY_LATER, "overloaded"),
            Self::Shutdown => (code::RESTARTING, "server is stopping"),
        };
        Some((Some(code), text))
    }
}
