//! Seeded storms of everything that the engine must do at once. `guest-tests/stress` runs them for
//! longer.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::harness::{Build, Outcome, Run, SYSROOT, extra_seconds, guest, seeds};

/// How often the guests did each thing.
type Counts = BTreeMap<String, u64>;

fn for_each_seed(seeds: impl Iterator<Item = u64>, run: impl Fn(u64) -> Outcome) -> Counts {
    let mut counts = Counts::new();
    for seed in seeds {
        let outcome = run(seed).succeeds().stdout_has("ok\n");
        let flushes = outcome.stderr.lines().filter_map(|line| line.strip_prefix("dbt: cache "));
        for (name, count) in outcome
            .stdout
            .lines()
            .chain(flushes)
            .chain(["runs 1"])
            .filter_map(|line| line.split_once(' '))
        {
            *counts.entry(name.into()).or_default() += count.trim().parse::<u64>().unwrap();
        }
    }
    println!("{counts:#?}");
    counts
}

#[test]
fn threads_do_everything_at_once() {
    let storm = Build::file("stress/storm.c").dynamic().finish();
    let counts = for_each_seed(seeds(4), |seed| {
        let mut random = Rng::with_seed(seed);
        let cache_size = ["64K", "64K", "256K", "256M"][seed as usize % 4];
        let threshold = random.choice(["1", "10", "100", "1000"]).unwrap();
        let store = random.choice(["on", "on", "off"]).unwrap();
        let threads = random.u64(2..=8);
        Run::dbt(&storm)
            .options(["-L", SYSROOT, "--stats", "--cache", store])
            .options(["--code-cache-size", cache_size, "--hot-threshold", threshold])
            .args([seed, threads, 200 / threads].map(|number| number.to_string()))
            .jailed()
            .finish()
    });
    assert!(counts.values().all(|count| *count > 0), "{counts:?}");
}

#[test]
fn a_jit_that_replaces_its_code_stops_growing() {
    let churn = guest("stress/churn.c");
    let seconds = extra_seconds();
    let counts = for_each_seed(seeds(1).take(1), |seed| {
        Run::dbt(&churn)
            .options(["--stats", "--code-cache-size", "1M", "--hot-threshold", "100"])
            .args([seed, 40, seconds].map(|number| number.to_string()))
            .timeout(120 + seconds)
            .jailed()
            .finish()
    });
    assert!(counts["flushes"] > 0);
}
