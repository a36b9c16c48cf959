//! The command line: arguments, messages and subcommands.
//!
//! To add a subcommand, give it a file with an `Args` type, a variant of [`Subcommand`] and an arm
//! in [`manage`].

mod bench;
mod binfmt;
mod cache;
mod checks;
mod dump;
mod failure;
mod manual;
mod options;
mod qemu;
mod run;
mod size;
mod variables;
mod warm;

use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use clap::{Parser, Subcommand as _};

use self::failure::Failure;
use self::run::NextExec;
pub use self::variables::Change;
use crate::linux::{Guest, StartVectors};

const USAGE: &str = "dbt [run] [OPTIONS] <PROGRAM>...\n       dbt <COMMAND>";

const EXAMPLES: &str = "\
Examples:
  dbt ./hello world                       run a program; `dbt run --help` lists the options
  dbt -L /usr/aarch64-linux-gnu ./app     take its libraries from a sysroot
  GOARCH=arm64 go test -exec dbt ./...    run cross-compiled tests
  sudo dbt binfmt install                 let the kernel run every AArch64 program with dbt

Under the name qemu-aarch64 or qemu-aarch64-static, dbt takes QEMU's options.";

/// Runs AArch64 Linux programs by translating them to host code
#[derive(Parser)]
#[command(name = "dbt", version, arg_required_else_help = true)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Run(run::Args),
    Bench(bench::Args),
    Cache(cache::Args),
    Dump(dump::Args),
    Binfmt(binfmt::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

/// How dbt was started.
pub struct Invocation(Origin);

enum Origin {
    Binfmt(binfmt::entry::Start),
    CommandLine(StartVectors),
}

impl Invocation {
    /// binfmt_misc is recognised first, by the auxiliary vector. The arguments are then the choice
    /// of the program's caller, and must never be read as words for dbt.
    pub fn new(mut start: StartVectors) -> Self {
        Self(match Guest::from_binfmt(&mut start) {
            Some((guest, privilege)) => Origin::Binfmt(binfmt::entry::Start { guest, privilege }),
            None => Origin::CommandLine(start),
        })
    }

    /// What must be done to dbt's own environment before [`Self::execute`].
    pub fn variable_changes(&self) -> Vec<Change> {
        match &self.0 {
            Origin::Binfmt(start) => start.variable_changes(),
            Origin::CommandLine(start) => variables::drop_empty(&start.envp),
        }
    }

    /// Returns the exit status, unless the process becomes a guest.
    pub fn execute(self) -> i32 {
        let result = match self.0 {
            Origin::Binfmt(start) => start.run(),
            Origin::CommandLine(start) => dispatch(start),
        };
        match result.and_then(|()| Ok(io::stdout().flush()?)) {
            Ok(()) => 0,
            Err(failure) => failure.report(),
        }
    }
}

/// Tells the ways to start a guest apart by hand, so that a run builds only the parser of `run`.
fn dispatch(mut start: StartVectors) -> Result<(), Failure> {
    if let Some((guest, options)) = Guest::handed_over(&mut start) {
        return run::with_options(guest, &options, NextExec::Dbt);
    }
    if start.argv.first().is_some_and(|name| qemu::is_its_name(name)) {
        return qemu::main(start);
    }
    match start.argv.get(1).map(|word| word.to_str().unwrap_or_default()) {
        Some("run") => run::command_line(&start.argv[2..], start.envp),
        None | Some("help" | "-h" | "--help" | "-V" | "--version") => manage(&start.argv),
        Some(word) if Subcommand::has_subcommand(word) => manage(&start.argv),
        Some(_) => run::command_line(&start.argv[1..], start.envp),
    }
}

/// Runs a subcommand that does not become a guest.
fn manage(argv: &[&CStr]) -> Result<(), Failure> {
    match Cli::try_parse_from(argv.iter().copied().map(os_str))?.subcommand {
        Subcommand::Run(_) => unreachable!("`dispatch` starts guests"),
        Subcommand::Bench(args) => args.execute(),
        Subcommand::Cache(args) => args.execute(),
        Subcommand::Dump(args) => args.execute(),
        Subcommand::Binfmt(args) => args.execute(),
        Subcommand::Completions(args) => args.execute(),
        Subcommand::Man(args) => args.execute(),
    }
}

fn os_str(word: &CStr) -> &OsStr {
    OsStr::from_bytes(word.to_bytes())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_parser_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
