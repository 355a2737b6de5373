//! `fanfare token`

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use clap::Args;

use super::access::TokenOptions;
use super::{Failure, is_still_read, names, units};
use crate::server::token::{Claims, Rights};

/// Print a token for a client, signed with HS256
///
/// Of several secrets, the first signs. Whatever the token does not grant is denied.
#[derive(Args)]
#[command(after_help = "Examples:
  fanfare token --token-secret-file token.secret --client ann --subscribe 'chat.*' --ttl 8h")]
pub struct Token {
    #[command(flatten)]
    signing: TokenOptions,
    /// The client's name
    #[arg(long, value_name = "NAME", value_parser = names::client)]
    client: String,
    /// Grant subscribing within this pattern; may repeat
    #[arg(long, value_name = "PATTERN", value_parser = names::pattern)]
    subscribe: Vec<String>,
    /// Grant publishing to the topics that match; may repeat
    #[arg(long, value_name = "PATTERN", value_parser = names::pattern)]
    publish: Vec<String>,
    /// Grant requests and one-ways to the clients whose names match; may repeat
    #[arg(long, value_name = "PATTERN", value_parser = names::pattern)]
    send: Vec<String>,
    /// Have the client's newest connection replace its older ones
    #[arg(long)]
    single: bool,
    /// How long it is valid
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "1h")]
    ttl: Duration,
}

impl Token {
    pub fn run(self) -> Result<(), Failure> {
        let secrets = self.signing.secrets()?;
        let secret = secrets.first().ok_or_else(|| {
            Failure::Usage(
                "give the server's secret as --token-secret or --token-secret-file".into(),
            )
        })?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let expiry = now.saturating_add(self.ttl);
        let claims = Claims {
            sub: Some(self.client),
            exp: Some((expiry.as_secs_f64().ceil() as u64).into()),
            fanfare: Some(Rights {
                subscribe: Some(self.subscribe),
                publish: Some(self.publish),
                send: Some(self.send),
                single: Some(self.single),
            }),
            iat: now.as_secs(),
            aud: self.signing.token_audience,
            iss: self.signing.token_issuer,
        };
        is_still_read(writeln!(io::stdout(), "{}", claims.sign(secret))).map(drop)
    }
}
