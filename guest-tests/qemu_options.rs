//! dbt under the names of QEMU, beside QEMU itself.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::command_line::SHOW;
use crate::harness::{Build, End, Folder, Run, SYSROOT, dbt_binary, dbt_runner, guest};

/// Holds links to dbt by QEMU's names, and the guests `show` and `dynamic`.
fn folder() -> Folder {
    let folder = Folder::new();
    let link = |name, target: &Path| symlink(target, folder.join(name)).unwrap();
    link("qemu-aarch64", &dbt_binary());
    link("qemu-aarch64-static", &dbt_binary());
    link("show", &guest(SHOW));
    link("pages", &guest("cli/pages.c"));
    link("dynamic", &Build::file(SHOW).dynamic().finish());
    folder
}

fn dbt_as(name: &str, folder: &Folder, line: &str) -> Run {
    start(Run::native(folder.join(name)).options(dbt_runner()), folder, line)
}

/// `line` may start with `QEMU_*` variables.
fn start(run: Run, folder: &Folder, line: &str) -> Run {
    line.split_whitespace().fold(run.folder(folder.path()).env("KEPT", "yes"), |run, word| {
        match word.split_once('=') {
            Some((name, value)) if name.starts_with("QEMU_") => run.env(name, value),
            _ => run.args([word]),
        }
    })
}

#[test]
fn the_same_command_lines_give_the_same_output_and_status() {
    let folder = folder();
    let lines = format!(
        "./show one -L --help -- two
         -- ./show -strace
         ./show exit 42
         ./show abort
         -L {SYSROOT} ./dynamic word
         --L {SYSROOT} ./dynamic word
         QEMU_LD_PREFIX={SYSROOT} ./dynamic word
         QEMU_LD_PREFIX=/absent -L {SYSROOT} ./dynamic word
         -L /absent ./show word
         -E A=1 -E B=2=3,C= ./show env A B C KEPT
         -E A=1 -E A=2 -U KEPT ./show env A KEPT
         -E A=1,B=2 -U A,B -E B=3 ./show env A B
         QEMU_SET_ENV=A=1,B=2 QEMU_UNSET_ENV=KEPT -E B=3 ./show env A B KEPT
         -0 other ./show word
         QEMU_ARGV0=other ./show word
         -r 5.99.1 ./show uname
         QEMU_UNAME=5.99.1 --r 5.99.2 ./show uname
         -s 64M ./show stack 30000000
         QEMU_STACK_SIZE=67108864 ./show stack 30000000
         -cpu cortex-a53 ./show atomics
         --cpu neoverse-n1 ./show atomics
         QEMU_CPU=cortex-a72 ./show atomics
         -cpu max ./show atomics
         -cpu max,sve=off,pauth-impdef=on ./show atomics
         -s 0x4000000 ./show stack 30000000
         -s 64MB ./show stack 30000000
        -s 0X40M ./show stack 30000000
        -s 65536kb ./show stack 30000000
        -s 0400000000 ./show stack 30000000
         QEMU_LD_PREFIX= QEMU_UNAME= ./show uname
         -strace ./show word
         -d strace -D log ./show word
         -singlestep ./show word
         -cpu z80 ./show
         -unheard-of ./show
         -E
         -L {SYSROOT}"
    );
    for (line, name) in lines.lines().zip(["qemu-aarch64", "qemu-aarch64-static"].iter().cycle()) {
        let qemu = start(Run::native("qemu-aarch64"), &folder, line).finish();
        dbt_as(name, &folder, line).finish().agrees_with(&qemu);
    }
}

#[test]
fn what_dbt_lacks_is_refused_by_name() {
    let folder = folder();
    for (line, words) in [
        ("-cpu a64fx ./show", "neoverse-n1, cortex-a53"),
        ("-cpu max,sve384=on ./show", "sve384=on"),
        ("-s lots ./show", "QEMU_STACK_SIZE"),
        ("-plugin count.so ./show", "-plugin"),
        ("QEMU_RAND_SEED=1 ./show", "QEMU_RAND_SEED"),
        ("-d in_asm ./show", "dbt dump"),
        ("-E NAME ./show", "var=value"),
    ] {
        dbt_as("qemu-aarch64", &folder, line)
            .finish()
            .ends(End::Exit(1))
            .prints("")
            .stderr_has(words);
    }
}

#[test]
fn questions_are_answered_and_traces_written() {
    let folder = folder();
    let run = |line| dbt_as("qemu-aarch64", &folder, line).finish().succeeds();
    run("-version").stdout_has(env!("CARGO_PKG_VERSION"));
    run("--help").stdout_has("QEMU_LD_PREFIX");
    run("-p 65536 ./pages 65536").prints("ok\n");
    run("-t 32,36,8 ./show word").stdout_has("word");
    run("-cpu help").stdout_has("cortex-a53\n");
    run("QEMU_STRACE=1 ./show").stderr_has("exit_group(0)");
    assert_eq!(run("-strace -D log ./show").stderr, "");
    assert!(std::fs::read_to_string(folder.join("log")).unwrap().contains("exit_group(0)"));
}

#[test]
fn under_its_own_name_dbt_points_from_qemus_spelling_to_its_own() {
    for (words, tip) in [
        (&["-cpu", "max"][..], "-cpu is an option of QEMU; dbt's is --cpu"),
        (&["--stats", "-strace"], "dbt's is --strace"),
        (&["-g", "1234"], "dbt's is --gdb"),
        (&["-s", "8M"], "dbt's is --stack-size"),
        (&["--singlestep"], "no need"),
    ] {
        Run::subcommand(words).args([guest(SHOW)]).finish().ends(End::Exit(2)).stderr_has(tip);
    }
}
