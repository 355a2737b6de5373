//! The [`Producer`], and a blocking client of the JSON protocol for the command line.
//!
//! They know a server only by what that sends.

mod connection;
mod producer;
mod stream;
mod url;

pub use connection::{Connection, Error, Incoming};
pub use producer::{Confirm, Producer, ProducerConfig, ProducerError, WorkerFailure};
pub use url::ServerUrl;
