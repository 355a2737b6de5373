//! The servers that can be measured, and the life of one server process.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::launch;
use crate::protocol::{Protocol, Rooms};
use crate::workload::Workload;

const START_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_TIMEOUT: Duration = Duration::from_secs(1);
const LOG_LINES_KEPT: usize = 10;
const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ServerKind {
    Floor,
    Fanfare,
}

/// Where the servers are, and what the user wants passed to them.
#[derive(Serialize)]
pub struct Programs {
    pub fanfare: PathBuf,
    pub fanfare_arguments: Vec<String>,
}

impl ServerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Fanfare => "fanfare",
        }
    }

    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Floor | Self::Fanfare => &Rooms,
        }
    }

    pub fn command(self, programs: &Programs, workload: &Workload, cpu: usize) -> Result<Command> {
        let mut command;
        match self {
            Self::Floor => {
                command = launch::command(&env::current_exe()?, cpu)?;
                command.args(["floor", "--listen", ANY_LOOPBACK_PORT]);
                command.args(["--messages", &workload.messages.max(1).to_string()]);
                if let Some(count) = workload.floor_flush_every {
                    command.args(["--flush-every", &count.to_string()]);
                }
            }
            Self::Fanfare => {
                command = launch::command(&programs.fanfare, cpu)?;
                command.args(["serve", "--listen", ANY_LOOPBACK_PORT]);
                command.args(&programs.fanfare_arguments);
                // A variable left in someone's shell must not change the settings unrecorded.
                for (name, _) in env::vars_os() {
                    if name.as_encoded_bytes().starts_with(b"FANFARE_") {
                        command.env_remove(name);
                    }
                }
                command.env_remove("RUST_LOG").env("NO_COLOR", "1");
            }
        }
        Ok(command)
    }
}

/// A running server, killed when dropped.
pub struct ServerProcess {
    child: Child,
    address: Receiver<SocketAddr>,
    last_log_lines: Receiver<VecDeque<String>>,
}

impl ServerProcess {
    pub fn start(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let log = child.stderr.take().expect("stderr is piped");
        let (address_sender, address) = mpsc::channel();
        let (lines_sender, last_log_lines) = mpsc::channel();
        let process = Self { child, address, last_log_lines };
        thread::spawn(move || lines_sender.send(follow_log(log, &address_sender)));
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn wait_until_listening(&self) -> Result<SocketAddr> {
        let address = self.address.recv_timeout(START_TIMEOUT).ok();
        let address = address.context("the server logged no address that it listens on")?;
        ensure!(address.ip().is_loopback(), "{address} is not on loopback");
        Ok(address)
    }

    /// Ends the server, and adds the end of its log to an error.
    pub fn explain(mut self, error: Error) -> Error {
        self.stop();
        let lines = self.last_log_lines.recv_timeout(LOG_TIMEOUT);
        let log = Vec::from(lines.unwrap_or_default()).join("\n  ");
        anyhow!("{error:#}\nthe server's log ends:\n  {log}")
    }

    fn stop(&mut self) {
        // These fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Reads the log to its end, so that a full pipe never blocks the server.
fn follow_log(log: ChildStderr, addresses: &Sender<SocketAddr>) -> VecDeque<String> {
    let mut last_lines = VecDeque::new();
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        if let Some(address) = listening_address(&line) {
            let _ = addresses.send(address);
        }
        if last_lines.len() == LOG_LINES_KEPT {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }
    last_lines
}

fn listening_address(line: &str) -> Option<SocketAddr> {
    if !line.contains("listening") {
        return None;
    }
    let mut words = line.split_whitespace();
    words.find_map(|word| word.strip_prefix("address=")?.parse().ok())
}
