//! Times one program under dbt, cold and warm, beside QEMU and a native twin.

mod report;
mod sample;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use self::sample::{Sample, Translating};

/// The first run saves a profile, the second builds code, and the third may add what varies from run to run.
const WARMING_RUNS: usize = 3;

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
    /// On the store that one cold run left, from which it builds code.
    Second,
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
}

impl Bench {
    /// `None` if there is no such runner. dbt gets `store` in place of the user's.
    fn command(&self, runner: Runner, store: &Path) -> Option<Command> {
        let mut command = Command::new(match runner {
            Runner::Native => self.native.as_ref()?,
            Runner::Qemu => self.qemu.as_ref()?,
            _ => &self.dbt,
        });
        match runner {
            Runner::Native => command.args(&self.native_words),
            Runner::Qemu => command.args(["-cpu", self.cpu]),
            _ => command.args(["run", "--cache=on", "--cpu", self.cpu]),
        };
        if runner != Runner::Native {
            let sysroot = if runner == Runner::Qemu { &self.qemu_sysroot } else { &self.sysroot };
            command
                .args(sysroot.iter().flat_map(|sysroot| [Path::new("-L"), sysroot]))
                .arg("--")
                .arg(&self.program);
        }
        command.args(&self.arguments).env("DBT_CACHE_DIR", store);
        Some(command)
    }

    /// How many times [`Self::measure`] reports progress.
    pub fn turns(&self) -> u64 {
        u64::from(self.runs) + 2
    }

    /// The runners take turns, so that a change in the machine's load falls on them all.
    pub fn measure(&self, mut progress: impl FnMut()) -> io::Result<Results> {
        let warm = TempDir::new()?;
        let command = |runner, fresh: &TempDir| {
            self.command(runner, if runner == Runner::Warm { &warm } else { fresh }.path())
        };
        let runners = Runner::ALL.into_iter().filter(|runner| command(*runner, &warm).is_some());
        let mut series: Vec<_> = runners
            .map(|runner| Series { runner, samples: Vec::new(), translating: None })
            .collect();
        for command in std::iter::repeat_n(Runner::Warm, WARMING_RUNS)
            .filter_map(|runner| command(runner, &warm))
        {
            Translating::count(command)?;
        }
        progress();
        for _ in 0..self.runs {
            let fresh = TempDir::new()?;
            for series in &mut series {
                series
                    .samples
                    .extend(command(series.runner, &fresh).map(Sample::take).transpose()?);
            }
            progress();
        }
        let fresh = TempDir::new()?;
        for series in series
            .iter_mut()
            .filter(|series| !matches!(series.runner, Runner::Native | Runner::Qemu))
        {
            series.translating =
                command(series.runner, &fresh).map(Translating::count).transpose()?;
        }
        progress();
        Ok(Results { series })
    }
}
