//! `dbt binfmt`, which registers dbt with the kernel's binfmt_misc, and what dbt does when the
//! kernel then starts it.

mod copy;
pub mod entry;
mod registry;

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use goblin::elf::header::{ELFMAG, SELFMAG};
use rustix::fs::{Access, access};

use self::registry::{Entry, Registration};
use super::{Failure, run};
use crate::store::pack::Pack;

const EXAMPLES: &str = "\
Examples:
  sudo dbt binfmt install                                    until the next boot
  sudo dbt binfmt install --credentials --set DBT_CPU=cortex-a53
  dbt binfmt print | sudo tee /etc/binfmt.d/zz-dbt.conf      at every boot, through systemd-binfmt";

/// Have the kernel run AArch64 programs with dbt, also in chroots and containers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Register this file for the whole machine, ahead of any other emulator
    Install(Install),
    /// Undo `install`
    Remove,
    /// Show the entries for AArch64 and which one wins, and exit with 1 unless dbt is among them
    Status,
    /// Print the registration, as a file for systemd-binfmt
    Print(Print),
}

#[derive(clap::Args)]
struct Flags {
    /// Give set-user-ID and set-group-ID programs, such as sudo, their privileges
    #[arg(long)]
    credentials: bool,
}

#[derive(clap::Args)]
struct Install {
    #[command(flatten)]
    flags: Flags,

    /// A default for a DBT_* variable, in every root and container
    #[arg(long = "set", value_name = "VARIABLE=VALUE", value_parser = run::check_assignment)]
    defaults: Vec<String>,

    /// Register this output of `dbt cache prepare`, so that every container starts warm
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    layer: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Print {
    #[command(flatten)]
    flags: Flags,

    /// Where dbt will be installed [default: this file]
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    path: Option<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        match self.action {
            Action::Install(install) => install.execute(),
            Action::Remove if registry::has_dbt() => registry::remove_dbt(),
            Action::Remove => Err(Failure::new("dbt is not registered")),
            Action::Status => status(),
            Action::Print(Print { flags, path }) => {
                let path = path.map_or_else(own_path, Ok)?;
                Ok(writeln!(io::stdout(), "{}", flags.registration(&path)?)?)
            }
        }
    }
}

impl Flags {
    fn registration(&self, interpreter: &Path) -> Result<Registration, Failure> {
        if env::consts::ARCH == "aarch64" {
            return Err(Failure::new(
                "this dbt is an AArch64 program itself, so the kernel could start nothing with it",
            ));
        }
        Registration::new(interpreter, self.credentials)
    }
}

impl Install {
    fn execute(self) -> Result<(), Failure> {
        let original = self.layer.as_deref().map_or_else(own_path, prepared_path)?;
        let copy = (!self.defaults.is_empty())
            .then(|| copy::make(&original, &self.defaults))
            .transpose()?;
        let interpreter = match &copy {
            Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
            None => original,
        };
        self.flags.registration(&interpreter)?.submit()?;
        if !cfg!(target_feature = "crt-static") {
            writeln!(
                io::stderr(),
                "dbt: this dbt is linked dynamically: chroots and containers need a static one"
            )?;
        }
        status()
    }
}

fn own_path() -> Result<PathBuf, Failure> {
    env::current_exe().map_err(Failure::about("cannot find dbt's own file"))
}

fn prepared_path(path: &Path) -> Result<PathBuf, Failure> {
    let mut file = File::open(path).map_err(Failure::about(path.display()))?;
    let mut magic = [0; SELFMAG];
    if file.read_exact(&mut magic).is_err() || magic != *ELFMAG || Pack::open(file).is_err() {
        let path = path.display();
        return Err(Failure::new(format_args!("{path}: it was not made by `dbt cache prepare`")));
    }
    // The kernel would refuse it too, but only after the earlier entry had been removed.
    let subject = format!("{}: it cannot be executed", path.display());
    access(path, Access::EXEC_OK).map_err(Failure::about(subject))?;
    Ok(path.canonicalize()?)
}

fn status() -> Result<(), Failure> {
    let (entries, mut out) = (registry::aarch64_entries()?, io::stdout().lock());
    entries.iter().try_for_each(|entry| writeln!(out, "{entry}"))?;
    if !registry::is_enabled()? {
        return Err(Failure::new("binfmt_misc is disabled as a whole, so no entry is used"));
    }
    let mut enabled = entries.iter().filter(|entry| entry.is_enabled).peekable();
    if let Some(winner) = enabled.peek() {
        writeln!(out, "AArch64 programs run through {}", winner.name)?;
    }
    if enabled.any(Entry::is_dbt) {
        Ok(())
    } else {
        Err(Failure::new("dbt is not registered and enabled"))
    }
}
