//! `fanfare sub`

use std::io::{self, BufWriter, Write};

use clap::Args;
use serde_json::json;

use super::client::ClientOptions;
use super::{Failure, is_still_read, names, text};
use crate::client::Incoming;
use crate::protocol::json::{selection_as_json, view_of_options};

/// Subscribe, and print each message as a line of JSON
#[derive(Args)]
#[command(after_help = r#"Examples:
  fanfare sub 'chat.*' news --count 10
  fanfare sub 'logs.>' --where '{"level":"error"}' --select msg,user"#)]
pub struct Subscribe {
    /// Topics or patterns: * matches one segment and a final > the rest, as in 'chat.*' or 'logs.>'
    #[arg(required = true, value_name = "PATTERN", value_parser = names::pattern)]
    patterns: Vec<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Only messages that pass this filter, such as '{"level":"error","http.status":{"$gte":500}}'
    #[arg(long = "where", value_name = "JSON")]
    filter: Option<String>,
    /// Only these paths of each message, such as level,http.status
    #[arg(long, value_name = "PATHS")]
    select: Vec<String>,
    #[command(flatten)]
    client: ClientOptions,
}

impl Subscribe {
    /// The members that make each subscription a view, if it is to be one.
    fn view(&self) -> Result<String, Failure> {
        let select = (!self.select.is_empty()).then(|| selection_as_json(&self.select.join(",")));
        view_of_options(self.filter.as_deref(), select.as_deref())
            .map_err(|why| Failure::Usage(why.message))?;
        let member = |key, value: &Option<String>| {
            value.as_ref().map(|value| format!(r#","{key}":{value}"#)).unwrap_or_default()
        };
        Ok(member("where", &self.filter) + &member("select", &select))
    }

    pub fn run(self) -> Result<(), Failure> {
        let view = self.view()?;
        let mut connection = self.client.connect()?;
        for (id, pattern) in self.patterns.iter().enumerate() {
            connection.send(format!(r#"{{"id":{id},"sub":{}{view}}}"#, json!(pattern)))?;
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
                    remaining -= u64::from(!delivery.starts_with(r#"{"event":"#));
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
