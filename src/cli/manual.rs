//! `dbt completions` and `dbt man`, both made from the parser itself.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Failure};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  dbt completions bash > ~/.local/share/bash-completion/completions/dbt"
)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<(), Failure> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "dbt", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Write the man pages into a folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  dbt man ~/.local/share/man/man1")]
pub struct Man {
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: std::path::PathBuf,
}

impl Man {
    pub fn execute(self) -> Result<(), Failure> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map_err(Failure::about(self.folder.display()))
    }
}
