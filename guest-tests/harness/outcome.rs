//! How a run ended, and the checks that tests make of it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exit(i32),
    Signal(i32),
    /// The harness killed it.
    Timeout,
}

pub struct Outcome {
    pub command: String,
    pub end: End,
    pub stdout_bytes: Vec<u8>,
    /// Lossily decoded, like `stderr`.
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ends(self, end: End) -> Self {
        assert!(self.end == end, "expected {end:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.ends(End::Exit(0))
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert!(self.stdout == stdout, "expected {stdout:?} on stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} in stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in stderr\n{self}");
        self
    }

    /// The sum of a row of `--stats` over the run's processes.
    #[track_caller]
    pub fn stat(&self, row: &str) -> u64 {
        let values =
            self.stderr.lines().filter_map(|line| line.strip_prefix("dbt: ")?.strip_prefix(row));
        values
            .filter_map(|value| value.trim().parse::<u64>().ok())
            .reduce(|sum, value| sum + value)
            .expect(row)
    }

    /// Both ended by themselves, in the same way and with the same stdout.
    #[track_caller]
    pub fn agrees_with(self, other: &Self) -> Self {
        let same = self.end == other.end && self.stdout_bytes == other.stdout_bytes;
        let difference =
            self.stdout.lines().zip(other.stdout.lines()).find(|(ours, theirs)| ours != theirs);
        assert!(
            same && self.end != End::Timeout,
            "first difference: {difference:?}\n{self}\n{other}"
        );
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, end, stdout, stderr, .. } = self;
        write!(
            f,
            "$ {command}\n{end:?}\n--- stdout\n{}\n--- stderr\n{}",
            tail(stdout),
            tail(stderr)
        )
    }
}

fn tail(text: &str) -> &str {
    const SHOWN_BYTES: usize = 8000;
    &text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN_BYTES))..]
}
