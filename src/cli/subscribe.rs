//! `fanfare sub`

use std::io::{self, BufWriter, Write};

use clap::Args;
use serde_json::json;

use super::{ClientOptions, Failure, is_still_read, text};
use crate::client::{Connection, Incoming};
use crate::topic::{Pattern, TopicError};

/// Subscribe, and print each message as a line of JSON
#[derive(Args)]
pub struct Subscribe {
    /// Topics or patterns: * matches one segment and a final > the rest, as in 'chat.*' or 'logs.>'
    #[arg(required = true, value_name = "PATTERN", value_parser = pattern)]
    patterns: Vec<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    client: ClientOptions,
}

fn pattern(text: &str) -> Result<String, TopicError> {
    Pattern::parse(text.as_bytes()).map(|_| text.into())
}

impl Subscribe {
    pub fn run(self) -> Result<(), Failure> {
        let mut connection = Connection::open(&self.client.url)?;
        for (id, pattern) in self.patterns.iter().enumerate() {
            connection.send(json!({ "id": id, "sub": pattern }).to_string())?;
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let mut unacknowledged = self.patterns.len();
        let mut remaining = self.count.unwrap_or(u64::MAX);
        while remaining > 0 {
            match connection.receive()? {
                Incoming::Reply { error: Some(why), .. } => return Err(Failure::Failed(why)),
                Incoming::Reply { error: None, .. } => {
                    unacknowledged = unacknowledged.saturating_sub(1);
                    if unacknowledged == 0 {
                        // For people, and for scripts that must not publish too early.
                        _ = writeln!(io::stderr(), "subscribed to {}", self.patterns.join(" "));
                    }
                }
                Incoming::Other(delivery) => {
                    remaining -= 1;
                    let printed = writeln!(out, "{}", text::on_one_line(&delivery));
                    if !is_still_read(printed)? {
                        break;
                    }
                }
            }
            if (remaining == 0 || !connection.has_received()) && !is_still_read(out.flush())? {
                break;
            }
        }
        connection.close();
        Ok(())
    }
}
