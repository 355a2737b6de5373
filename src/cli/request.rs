//! `fanfare request`

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use super::client::ClientOptions;
use super::{Failure, is_still_read, names, text, units};
use crate::client::Incoming;

/// Ask a client, and print its answer as a line of JSON
///
/// A body that is valid JSON is sent as that value, and any other as a string.
#[derive(Args)]
#[command(after_help = r#"Examples:
  fanfare request thermostat '{"set":21}' --timeout 2s"#)]
pub struct Request {
    /// The client's name
    #[arg(value_name = "CLIENT", value_parser = names::client)]
    to: String,
    /// What to ask
    #[arg(allow_negative_numbers = true, default_value = "null")]
    body: String,
    /// Give up sooner than the server's --request-timeout
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    client: ClientOptions,
}

impl Request {
    pub fn run(self) -> Result<(), Failure> {
        let mut connection = self.client.connect()?;
        let (to, body) = (Value::from(self.to), text::as_json(&self.body));
        let timeout =
            self.timeout.map(|time| format!(r#","timeout_ms":{}"#, time.as_millis().max(1)));
        connection
            .send(format!(r#"{{"id":0,"to":{to},"b":{body}{}}}"#, timeout.unwrap_or_default()))?;
        let answer = loop {
            match connection.receive()? {
                Incoming::Reply { error: Some(why), .. } => return Err(Failure::Failed(why)),
                Incoming::Reply { body, .. } => break body.unwrap_or_default(),
                Incoming::Other(_) => {}
            }
        };
        connection.close();
        is_still_read(writeln!(io::stdout(), "{}", text::on_one_line(&answer))).map(drop)
    }
}
