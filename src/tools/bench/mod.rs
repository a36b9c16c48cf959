//! Times one program under dbt, cold and warm, beside QEMU and a native twin.

mod report;
mod sample;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use self::sample::{Sample, Translating};
use crate::store::{Folder, upkeep};

/// A program that takes new paths in every run never stops translating, so warming has to end.
const MOST_WARMING_RUNS: usize = 5;

pub struct Bench {
    pub dbt: PathBuf,
    pub qemu: Option<PathBuf>,
    pub native: Option<PathBuf>,
    pub native_words: Vec<OsString>,
    pub sysroot: Option<PathBuf>,
    /// QEMU does not find the libraries of a distribution by itself.
    pub qemu_sysroot: Option<PathBuf>,
    pub cpu: &'static str,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub runs: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runner {
    Native,
    Qemu,
    /// On an empty store.
    Cold,
    /// Right after a cold run, whose code is probably still being built.
    Second,
    /// On a store that has all its code, and where nothing is being built.
    Warm,
}

impl Runner {
    const ALL: [Self; 5] = [Self::Native, Self::Qemu, Self::Cold, Self::Second, Self::Warm];

    fn name(self) -> &'static str {
        ["native", "qemu", "cold", "second", "warm"][self as usize]
    }
}

struct Series {
    runner: Runner,
    samples: Vec<Sample>,
    /// From one more run, since counting takes time of its own.
    translating: Option<Translating>,
}

pub struct Results {
    series: Vec<Series>,
    /// From the end of a cold run until its code had been built in the background.
    build_time: Duration,
}

/// Returns once nothing is being built in a store.
fn settle(store: &Path) -> io::Result<()> {
    while upkeep::wait_for_builders(&Folder::open(store)?)? > 0 {}
    Ok(())
}

/// The folder is private whatever the umask is, or dbt could refuse it.
fn empty_store() -> io::Result<TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().permissions(private).tempdir()
}

impl Bench {
    /// The command for one run under dbt, with `store` in place of the user's.
    ///
    /// The size of dbt's arguments and environment decides how the guest's stack is aligned, and so
    /// which paths its string functions take. All runs have the same size, or a timed run could
    /// meet code that no warming run did.
    fn under_dbt(&self, store: &Path, building: &str) -> Command {
        let mut command = Command::new(&self.dbt);
        command.arg0(format!("{:_<1$}", "dbt", "dbt".len() + "at-exit".len() - building.len()));
        command.args(["run", "--cache=on", "--cache-build", building, "--cpu", self.cpu]);
        command.env("DBT_CACHE_DIR", store).env("DBT_STATS", "0");
        self.with_guest(command, self.sysroot.as_deref())
    }

    fn with_guest(&self, mut emulator: Command, sysroot: Option<&Path>) -> Command {
        emulator.args(sysroot.iter().flat_map(|sysroot| [Path::new("-L"), sysroot]));
        emulator.arg("--").arg(&self.program).args(&self.arguments);
        emulator
    }

    /// `None` if there is no such runner. Cold and second runs use `fresh`.
    fn command(&self, runner: Runner, fresh: &Path, warm: &Path) -> Option<Command> {
        Some(match runner {
            Runner::Native => {
                let mut twin = Command::new(self.native.as_ref()?);
                twin.args(&self.native_words).args(&self.arguments);
                twin
            }
            Runner::Qemu => {
                let mut qemu = Command::new(self.qemu.as_ref()?);
                qemu.args(["-cpu", self.cpu]);
                self.with_guest(qemu, self.qemu_sysroot.as_deref())
            }
            Runner::Cold | Runner::Second => self.under_dbt(fresh, "auto"),
            Runner::Warm => self.under_dbt(warm, "never"),
        })
    }

    /// How many times [`Self::measure`] reports progress.
    pub fn turns(&self) -> u64 {
        u64::from(self.runs) + 2
    }

    /// Runs the program until it translates nothing. Returns the time of the first build.
    fn warm_up(&self, store: &Path) -> io::Result<Duration> {
        Translating::count(self.under_dbt(store, "auto"))?;
        let ended = Instant::now();
        let build_time = settle(store).map(|()| ended.elapsed())?;
        for _ in 1..MOST_WARMING_RUNS {
            if Translating::count(self.under_dbt(store, "at-exit"))?.regions == 0 {
                break;
            }
        }
        Ok(build_time)
    }

    /// Gives each runner one run, on a new store if it is not to be warm.
    fn take_turn(
        &self,
        all: &mut [Series],
        warm: &Path,
        run: impl Fn(&mut Series, Command) -> io::Result<()>,
    ) -> io::Result<()> {
        let fresh = empty_store()?;
        for series in all {
            if series.runner == Runner::Warm {
                settle(fresh.path())?;
            }
            let command = self.command(series.runner, fresh.path(), warm);
            command.map(|command| run(series, command)).transpose()?;
        }
        Ok(())
    }

    /// The runners take turns, so that a change in the machine's load falls on them all.
    pub fn measure(&self, mut progress: impl FnMut()) -> io::Result<Results> {
        let store = empty_store()?;
        let (warm, build_time) = (store.path(), self.warm_up(store.path())?);
        progress();
        let runners = Runner::ALL.into_iter().filter(|at| self.command(*at, warm, warm).is_some());
        let mut series: Vec<_> = runners
            .map(|runner| Series { runner, samples: Vec::new(), translating: None })
            .collect();
        for _ in 0..self.runs {
            self.take_turn(&mut series, warm, |series, command| {
                Sample::take(command).map(|sample| series.samples.push(sample))
            })?;
            progress();
        }
        self.take_turn(&mut series, warm, |series, command| {
            let is_dbt = !matches!(series.runner, Runner::Native | Runner::Qemu);
            series.translating = is_dbt.then(|| Translating::count(command)).transpose()?;
            Ok(())
        })?;
        progress();
        Ok(Results { series, build_time })
    }
}
