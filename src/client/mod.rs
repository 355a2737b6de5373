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

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// Tries each of a host's addresses in turn, and gives each `attempt_timeout`.
pub fn dial(host: impl ToSocketAddrs, attempt_timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in host.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, attempt_timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
