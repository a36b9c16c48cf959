//! Guests that strain the engine: its return stack, its code cache, and the limits of the process.

use crate::harness::{Build, End, Outcome, Run, SYSROOT, guest};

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
fn threads_see_code_that_is_patched_under_them() {
    passes("engine/patched.c");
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

/// Either the guest met the kernel's error and went on, or dbt or the guest's loader said what it lacked.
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
