//! Runs the dbt that was just built, and reads what it says of itself.

use std::collections::HashMap;
use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

pub fn dbt() -> Command {
    plain(env!("CARGO_BIN_EXE_dbt"))
}

/// A command with little of the caller's environment, which would change what the programs do.
pub fn plain(program: &str) -> Command {
    let mut command = Command::new(program);
    let kept = env::vars_os()
        .filter(|(name, _)| name == "PATH" || name.as_encoded_bytes().starts_with(b"DBT_"));
    command.env_clear().envs(kept).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// What `dbt bench --json` prints.
pub fn bench(mut command: Command) -> Value {
    let output = command.output().unwrap();
    let results: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{command:?}\n{}", String::from_utf8_lossy(&output.stderr)));
    assert!(results["exit_code"] == 0, "{command:?} failed");
    results
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// One run: its wall time, and the rows of `--stats` if that was on.
pub struct Run {
    pub milliseconds: f64,
    stats: HashMap<String, f64>,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let (start, output) = (Instant::now(), command.stdout(Stdio::null()).output().unwrap());
        let (milliseconds, stderr) =
            (start.elapsed().as_secs_f64() * 1e3, String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "{command:?}\n{stderr}");
        let row = |line: &str| {
            let (name, value) = line.strip_prefix("dbt: ")?.rsplit_once(' ')?;
            Some((name.trim().to_owned(), value.parse().ok()?))
        };
        Self { milliseconds, stats: stderr.lines().filter_map(row).collect() }
    }

    pub fn stat(&self, row: &str) -> f64 {
        *self.stats.get(row).unwrap_or_else(|| panic!("--stats has no row {row:?}"))
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}
