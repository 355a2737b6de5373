//! A node: its configuration, its cores, and a handler for each door.
//!
//! This is where codecs and fan-out meet the loop. It makes no system call of its own beyond
//! starting threads and dialing, and knows nothing of flags, variables or files.

mod close_reason;
mod config;
mod connection;
mod core;
mod dialer;
mod dispatch;
mod doors;
mod error;
mod exposure;
mod hooks;
mod liveness;
mod mesh;
mod node;
mod origin;
mod rate;
mod redaction;
mod stats;
mod tables;
mod threads;

pub use self::core::Core;
pub use config::{Backend, Config};
pub use error::Error;
pub use exposure::Exposure;
pub use node::Node;
pub use stats::Stats;
pub use threads::{Server, StopHandle};
