//! Linux behaviour. Where a program is portable, the host's own kernel first confirms what it
//! expects.

mod tools;

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::harness::{Build, End, Run, SYSROOT, guest};

#[track_caller]
fn passes(run: Run) {
    run.finish().prints("ok\n").succeeds();
}

#[track_caller]
fn is_as_on_the_host(source: &str) {
    passes(Run::native(Build::file(source).native().finish()));
    passes(Run::dbt(guest(source)));
    passes(Run::dbt(Build::file(source).dynamic().finish()).options(["-L", SYSROOT]));
}

#[test]
fn files() {
    is_as_on_the_host("linux/files.c");
}

#[test]
fn memory() {
    is_as_on_the_host("linux/memory.c");
}

#[test]
fn small_limits_on_memory() {
    is_as_on_the_host("linux/limits.c");
}

#[test]
fn seccomp() {
    is_as_on_the_host("linux/seccomp.c");
}

#[test]
fn ptrace() {
    is_as_on_the_host("linux/tracing.c");
}

#[test]
fn io_uring_and_aio() {
    is_as_on_the_host("linux/rings.c");
}

#[test]
fn userfaultfd() {
    let source = "linux/userfaults.c";
    passes(Run::native(Build::file(source).native().finish()));
    for tiers in ["first", "optimized"] {
        passes(Run::dbt(guest(source)).options(["--tiers", tiers]));
    }
}

#[test]
fn clocks() {
    is_as_on_the_host("linux/clocks.c");
}

#[test]
fn a_guest_can_have_42_address_bits() {
    passes(Run::dbt(guest("linux/low_addresses.c")).options(["--address-bits", "42"]));
}

#[test]
fn a_guest_can_have_48_address_bits() {
    passes(Run::dbt(guest("linux/halves.c")).options(["--address-bits", "48"]));
}

#[test]
fn restrictions_outlast_exec_and_other_guests_show() {
    let source = "linux/keeping.c";
    passes(Run::native(Build::file(source).native().finish()));
    passes(Run::dbt(guest(source)));
}

#[test]
fn old_hosts() {
    let filter = Build::file("linux/old_host.c").native().finish();
    let program = Build::file("linux/everyday.c").dynamic().finish();
    for errno in [libc::ENOSYS, libc::EPERM] {
        let store = TempDir::new().unwrap();
        for _ in 0..3 {
            let run =
                Run::dbt(&program).options(["-L", SYSROOT]).env("DBT_CACHE_DIR", store.path());
            passes(run.under([errno.to_string()]).under([&filter]));
        }
    }
}

#[test]
fn signals() {
    is_as_on_the_host("linux/signals.c");
}

#[test]
fn threads() {
    is_as_on_the_host("linux/threads.c");
}

#[test]
fn processes() {
    is_as_on_the_host("linux/processes.c");
}

#[test]
fn bad_moments() {
    let source = "linux/bad_moments.c";
    passes(Run::native(Build::file(source).native().finish()).jailed());
    passes(Run::dbt(guest(source)).jailed());
}

#[test]
fn own_view() {
    is_as_on_the_host("linux/own_view.c");
}

#[test]
fn a_static_pie_runs() {
    passes(Run::dbt(Build::file("linux/own_view.c").static_pie().finish()));
}

#[test]
fn signal_frames_and_tags() {
    passes(Run::dbt(guest("linux/frames.c")));
}

#[test]
fn no_signal_lands_on_the_way_back_from_a_handler() {
    passes(Run::dbt(guest("linux/unwinding.c")));
}

#[test]
fn changed_code_is_noticed() {
    passes(Run::dbt(guest("linux/changed_code.c")));
}

#[test]
fn a_guest_cannot_map_over_dbt() {
    passes(Run::dbt(guest("linux/crowding.c")));
}

#[test]
fn exceptions_cross_threads_and_libraries_that_dbt_finds() {
    let library = Build::file("linux/thrower.cpp").shared_library().finish();
    let run = Run::dbt(Build::file("linux/catcher.cpp").dynamic().finish()).args([library]);
    run.finish().prints("thrown 1\nthrown 1\nfrom a handler\n").succeeds();
}

#[test]
fn absolute_links_stay_inside_the_sysroot() {
    let root = TempDir::new().unwrap();
    fs::create_dir(root.path().join("elsewhere")).unwrap();
    for library in ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6"] {
        fs::copy(format!("{SYSROOT}/lib/{library}"), root.path().join("elsewhere").join(library))
            .unwrap();
    }
    symlink("/elsewhere", root.path().join("lib")).unwrap();
    let source = r#"#include <sys/inotify.h>
        int main(void) { return inotify_add_watch(inotify_init(), "/lib", IN_OPEN | IN_ONLYDIR) < 0; }"#;
    let program = Build::text("watcher.c", source).dynamic().finish();
    Run::dbt(program).options(["-L".as_ref(), root.path()]).finish().succeeds();
}

#[test]
fn the_vdso_gives_the_time_with_no_syscall() {
    let source = "#include <time.h>\nint main(void) { struct timespec now; return clock_gettime(CLOCK_BOOTTIME, &now); }";
    for build in [Build::text("now.c", source), Build::text("now.c", source).dynamic()] {
        let outcome = Run::dbt(build.finish())
            .options(["--strace"])
            .finish()
            .succeeds()
            .stderr_has("exit_group");
        assert!(!outcome.stderr.contains("clock_gettime"), "{outcome}");
    }
}

#[test]
fn address_sanitizer_finds_overflows_and_leaks() {
    let program = Build::file("linux/sanitized.c").dynamic().flags(["-fsanitize=address"]).finish();
    let run = |words: &[&str]| Run::dbt(&program).options(["-L", SYSROOT]).args(words).finish();
    assert_eq!(run(&[]).succeeds().stderr, "");
    run(&["overflow"]).ends(End::Exit(1)).stderr_has("heap-buffer-overflow");
    run(&["leak"]).ends(End::Exit(1)).stderr_has("24 byte(s) leaked in 1 allocation");
}

#[test]
fn thread_sanitizer_finds_a_race() {
    let program = Build::file("linux/racing.c").dynamic().flags(["-fsanitize=thread"]).finish();
    let run = || Run::dbt(&program).options(["-L", SYSROOT]).env("TSAN_OPTIONS", "symbolize=0");
    assert_eq!(run().finish().succeeds().stderr, "");
    run().args(["race"]).finish().ends(End::Exit(66)).stderr_has("ThreadSanitizer: data race");
}
