//! `fanfare completions`

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Failure, is_still_read};

/// Print a script that completes these commands in a shell
#[derive(Args)]
#[command(after_help = "Examples:
  source <(fanfare completions bash)    # in ~/.bashrc
  source <(fanfare completions zsh)     # in ~/.zshrc, after compinit
  fanfare completions fish | source     # in ~/.config/fish/config.fish")]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Failure> {
        // The generator would panic if its reader left.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fanfare", &mut script);
        is_still_read(io::stdout().write_all(&script)).map(drop)
    }
}
