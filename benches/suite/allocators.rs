//! The three eviction policies side by side.

use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{Run, geometric_mean, median};
use crate::table::Table;
use crate::workloads::Workload;

const POLICIES: [&str; 3] = ["last-use", "non-local", "block-local"];
const STATS: [&str; 4] = ["spills", "fills", "host bytes", "ms to allocate"];
const RUNS: usize = 3;

pub fn run(workloads: &[&Workload]) -> Value {
    let table = Table::new([("warm ms", 1)].into_iter().chain(STATS.into_iter().zip([0, 0, 0, 2])));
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

/// The times are of warm runs. The counts are of what the optimizer makes in a run with no store.
fn compare(workload: &Workload) -> [Vec<f64>; 3] {
    let store = TempDir::new().unwrap();
    let run = |policy: &str, options: &[&str]| {
        let mut words = vec!["run".into(), format!("--regalloc={policy}")];
        words.extend(options.iter().map(|option| option.to_string()));
        Run::of(workload.under_dbt(&words).env("DBT_CACHE_DIR", store.path()))
    };
    let counts =
        POLICIES.map(|policy| run(policy, &["--cache=off", "--tiers=optimized", "--stats"]));
    POLICIES.iter().for_each(|policy| drop(run(policy, &["--cache-build=at-exit"])));
    let turn = |_| POLICIES.map(|policy| run(policy, &["--cache-build=never"]).milliseconds);
    let turns: Vec<_> = (0..RUNS).map(turn).collect();
    std::array::from_fn(|index| {
        let time = median(turns.iter().map(|turn| turn[index]).collect());
        [time].into_iter().chain(STATS.map(|row| counts[index].stat(row))).collect()
    })
}
