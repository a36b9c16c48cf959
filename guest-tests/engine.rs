//! Guests that strain the engine: its return stack, its code cache, and the limits of the process.

use crate::harness::{Build, End, Folder, Outcome, Run, SYSROOT, guest};

const TINY_CACHE: [&str; 4] = ["--code-cache-size", "64K", "--hot-threshold", "10"];

#[track_caller]
fn passes(source: &str) {
    for options in [&[][..], &TINY_CACHE] {
        Run::dbt(guest(source)).options(options).finish().prints("ok\n").succeeds();
    }
}

#[test]
fn calls_need_not_pair_with_returns() {
    passes("engine/calls.c");
}

#[test]
fn indirect_branches_find_any_target_and_modes_change_anywhere() {
    let (program, store) = (guest("engine/targets.c"), Folder::new());
    Run::dbt(&program).options(["--cache", "off"]).finish().prints("ok\n").succeeds();
    for _ in 0..2 {
        let run = Run::dbt(&program).env("DBT_CACHE_DIR", store.path());
        run.options(["--cache-build", "at-exit"]).args(["few"]).finish().prints("ok\n").succeeds();
    }
}

#[test]
fn jump_tables_hold_for_any_index_table_fault_or_change() {
    let (program, store) = (Build::file("engine/switches.c").static_pie().finish(), Folder::new());
    let stored = || Run::dbt(&program).env("DBT_CACHE_DIR", store.path());
    for args in [&[][..], &["change"], &["fault"]] {
        let cold = Run::dbt(&program).options(["--cache", "off", "--hot-threshold", "200"]);
        for run in [cold, stored().options(["--cache-build", "at-exit"]), stored()] {
            run.args(args).finish().prints("ok\n").succeeds();
        }
    }
}

#[test]
fn the_first_tagged_pointer_changes_no_result() {
    let (program, store) = (Build::file("engine/tags.c").finish(), Folder::new());
    let run = || Run::dbt(&program).options(["--cpu", "max", "--hot-threshold", "10"]);
    for tiers in ["both", "first"] {
        run().options(["--tiers", tiers, "--cache", "off"]).finish().prints("ok\n").succeeds();
    }
    for _ in 0..2 {
        let stored = run().env("DBT_CACHE_DIR", store.path()).options(["--cache-build", "at-exit"]);
        stored.finish().prints("ok\n").succeeds();
    }
}

#[test]
fn threads_see_code_that_is_patched_under_them() {
    passes("engine/patched.c");
    passes("engine/forced.c");
}

#[test]
fn a_jit_keeps_its_translations_when_it_reopens_a_page() {
    let outcome = Run::dbt(guest("engine/reopened.c"))
        .options(["--stats"])
        .finish()
        .prints("ok\n")
        .succeeds();
    assert_eq!(outcome.stat("regions invalidated"), 0);
}

#[test]
fn a_fault_shows_every_register_in_each_tier_and_in_stored_code() {
    let program = guest("engine/exact_faults.c");
    for tiers in ["both", "first", "optimized"] {
        let options = ["--tiers", tiers, "--hot-threshold", "10", "--cache", "off"];
        Run::dbt(&program).options(options).finish().prints("ok\n").succeeds();
    }
    // The first runs install no handler, so the store starts with code that keeps no dead register.
    let store = Folder::new();
    for args in [&["no-handler"][..], &[]].into_iter().flat_map(|args| [args; 3]) {
        let run = Run::dbt(&program).env("DBT_CACHE_DIR", store.path());
        run.args(args).finish().prints("ok\n").succeeds();
    }
}

#[test]
fn a_crash_report_shows_no_stale_register_as_true() {
    let run = Run::dbt(guest("engine/exact_faults.c")).options(["--hot-threshold", "10"]);
    let outcome = run.args(["crash"]).finish();
    assert!(outcome.stderr.contains("x9    optimized out"), "{outcome}");
    assert!(outcome.stderr.contains("x1 0000000000001234"), "{outcome}");
    // Here an earlier region has let x9 go, and the fault is in the first tier.
    let run = Run::dbt(guest("engine/exact_faults.c")).options(["--hot-threshold", "10"]);
    run.args(["crash-later"]).finish().stderr_has("x9    optimized out");
}

#[test]
fn every_kind_of_cycle_takes_signals_and_a_tracer_sees_no_others() {
    passes("engine/polls.c");
}

#[test]
fn code_changes_through_any_view() {
    passes("engine/aliases.c");
}

#[test]
fn a_thousand_threads() {
    passes("engine/many_threads.c");
}

#[test]
fn a_hundred_thousand_mappings() {
    passes("engine/many_mappings.c");
}

/// `limit` is an option of prlimit.
fn exhaust(resource: &str, limit: &str) -> Outcome {
    let program = Build::file("engine/exhaust.c").dynamic().finish();
    Run::dbt(program).under(["prlimit", limit]).options(["-L", SYSROOT]).args([resource]).finish()
}

/// Either the guest met the kernel's error and went on, or dbt or the guest's loader said what it
/// lacked.
#[track_caller]
fn passes_or_explains(outcome: Outcome, cause: &str) {
    let explains = matches!(outcome.end, End::Exit(125..=127)) && outcome.stderr.contains(cause);
    assert!(explains || outcome.end == End::Exit(0) && outcome.stdout == "ok\n", "{outcome}");
}

#[test]
fn little_address_space() {
    for resource in ["memory", "threads"] {
        for megabytes in [64, 320, 340, 360] {
            passes_or_explains(exhaust(resource, &format!("--as={}", megabytes << 20)), "memory");
        }
        exhaust(resource, &format!("--as={}", 1 << 30)).prints("ok\n").succeeds();
    }
}

#[test]
fn few_descriptors() {
    for count in 3..8 {
        passes_or_explains(exhaust("descriptors", &format!("--nofile={count}")), "open");
    }
    exhaust("descriptors", "--nofile=8").prints("ok\n").succeeds();
}

#[test]
fn small_files() {
    for bytes in [0, 100, 5000] {
        exhaust("file", &format!("--fsize={bytes}")).prints("ok\n").succeeds();
    }
}
