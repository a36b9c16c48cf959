//! The translation store: warm starts, learning, faults, and the commands that go with it.

mod commands;
mod faults;
mod learning;
mod stress;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::harness::{Build, Folder, Outcome, Run};

/// What `subject.c` prints first.
const WORK: &str = "41 1739303883\n";

fn subject() -> Build {
    Build::file("store/subject.c")
}

fn translated(outcome: &Outcome) -> u64 {
    outcome.stat("regions translated")
}

fn images_loaded(outcome: &Outcome) -> u64 {
    outcome.stat("images loaded from the store")
}

/// A scratch folder whose `store` several runs share.
struct Store(Folder);

impl Store {
    /// Also fixes the addresses of this thread's children, since string functions take paths that depend on them.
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
        Run::dbt(program).options(["--stats"]).env("DBT_CACHE_DIR", self.path())
    }

    fn command(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        Run::subcommand(words).env("DBT_CACHE_DIR", self.path())
    }

    fn shell(&self, script: &str) -> Run {
        self.0.shell(script).env("DBT_CACHE_DIR", self.path())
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

    /// Runs `subject.c` until it translates nothing, which takes a few runs at most. Each must be right.
    #[track_caller]
    fn recovers(&self, program: &Path) {
        assert!(
            (0..6).any(|_| translated(&self.run(program).finish().succeeds().prints(WORK)) == 0)
        );
    }
}
