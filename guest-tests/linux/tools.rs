//! Real arm64 tools that lean on ptrace, seccomp, io_uring or the layout of memory.

use std::path::PathBuf;

use crate::harness::{Build, End, Folder, Run, guest, installed, kept, repository, wait_for};

/// Runs a program of the Debian arm64 root that `guest-tests/install` makes.
fn debian_tool(name: &str) -> Run {
    let root = installed("debian-arm64-tools");
    Run::dbt(root.join("usr/bin").join(name)).options(["-L".as_ref(), root.as_path()])
}

#[test]
fn debians_strace_follows_threads_and_programs() {
    let outcome = debian_tool("strace").args(["-f".into(), guest("linux/everyday.c")]).finish();
    outcome
        .prints("ok\n")
        .succeeds()
        .stderr_has("CLONE_THREAD")
        .stderr_has("+++ exited with 7 +++");
}

#[test]
fn debians_bubblewrap_applies_a_filter_in_a_new_root() {
    const GETPPID: u32 = 173;
    let fail = libc::SECCOMP_RET_ERRNO | libc::EDOM as u32;
    let step = |code: u32, skip_if_not: u32, constant: u32| {
        [code | skip_if_not << 24, constant].map(u32::to_le_bytes)
    };
    let filter = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, GETPPID),
        step(libc::BPF_RET, 0, fail),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program =
        Build::text("parent.c", "#include <unistd.h>\nint main(void) { return -getppid(); }");
    let run = debian_tool("bwrap").args(["--unshare-all", "--seccomp", "0", "--ro-bind"]);
    let run = run.args([program.finish()]).args(["/program", "/program"]);
    run.stdin(filter.as_flattened().as_flattened()).finish().ends(End::Exit(libc::EDOM));
}

fn waiter() -> PathBuf {
    Build::file("linux/waiter.c").flags(["-g", "-O0"]).finish()
}

fn debians_gdb(commands: &[&str]) -> Run {
    let script = commands.iter().flat_map(|&command| ["-ex", command]);
    debian_tool("gdb").args(["-nx", "-batch"]).args(script).args([waiter()])
}

#[test]
fn debians_gdb_attaches_and_then_starts_a_program_of_its_own() {
    let folder = Folder::new();
    let running = Run::dbt(waiter()).args([folder.join("waiting")]).start();
    wait_for("the guest to wait", || folder.join("waiting").exists().then_some(()));
    let attach = format!("attach {}", running.pid);
    let attached = [&attach, "backtrace", "set var is_held = 0", "break twice", "continue"];
    let changed = ["set var value = 5", "detach"];
    let started = ["set startup-with-shell off", "run", "step", "print result", "backtrace"];
    debians_gdb(&[&attached[..], &changed, &started, &["continue"]].concat())
        .finish()
        .stdout_has("in main (count=2")
        .stdout_has("$1 = 42")
        .stdout_has("in main (count=1")
        .stdout_has("exited with code 052");
    running.finish().ends(End::Exit(10));
}

#[test]
fn debians_apt_fetches_inside_its_seccomp_sandbox() {
    let script = r#"
        mkdir -p repository etc/apt/apt.conf.d etc/apt/preferences.d
        mkdir -p var/lib/apt/lists/partial var/cache/apt/archives/partial
        echo contents >repository/sample.deb
        printf '%s\n' 'Package: sample' 'Version: 1' 'Architecture: arm64' 'Filename: sample.deb' \
            'Size: 9' "SHA256: $(sha256sum <repository/sample.deb | cut -c-64)" |
            gzip >repository/Packages.gz
        echo "deb [trusted=yes] copy:$PWD/repository ./" >etc/apt/sources.list
        echo "Dir \"$PWD\"; APT::Architectures arm64;" >apt.conf
        echo "APT::Sandbox { Seccomp true; User $(id -un); };" >>apt.conf
        for command in update 'download sample'; do
            APT_CONFIG=apt.conf dbt -L "$ROOT" --strace-file trace "$ROOT/usr/bin/apt-get" $command >&2
        done
        cat sample_1_arm64.deb
        grep -c 'seccomp(1, 0, .* = 0$' trace"#;
    let folder = Folder::new();
    let run = folder.shell(script).env("ROOT", installed("debian-arm64-tools"));
    // One method copies the index, one unpacks it, and one copies the package.
    run.finish().succeeds().prints("contents\n3\n");
}

#[test]
#[ignore = "guest-tests/slow runs it"]
fn debians_fio_verifies_what_it_writes_through_each_kind_of_ring() {
    let root = installed("debian-arm64-fio");
    for engine in ["--ioengine=io_uring", "--ioengine=libaio"] {
        Run::dbt(root.join("usr/bin/fio"))
            .options(["-L".as_ref(), root.as_path()])
            .args(["--name=job", engine, "--rw=randwrite", "--size=1m", "--iodepth=8"])
            .args(["--verify=crc32c"])
            .finish()
            .succeeds()
            .stdout_has("issued rwts: total=256,256,0,0");
    }
}

#[test]
#[ignore = "guest-tests/slow runs it"]
fn gos_race_detector_finds_a_race_and_passes_a_sound_test() {
    let project = Folder::copy_of(&repository("guest-tests/recipes/go-race"));
    let test = |name: &str| {
        let command = "CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc GOARCH=arm64 go test -race -exec dbt";
        let flags = format!("-count=1 -vet=off -v -run={name}");
        let run = project.documented(command).env("GOFLAGS", flags).env("GOCACHE", kept("go"));
        run.timeout(600).finish()
    };
    test("Sound").succeeds().stdout_has("PASS: TestSound");
    test("Racy").ends(End::Exit(1)).stdout_has("WARNING: DATA RACE");
}
