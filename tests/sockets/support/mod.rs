//! Steps that tests share. A door's client is built on [`Wire`], and works with any [`Endpoint`].

pub mod api;
pub mod command;
pub mod credentials;
pub mod fluent;
pub mod frame;
pub mod http;
pub mod provider;
pub mod redis;

mod address;
#[path = "../../backend/mod.rs"]
mod backend;
mod client;
mod cluster;
mod program;
mod server;
#[macro_use]
mod store;
mod wire;

use std::thread;
use std::time::{Duration, Instant};

pub use address::{is_free, private_address, refusing_address};
pub use backend::backend;
pub use client::{Client, upgrade_request};
pub use cluster::{
    Cable, Cluster, in_both_shapes, link_frame, link_message, shake_hands, start_master,
};
pub use credentials::Certificate;
pub use frame::Frame;
pub use http::EventStream;
pub use program::{Program, ServerProcess};
pub use redis::Redis;
pub use server::{Endpoint, TestServer, at_every_split, config};
pub use store::{REDIS, StoreServer, VALKEY};
pub use wire::{Response, Wire};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The kernel takes no more than this for a narrow client that has stalled. It usually takes far
/// less, but Linux may grow a send buffer to 4 MiB, as it does once it has seen packets reordered.
pub const MAX_KERNEL_BYTES: usize = 5 * MIB;

/// The bound on every wait. Only a failing test reaches it.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// For a timeout that must not be what ends a test.
pub const NEVER: Duration = Duration::from_secs(3600);

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Text of `len` bytes that depends on `number` throughout, so that a misplaced byte shows.
pub fn numbered(number: usize, len: usize) -> String {
    let unit = format!("{number},");
    let mut text = unit.repeat(len.div_ceil(unit.len()));
    text.truncate(len);
    text
}
