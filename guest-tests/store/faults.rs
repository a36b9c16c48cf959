//! Whatever happens to the store, the guest's result is right.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Store, WORK, images_loaded, subject, translated};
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
    let script = r#"export DBT_STATS=0; mkdir store; mount -t tmpfs -o size=1m,mode=700 none store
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
    let script = r#"(ulimit -f 1; dbt "$PROGRAM"); (umask 777; dbt "$PROGRAM"); (ulimit -f 100; dbt "$PROGRAM")"#;
    store.shell(script).env("PROGRAM", &program).finish().succeeds().prints(&WORK.repeat(3));
    store.recovers(&program);
}

#[test]
fn there_may_be_no_home() {
    let script = r#"unset DBT_CACHE_DIR XDG_CACHE_HOME HOME
        dbt "$PROGRAM"; HOME=/nonexistent dbt "$PROGRAM"; DBT_CACHE_DIR=/dev/null/store dbt "$PROGRAM"; ls"#;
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
fn a_store_that_others_can_write_is_not_loaded() {
    let program = subject().finish();
    let store = Store::warmed_by(&program, &[]);
    for (path, mode) in
        [(store.path(), 0o770), (store.path(), 0o1707), (store.only_file("code"), 0o602)]
    {
        let private = path.metadata().unwrap().permissions();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        let outcome = store.run(&program).finish().succeeds().prints(WORK);
        assert_eq!(
            images_loaded(
                &outcome.stderr_has(&format!("other users can write to it (mode {mode:o})"))
            ),
            0
        );
        fs::set_permissions(&path, private).unwrap();
    }
    store.recovers(&program);
}

#[test]
fn another_users_store_is_not_loaded() {
    let outcome = Run::dbt(subject().finish()).env("DBT_CACHE_DIR", "/usr").jailed().finish();
    outcome.succeeds().prints(WORK).stderr_has("it belongs to another user");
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
    // Long enough for the file's stamp to count as reliable.
    std::thread::sleep(std::time::Duration::from_millis(50));
    (0..3).for_each(|_| drop(store.run(&copy).finish().ends(End::Exit(91))));
    Run::native(Build::text("patcher.c", PATCHER).native().finish())
        .args([&copy])
        .finish()
        .succeeds();
    store.run(&copy).finish().ends(End::Exit(92));
}

#[test]
fn a_store_that_is_closed_to_this_user_is_named() {
    let store = Store::warmed_by(&subject().finish(), &[]);
    fs::set_permissions(store.0.path(), Permissions::from_mode(0o755)).unwrap();
    // Only root can make a store that another user then meets, so any other user meets root's home.
    // SAFETY: geteuid has no preconditions.
    let closed = if unsafe { libc::geteuid() } == 0 { store.path() } else { "/root".into() };
    let outcome = Run::dbt(subject().finish()).env("DBT_CACHE_DIR", closed).jailed().finish();
    outcome.succeeds().prints(WORK).stderr_has("it belongs to another user");
}
