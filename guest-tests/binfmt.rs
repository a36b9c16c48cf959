//! dbt as the kernel's interpreter for AArch64 programs, and in a Debian arm64 root.
//!
//! Registering changes the whole machine, unless the registry was mounted in a user namespace, which Linux allows from
//! 6.7 on. Where it does not, these tests say so and start dbt by hand.

use std::fs;
use std::io::{self, Write};

use crate::command_line::SHOW;
use crate::harness::{Build, End, Folder, Run, dbt_binary, dbt_runner, guest, installed};

/// Runs `script` as the root of a user namespace, with mounts of its own.
fn unshared(folder: &Folder, script: &str) -> Run {
    folder
        .shell(r#"exec unshare --map-root-user --mount sh -ec "$0""#)
        .args([format!("PATH=$PATH:/usr/sbin\n{script}")])
}

/// Runs `script` with an empty registry that no other process sees, if the machine can give one.
fn with_private_registry(folder: &Folder, script: &str) -> Option<Run> {
    const MOUNT: &str = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc";
    let obstacle = match unshared(folder, MOUNT).finish() {
        _ if !dbt_runner().is_empty() || cfg!(target_arch = "aarch64") => {
            "this dbt is an AArch64 program".into()
        }
        outcome if outcome.end != End::Exit(0) => outcome.stderr,
        _ => return Some(unshared(folder, &format!("{MOUNT} || exit\n{script}"))),
    };
    // Unlike `eprintln!`, this is shown for a test that passes.
    let note =
        format!("note: no private binfmt_misc, so dbt is started by hand: {}\n", obstacle.trim());
    io::stderr().write_all(note.as_bytes()).unwrap();
    None
}

fn folder_with_show() -> Folder {
    let folder = Folder::new();
    Run::native("cp").args([guest(SHOW), folder.join("show")]).finish().succeeds();
    folder
}

#[test]
fn a_registered_dbt_serves_a_root_that_holds_nothing_but_the_guest() {
    let folder = folder_with_show();
    let script = r#"
        dbt binfmt status 2>/dev/null || echo absent
        dbt binfmt install >/dev/null
        dbt binfmt install >/dev/null
        dbt binfmt status | grep -o 'flags: POF'
        bash -c 'exec -a other ./show --help'
        DBT_KERNEL_RELEASE=6.1.1 chroot . /show uname
        chroot . /show exec /show again
        for run in 1 2 3; do DBT_CACHE_DIR=/store DBT_STATS=1 chroot . /show exit 0 2>stats; done
        test -d store
        grep -c 'images loaded from the store *1$' stats
        dbt binfmt remove
        dbt binfmt status 2>/dev/null || echo absent
        dbt binfmt print >/proc/sys/fs/binfmt_misc/register
        ./show printed"#;
    let expected = "absent\nflags: POF\nother\n--help\naarch64 6.1.1\n/show\nagain\n1\nabsent\n./show\nprinted\n";
    match with_private_registry(&folder, script) {
        Some(run) => drop(run.finish().succeeds().prints(expected)),
        None => the_kernels_way_of_starting_an_interpreter_is_understood(),
    }
}

#[test]
fn the_kernels_way_of_starting_an_interpreter_is_understood() {
    let folder = folder_with_show();
    if !dbt_runner().is_empty() {
        // A runner makes the auxiliary vector itself. With no flags, the kernel passes just the path and the arguments.
        return drop(
            Run::subcommand(["./show", "--help"])
                .folder(folder.path())
                .finish()
                .prints("./show\n--help\n"),
        );
    }
    let entry = Build::file("cli/binfmt_entry.c").native().finish();
    let run = Run::native(entry).args([dbt_binary()]).args(["./show", "other", "--help"]);
    run.folder(folder.path()).finish().succeeds().prints("other\n--help\n");
}

#[test]
fn dpkg_configures_a_debian_root() {
    let root = Folder::copy_of(&installed("debian-arm64"));
    fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\n").unwrap();
    fs::write(root.join("etc/group"), "root:x:0:\n").unwrap();
    let work = "
        export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root DBT_CACHE_DIR=/var/cache/dbt
        dpkg --force-depends --force-unsafe-io --unpack /packages/*.deb
        dpkg --configure -a
        dpkg --audit
        dpkg-query -W -f '${db:Status-Status} ${Architecture}\\n' >/states";
    let devices = "mount --rbind /dev dev";
    let run = with_private_registry(
        &root,
        &format!("{devices}\ndbt binfmt install\nchroot . /bin/sh -es"),
    );
    let run = run.unwrap_or_else(|| {
        let copy =
            format!("cp '{}' dbt\nmkdir -p proc\nmount --rbind /proc proc", dbt_binary().display());
        unshared(&root, &format!("{devices}\n{copy}\nchroot . /dbt /bin/sh -es"))
    });
    run.stdin(work).timeout(600).finish().succeeds().stdout_has("Setting up libc-bin");
    let packages = fs::read_dir(root.join("packages")).unwrap().count();
    assert_eq!(
        fs::read_to_string(root.join("states")).unwrap(),
        "installed arm64\n".repeat(packages)
    );
}
