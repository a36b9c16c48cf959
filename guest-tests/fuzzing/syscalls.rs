//! The structures that dbt parses for a guest: seccomp filters and signal frames.

use crate::harness::{Build, Counts, Run, guest, seeds};

#[test]
fn random_filters_do_what_they_do_on_the_hosts_kernel() {
    let (program, twin) =
        (guest("fuzz/filters.c"), Build::file("fuzz/filters.c").native().finish());
    let mut counts = Counts::default();
    for seed in seeds(1) {
        let run = |run: Run| run.args([&seed.to_string(), "60"]).jailed().finish().succeeds();
        let outcome = run(Run::dbt(&program)).agrees_with(&run(Run::native(&twin)));
        for word in ["installed", "refused", "killed", "ended"] {
            counts.add(word, outcome.stdout.matches(word).count() as u64);
        }
    }
    counts.report(&["installed", "refused", "killed", "ended"]);
}

#[test]
fn random_signal_frames_are_loaded_whole_or_refused() {
    let (program, mut counts) = (guest("fuzz/frames.c"), Counts::default());
    for seed in seeds(2) {
        let run = Run::dbt(&program).options(["--cpu", ["max", "neoverse-n1"][seed as usize % 2]]);
        let outcome = run.args([&seed.to_string(), "500"]).jailed().finish();
        counts.add_lines(&outcome.succeeds().stdout);
    }
    counts.report(&["frames accepted", "frames refused"]);
}
