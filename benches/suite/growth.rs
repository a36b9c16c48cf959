//! The translator's speed by phase and its memory, and how both grow with a function's size and
//! with a program's.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{self, Run, median, number};
use crate::table::Table;

/// Each with its number of functions, and of branches in each of those.
const SHAPES: [(&str, u32, u32); 4] = [
    ("usual", 200, 20),
    ("functions x10", 200, 200),
    ("program x10", 2000, 20),
    ("almost empty", 1, 20),
];
const TIERS: [&str; 2] = ["first", "optimized"];
const PHASES: [&str; 6] =
    ["make first-tier code", "lift", "analyse", "allocate", "emit", "translate"];
const RUNS: usize = 5;

pub fn assemble(folder: &Path, functions: u32, branches: u32) -> PathBuf {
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
    let speeds = PHASES.iter().map(|phase| (format!("ns to {phase}"), 0));
    let table = Table::new(
        [("instructions".into(), 0)].into_iter().chain(speeds).chain([("peak MiB".into(), 1)]),
    );
    let (folder, mut rows) = (TempDir::new().unwrap(), Vec::new());
    for (shape, functions, branches) in SHAPES {
        let program = assemble(folder.path(), functions, branches);
        for tier in TIERS {
            let dbt = || {
                let mut dbt = measure::dbt();
                dbt.env("DBT_TIERS", tier).env("DBT_CACHE", "off");
                dbt
            };
            let runs: Vec<_> =
                (0..RUNS).map(|_| Run::of(dbt().arg("--stats").arg(&program))).collect();
            let mut bench = dbt();
            bench.args(["bench", "--json", "--no-qemu", "--runs=1"]).arg(&program);
            let memory = measure::bench(bench);
            let stat = |row: &str| median(runs.iter().map(|run| run.stat(row)).collect());
            let instructions = stat("guest instructions translated");
            let speeds =
                PHASES.iter().map(|phase| stat(&format!("ms to {phase}")) * 1e6 / instructions);
            let peak = number(&memory["runners"]["cold"]["peak_mib"]);
            let figures: Vec<_> = [instructions].into_iter().chain(speeds).chain([peak]).collect();
            rows.push(table.row(&format!("{shape}, {tier}"), &figures));
        }
    }
    println!("\nTimes are for each guest instruction.");
    rows.into()
}
