//! The event loop, its timers, and everything that talks to the operating system.
//!
//! Nothing here knows a protocol, or that output is coalesced.
#![allow(unsafe_code)]

mod backend;
mod event_loop;
mod mio_backend;
pub mod os;
mod timers;

pub use backend::{Backend, Event, ReadBuffer, SendProgress, Token, Wait};
pub use event_loop::{EventLoop, Io, Service};
pub use mio_backend::MioBackend;
