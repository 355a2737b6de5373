//! Reads structured payloads where they lie, without building values from them.
//!
//! Nothing here knows about topics, messages or any door.

pub mod json;
pub mod json_string;
pub mod msgpack;
#[expect(dead_code, reason = "filters will compare texts")]
mod text;
