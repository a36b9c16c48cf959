//! The guest's core file, as gdb-multiarch reads it.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Build, End, Folder, Outcome, Run, SYSROOT, note};

fn program() -> PathBuf {
    Build::file("cli/cored.c").dynamic().flags(["-g", "-O0"]).finish()
}

/// The files that `run` leaves when it dies of `signal`, with `limit` as its first soft limit.
/// `None` if this machine would not put a core file in the working folder.
fn cores(folder: &Folder, limit: u64, run: Run, signal: i32) -> Option<Vec<PathBuf>> {
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let most = rustix::process::getrlimit(rustix::process::Resource::Core).maximum;
    if pattern.contains('/') && !pattern.starts_with(['|', '@']) || most == Some(0) {
        note("core files are not tested: they are forbidden, or would go to another folder");
        return None;
    }
    let run = run.under(["prlimit", &format!("--core={limit}:")]);
    run.folder(folder.path()).finish().ends(End::Signal(signal));
    Some(fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect())
}

fn examine(program: PathBuf, core: PathBuf, commands: &[&str]) -> Outcome {
    let gdb =
        Run::native("gdb-multiarch").args(["-nx", "-batch", "-iex", "set debuginfod enabled off"]);
    let gdb = gdb.args(["-iex", &format!("set sysroot {SYSROOT}")]).args([program, core]);
    gdb.args(commands.iter().flat_map(|command| ["-ex", command])).finish()
}

#[test]
fn gdb_finds_scalable_registers_and_unwinds_signed_frames() {
    let flags = ["-g", "-O2", "-march=armv9-a", "-mbranch-protection=standard", "-DSTOP=\"udf 0\""];
    let (folder, program) = (Folder::new(), Build::file("newer/debuggee.c").flags(flags).finish());
    let run = Run::dbt(&program).options(["--cpu", "max"]);
    let Some(cores) = cores(&folder, 1 << 30, run, libc::SIGILL) else { return };
    let [core] = cores.try_into().unwrap();
    let commands = ["print $vg", "print/d $z3.b.u[63]", "print/d $p2[0]", "backtrace"];
    let outcome = examine(program, core, &commands);
    outcome.stdout_has("$1 = 8\n$2 = 63\n$3 = 3\n").stdout_has("[PAC] in main");
}

#[test]
fn gdb_finds_every_thread_the_registers_and_the_memory() {
    let folder = Folder::new();
    let run = Run::dbt(program()).args(["fault"]);
    let Some(cores) = cores(&folder, 1 << 30, run, libc::SIGSEGV) else { return };
    let [core] = cores.try_into().unwrap();
    let commands = [
        "print on_heap",
        "print *secret",
        "print $d9.f",
        "print $_siginfo._sifields._sigfault.si_addr",
        "thread apply all backtrace",
    ];
    let outcome = examine(program(), core, &commands);
    [
        "terminated with signal SIGSEGV",
        "answer=42",
        "\"fault\"\n$2 = 0 '\\000'\n$3 = 1.5\n$4 = (void *) 0x1238",
        " sleeper (",
        " spinner (",
        " in main (",
    ]
    .into_iter()
    .fold(outcome, |outcome, text| outcome.stdout_has(text));
}

#[test]
fn the_limit_decides_and_the_host_dumps_nothing_of_its_own() {
    const AARCH64: [u8; 2] = goblin::elf::header::EM_AARCH64.to_le_bytes();
    for (limit, words, signal, count) in [
        (0, &["fault"][..], libc::SIGSEGV, 0),
        (1 << 30, &["fault", "0"], libc::SIGSEGV, 0),
        (1 << 30, &["quit"], libc::SIGQUIT, 1),
        (0, &["quit", "1000000000"], libc::SIGQUIT, 1),
    ] {
        let folder = Folder::new();
        let run = Run::dbt(program()).args(words);
        let Some(cores) = cores(&folder, limit, run, signal) else { return };
        assert_eq!(cores.len(), count, "{words:?}");
        assert!(cores.iter().all(|core| fs::read(core).unwrap()[18..20] == AARCH64));
    }
}
