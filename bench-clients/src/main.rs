//! Fanfare's load client, floor server and benchmark runner. Linux only.
//!
//! Nothing here uses the `fanfare` crate, so a bug in the server cannot hide behind the same bug
//! in the program that checks it.

mod cli;
mod client;
mod floor;
mod launch;
mod measurement;
mod protocol;
mod report;
mod runner;
mod server;
mod stream;
mod system;
mod target;
mod websocket;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use cli::Command;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Quick(options) => runner::run(&options.into_suite()),
        Command::Run(options) => runner::run(&options.into_suite()),
        Command::Floor(options) => floor::serve(&options),
        Command::Launch(options) => launch::become_server(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
