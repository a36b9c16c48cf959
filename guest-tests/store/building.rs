//! When code is built, what that leaves as it is, and that a guest sees none of it.

use std::fs;
use std::path::PathBuf;

use super::{Store, WORK, images_loaded, subject, translated, wide};
use crate::harness::{Build, End, Outcome, Run};

fn family() -> PathBuf {
    Build::file("store/family.c").finish()
}

fn bytes(store: &Store, extension: &str) -> u64 {
    store.files(extension).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn one_run_has_its_code_built_in_the_background() {
    let (program, store) = (subject().dynamic().finish(), Store::new());
    store.run_by_default(&program).finish().succeeds().prints(WORK);
    store.settle();
    assert_eq!(translated(&store.run_by_default(&program).finish().succeeds().prints(WORK)), 0);
}

/// The builder has thousands of regions to make, so it is still at work when its run has ended.
#[test]
fn a_builder_holds_nothing_of_the_runs() {
    let script = r#"mkdir apart; mount -t tmpfs none apart; cp "$PROGRAM" apart/wide
        (cd apart; exec flock lock $LAUNCHER dbt ./wide 4000) | cat
        flock --nonblock apart/lock true
        umount apart
        dbt cache status >/dev/null; DBT_STATS=1 dbt "$PROGRAM" 4000"#;
    let unshare = "exec unshare --map-root-user --mount sh -ec \"$0\"";
    let old_host = Build::file("linux/old_host.c").native().finish();
    for launcher in [String::new(), format!("{} {}", old_host.display(), libc::ENOSYS)] {
        let store = Store::new();
        let run = store.shell(unshare).args([script]).env("DBT_CACHE_BUILD", "auto");
        let outcome = run.env("PROGRAM", wide()).env("LAUNCHER", launcher).finish().succeeds();
        assert_eq!(images_loaded(&outcome), 1);
    }
}

#[test]
fn a_guest_that_reaps_meets_no_builder() {
    let store = Store::new();
    store.run_by_default(&family()).args(["reap"]).finish().succeeds().prints("4 4\n");
    store.settle();
}

#[test]
fn children_that_learn_the_same_write_it_down_once() {
    let [few, many] = ["2", "20"].map(|children| {
        let store = Store::new();
        let run = store.run(&family()).env("DBT_CACHE_BUILD", "never");
        run.args(["serve", children]).finish().succeeds();
        bytes(&store, "profile")
    });
    assert!(many < few * 5 / 4, "{few} bytes, then {many}");
}

#[test]
fn the_children_of_a_server_get_the_code_of_their_elders() {
    let store = Store::new();
    let outcome = store.run_by_default(&family()).args(["serve", "8"]).finish().succeeds();
    store.settle();
    // The server began on an empty store, and only it prints statistics.
    let of_a_child = Store::warmed_by(&family(), &["match"]);
    let needed = of_a_child.run(&family()).args(["match"]).finish();
    let loaded = |run: &Outcome| run.stat("regions loaded from the store");
    assert!(loaded(&outcome) > loaded(&needed) * 3 / 4, "{outcome}\n{needed}");
}

#[test]
fn a_few_new_blocks_wait_and_are_then_added_to_the_code_that_is_there() {
    let (program, store) = (wide(), Store::new());
    store.run(&program).args(["3000"]).finish().succeeds();
    let before = fs::read(store.only_file("code")).unwrap();
    store.run_by_default(&program).args(["3001"]).finish().succeeds();
    store.settle();
    assert!(fs::read(store.only_file("code")).unwrap() == before);

    store.run(&program).args(["3002"]).finish().succeeds();
    let after = fs::read(store.only_file("code")).unwrap();
    let code = 4096..before.len() / 8;
    assert!(after.len() > before.len() && after[code.clone()] == before[code]);
    assert_eq!(translated(&store.run(&program).args(["3002"]).finish().succeeds()), 0);
}

#[test]
fn a_build_that_fails_leaves_the_run_alone_and_is_not_tried_at_every_start() {
    let (program, store) = (wide(), Store::new());
    store.run(&program).env("DBT_CACHE_BUILD", "never").args(["4000"]).finish().succeeds();
    // The notes and the profile fit this limit, and the code does not.
    let limit = format!("--fsize={}", bytes(&store, "profile").max(128 << 10) + 4096);
    let changed = || store.path().metadata().unwrap().modified().unwrap();
    let is_attempted = || {
        fs::File::open(store.path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let outcome =
            store.run(&program).under(["prlimit", &limit]).args(["1"]).finish().succeeds();
        assert_eq!(images_loaded(&outcome), 0);
        changed() != std::time::UNIX_EPOCH
    };
    assert_eq!([(); 4].map(|()| is_attempted()), [true, false, false, false]);
}

#[test]
fn a_run_that_fits_a_limit_without_the_store_fits_it_with_one() {
    let (program, store) = (wide(), Store::new());
    let fits = |mode: &str, mebibytes: u64| {
        let run = store.run(&program).options(["--cache", mode]).args(["1"]);
        run.under(["prlimit", &format!("--as={}", mebibytes << 20)]).finish().end == End::Exit(0)
    };
    let limits = Vec::from_iter(1..2048);
    let least = limits[limits.partition_point(|limit| !fits("off", *limit))];
    store.run(&program).env("DBT_CACHE_BUILD", "never").args(["4000"]).finish().succeeds();
    assert!(fits("on", least + 1));
    store.run(&program).args(["4000"]).finish().succeeds();
    assert!(fits("on", least + 1));
}

/// Runs until the code has been built again from a recount.
fn renews(store: &Store, run: impl Fn() -> Run) {
    let is_recount = || images_loaded(&run().finish().succeeds()) == 0;
    assert!(!is_recount());
    let before = fs::read(store.only_file("code")).unwrap();
    assert!((0..24).any(|_| is_recount()));
    assert!(fs::read(store.only_file("code")).unwrap() != before && !is_recount());
}

#[test]
fn a_path_that_was_rare_is_counted_again_once_it_takes_time() {
    let (program, store) =
        (Build::file("store/spinner.S").flags(["-nostdlib"]).finish(), Store::new());
    store.run(&program).finish().succeeds();
    renews(&store, || store.run(&program).args(["long"]));
}

#[test]
fn code_from_guesses_is_built_again_from_counts() {
    let (program, store) =
        (Build::file("store/spinner.S").flags(["-nostdlib"]).finish(), Store::new());
    store.command(["cache", "warm"]).args([&program]).finish().succeeds();
    renews(&store, || store.run(&program));
}

#[test]
fn a_program_that_comes_to_handle_faults_gets_exact_code() {
    let (program, store) = (subject().finish(), Store::warmed_by(&subject().finish(), &[]));
    let run = || store.run(&program).args(["signals"]).finish().prints(&format!("{WORK}exact\n"));
    let [first, second] = [run(), run()].each_ref().map(translated);
    assert!(second < first / 4, "{first}, then {second}");
    store.recovers(&program);
}
