//! The translator's speed by phase and its memory, and how both grow with a function's size and
//! with a program's.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{self, PHASES, Run, median, number};
use crate::table::Table;

/// Each with its number of functions, and of branches in each of those.
const SHAPES: [(&str, u32, u32); 4] = [
    ("usual", 200, 20),
    ("functions x10", 200, 200),
    ("program x10", 2000, 20),
    ("almost empty", 1, 20),
];
/// The first run translates single blocks, and the second builds whole functions for the store.
const TIERS: [(&str, &str); 2] = [("blocks", "cold"), ("regions", "second")];
const RUNS: usize = 5;

fn assemble(folder: &Path, functions: u32, branches: u32) -> PathBuf {
    let (program, mut gcc) = (folder.join("growth"), Command::new("aarch64-linux-gnu-gcc"));
    gcc.args([
        "-static",
        "-nostdlib",
        &format!("-DFUNCTIONS={functions}"),
        &format!("-DBRANCHES={branches}"),
    ]);
    gcc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/growth.S"))
        .arg("-o")
        .arg(&program);
    assert!(gcc.status().expect("guest-tests/install brings the cross compiler").success());
    program
}

pub fn run() -> Value {
    let timed: Vec<_> = PHASES.into_iter().chain(["translate"]).collect();
    let speeds = timed.iter().map(|phase| (format!("ns to {phase}"), 0));
    let table = Table::new(
        [("instructions".into(), 0)].into_iter().chain(speeds).chain([("peak MiB".into(), 1)]),
    );
    let (folder, mut rows) = (TempDir::new().unwrap(), Vec::new());
    for (shape, functions, branches) in SHAPES {
        let program = assemble(folder.path(), functions, branches);
        let turn = |_| {
            let store = TempDir::new().unwrap();
            TIERS.map(|_| {
                Run::of(
                    measure::dbt().arg("--stats").arg(&program).env("DBT_CACHE_DIR", store.path()),
                )
            })
        };
        let turns: Vec<_> = (0..RUNS).map(turn).collect();
        let mut bench = measure::dbt();
        bench.args(["bench", "--json", "--no-qemu", "--runs=1"]).arg(&program);
        let memory = measure::bench(bench);
        for (index, (tier, runner)) in TIERS.into_iter().enumerate() {
            let stat = |row: &str| median(turns.iter().map(|turn| turn[index].stat(row)).collect());
            let instructions = stat("guest instructions translated");
            let speeds =
                timed.iter().map(|phase| stat(&format!("ms to {phase}")) * 1e6 / instructions);
            let peak = number(&memory["runners"][runner]["peak_mib"]);
            let figures: Vec<_> = [instructions].into_iter().chain(speeds).chain([peak]).collect();
            rows.push(table.row(&format!("{shape}, {tier}"), &figures));
        }
    }
    println!("\nTimes are for each guest instruction.");
    rows.into()
}
