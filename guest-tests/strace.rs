//! `--strace` and `--strace-file`.

use std::fs;

use tempfile::TempDir;

use crate::harness::{End, Outcome, Run, guest};

const TRACED: &str = "cli/traced.c";

fn traced(run: Run) -> Outcome {
    run.finish().ends(End::Exit(3)).prints("first descriptor 3\n")
}

/// Each line without its thread id.
fn calls(trace: &str) -> Vec<&str> {
    let call = |line| str::split_once(line, ' ').filter(|(tid, _)| tid.parse::<u32>().is_ok());
    trace
        .lines()
        .map(|line| call(line).unwrap_or_else(|| panic!("a broken line: {line:?}")).1)
        .collect()
}

#[test]
fn arguments_results_and_signals_are_decoded_and_strings_escaped() {
    let outcome = traced(Run::dbt(guest(TRACED)).options(["--strace"]));
    let mut calls = calls(&outcome.stderr).into_iter();
    for expected in [
        r#"openat(AT_FDCWD, "data", O_RDWR|O_CREAT|O_NOFOLLOW, 0640) = 3"#,
        r#"write(3, "a\"b\n\x1b[2J", 8) = 8"#,
        r#"pread64(3, "\x1b[2J", 16, 4) = 4"#,
        r#"writev(3, [{"one", 3}, {"two", 3}], 2) = 6"#,
        r#"openat(AT_FDCWD, "two\nlines", O_RDONLY|O_DIRECTORY, 000) = -1 ENOENT (No such file or directory)"#,
        "chdir(0x10) = -1 EFAULT (Bad address)",
        "syscall_9999(0x1, 0x2, 0x3, 0x4, 0x5, 0x6) = -1 ENOSYS (Function not implemented)",
        "mmap(0x12340000, 4096, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x12340000",
        "--- SIGUSR1 ---",
        "exit_group(3)",
    ] {
        assert!(calls.any(|call| call == expected), "expected {expected}\n{outcome}");
    }
}

#[test]
fn a_file_takes_the_trace_of_the_guest_and_its_children() {
    let folder = TempDir::new().unwrap();
    let outcome =
        traced(Run::dbt(guest(TRACED)).env("DBT_STRACE_FILE", "trace").folder(folder.path()));
    assert_eq!(outcome.stderr, "");
    let trace = fs::read_to_string(folder.path().join("trace")).unwrap();
    let calls = calls(&trace);
    assert!(
        calls
            .iter()
            .any(|call| call.starts_with("execve(") && call.contains(r#"["child", "word"]"#)),
        "{trace}"
    );
    assert!(calls.contains(&"exit_group(5)") && calls.contains(&"exit_group(3)"), "{trace}");
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let run = Run::dbt(guest(TRACED)).options(["--strace-file", "absent/trace"]);
    run.finish().ends(End::Exit(1)).prints("").stderr_has("absent/trace: No such file");
}
