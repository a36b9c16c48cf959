//! Whole programs: natively, under QEMU, and under dbt cold and warm.

use serde_json::Value;

use crate::measure::{self, geometric_mean, number};
use crate::table::Table;
use crate::workloads::Workload;

/// Each column's name and decimals, and the runner and field of `dbt bench` that fill it.
const COLUMNS: [(&str, usize, &str, &str); 9] = [
    ("native ms", 1, "native", "median_ms"),
    ("QEMU / native", 2, "qemu", "over_native"),
    ("cold / native", 2, "cold", "over_native"),
    ("second / native", 2, "second", "over_native"),
    ("warm / native", 2, "warm", "over_native"),
    ("QEMU / cold", 2, "cold", "qemu_over"),
    ("QEMU / warm", 2, "warm", "qemu_over"),
    ("QEMU MiB", 0, "qemu", "peak_mib"),
    ("cold MiB", 0, "cold", "peak_mib"),
];

pub fn run(workloads: &[&Workload], runs: u32) -> Value {
    let table = Table::new(COLUMNS.map(|(name, decimals, ..)| (name, decimals)));
    let figures = |results: &Value| {
        COLUMNS.map(|(.., runner, field)| number(&results["runners"][runner][field]))
    };
    let mut all = Vec::new();
    for workload in workloads {
        let words = [
            vec!["bench".into(), "--json".into(), format!("--runs={runs}")],
            workload.twin_options(),
        ];
        let mut results = measure::bench(workload.under_dbt(&words.concat()));
        // The twin may rightly print something else, as a compiler does.
        let [expected, found @ ..] =
            ["qemu", "cold", "second", "warm"].map(|name| &results["runners"][name]["output"]);
        assert!(!expected.is_null(), "QEMU is missing, or its runs of {} differ", workload.name);
        assert!(
            found.iter().all(|output| *output == expected),
            "{} differs from QEMU's run",
            workload.name
        );
        table.row(workload.name, &figures(&results));
        results["name"] = workload.name.into();
        all.push(results);
    }
    let mean = |column: usize| geometric_mean(all.iter().map(|results| figures(results)[column]));
    table.row("geometric mean", &Vec::from_iter((0..COLUMNS.len()).map(mean)));
    all.into()
}
