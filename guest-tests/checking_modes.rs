//! `--strict` and `--weak-memory`.

use crate::binfmt::with_private_registry;
use crate::command_line::SHOW;
use crate::harness::{Build, End, Folder, Run, extra_seconds, guest};

const STRICT: &str = "checks/strict.c";
const LITMUS: &str = "checks/litmus.c";
const QUEUE: &str = "checks/queue.c";

/// A run that waits for a weak outcome ends when it sees one, which is within a few thousand tries
/// even on one CPU.
const PLENTY: &str = "1000000000";

fn strictly(case: &str) -> Run {
    Run::dbt(guest(STRICT)).options(["--strict"]).args([case])
}

#[test]
fn a_misaligned_sp_faults_only_under_strict() {
    Run::dbt(guest(STRICT)).args(["sp"]).finish().prints("ok\n").succeeds();
    let outcome = strictly("sp").finish().ends(End::Signal(libc::SIGBUS));
    outcome.stderr_has("ldr x9, [sp, #8]").stderr_has("sp must be a multiple of 16");
    for tiers in ["first", "optimized"] {
        let handled = strictly("handled-sp").options(["--tiers", tiers]).finish();
        assert_eq!(handled.prints("ok\n").succeeds().stderr, "");
    }
    let failed = strictly("failing-sp").finish().ends(End::Exit(2));
    failed.stderr_has("ldp x9, xzr, [sp]").stderr_has("sp must be a multiple of 16");
}

#[test]
fn a_misaligned_atomic_access_is_reported_with_the_cpus_rule() {
    for (cpu, rule) in [("neoverse-n1", "to its size"), ("neoverse-n2", "16 aligned bytes")] {
        let outcome = strictly("atomic").options(["--cpu", cpu]).finish();
        outcome.ends(End::Signal(libc::SIGBUS)).stderr_has("ldar x9").stderr_has(rule);
    }
}

#[test]
fn code_that_was_not_flushed_is_reported_once() {
    for case in ["patched", "toggled", "fresh", "moved"] {
        let outcome = strictly(case).finish().prints("ok\n").succeeds();
        let outcome = outcome.stderr_has("mov w0, #2").stderr_has("ic ivau");
        assert_eq!(outcome.stderr.matches("--strict").count(), 1, "{outcome}");
    }
}

#[test]
fn a_lawful_program_gets_no_report() {
    let outcome = strictly("lawful").finish().prints("ok\n").succeeds();
    assert_eq!(outcome.stderr, "");
}

#[test]
fn strict_reaches_children_and_has_stored_code_of_its_own() {
    let folder = Folder::new();
    let run = |is_strict, case| {
        let run = Run::dbt(guest(SHOW)).env("DBT_STRICT", is_strict).options(["--stats"]);
        let run = run.env("DBT_CACHE_DIR", folder.join("store")).args(["exec"]);
        run.args([guest(STRICT)]).args([case]).finish()
    };
    for is_strict in ["0", "1"] {
        let [_, _, warm] = ["sp"; 3].map(|case| run(is_strict, case));
        let warm =
            warm.ends(if is_strict == "1" { End::Signal(libc::SIGBUS) } else { End::Exit(0) });
        assert!(warm.stat("regions loaded from the store") > 0, "{warm}");
    }
}

#[test]
fn the_modes_work_through_binfmt() {
    let script = r#"dbt binfmt install >/dev/null
        DBT_STRICT=1 "$SHOW" exec "$STRICT" patched
        DBT_WEAK_MEMORY=7 "$SHOW" exec "$WEAK"
        DBT_PAGE_SIZE=16K "$SHOW" exec "$PAGES" 16384"#;
    if let Some(run) = with_private_registry(&Folder::new(), script) {
        let run = run.env("SHOW", guest(SHOW)).env("STRICT", guest(STRICT));
        let run = run.env("WEAK", guest("checks/weak.c")).env("PAGES", guest("cli/pages.c"));
        run.finish().prints("ok\nok\nok\n").succeeds().stderr_has("ic ivau");
    }
}

#[test]
fn no_forbidden_outcome_appears() {
    let runs = (800 + 1000 * extra_seconds()).to_string();
    for (kind, cpu) in
        [("threads", "neoverse-n1"), ("processes", "neoverse-n1"), ("aliases", "neoverse-n2")]
    {
        let run = Run::dbt(guest(LITMUS)).options(["--weak-memory", "--cpu", cpu]);
        let run = run.timeout(120 + 20 * extra_seconds()).args([&runs, kind, "forbidden"]);
        run.finish().stdout_has("IRIW+addrs").stdout_has("ok\n").succeeds();
    }
}

#[test]
fn a_queue_fails_with_either_ordering_weakened() {
    let sound = Run::dbt(guest(QUEUE)).options(["--weak-memory"]).args(["20000"]).finish();
    sound.prints("ok\n").succeeds();
    for weakened in ["PUBLISH", "OBSERVE"] {
        let queue =
            Build::file(QUEUE).flags([format!("-D{weakened}=memory_order_relaxed")]).finish();
        let run = Run::dbt(guest(SHOW)).options(["--weak-memory=7"]).args(["exec"]).args([queue]);
        let outcome = run.args([PLENTY]).finish().ends(End::Exit(1));
        outcome.stdout_has("popped").stderr_has("--weak-memory=7\n");
    }
}

#[test]
fn exclusives_protection_barriers_and_signals_hold() {
    let run = Run::dbt(guest("checks/weak.c")).options(["--weak-memory"]);
    assert_eq!(run.finish().prints("ok\n").succeeds().stderr, "");
}

#[test]
fn the_variable_takes_a_seed_or_is_a_switch() {
    let failing =
        |value| Run::dbt(guest(STRICT)).env("DBT_WEAK_MEMORY", value).args(["atomic"]).finish();
    failing("12").stderr_has("--weak-memory=12\n");
    failing("on").stderr_has("--weak-memory=");
    for off in ["0", "off"] {
        assert!(!failing(off).stderr.contains("--weak-memory"));
    }
    failing("x").ends(End::Exit(2)).stderr_has("expected a number, on or off");
}
