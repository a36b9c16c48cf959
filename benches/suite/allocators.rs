//! The three eviction policies side by side. All build their code from the same profile.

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

fn compare(workload: &Workload) -> [Vec<f64>; 3] {
    let store = TempDir::new().unwrap();
    let run = |policy: &str, stats: &str| {
        let mut command = workload.under_dbt(&["run".into(), format!("--regalloc={policy}")]);
        Run::of(command.env("DBT_CACHE_DIR", store.path()).env("DBT_STATS", stats))
    };
    run(POLICIES[0], "0");
    let builds = POLICIES.map(|policy| run(policy, "1"));
    let turns: Vec<_> =
        (0..RUNS).map(|_| POLICIES.map(|policy| run(policy, "0").milliseconds)).collect();
    std::array::from_fn(|index| {
        let time = median(turns.iter().map(|turn| turn[index]).collect());
        [time].into_iter().chain(STATS.map(|row| builds[index].stat(row))).collect()
    })
}
