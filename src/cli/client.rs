//! What every client command takes.

use std::path::PathBuf;

use clap::Args;

use super::access::TrustOptions;
use super::{Failure, secrets};
use crate::Secret;
use crate::client::{Connection, ServerUrl};
use crate::cluster::read_trust;

#[derive(Args)]
pub struct ClientOptions {
    /// The server, as ws:// or wss://. Without auth, add ?client=NAME to go by a name
    #[arg(
        long,
        env = "FANFARE_URL",
        default_value = "ws://127.0.0.1:6020",
        hide_env_values = true
    )]
    url: String,
    /// The client's token, if the server has auth; `fanfare token` makes one
    #[arg(long, env = "FANFARE_TOKEN", value_name = "JWT", hide_env_values = true)]
    token: Option<Secret>,
    /// A file with that token
    #[arg(long, env = "FANFARE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    pub trust: TrustOptions,
}

impl ClientOptions {
    pub fn connect(&self) -> Result<Connection, Failure> {
        // Not by clap, whose error would repeat any token in it.
        let url: ServerUrl =
            self.url.parse().map_err(|why| Failure::Usage(format!("bad --url: {why}")))?;
        let tokens = secrets::read("token", self.token.as_slice(), self.token_file.as_slice())?;
        let trust = read_trust(self.trust.tls_ca.as_deref()).map_err(Failure::Usage)?;
        Ok(Connection::open(&url, tokens.first(), &trust)?)
    }
}
