//! dbt as the kernel's interpreter for AArch64 programs, and in a Debian arm64 root.
//!
//! Registering changes the whole machine, unless the registry was mounted in a user namespace,
//! which Linux allows from
//! 6.7 on. Where it does not, these tests say so and start dbt by hand.

use std::fs;

use crate::command_line::{NAMELESS, SHOW};
use crate::harness::{Build, End, Folder, Run, dbt_binary, dbt_runner, guest, installed, note};

/// Runs `script` as the root of a user namespace, with mounts of its own.
pub fn unshared(folder: &Folder, script: &str) -> Run {
    folder
        .shell(r#"exec unshare --map-root-user --mount sh -ec "$0""#)
        .args([format!("PATH=$PATH:/usr/sbin\n{script}")])
}

/// As [`unshared`], with the users and groups 0 to 65535. Only root can map those.
fn unshared_with_users(folder: &Folder, script: &str) -> Run {
    let enter = r#"
        mkfifo .entered .mapped
        unshare --user --mount sh -c 'echo >.entered; read _ <.mapped; exec sh -ec "$0"' "$0" &
        read _ <.entered
        for map in uid_map gid_map; do echo 0 0 65536 >/proc/$!/$map; done
        echo >.mapped
        wait $!"#;
    folder.shell(enter).args([format!("PATH=$PATH:/usr/sbin\n{script}")])
}

const MOUNT_REGISTRY: &str = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc || exit";

/// Whether the machine can give a registry that no other process sees. If not, says why.
fn has_private_registry() -> bool {
    let obstacle = match unshared(&Folder::new(), MOUNT_REGISTRY).finish() {
        _ if !dbt_runner().is_empty() || cfg!(target_arch = "aarch64") => {
            "this dbt is an AArch64 program".into()
        }
        outcome if outcome.end != End::Exit(0) => outcome.stderr,
        _ => return true,
    };
    note(&format!("dbt is not tested through binfmt_misc: {}", obstacle.trim()));
    false
}

/// Runs `script` with an empty registry of its own.
pub fn with_private_registry(folder: &Folder, script: &str) -> Option<Run> {
    has_private_registry().then(|| unshared(folder, &format!("{MOUNT_REGISTRY}\n{script}")))
}

/// Runs `script` with an empty registry of its own and with many users.
fn with_registry_and_users(folder: &Folder, script: &str) -> Option<Run> {
    if !rustix::process::geteuid().is_root() {
        note("only root can run the tests that need several users");
        return None;
    }
    has_private_registry()
        .then(|| unshared_with_users(folder, &format!("{MOUNT_REGISTRY}\n{script}")))
}

/// Runs a script through [`with_private_registry`] in a folder that holds the guest `show`.
#[track_caller]
fn registered_prints(script: &str, expected: &str) {
    if let Some(run) = with_private_registry(&folder_with_show(), script) {
        run.env("NAMELESS", guest(NAMELESS)).finish().prints(expected).succeeds();
    }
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
        unset DBT_CACHE_BUILD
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
fn programs_start_with_no_name_or_with_an_appimages_mark() {
    registered_prints(r#"dbt binfmt install >/dev/null; "$NAMELESS""#, "ok\n");
}

#[test]
fn a_programs_name_is_never_taken_for_an_option() {
    let script = r#"
        dbt binfmt install >/dev/null
        ln -s show ./--after-exec
        PATH= /bin/bash -c 'exec -a 0 -- --after-exec path 0 0'"#;
    registered_prints(script, "0\npath\n0\n0\n");
}

#[test]
fn dbts_variables_win_over_qemus_and_those_over_the_registered_defaults() {
    let script = r#"
        dbt binfmt install --set DBT_KERNEL_RELEASE=5.1 --set DBT_CPU=cortex-a53 >/dev/null
        chroot . /show exec /show uname
        DBT_KERNEL_RELEASE= ./show atomics
        QEMU_UNAME=5.2 QEMU_VERSION=9 QEMU_LOG=in_asm ./show uname
        QEMU_UNAME=5.2 DBT_KERNEL_RELEASE=5.3 ./show uname
        QEMU_CPU=max ./show atomics
        QEMU_SET_ENV=A=1 ./show env A DBT_CPU
        for bad in DBT_CPU=z80 DBT_UNHEARD_OF=1 DBT_SYSROOT=relative; do
            dbt binfmt install --set $bad 2>/dev/null || echo $?
        done
        ./show uname"#;
    let expected = "aarch64 5.1\nno atomics\naarch64 5.2\naarch64 5.3\natomics\n\
        A=1\nDBT_CPU=(unset)\n2\n2\n2\naarch64 5.1\n";
    registered_prints(script, expected);
}

#[test]
fn status_names_the_entry_that_the_kernel_chooses() {
    let script = r#"
        winner() { dbt binfmt status | sed -n 's/^AArch64 programs run through //p'; ./show uname | cut -c-6; }
        register() { printf %s "$1" >/proc/sys/fs/binfmt_misc/register; }
        register ':older:M:18:\xb7\x00::/bin/echo:'
        dbt binfmt install >/dev/null
        register ':riscv:M:18:\xf3\x00::/bin/echo:'
        winner
        register ':newer:M:18:\xb7\x00::/bin/echo:'
        winner
        echo 0 >/proc/sys/fs/binfmt_misc/newer
        winner
        echo 0 >/proc/sys/fs/binfmt_misc/status
        dbt binfmt status 2>&1 | grep -c 'disabled as a whole'"#;
    registered_prints(script, "dbt-aarch64\naarch6\nnewer\n./show\ndbt-aarch64\naarch6\n1\n");
}

#[test]
fn set_id_programs_get_their_ids_and_none_of_their_callers_settings() {
    let script = r#"
        chmod 755 .
        for file in suid:4755 sgid:2755 closed:711; do install -o 41 -g 42 -m ${file#*:} show ${file%:*}; done
        install -d -o 7 own
        caller() { setpriv --reuid=7 --regid=7 --clear-groups env DBT_CACHE_DIR=own/store "$@"; }
        dbt binfmt install >/dev/null
        caller DBT_CACHE=off ./suid ids
        ./show seteuid 7 ./show ids
        dbt binfmt install --credentials --set DBT_KERNEL_RELEASE=5.1 >/dev/null
        ./show seteuid 7 ./show ids
        for program in suid sgid closed; do
            # This offers standard output as a connection to gdb.
            caller DBT_INHERITED_GDB=01000000ffffffff00000000 ./$program ids
            caller DBT_KERNEL_RELEASE=6.6 QEMU_UNAME=6.6 DBT_STRACE=1 QEMU_CPU=z80 ./$program uname
            caller ./$program abort 2>&1 | grep backtrace || true
        done
        caller DBT_SYSROOT=/own QEMU_LD_PREFIX=/own A=1 ./suid env DBT_SYSROOT QEMU_LD_PREFIX A
        ls own"#;
    let expected = "7 7 7 0\n0 7 0 1\n0 7 0 1\n\
        7 41 7 1\naarch64 5.1\n7 7 42 1\naarch64 5.1\n7 7 7 0\naarch64 5.1\n\
        DBT_SYSROOT=(unset)\nQEMU_LD_PREFIX=(unset)\nA=1\n";
    if let Some(run) = with_registry_and_users(&folder_with_show(), script) {
        assert_eq!(run.finish().prints(expected).succeeds().stderr, "");
    }
}

#[test]
fn a_filter_outlasts_a_gain_of_privileges_and_cannot_be_forged() {
    let script = r#"
        chmod 755 .
        for file in suid:4755 closed:4711; do install -o 41 -m ${file#*:} "$GUEST" ${file%:*}; done
        cp "$GUEST" start
        dbt binfmt install --credentials >/dev/null
        ./start admin ./suid
        ./start admin ./closed
        ./start confined ./start
        ./start forged ./suid"#;
    let expected = "filtered, secure 1, no entry\n".repeat(3) + "free, secure 1, no entry\n";
    if let Some(run) = with_registry_and_users(&Folder::new(), script) {
        run.env("GUEST", guest("linux/privileged.c")).finish().prints(&expected).succeeds();
    }
}

/// Buildah needs no container runtime with `chroot` isolation, and keeps its state under /run and
/// /var.
#[test]
fn buildah_builds_an_image_for_arm64() {
    let folder = folder_with_show();
    let build = "buildah build --platform linux/arm64 -t app .";
    drop(folder.documented(build));
    let steps = "FROM scratch\nCOPY show /\nRUN [\"/show\", \"exec\", \"/show\", \"uname\"]\n";
    fs::write(folder.join("Containerfile"), steps).unwrap();
    let script = format!(
        r#"
        for folder in /run /var/lib /var/tmp /var/cache; do mount -t tmpfs none $folder; done
        export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
        dbt binfmt install
        {build}"#
    );
    if let Some(run) = with_registry_and_users(&folder, &script) {
        run.finish().succeeds().stdout_has("\naarch64 ");
    }
}

#[test]
fn without_binfmt_exec_goes_on_in_a_root_with_no_proc() {
    if !dbt_runner().is_empty() {
        return note("a runner cannot follow dbt into another root");
    }
    let script = r#"
        dbt ./show chroot . /show exec /show exec /show entered
        cp "$DBT" copy
        chroot . ./copy /show exec /show exec /show inside"#;
    let folder = folder_with_show();
    let outcome = unshared(&folder, script).env("DBT", dbt_binary()).finish();
    outcome.prints("/show\nentered\n/show\ninside\n").succeeds();
}

#[test]
fn the_kernels_way_of_starting_an_interpreter_is_understood() {
    let folder = folder_with_show();
    if !dbt_runner().is_empty() {
        // A runner makes the auxiliary vector itself. With no flags, the kernel passes just the
        // path and the arguments.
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
