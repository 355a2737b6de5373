//! The step between starting a child and its becoming a server.
//!
//! Pinning a child and tying its life to ours must happen inside the child. `pre_exec` is unsafe,
//! so the runner starts this program again, which does both and then replaces itself.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::system;

#[derive(Args)]
pub struct Options {
    parent_id: u32,
    #[arg(long = "cpu")]
    cpus: Vec<usize>,
    program: PathBuf,
    arguments: Vec<OsString>,
}

/// A command that runs `program` on some CPUs, and that dies with the calling thread.
pub fn command(program: &Path, cpus: &[usize]) -> Command {
    // Unlike its path, this still names the running program after a rebuild.
    let mut command = Command::new("/proc/self/exe");
    command.args(["launch", &process::id().to_string()]);
    command.args(cpus.iter().map(|cpu| format!("--cpu={cpu}")));
    command.arg("--").arg(program);
    command
}

pub fn become_server(options: &Options) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // No signal comes for a parent that died before the line above.
    ensure!(parent_id() == options.parent_id, "the runner has ended");
    system::pin_to(&options.cpus)?;
    let error = Command::new(&options.program).args(&options.arguments).exec();
    Err(error).with_context(|| format!("cannot run {}", options.program.display()))
}
