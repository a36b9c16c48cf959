//! The three eviction policies side by side.

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{Run, geometric_mean, median};
use crate::table::Table;
use crate::workloads::Workload;

const POLICIES: [&str; 3] = ["last-use", "non-local", "block-local"];
/// Rows of `--stats`, which are shown for each thousand steps that `last-use` executes.
const STATS: [&str; 4] =
    ["spills executed", "fills executed", "least spills possible", "least fills possible"];
const RUNS: usize = 3;

pub fn run(workloads: &[&Workload]) -> Value {
    let table = Table::new([("warm ms", 1)].into_iter().chain(STATS.map(|row| (row, 0))));
    let (mut rows, mut all) = (Vec::new(), Vec::new());
    for workload in workloads {
        let figures = compare(workload);
        rows.extend(
            POLICIES
                .iter()
                .zip(&figures)
                .map(|(policy, row)| table.row(&format!("{}, {policy}", workload.name), row)),
        );
        all.push(figures);
    }
    for (index, policy) in POLICIES.iter().enumerate() {
        let mean = |column: usize| geometric_mean(all.iter().map(|figures| figures[index][column]));
        rows.push(
            table.row(&format!("mean, {policy}"), &Vec::from_iter((0..=STATS.len()).map(mean))),
        );
    }
    rows.into()
}

/// Times and counts are of warm runs, but apart, since counting slows the code.
fn compare(workload: &Workload) -> [Vec<f64>; 3] {
    let store = TempDir::new().unwrap();
    let run = |policy: &str, options: &[&str]| {
        let mut words = vec!["run".into(), format!("--regalloc={policy}")];
        words.extend(options.iter().map(|option| option.to_string()));
        Run::of(workload.under_dbt(&words).env("DBT_CACHE_DIR", store.path()))
    };
    let warm_up = |policy: &str, options: &[&str]| {
        run(policy, &[options, &["--cache-build=at-exit"]].concat());
    };
    let counts = POLICIES.map(|policy| {
        warm_up(policy, &[]);
        warm_up(policy, &["--count-spills"]);
        run(policy, &["--count-spills", "--cache-build=never", "--stats"])
    });
    let thousands = counts[0].stat("steps executed") / 1e3;
    let turn = |_| POLICIES.map(|policy| run(policy, &["--cache-build=never"]).milliseconds);
    let turns: Vec<_> = (0..RUNS).map(turn).collect();
    std::array::from_fn(|index| {
        let time = median(turns.iter().map(|turn| turn[index]).collect());
        [time].into_iter().chain(STATS.map(|row| counts[index].stat(row) / thousands)).collect()
    })
}
