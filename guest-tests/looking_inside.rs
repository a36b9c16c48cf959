//! `dbt dump`, `--stats` and `--perf-map`.

use std::fs;

use crate::harness::{Build, End, Folder, Outcome, Run, repository, wait_for};

const FIB: &str = "fib(35) = 9227465\n";

fn dump(words: &[&str]) -> Outcome {
    Run::subcommand(["dump"]).args(words).folder(repository("")).finish()
}

/// The text under a heading of a dump.
#[track_caller]
fn section<'a>(dump: &'a Outcome, heading: &str) -> &'a str {
    let section =
        dump.stdout.split("== ").find(|section| section.starts_with(heading)).expect(heading);
    section.split_once('\n').unwrap().1
}

#[test]
fn dump_shows_every_stage_for_both_hosts() {
    for (host, register, call) in [("x64", "rdi", " call "), ("arm64", "x0, x0", " bl ")] {
        let dump = dump(&["--host", host, "roms/fib", "fib"]).succeeds();
        let stages = [
            ("Guest code", "cmp w0, #1"),
            ("IR", "Compare.32 x0, 1"),
            ("Allocation", register),
            ("Host code", call),
        ];
        for (heading, text) in stages {
            assert!(
                section(&dump, heading).contains(text),
                "expected {text:?} under {heading}\n{dump}"
            );
        }
        assert!(!dump.stdout.contains("(byte "), "some host code is no instruction\n{dump}");
    }
}

#[test]
fn dump_starts_at_a_symbol_an_address_or_the_entry() {
    let by_name = dump(&["roms/fib", "fib"]).succeeds();
    let address = section(&by_name, "Guest code").split_whitespace().next().unwrap();
    dump(&["roms/fib", address]).succeeds().agrees_with(&by_name);
    let entry = dump(&["roms/fib"]).succeeds().agrees_with(&dump(&["roms/fib", "_start"]));
    assert_ne!(entry.stdout, by_name.stdout);
}

#[test]
fn dump_names_what_is_wrong() {
    let cases: [(&[&str], &str); 8] = [
        (&["absent"], "absent: No such file"),
        (&["roms"], "roms: Is a directory"),
        (&["README.md"], "README.md: not a readable ELF file"),
        (&["roms/fib", "fob\n"], r#"no function is named "fob\n""#),
        (&["roms/fib", "0xzz"], r#""0xzz" is not an address"#),
        (&["roms/fib", "0x10"], "no instruction starts at 0x10"),
        (&["roms/fib", "0x400112"], "no instruction starts at 0x400112"),
        (&["--host-features", "turbo", "roms/fib"], r#"no host feature is named "turbo""#),
    ];
    for (words, cause) in cases {
        let outcome = dump(words).ends(End::Exit(1)).prints("").stderr_has(cause);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

/// Without its numbers, which a change elsewhere in the function would move.
fn shape(text: &str) -> String {
    text.split_whitespace()
        .filter(|word| !word.starts_with(|first: char| first.is_ascii_digit()))
        .collect()
}

#[test]
fn the_manual_quotes_a_real_dump() {
    let manual = fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let printed = dump(&["--host", "x64", "roms/fib", "fib"]).succeeds().stdout;
    let excerpts: Vec<_> =
        manual.split("```text\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!excerpts.is_empty());
    for excerpt in excerpts {
        assert!(
            shape(&printed).contains(&shape(excerpt)),
            "docs/architecture.md has\n{excerpt}\nbut dbt prints\n{printed}"
        );
    }
}

#[test]
fn stats_count_both_tiers() {
    let fib = |options: &[&str]| {
        Run::dbt(repository("roms/fib")).options(options).finish().succeeds().prints(FIB)
    };
    assert_eq!(fib(&[]).stderr, "");
    let run = ["lift", "analyse", "allocate", "emit"]
        .into_iter()
        .fold(fib(&["--stats"]), |run, phase| run.stderr_has(&format!("ms to {phase}")));
    let rising =
        ["regions optimized", "regions translated", "guest instructions translated", "host bytes"];
    assert!(
        run.stat(rising[0]) > 0 && rising.map(|row| run.stat(row)).is_sorted_by(|a, b| a < b),
        "{run}"
    );
    // Millions of calls and returns stay in translated code.
    assert!(run.stat("dispatcher entries") < 100 && run.stat("return mismatches") == 0, "{run}");
    assert_eq!(fib(&["--stats", "--hot-threshold", "2000000000"]).stat("regions optimized"), 0);
}

#[test]
fn the_perf_map_names_each_region_once() {
    let running = Run::dbt(repository("roms/fib")).options(["--perf-map", "--stats"]).start();
    let path = format!("/tmp/perf-{}.map", running.pid);
    let run = running.finish().succeeds().prints(FIB);
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    let hex = |word: &str| u64::from_str_radix(word, 16).unwrap();
    let rows: Vec<_> = map.lines().map(|line| line.splitn(3, ' ').collect::<Vec<_>>()).collect();
    assert_eq!(rows.len() as u64, run.stat("regions translated"), "{map}");
    assert_eq!(rows.iter().map(|row| hex(row[1])).sum::<u64>(), run.stat("host bytes"), "{map}");
    assert!(rows.is_sorted_by(|a, b| hex(a[0]) + hex(a[1]) <= hex(b[0])), "{map}");
    let tiers = rows
        .iter()
        .filter(|row| row[2].starts_with("fib+0x0 "))
        .map(|row| row[2].ends_with("[first]"));
    assert_eq!(tiers.collect::<Vec<_>>(), [true, false], "{map}");
}

#[test]
fn stats_do_not_hold_a_pipe_open_for_a_daemon() {
    // The daemon waits for the file that is made once the pipe has closed.
    const DAEMON: &str = "#include <unistd.h>
        int main(void) {
            if (fork()) return 0;
            close(1), close(2);
            for (int n = 0; n < 60000; n++, usleep(10000))
                if (!access(\"closed\", F_OK)) return rename(\"closed\", \"seen\");
        }";
    let daemon = Build::text("daemon.c", format!("#include <stdio.h>\n{DAEMON}")).finish();
    let folder = Folder::new();
    folder
        .shell(r#"dbt --stats "$DAEMON" 2>&1 | cat; touch closed"#)
        .env("DAEMON", daemon)
        .finish()
        .succeeds();
    wait_for("the daemon", || folder.join("seen").exists().then_some(()));
}
