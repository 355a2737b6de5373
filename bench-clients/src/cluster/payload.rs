//! What is published: a number, the time of publishing, and filler that depends on the number.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, ensure};

/// What the subscribers' protocol calls topic 0.
pub const TOPIC: &str = "bench.0";
pub const PAYLOAD_BYTES: usize = 64;

pub type Payload = [u8; PAYLOAD_BYTES];

pub fn now_ns() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn write(number: usize, sent_ns: u64) -> Payload {
    let mut payload = [number as u8; PAYLOAD_BYTES];
    payload[..8].copy_from_slice(&(number as u64).to_le_bytes());
    payload[8..16].copy_from_slice(&sent_ns.to_le_bytes());
    payload
}

/// Returns the number and the time.
pub fn read(payload: &[u8]) -> Result<(usize, u64)> {
    ensure!(payload.len() == PAYLOAD_BYTES, "a payload has {} bytes", payload.len());
    let words = payload.as_chunks().0;
    let (number, sent_ns) = (u64::from_le_bytes(words[0]) as usize, u64::from_le_bytes(words[1]));
    ensure!(payload == write(number, sent_ns), "message {number} is damaged");
    Ok((number, sent_ns))
}
