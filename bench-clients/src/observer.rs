//! A profiler that watches the server for the measured pass only.
//!
//! It is given the server's process id, prints a line once it is attached, and ends when its
//! standard input does.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub struct Observer(Child);

impl Observer {
    pub fn start(program: &Path, server_id: u32) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg(server_id.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let output = child.stdout.as_mut().expect("stdout is piped");
        let line_bytes = BufReader::new(output).read_line(&mut String::new())?;
        ensure!(line_bytes > 0, "{} ended before it was attached", program.display());
        Ok(Self(child))
    }

    pub fn stop(mut self) -> Result<()> {
        // Waiting closes its standard input first.
        let status = self.0.wait()?;
        ensure!(status.success(), "the observer failed with {status}");
        Ok(())
    }
}
