//! Builds guests, runs them under dbt, under QEMU or natively, and checks how they ended.
//!
//! `DBT_TEST_BINARY` names another dbt to test, and `DBT_TEST_RUNNER` the command that runs it, such as
//! `qemu-aarch64 -cpu cortex-a53`.

mod build;
mod counts;
mod folder;
mod oracle;
mod outcome;
mod run;
mod seeds;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use build::{Build, guest};
pub use counts::Counts;
pub use folder::Folder;
pub use outcome::{End, Outcome};
pub use run::{Run, Running};
pub use seeds::{extra_seconds, seeds};

/// Where the cross compiler keeps the arm64 loader and libraries.
pub const SYSROOT: &str = "/usr/aarch64-linux-gnu";

/// How long a test waits before it takes something to have hung. No load should come near it.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A file of this repository.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A folder that lasts from one test run to the next.
pub fn kept(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Something that `guest-tests/install` put into the user's cache.
pub fn installed(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".cache"), Into::into);
    cache.join("dbt-tests").join(name)
}

/// Polls until `probe` has an answer. `what` completes "waited in vain for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Some(answer) => return answer,
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            None => panic!("waited in vain for {what}"),
        }
    }
}

/// Says what this machine cannot test. Unlike `eprintln!`, it is shown for a test that passes.
pub fn note(text: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("note: {text}\n").as_bytes())
        .unwrap();
}

pub fn dbt_binary() -> PathBuf {
    let binary = env::var_os("DBT_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_dbt").into());
    std::path::absolute(binary).unwrap()
}

/// The words that go before [`dbt_binary`].
pub fn dbt_runner() -> Vec<OsString> {
    env::var("DBT_TEST_RUNNER").unwrap_or_default().split_whitespace().map(Into::into).collect()
}
