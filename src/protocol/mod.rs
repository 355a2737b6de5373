//! Codecs: bytes in, meaning out, and back.
//!
//! Nothing here does I/O, reads a clock, or knows who else is connected.

mod format;
pub mod http;
pub mod json;
pub mod websocket;

pub use format::{Encoded, Format, Scratch, pack_header};
