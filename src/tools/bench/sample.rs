//! Runs a command once and measures it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::Xxh3Default;

/// What a run did, as far as runs are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Behaviour {
    pub status: ExitStatus,
    stdout_hash: u128,
}

impl Behaviour {
    pub fn digest(self) -> String {
        format!("{:032x}", self.stdout_hash ^ u128::from(self.status.into_raw().cast_unsigned()))
    }
}

pub struct Sample {
    pub wall: Duration,
    pub user: Duration,
    pub system: Duration,
    pub peak_bytes: u64,
    pub behaviour: Behaviour,
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
}

/// Reads a piece at a time, since a child's peak memory starts from that of this process.
fn hash(mut file: File) -> io::Result<u128> {
    let (mut hasher, mut piece) = (Xxh3Default::new(), [0; 1 << 14]);
    file.rewind()?;
    while let length @ 1.. = file.read(&mut piece)? {
        hasher.update(&piece[..length]);
    }
    Ok(hasher.digest128())
}

impl Sample {
    #[allow(unsafe_code, reason = "the standard library does not give a child's use of resources")]
    pub fn take(mut command: Command) -> io::Result<Self> {
        let stdout = tempfile::tempfile()?;
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(Stdio::null());
        let (start, spawned) = (Instant::now(), command.spawn());
        let child = spawned
            .map_err(|error| io::Error::other(format!("{:?}: {error}", command.get_program())))?;
        // SAFETY: all zeros is an `rusage`.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        // SAFETY: it writes one of each.
        if unsafe { libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let wall = start.elapsed();
        let [user, system] = [usage.ru_utime, usage.ru_stime].map(|time| {
            Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
        });
        let behaviour =
            Behaviour { status: ExitStatus::from_raw(status), stdout_hash: hash(stdout)? };
        Ok(Self { wall, user, system, peak_bytes: usage.ru_maxrss as u64 * 1024, behaviour })
    }
}

const REGIONS_ROW: &str = "dbt: regions translated";

/// What `--stats` says, summed over the run's processes.
#[derive(Clone, Copy)]
pub struct Translating {
    pub milliseconds: f64,
    pub regions: u64,
}

impl Translating {
    /// Fails with dbt's own words if it could not start the guest.
    pub fn count(mut dbt: Command) -> io::Result<Self> {
        let stderr = tempfile::tempfile()?;
        let status = dbt
            .env("DBT_STATS", "1")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr.try_clone()?)
            .status()?;
        let stderr = contents(stderr)?;
        let text = String::from_utf8_lossy(&stderr);
        if status.code().is_some_and(|code| code != 0) && !text.contains(REGIONS_ROW) {
            return Err(io::Error::other(text.trim_start_matches("dbt: ").trim_end()));
        }
        let sum = |row: &str| {
            let values =
                text.lines().filter_map(|line| line.rsplit_once(row)?.1.trim().parse::<f64>().ok());
            values.fold(0.0, |sum, value| sum + value)
        };
        Ok(Self { milliseconds: sum("dbt: ms to translate"), regions: sum(REGIONS_ROW) as u64 })
    }
}
