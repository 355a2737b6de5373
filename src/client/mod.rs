//! A blocking client of the JSON protocol, for the command line.
//!
//! It knows a server only by what that sends.

mod connection;
mod url;

pub use connection::{Connection, Error, Incoming};
pub use url::ServerUrl;
