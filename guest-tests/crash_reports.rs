//! What dbt says when a guest dies of a fault.

use libc::{SIGILL, SIGSEGV, SIGTRAP};

use crate::harness::{Build, End, Outcome, Run, SYSROOT, guest};

const CRASH: &str = "cli/crash.c";

fn crash(way: &str) -> Run {
    Run::dbt(guest(CRASH)).args([way])
}

/// The function that each frame names.
fn backtrace(outcome: &Outcome) -> Vec<&str> {
    let frames = outcome.stderr.lines().skip_while(|&line| line != "backtrace:").skip(1);
    frames
        .map(|frame| {
            frame.split_whitespace().nth(2).and_then(|place| place.split('+').next()).unwrap_or("")
        })
        .collect()
}

#[test]
fn a_report_has_the_signal_address_instruction_registers_and_callers() {
    let builds =
        [Build::file(CRASH), Build::file(CRASH).static_pie(), Build::file(CRASH).dynamic()];
    for program in builds.map(Build::finish) {
        let outcome = Run::dbt(program)
            .options(["-L", SYSROOT])
            .args(["store"])
            .finish()
            .ends(End::Signal(SIGSEGV));
        let outcome =
            outcome.prints("").stderr_has("SIGSEGV (address not mapped: 0x1238) at pc 0x");
        let outcome = outcome.stderr_has("str x10, [x9, #8]").stderr_has("x10 000000000000beef");
        assert_eq!(backtrace(&outcome)[..3], ["store_in_leaf", "middle", "main"], "{outcome}");
    }
}

#[test]
fn each_kind_of_fault_kills_with_its_signal_and_is_named() {
    for (way, signal, words, callers) in [
        ("undefined", SIGILL, "SIGILL (undefined instruction)", &["middle", "main"][..]),
        ("undefined", SIGILL, ": 00000042", &["middle", "main"]),
        ("trap", SIGTRAP, "brk #0x3e8", &["middle", "main"]),
        ("jump", SIGSEGV, "(address not mapped) at pc 0x4560\n", &["", "middle", "main"]),
        ("overflow", SIGSEGV, "SIGSEGV", &["bottomless"; 10]),
        ("wild-frame", SIGILL, "x29 0000000000000777", &["middle"]),
    ] {
        let outcome = crash(way).finish().ends(End::Signal(signal)).stderr_has(words);
        assert!(backtrace(&outcome).starts_with(callers), "expected {callers:?}\n{outcome}");
    }
}

#[test]
fn a_report_can_be_cut_to_one_line_or_turned_off() {
    let brief =
        crash("store").options(["--crash-report", "brief"]).finish().ends(End::Signal(SIGSEGV));
    assert_eq!(brief.stderr_has("str x10").stderr.lines().count(), 1);
    assert_eq!(
        crash("store").env("DBT_CRASH_REPORT", "off").finish().ends(End::Signal(SIGSEGV)).stderr,
        ""
    );
}

#[test]
fn a_handled_fault_or_a_sent_signal_is_no_crash() {
    assert_eq!(crash("handled").finish().ends(End::Exit(7)).stderr, "");
    assert_eq!(crash("raise").finish().ends(End::Signal(SIGSEGV)).stderr, "");
}

#[test]
fn an_abort_shows_who_called_it() {
    let outcome = crash("abort").finish().ends(End::Signal(libc::SIGABRT));
    let outcome = outcome.stderr_has("SIGABRT (aborted)");
    let callers = backtrace(&outcome);
    assert!(callers.windows(3).any(|calls| calls == ["abort", "middle", "main"]), "{outcome}");
}
