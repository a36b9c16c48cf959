//! `dbt bench`.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use clap::ValueHint;
use indicatif::ProgressBar;

use super::Failure;
use super::options::cpu_model;
use crate::guest::model::CpuModel;
use crate::linux;
use crate::tools::bench::Bench;

const QEMU_NAMES: [&str; 2] = ["qemu-aarch64", "qemu-aarch64-static"];

const EXAMPLES: &str = "\
Examples:
  dbt bench ./app input.txt
  dbt bench --native ./app-x86 --runs 20 ./app input.txt
  DBT_REGALLOC=non-local dbt bench --json ./app      DBT_* variables reach each run

A cold run has an empty store. A second run follows at once, while its code is still being built.
A warm run finds all its code in the store.
The program reads nothing on stdin. Your own store is neither read nor changed.";

/// Time a program, cold and warm, beside QEMU and a native twin
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// The same program built for this machine, which gets the same arguments
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::ExecutablePath)]
    native: Option<PathBuf>,

    /// A word for the native program, which goes before those arguments
    #[arg(long, value_name = "WORD", requires = "native", allow_hyphen_values = true)]
    native_arg: Vec<OsString>,

    /// Leave QEMU out even if it is installed
    #[arg(long)]
    no_qemu: bool,

    /// How many times to time each
    #[arg(long, value_name = "COUNT", default_value = "5")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// The sysroot, for both dbt and QEMU
    #[arg(short = 'L', long, env = "DBT_SYSROOT", value_name = "DIR")]
    #[arg(value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,

    /// The CPU that the guest sees, under both dbt and QEMU
    #[arg(long, env = "DBT_CPU", value_name = "MODEL", default_value = CpuModel::DEFAULT.name)]
    #[arg(value_parser = cpu_model())]
    cpu: &'static CpuModel,
}

impl Args {
    pub fn execute(mut self) -> Result<(), Failure> {
        let (dbt, program) = (env::current_exe()?, self.command.remove(0));
        let bench = Bench {
            qemu: installed_qemu(&dbt).filter(|_| !self.no_qemu),
            dbt,
            native: self.native.map(path::absolute).transpose()?,
            native_words: self.native_arg,
            qemu_sysroot: self.sysroot.clone().or_else(|| linux::sysroot_for(program.as_ref())),
            sysroot: self.sysroot,
            cpu: self.cpu.name,
            program,
            arguments: self.command,
            runs: self.runs,
        };
        let bar = ProgressBar::new(bench.turns());
        let results = bench.measure(|| bar.inc(1))?;
        bar.finish_and_clear();
        if self.json {
            writeln!(io::stdout(), "{:#}", results.to_json())?;
        } else {
            results.write_table(&mut io::stdout())?;
        }
        match results.dissenters().join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Failure::new(format_args!(
                "the output or the exit status differs from the first run's in: {names}"
            ))),
        }
    }
}

/// dbt itself may be installed under QEMU's name.
fn installed_qemu(dbt: &Path) -> Option<PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let mut candidates =
        QEMU_NAMES.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    candidates
        .find(|path| path.canonicalize().is_ok_and(|real| real.file_name() != dbt.file_name()))
}
