//! `fanfare pub`

use std::io::{self, BufRead};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use super::{ClientOptions, Failure, text};
use crate::client::{self, Connection, Incoming};
use crate::topic;

/// How many lines are sent before their confirms are waited for.
const MOST_UNCONFIRMED: usize = 1024;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(50);

/// Publish a message, or each line of standard input
///
/// A body that is valid JSON is sent as that value, and any other as a string. It succeeds once the
/// server has confirmed every message.
#[derive(Args)]
pub struct Publish {
    /// The topic, such as chat.lobby
    #[arg(value_parser = publishable)]
    topic: String,
    /// The message. Without it, each line of standard input that is not blank is one
    #[arg(allow_negative_numbers = true)]
    body: Option<String>,
    #[command(flatten)]
    client: ClientOptions,
}

/// A line's number and text, or why there are no more.
type Line = Result<(u64, String), String>;

fn publishable(topic: &str) -> Result<String, topic::TopicError> {
    topic::check_publishable(topic.as_bytes()).map(|()| topic.into())
}

impl Publish {
    pub fn run(self) -> Result<(), Failure> {
        let mut connection = Connection::open(&self.client.url)?;
        let topic = Value::from(self.topic).to_string();
        if let Some(body) = &self.body {
            connection.send(command(0, &topic, body))?;
            if let Some(why) = next_refusal(&mut connection)? {
                return Err(Failure::Failed(why));
            }
        } else {
            // Reading has a thread of its own, so that pings are answered while the input is quiet.
            let (sender, lines) = mpsc::sync_channel(MOST_UNCONFIRMED);
            std::thread::spawn(move || {
                if let Err(why) = read_lines(&sender) {
                    _ = sender.send(Err(why));
                }
            });
            publish_lines(&lines, &topic, &mut connection)?;
        }
        connection.close();
        Ok(())
    }
}

fn read_lines(sender: &SyncSender<Line>) -> Result<(), String> {
    let input = text::decode(io::stdin().lock()).map_err(|why| format!("standard input: {why}"))?;
    for (number, line) in (1..).zip(input.lines()) {
        let line = line.map_err(|why| format!("line {number}: {why}"))?;
        if !line.trim().is_empty() && sender.send(Ok((number, line))).is_err() {
            break;
        }
    }
    Ok(())
}

fn publish_lines(
    lines: &Receiver<Line>,
    topic: &str,
    connection: &mut Connection,
) -> Result<(), Failure> {
    loop {
        let first = match lines.recv_timeout(KEEP_ALIVE_INTERVAL) {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                connection.keep_alive()?;
                continue;
            }
        };
        let (mut sent, mut unreadable) = (Vec::new(), None);
        for line in [first].into_iter().chain(lines.try_iter()).take(MOST_UNCONFIRMED) {
            match line {
                Ok((number, body)) => {
                    connection.send(command(number, topic, &body))?;
                    sent.push(number);
                }
                Err(why) => unreadable = Some(why),
            }
        }
        confirm_lines(&sent, connection).map_err(Failure::Failed)?;
        if let Some(why) = unreadable {
            return Err(Failure::Failed(why));
        }
    }
}

fn command(id: u64, quoted_topic: &str, body: &str) -> String {
    format!(r#"{{"id":{id},"pub":{quoted_topic},"b":{}}}"#, text::as_json(body))
}

/// Waits for the replies to these lines. A failure says what became of each.
fn confirm_lines(numbers: &[u64], connection: &mut Connection) -> Result<(), String> {
    let (mut first_refusal, mut published_since) = (None, 0);
    for number in numbers {
        match next_refusal(connection) {
            Ok(None) => published_since += usize::from(first_refusal.is_some()),
            Ok(Some(why)) => _ = first_refusal.get_or_insert(format!("line {number}: {why}")),
            Err(why) => return Err(first_refusal.unwrap_or(format!("line {number}: {why}"))),
        }
    }
    first_refusal.map_or(Ok(()), |refusal| {
        Err(format!(
            "{refusal}; all earlier lines were published, and {published_since} later ones"
        ))
    })
}

/// Waits for the next reply, and returns its error if it is one.
fn next_refusal(connection: &mut Connection) -> Result<Option<String>, client::Error> {
    loop {
        if let Incoming::Reply { error, .. } = connection.receive()? {
            return Ok(error);
        }
    }
}
