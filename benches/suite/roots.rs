//! Whole jobs and guests with a JIT, each in a root of its own through binfmt.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{self, geometric_mean, median};
use crate::table::Table;
use crate::workloads::{self, Workload};

/// The first three have a store on disk. The last has none, as in an image build with no setting.
const STATES: [&str; 4] = ["cold", "second", "warm", "no setting"];
const WARMING_RUNS: usize = 3;
const TURNS: usize = 3;

/// Returns the milliseconds that a run took, and what it printed.
fn time(workload: &Workload, tree: &str, dbt: &str, store: Option<&Path>) -> (f64, Vec<u8>) {
    let mut command = measure::plain(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/in-root"));
    command.arg(workloads::corpus().join(tree)).arg(dbt).args(workload.words());
    command.envs(store.map(|store| ("STORE", store))).env("PYTHONHASHSEED", "1");
    let (start, output) = (Instant::now(), command.stderr(Stdio::inherit()).output().unwrap());
    assert!(output.status.success(), "{command:?} failed");
    (start.elapsed().as_secs_f64() * 1e3, output.stdout)
}

/// The native time, and each state's ratio to that. Both are medians over the turns.
fn figures(workload: &Workload) -> Vec<f64> {
    let under_dbt = |store| time(workload, "arm64", env!("CARGO_BIN_EXE_dbt"), store);
    let (warm, fresh) = (TempDir::new().unwrap(), [(); TURNS].map(|()| TempDir::new().unwrap()));
    (0..WARMING_RUNS).for_each(|_| drop(under_dbt(Some(warm.path()))));
    let turns = fresh.each_ref().map(|fresh| {
        let (native, expected) = time(workload, "amd64", "", None);
        let stores = [Some(fresh.path()), Some(fresh.path()), Some(warm.path()), None];
        let ratios = stores.map(under_dbt).map(|(milliseconds, printed)| {
            assert!(printed == expected, "{} differs from its native run", workload.name);
            milliseconds / native
        });
        Vec::from_iter([native].into_iter().chain(ratios))
    });
    let column = |index: usize| median(turns.iter().map(|turn| turn[index]).collect());
    (0..=STATES.len()).map(column).collect()
}

pub fn run(workloads: &[&Workload]) -> Value {
    let ratios = STATES.map(|state| (format!("{state} / native"), 2));
    let table = Table::new([("native ms".into(), 0)].into_iter().chain(ratios));
    let (mut rows, mut all) = (Vec::new(), Vec::new());
    for workload in workloads {
        all.push(figures(workload));
        rows.extend(all.last().map(|figures| table.row(workload.name, figures)));
    }
    let mean = |column: usize| geometric_mean(all.iter().map(|figures| figures[column]));
    rows.push(table.row("geometric mean", &Vec::from_iter((0..=STATES.len()).map(mean))));
    rows.into()
}
