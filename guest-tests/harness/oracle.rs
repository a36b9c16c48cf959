//! Keeps QEMU's answers. Each build of dbt is compared with the same ones, and they are slow to
//! get.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use super::{End, Outcome, kept};

static QEMU_VERSION: LazyLock<Vec<u8>> =
    LazyLock::new(|| Command::new("qemu-aarch64").arg("-version").output().unwrap().stdout);

/// The outcome of `ask`, or that of an earlier run that succeeded in silence. `question` is all
/// that the output depends on, apart from QEMU itself.
pub fn remembered(question: u64, ask: impl FnOnce() -> Outcome) -> Outcome {
    let mut hasher = DefaultHasher::new();
    (question, &*QEMU_VERSION).hash(&mut hasher);
    let folder = kept("answers");
    let path = folder.join(format!("{:016x}", hasher.finish()));
    if let Ok(stdout_bytes) = fs::read(&path) {
        let stdout = String::from_utf8_lossy(&stdout_bytes).into();
        let command = format!("QEMU, as kept in {}", path.display());
        return Outcome { command, end: End::Exit(0), stdout_bytes, stdout, stderr: String::new() };
    }
    let outcome = ask();
    if outcome.end == End::Exit(0) && outcome.stderr.is_empty() {
        let mut draft = NamedTempFile::new_in(folder).unwrap();
        draft.write_all(&outcome.stdout_bytes).unwrap();
        draft.persist(path).unwrap();
    }
    outcome
}
