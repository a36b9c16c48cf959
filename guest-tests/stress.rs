//! Seeded storms of everything that dbt must do at once. `guest-tests/stress` runs them for longer.

use std::path::PathBuf;

use fastrand::Rng;

use crate::harness::{
    Build, Counts, Outcome, Run, SYSROOT, dbt_binary, dbt_runner, extra_seconds, guest, seeds,
};

/// In each list the first choice is the likeliest. Every setting has a variable, so that it also
/// reaches the commands that `reaper.c` starts.
const SETTINGS: [(&str, &[&str]); 9] = [
    ("DBT_HOT_THRESHOLD", &["10", "1", "100", "1000"]),
    ("DBT_TIERS", &["both", "first", "optimized"]),
    ("DBT_REGALLOC", &["last-use", "non-local", "block-local"]),
    ("DBT_SVE_BITS", &["128", "256", "512", "2048"]),
    ("DBT_PAGE_SIZE", &["", "64K"]),
    ("DBT_STRICT", &["", "1"]),
    ("DBT_CACHE", &["on", "off"]),
    ("DBT_CACHE_SIZE", &["2G", "1M"]),
    ("DBT_CACHE_BUILD", &["never", "at-exit"]),
];

/// Options of prlimit, each of which leaves the guest itself enough.
const LIMITS: [&str; 5] =
    ["--core=0", "--nofile=100", "--fsize=20000", "--stack=262144", "--as=4000000000"];

/// The rows of `--stats` that tell what the engine went through.
const STATS: [&str; 4] =
    ["regions translated", "regions optimized", "regions invalidated", "cache flushes"];

fn storm() -> PathBuf {
    Build::file("stress/storm.c").dynamic().flags(["-mbranch-protection=standard"]).finish()
}

/// The first few seeds differ in what matters most, since an ordinary test run tries no others.
fn with_settings(run: Run, seed: u64, random: &mut Rng) -> Run {
    let run = run
        .env("DBT_SYSROOT", SYSROOT)
        .env("DBT_CODE_CACHE_SIZE", ["64K", "256M", "256K"][seed as usize % 3])
        .env("DBT_CPU", ["max", "neoverse-n1", "max", "neoverse-v2"][seed as usize % 4]);
    SETTINGS.iter().fold(run, |run, (name, values)| {
        run.env(name, values[if random.bool() { 0 } else { random.usize(..values.len()) }])
    })
}

#[track_caller]
fn count(outcome: Outcome, counts: &mut Counts) {
    let outcome = outcome.succeeds().stdout_has("ok\n");
    counts.add("seeds", 1);
    counts.add_lines(&outcome.stdout);
    // The first process ends last.
    for row in STATS {
        let mut values = outcome.stderr.lines().filter_map(|line| line.split_once(row));
        values.next_back().inspect(|(_, value)| counts.add(row, value.trim().parse().unwrap()));
    }
}

#[test]
fn threads_do_everything_at_once() {
    let (storm, mut counts) = (storm(), Counts::default());
    let actions = if extra_seconds() == 0 { 32 } else { 256 };
    for seed in seeds(2) {
        let mut random = Rng::with_seed(seed);
        let threads = random.choice([2, 3, 4, 6, 8, 32]).unwrap();
        let run = with_settings(Run::dbt(&storm), seed, &mut random)
            .under(["prlimit", random.choice(LIMITS).unwrap()])
            .options(["--stats"])
            .args([seed, threads, actions / threads].map(|number| number.to_string()));
        count(run.jailed().finish(), &mut counts);
    }
    let expected = ["changes of vector length", "children traced", "children killed", "execs"];
    counts.report(&[expected, STATS].concat());
}

#[test]
fn runs_and_builders_are_killed_at_any_moment() {
    let (reaper, storm) = (Build::file("stress/reaper.c").native().finish(), storm());
    let (jobs, mut counts) = (if extra_seconds() == 0 { 5 } else { 30 }, Counts::default());
    for seed in seeds(1) {
        let run = Run::native(&reaper).args([seed, jobs].map(|number| number.to_string()));
        let run = run.file(&storm).args(dbt_runner()).file(dbt_binary()).timeout(600);
        let run = with_settings(run, seed + 1, &mut Rng::with_seed(seed)).env("DBT_CACHE", "on");
        count(run.jailed().finish(), &mut counts);
    }
    counts.report(&[]);
}

/// The guest goes on for the whole time, and checks its own size.
fn stops_growing(program: PathBuf, rounds: u64, options: &[&str], expected: &[&str]) {
    let (seconds, seed, mut counts) = (extra_seconds(), seeds(1).next(), Counts::default());
    let run = Run::dbt(program)
        .options(["-L", SYSROOT, "--code-cache-size", "1M", "--hot-threshold", "100"])
        .options(options)
        .args([seed.unwrap(), rounds, seconds].map(|number| number.to_string()));
    count(run.timeout(120 + seconds).jailed().finish(), &mut counts);
    counts.report(expected);
}

#[test]
fn a_jit_that_replaces_its_code_stops_growing() {
    stops_growing(guest("stress/churn.c"), 40, &["--stats"], &["cache flushes"]);
}

#[test]
fn a_process_that_does_everything_stops_growing() {
    let leaks = Build::file("stress/leaks.c").dynamic().finish();
    let rounds = if extra_seconds() == 0 { 1 } else { 20 };
    stops_growing(leaks, rounds, &["--cpu", "max"], &["library loads", "threads"]);
}
