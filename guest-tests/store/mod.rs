//! The translation store: warm starts, learning, faults, and the commands that go with it.

mod building;
mod commands;
mod containers;
mod cpus;
mod faults;
mod learning;
mod stress;
mod travel;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::{Build, Folder, Outcome, Run, wait_for};

/// What `subject.c` prints first.
const WORK: &str = "41 1739303883\n";

fn subject() -> Build {
    Build::file("store/subject.c")
}

/// A program that needs no library. Its one argument is the number of functions that it calls.
fn wide() -> PathBuf {
    Build::file("store/wide.S").flags(["-nostdlib"]).finish()
}

fn translated(outcome: &Outcome) -> u64 {
    outcome.stat("regions translated")
}

fn images_loaded(outcome: &Outcome) -> u64 {
    outcome.stat("images loaded from the store")
}

/// A scratch folder whose `store` several runs share. Each run waits until its code is built.
struct Store(Folder);

impl Store {
    /// Also fixes the addresses of this thread's children, since string functions take paths that
    /// depend on them.
    fn new() -> Self {
        // SAFETY: it takes no pointer.
        assert_ne!(unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) }, -1);
        Self(Folder::new())
    }

    fn warmed_by(program: &Path, arguments: &[&str]) -> Self {
        let store = Self::new();
        for _ in 0..2 {
            store.run(program).args(arguments).finish();
        }
        store
    }

    fn path(&self) -> PathBuf {
        self.0.join("store")
    }

    fn run(&self, program: &Path) -> Run {
        Run::dbt(program)
            .options(["--stats"])
            .env("DBT_CACHE_DIR", self.path())
            .env("DBT_CACHE_BUILD", "at-exit")
    }

    fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        Run::subcommand(words).env("DBT_CACHE_DIR", self.path())
    }

    fn shell(&self, script: &str) -> Run {
        self.0.shell(script).env("DBT_CACHE_DIR", self.path()).env("DBT_CACHE_BUILD", "at-exit")
    }

    /// A script that is the root of new user and mount namespaces, with an empty `/dev/shm`.
    fn confined(&self, script: &str) -> Run {
        let script = format!("PATH=$PATH:/usr/sbin; mount -t tmpfs none /dev/shm\n{script}");
        self.shell(r#"exec unshare --map-root-user --mount sh -ec "$0""#).args([script])
    }

    /// A run that builds its code as a user's would.
    fn run_by_default(&self, program: &Path) -> Run {
        self.run(program).env("DBT_CACHE_BUILD", "auto")
    }

    /// Waits for the builders.
    fn settle(&self) {
        self.command(["cache", "status"]).finish().succeeds();
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
    }

    fn only_file(&self, extension: &str) -> PathBuf {
        let [file] = self.files(extension).try_into().unwrap();
        file
    }

    /// Differs after any write to a profile or to code.
    fn state(&self) -> BTreeMap<PathBuf, (u64, i64, i64)> {
        let state = |path: PathBuf| {
            path.metadata().map(|file| (path, (file.ino(), file.ctime(), file.ctime_nsec())))
        };
        ["profile", "code"]
            .iter()
            .flat_map(|extension| self.files(extension))
            .map(|path| state(path).unwrap())
            .collect()
    }

    /// Runs `subject.c` until it translates nothing, which takes a few runs at most. Each must be
    /// right.
    #[track_caller]
    fn recovers(&self, program: &Path) {
        assert!(
            (0..6).any(|_| translated(&self.run(program).finish().succeeds().prints(WORK)) == 0)
        );
    }
}

/// Waits until a new file is old enough for dbt to note its digest under its stamp.
fn wait_until_dated(path: &Path) {
    let file = path.metadata().unwrap();
    let changed = UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
    wait_for("the clock", || changed.elapsed().ok().filter(|age| age.as_millis() > 30));
}

/// Whether the tests run as root. If not, this says that `what` goes untested.
fn is_root(what: &str) -> bool {
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    if !is_root {
        note_untested(&format!("{what}, which only root can do"));
    }
    is_root
}

/// Unlike `eprintln!`, this is shown for a test that passes.
fn note_untested(what: &str) {
    std::io::stderr().write_all(format!("note: not tested: {what}\n").as_bytes()).unwrap();
}
