//! `dbt run`: its words, its variables, and what passes through to the guest.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::harness::{Build, End, Run, SYSROOT, guest};

pub const SHOW: &str = "cli/show.c";
pub const NAMELESS: &str = "cli/nameless.c";

#[test]
fn every_word_after_the_program_is_the_guests() {
    let show = guest(SHOW);
    let words = ["--help", "--", "-L", "", "--stats", "two words"];
    let expected = format!("{}\n{}\n", show.display(), words.join("\n"));
    Run::dbt(&show).args(words).finish().succeeds().prints(&expected);
    Run::subcommand([&show]).args(words).finish().succeeds().prints(&expected);
    Run::dbt(&show)
        .args(["--", "x"])
        .finish()
        .succeeds()
        .prints(&format!("{}\n--\nx\n", show.display()));
}

#[test]
fn arguments_need_not_be_text() {
    let outcome = Run::dbt(guest(SHOW)).args([OsStr::from_bytes(b"\xff\xfe")]).finish().succeeds();
    assert!(outcome.stdout_bytes.ends_with(b"\n\xff\xfe\n"), "{outcome}");
}

#[test]
fn input_output_and_status_pass_through() {
    let show = guest(SHOW);
    let outcome =
        Run::dbt(&show).args(["cat"]).stdin("one\ntwo").finish().succeeds().prints("one\ntwo");
    assert_eq!(outcome.stderr, "");
    Run::dbt(&show).args(["exit", "42"]).finish().ends(End::Exit(42));
    Run::dbt(&show).args(["abort"]).finish().ends(End::Signal(libc::SIGABRT));
}

#[test]
fn an_option_wins_over_its_variable() {
    let uname = || Run::dbt(guest(SHOW)).args(["uname"]).env("DBT_KERNEL_RELEASE", "6.1.1");
    uname().finish().succeeds().prints("aarch64 6.1.1\n");
    uname().options(["--kernel-release", "6.2.2"]).finish().succeeds().prints("aarch64 6.2.2\n");
}

#[test]
fn settings_outlive_an_exec_from_another_folder_with_no_environment() {
    let show = Build::file(SHOW).dynamic().finish();
    let sysroot = Path::new(SYSROOT);
    let run = Run::dbt(&show)
        .options(["-L"])
        .options(sysroot.file_name())
        .folder(sysroot.parent().unwrap());
    let run = run.env("DBT_KERNEL_RELEASE", "6.1.1").args(["exec"]).args([&show]).args(["uname"]);
    run.finish().succeeds().prints("aarch64 6.1.1\n");
}

#[test]
fn a_bad_setting_is_named_and_the_guest_does_not_start() {
    let run = || Run::dbt(guest(SHOW));
    let refused =
        |run: Run, words: &str| run.finish().ends(End::Exit(2)).prints("").stderr_has(words);
    refused(run().options(["--cpu", "z80"]), "neoverse-n1");
    refused(run().options(["--regalloc", "best"]), "last-use");
    refused(run().options(["--host-features", "turbo"]), "turbo");
    refused(run().options(["--fast"]), "--fast");
    refused(run().env("DBT_CODE_CACHE_SIZE", "lots"), "expected a size");
    refused(Run::subcommand(["run"]), "PROGRAM");
}

#[test]
fn an_empty_variable_is_no_setting_and_reaches_the_guest() {
    let names =
        ["DBT_SYSROOT", "DBT_CPU", "DBT_CACHE", "DBT_GDB", "DBT_STACK_SIZE", "DBT_HOT_THRESHOLD"];
    let emptied = |run: Run| {
        names.iter().fold(run.args(["env"]).args(names), |run, name| run.env(name, "")).finish()
    };
    emptied(Run::dbt(guest(SHOW))).succeeds().agrees_with(&emptied(Run::qemu(guest(SHOW))));
}

#[test]
fn a_program_keeps_its_file_when_that_has_no_name() {
    let native = Run::native(Build::file(NAMELESS).native().finish());
    for run in [native, Run::dbt(guest(NAMELESS))] {
        run.finish().prints("ok\n").succeeds();
    }
}
