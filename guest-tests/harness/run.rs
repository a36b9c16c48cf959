//! Runs one command in a scratch folder, with a time limit and a translation store of its own.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use super::{End, Outcome, PATIENCE, dbt_binary, dbt_runner, oracle};

const QEMU: &str = "qemu-aarch64";
const NOBODY: u32 = 65534;

/// The first process of a pid namespace ignores fatal signals, so a shell takes that place. Its own
/// words are dropped.
const JAIL_INIT: &str = r#"exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit $?"#;

/// What a shell adds to the number of a fatal signal.
const SIGNAL_STATUS_BASE: i32 = 128;

pub struct Run {
    /// The runner, the emulator and its options.
    launcher: Vec<OsString>,
    /// The program and its arguments.
    command: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    stdin: Vec<u8>,
    folder: Option<PathBuf>,
    timeout: Duration,
    jailed: bool,
    /// The arguments that name files which a jailed command must be able to read and run.
    files: Vec<OsString>,
}

impl Run {
    /// `dbt run PROGRAM`.
    pub fn dbt(program: impl AsRef<OsStr>) -> Self {
        Self::subcommand(["run"]).args([program])
    }

    /// dbt with any words, such as `["cache", "list"]`.
    pub fn subcommand(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::new().options(dbt_runner()).options([dbt_binary()]).options(words)
    }

    /// As the CPU that dbt shows by default.
    pub fn qemu(program: impl AsRef<OsStr>) -> Self {
        Self::native(program).options([QEMU, "-cpu", "neoverse-n1"])
    }

    /// A program of the machine that runs the tests.
    pub fn native(program: impl AsRef<OsStr>) -> Self {
        Self::new().args([program])
    }

    fn new() -> Self {
        let (launcher, command, variables, stdin, folder, files) = Default::default();
        Self {
            launcher,
            command,
            variables,
            stdin,
            folder,
            timeout: PATIENCE,
            jailed: false,
            files,
        }
    }

    /// Words for the emulator, which go before the program.
    pub fn options(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.launcher.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// A command that starts the emulator, such as one that sets limits.
    pub fn under(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.launcher.splice(0..0, words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// An argument that names a file. In a jail it names a copy.
    pub fn file(mut self, path: impl AsRef<OsStr>) -> Self {
        self.files.push(path.as_ref().into());
        self.args([path])
    }

    /// Set `DBT_CACHE_DIR` to share a store between runs.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// The working folder, in place of an empty one.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// For a command that takes more than a few seconds. It adds to [`PATIENCE`].
    pub fn timeout(self, seconds: u64) -> Self {
        Self { timeout: PATIENCE + Duration::from_secs(seconds), ..self }
    }

    /// For generated guests: unprivileged, with no network and no other process in sight. Give
    /// input on stdin, since only dbt, the program and each [`Self::file`] are sure to be readable. An exit status above
    /// 128 is taken for a signal.
    pub fn jailed(self) -> Self {
        Self { jailed: true, ..self }
    }

    pub fn finish(self) -> Outcome {
        let is_qemu = self.launcher.first().is_some_and(|word| word == QEMU);
        if !(is_qemu && self.jailed) {
            return self.start().finish();
        }
        // A jailed guest has no input but these.
        let mut question = DefaultHasher::new();
        let program = fs::read(&self.command[0]).unwrap();
        (&self.launcher, &self.command, &self.variables, &self.stdin, program).hash(&mut question);
        oracle::remembered(question.finish(), || self.start().finish())
    }

    pub fn start(self) -> Running {
        let scratch = TempDir::new().unwrap();
        let mut command = self.process(scratch.path());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}; see guest-tests/run"));
        let (pid, mut pipe) = (child.id() as i32, child.stdin.take().unwrap());
        let (sender, output) = mpsc::channel();
        thread::spawn(move || pipe.write_all(&self.stdin));
        thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let (command, timeout, jailed) = (format!("{command:?}"), self.timeout, self.jailed);
        Running { pid, output, ended: false, command, timeout, jailed, _scratch: scratch }
    }

    fn process(&self, scratch: &Path) -> Command {
        let work = scratch.join("work");
        fs::create_dir(&work).unwrap();
        let mut words = [&self.launcher[..], &self.command].concat();
        if self.jailed {
            let private = |word: &OsString| {
                Some(word) == self.command.first()
                    || *word == dbt_binary()
                    || self.files.contains(word)
            };
            words.iter_mut().filter(|word| private(word)).for_each(|word| stage(word, scratch));
            words.splice(0..0, jail(&[scratch, &work]));
        }
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.folder.as_ref().unwrap_or(&work))
            .process_group(0);
        for (name, _) in env::vars_os() {
            if [&b"DBT_"[..], b"QEMU_"]
                .iter()
                .any(|prefix| name.as_encoded_bytes().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        // Only a store that the test names is used again, and no builder may outlive its test.
        let keeps_store = self.variables.iter().any(|(name, _)| name == "DBT_CACHE_DIR");
        command.env("DBT_CACHE_BUILD", if keeps_store { "at-exit" } else { "never" });
        command.env("DBT_CACHE_DIR", scratch.join("store")).envs(self.variables.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// Replaces a program with a copy that another user can reach. A child makes it: were the copy open
/// for writing here, another test's fork would inherit it and the exec would fail with ETXTBSY.
fn stage(program: &mut OsString, scratch: &Path) {
    let original = Path::new(program);
    if original.is_absolute() {
        let copy = scratch.join(original.file_name().unwrap());
        assert!(Command::new("install").arg(original).arg(&copy).status().unwrap().success());
        *program = copy.into();
    }
}

/// The words that confine a command, which may write to `folders`.
fn jail(folders: &[&Path]) -> Vec<OsString> {
    // SAFETY: geteuid has no preconditions.
    let drop_privileges = if unsafe { libc::geteuid() } == 0 {
        folders.iter().for_each(|folder| {
            std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap()
        });
        format!(
            "setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --no-new-privs --pdeathsig=KILL"
        )
    } else {
        "--map-current-user".into()
    };
    let words =
        format!("unshare --pid --net --ipc --kill-child --mount-proc {drop_privileges} sh -c");
    words.split(' ').chain([JAIL_INIT, "jail"]).map(Into::into).collect()
}

/// A started command. Its process group is killed if the test ends first.
pub struct Running {
    pub pid: i32,
    output: Receiver<Output>,
    ended: bool,
    command: String,
    timeout: Duration,
    jailed: bool,
    _scratch: TempDir,
}

impl Running {
    pub fn finish(mut self) -> Outcome {
        let (output, end) = match self.output.recv_timeout(self.timeout) {
            Ok(output) => {
                let end = self.end(&output);
                (output, end)
            }
            Err(_) => {
                self.kill();
                let output = self.output.recv_timeout(Duration::from_secs(10));
                (
                    output.unwrap_or_else(|_| {
                        panic!("{} left a process that holds its output", self.command)
                    }),
                    End::Timeout,
                )
            }
        };
        self.ended = true;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
        Outcome { command: self.command.clone(), end, stdout_bytes: output.stdout, stdout, stderr }
    }

    fn end(&self, output: &Output) -> End {
        match output.status.code() {
            Some(status) if self.jailed && status > SIGNAL_STATUS_BASE => {
                End::Signal(status - SIGNAL_STATUS_BASE)
            }
            Some(status) => End::Exit(status),
            None => End::Signal(output.status.signal().unwrap()),
        }
    }

    fn kill(&self) {
        // SAFETY: kill takes no pointers, and the group is the one that `start` made.
        unsafe { libc::kill(-self.pid, libc::SIGKILL) };
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.ended && self.output.try_recv().is_err() {
            self.kill();
        }
    }
}
