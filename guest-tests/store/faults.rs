//! Whatever happens to the store, the guest's result is right.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Store, WORK, images_loaded, is_root, subject, translated, wait_until_dated};
use crate::harness::{Build, End, Run, guest};

/// Keeps the inode and the mtime.
fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let (mut bytes, modified) =
        (fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap());
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(modified).unwrap();
}

#[test]
fn damaged_and_truncated_files_are_replaced() {
    let program = subject().finish();
    let changes: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.iter_mut().skip(100).step_by(7).for_each(|byte| *byte = !*byte),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        Vec::clear,
    ];
    for extensions in [&["code"][..], &["profile"], &["code", "profile"]] {
        let store = Store::warmed_by(&program, &[]);
        for change in changes {
            extensions.iter().for_each(|extension| edit(&store.only_file(extension), change));
            store.recovers(&program);
        }
    }
}

#[test]
fn another_programs_files_are_not_believed() {
    let (program, other) =
        (subject().finish(), Store::warmed_by(&subject().flags(["-DANSWER=42"]).finish(), &[]));
    let store = Store::warmed_by(&program, &[]);
    fs::copy(other.only_file("code"), store.only_file("code")).unwrap();
    store.recovers(&program);

    let unrelated = Store::warmed_by(&guest("cli/show.c"), &[]);
    fs::copy(unrelated.only_file("profile"), store.only_file("profile")).unwrap();
    store.recovers(&program);
}

#[test]
fn a_fifo_or_a_folder_in_a_files_place_is_passed_over() {
    let program = subject().finish();
    for maker in ["mkfifo", "mkdir"] {
        let store = Store::warmed_by(&program, &[]);
        store
            .shell(&format!("for file in store/*; do rm $file; {maker} $file; done"))
            .finish()
            .succeeds();
        store.run(&program).finish().succeeds().prints(WORK);
    }
}

#[test]
fn what_a_killed_writer_leaves_is_harmless() {
    let (program, store) = (subject().finish(), Store::new());
    store.recovers(&program);
    let code = store.only_file("code");
    edit(&store.only_file("profile"), |bytes| bytes.extend_from_within(..bytes.len() / 2));
    edit(&code, |bytes| bytes.truncate(1000));
    fs::rename(&code, code.with_extension("code.draft")).unwrap();
    store.recovers(&program);
    assert!(store.files("draft").is_empty());
}

#[test]
fn runs_may_be_killed_at_any_moment() {
    const MOMENTS: u32 = 16;
    let program = subject().finish();
    let (timed, start) = (Store::new(), Instant::now());
    timed.run(&program).finish();
    let whole: Duration = start.elapsed();
    for moment in 1..=MOMENTS {
        let store = Store::new();
        for _ in 0..moment % 2 {
            store.run(&program).finish();
        }
        let running = store.run(&program).start();
        std::thread::sleep(whole * moment / MOMENTS);
        drop(running);
        (0..2).for_each(|_| drop(store.run(&program).finish().succeeds().prints(WORK)));
    }
}

#[test]
fn a_full_or_read_only_disk_costs_only_time() {
    let script = r#"export DBT_STATS=0; mkdir store
        mount -t tmpfs -o size=1m,mode=700 none store
        thrice() { for run in 1 2 3; do dbt "$PROGRAM" "$@"; done; }
        fill() { cat /dev/zero >store/filler 2>/dev/null || true; }
        fill; thrice; rm store/filler
        dbt "$PROGRAM"; fill; thrice; rm store/filler
        thrice; mount -o remount,ro store; thrice fork; DBT_STATS=1 dbt "$PROGRAM""#;
    let run = Store::new();
    let confined =
        run.shell(r#"unshare --map-root-user --mount sh -ec "$SCRIPT""#).env("SCRIPT", script);
    let outcome =
        confined.env("PROGRAM", subject().finish()).finish().succeeds().prints(&WORK.repeat(14));
    assert_eq!(translated(&outcome), 0);
}

#[test]
fn the_guests_limits_and_umask_do_no_harm() {
    let (program, store) = (subject().finish(), Store::new());
    let script = r#"(ulimit -f 1; dbt "$PROGRAM"); (umask 777; dbt "$PROGRAM")
        (ulimit -f 100; dbt "$PROGRAM")"#;
    store.shell(script).env("PROGRAM", &program).finish().succeeds().prints(&WORK.repeat(3));
    store.recovers(&program);
}

#[test]
fn there_may_be_no_home() {
    let script = r#"unset DBT_CACHE_DIR XDG_CACHE_HOME HOME
        dbt "$PROGRAM"; HOME=/nonexistent dbt "$PROGRAM"
        DBT_CACHE_DIR=/dev/null/store dbt "$PROGRAM"; ls"#;
    let outcome = Store::new().shell(script).env("PROGRAM", subject().finish()).finish().succeeds();
    assert_eq!(outcome.prints(&WORK.repeat(3)).stderr, "");
}

#[test]
fn the_store_may_be_deleted_during_a_run() {
    let program = subject().finish();
    let store = Store::warmed_by(&program, &[]);
    let outcome =
        store.run(&program).args(["system", r#"rm -r "$DBT_CACHE_DIR""#]).finish().succeeds();
    assert_eq!(
        images_loaded(&outcome.prints(&format!("{WORK}{}", WORK.replacen("41", "0", 1)))),
        1
    );
    assert!(!store.path().exists());
    store.recovers(&program);
}

#[test]
fn code_that_is_cut_short_under_a_running_program_is_not_missed() {
    let (program, store) = (subject().finish(), Store::new());
    for damage in [": >$file", "head -c 999999 /dev/zero 1<>$file"] {
        let command = format!("for file in $DBT_CACHE_DIR/*.code; do {damage}; done");
        store.run(&program).args(["system", "true"]).finish().succeeds();
        let outcome = store.run(&program).args(["system", &command]).finish().succeeds();
        let expected = format!("{WORK}{}", WORK.replacen("41", "0", 1));
        assert!(images_loaded(&outcome.prints(&expected)) > 0);
    }
    store.recovers(&program);
}

#[test]
fn a_store_on_a_noexec_mount_is_warm() {
    let script = r#"mkdir store; mount -t tmpfs -o noexec,mode=700 none store
        DBT_STATS=0 dbt "$PROGRAM"; DBT_STATS=1 dbt "$PROGRAM""#;
    let outcome = Store::new().confined(script).env("PROGRAM", subject().finish()).finish();
    assert_eq!(translated(&outcome.succeeds().prints(&WORK.repeat(2))), 0);
}

#[test]
fn two_builds_of_an_image_with_equal_stamps_are_told_apart() {
    // Only root can mount an image, since no user namespace may.
    let script = r#"mkdir root mounted; export SOURCE_DATE_EPOCH=1700000000
        for program in "$@"; do
            cp "$program" root/app
            mksquashfs root image -noappend -quiet -no-progress
            mount -o loop image mounted
            for run in 1 2 3; do dbt mounted/app; done
            umount mounted
        done"#;
    if !is_root("mounting a squashfs image") {
        return;
    }
    let programs = ["-DANSWER=41", "-DANSWER=42"].map(|answer| subject().flags([answer]).finish());
    let store = Store::new();
    let run =
        store.shell(r#"exec unshare --mount sh -ec "$0" sh "$@""#).args([script]).args(programs);
    run.finish().succeeds().prints(&(WORK.repeat(3) + &WORK.replacen("41", "42", 1).repeat(3)));
}

#[test]
fn a_program_on_tmpfs_that_is_changed_through_a_mapping_is_noticed() {
    const PATCHER: &str = "#include <fcntl.h>\n#include <sys/mman.h>\n#include <unistd.h>
        int main(int, char **words) {
            int file = open(words[1], O_RDWR);
            long bytes = lseek(file, 0, SEEK_END);
            volatile unsigned *word = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            while (*word != (0x52800000 | 91 << 5)) word++; // mov w0, #91
            *word += 1 << 5;
        }";
    let program = Build::text("answer.c", "int main(void) { return 91; }").dynamic().finish();
    let (store, folder) = (Store::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let copy = folder.path().join("answer");
    Run::native("cp").args([&program, &copy]).finish().succeeds();
    wait_until_dated(&copy);
    (0..3).for_each(|_| drop(store.run(&copy).finish().ends(End::Exit(91))));
    Run::native(Build::text("patcher.c", PATCHER).native().finish())
        .args([&copy])
        .finish()
        .succeeds();
    store.run(&copy).finish().ends(End::Exit(92));
}
