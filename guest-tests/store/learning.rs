use std::fs::{self, File};

use super::{Store, WORK, images_loaded, subject, translated, wait_until_dated};
use crate::harness::{Build, End, Folder, Run, SYSROOT};

#[test]
fn a_warm_run_translates_nothing_and_writes_nothing() {
    for (build, images) in [(subject(), 2), (subject().static_pie(), 2), (subject().dynamic(), 5)] {
        let (program, store) = (build.finish(), Store::new());
        let run = || {
            store
                .run(&program)
                .options(["-L", SYSROOT])
                .args(["clock"])
                .finish()
                .succeeds()
                .prints(WORK)
        };
        let (cold, _) = (run(), run());
        assert!(translated(&cold) > 100 && images_loaded(&cold) == 0, "{cold}");
        let (before, warm) = (store.state(), run());
        assert_eq!((translated(&warm), images_loaded(&warm)), (0, images), "{warm}");
        assert_eq!(store.state(), before);
    }
}

#[test]
fn a_pie_is_warm_at_another_address() {
    let (program, store) = (
        Build::file("store/whereabouts.S").static_pie().flags(["-nostdlib"]).finish(),
        Folder::new(),
    );
    let run = || {
        Run::dbt(&program)
            .options(["--stats"])
            .env("DBT_CACHE_DIR", store.join("store"))
            .env("DBT_CACHE_BUILD", "at-exit")
            .finish()
            .succeeds()
    };
    let [cold, second, warm] = [run(), run(), run()];
    assert!(warm.stdout_bytes != cold.stdout_bytes && warm.stdout_bytes != second.stdout_bytes);
    assert_eq!(warm.stdout_bytes[..2], cold.stdout_bytes[..2]);
    assert_eq!((images_loaded(&warm), translated(&warm)), (1, 0));
}

#[test]
fn a_new_program_finds_its_libraries_warm() {
    let store = Store::warmed_by(&subject().dynamic().finish(), &[]);
    let other = store.run(&subject().dynamic().flags(["-DANSWER=7"]).finish()).finish().succeeds();
    assert_eq!(images_loaded(&other), 3);
    assert!(translated(&other) < 100, "{other}");
}

#[test]
fn a_run_is_saved_however_it_ends() {
    let program = subject().finish();
    for (action, end) in
        [("exec", End::Exit(0)), ("die", End::Signal(libc::SIGTERM)), ("thread", End::Exit(0))]
    {
        let warm = Store::warmed_by(&program, &[action])
            .run(&program)
            .args([action])
            .finish()
            .ends(end)
            .prints(WORK);
        assert_eq!(images_loaded(&warm), 1, "{warm}");
    }
}

#[test]
fn children_and_other_rounding_modes_are_learned() {
    let program = subject().static_pie().finish();
    for action in ["fork", "round"] {
        let warm =
            Store::warmed_by(&program, &[action]).run(&program).args([action]).finish().succeeds();
        assert_eq!(translated(&warm.agrees_with(&Run::qemu(&program).args([action]).finish())), 0);
    }
}

#[test]
fn stored_code_takes_faults_and_signals() {
    for program in [subject().finish(), subject().static_pie().finish()] {
        let warm = Store::warmed_by(&program, &["signals"])
            .run(&program)
            .args(["signals"])
            .finish()
            .succeeds();
        assert_eq!(images_loaded(&warm.prints(&format!("{WORK}exact\n"))), 2);
    }
}

#[test]
fn a_nan_in_packed_code_costs_only_one_cold_run() {
    let program = Build::file("store/packed.S").flags(["-nostdlib"]).finish();
    let run = |store: &Store, arguments: &[&str]| {
        let outcome = store.run(&program).args(arguments).finish();
        translated(&outcome.ends(End::Exit(if arguments.is_empty() { 0x41 } else { 0x7f })))
    };
    let store = Store::warmed_by(&program, &[]);
    assert_eq!(run(&store, &[]), 0);
    // Only x86-64 packs. The NaN takes no new path, so all that is translated is due to a rollback.
    assert_eq!(run(&store, &["nan"]) > 0, cfg!(target_arch = "x86_64"));
    assert_eq!([run(&store, &["nan"]), run(&store, &[])], [0, 0]);

    // Code from `warm` is mended too, though it was not built from counts.
    let store = Store::new();
    store.command(["cache", "warm"]).args([&program]).finish().succeeds();
    assert!((0..4).any(|_| run(&store, &["nan"]) == 0));
}

#[test]
fn changed_code_neither_runs_from_the_store_nor_enters_it() {
    let program = subject().finish();
    for action in ["patch", "proc"] {
        let store = Store::warmed_by(&program, &[action]);
        assert_eq!(
            images_loaded(
                &store.run(&program).args([action]).finish().prints(&format!("{WORK}99\n"))
            ),
            1
        );
        store.recovers(&program);
    }
}

#[test]
fn libraries_come_and_go() {
    let library = |value| {
        Build::text("value.c", format!("int value(void) {{ return {value}; }}")).shared_library()
    };
    let (libraries, store) = ([1, 2].map(|value| library(value).finish()), Store::new());
    let program = Build::file("store/reloader.c").dynamic().finish();
    let runs = [(); 3]
        .map(|()| store.run(&program).args(&libraries).finish().succeeds().prints("12121212"));
    assert!(images_loaded(&runs[2]) > 8);
}

#[test]
fn a_program_replaced_in_place_is_another_program() {
    let [old, new] = ["-DANSWER=41", "-DANSWER=42"]
        .map(|answer| subject().flags([answer, "-Wl,--build-id=0xabcd"]).finish());
    let store = Store::new();
    let program = store.0.join("program");
    fs::copy(old, &program).unwrap();
    wait_until_dated(&program);
    store.recovers(&program);

    let before = program.metadata().unwrap();
    fs::write(&program, fs::read(new).unwrap()).unwrap();
    File::open(&program).unwrap().set_modified(before.modified().unwrap()).unwrap();
    assert_eq!(program.metadata().unwrap().len(), before.len());
    for _ in 0..3 {
        store.run(&program).finish().prints(&WORK.replacen("41", "42", 1));
    }
}

#[test]
fn each_setting_that_changes_code_has_its_own_from_the_one_profile() {
    let program = subject().finish();
    let store = Store::warmed_by(&program, &[]);
    for (index, option) in
        ["--regalloc=block-local", "--regalloc=non-local", "--strict"].iter().enumerate()
    {
        let runs = [(); 2].map(|()| store.run(&program).options([option]).finish().prints(WORK));
        assert_eq!(runs.each_ref().map(images_loaded), [0, 1]);
        assert_eq!((store.files("code").len(), store.files("profile").len()), (index + 2, 1));
    }
}

#[test]
fn fifty_processes_on_an_empty_store_lose_nothing() {
    let (program, store) = (subject().finish(), Store::new());
    let run = |paths: String| store.run(&program).args(["paths", &paths]);
    let letters = || ('A'..).take(50);
    let running: Vec<_> =
        letters().map(|letter| run(letter.to_string().repeat(50)).start()).collect();
    running.into_iter().for_each(|run| drop(run.finish().succeeds().prints(WORK)));
    // A run with something new has all that is in the profile built.
    store.run(&program).args(["round"]).finish().succeeds();
    assert_eq!(translated(&run(letters().collect()).finish().succeeds()), 0);
    store.command(["cache", "verify"]).finish().succeeds();
}

#[test]
fn the_store_can_be_off_or_read_only() {
    let (program, empty) = (subject().finish(), Store::new());
    for mode in ["--cache=off", "--cache=read-only"] {
        empty.run(&program).options([mode]).finish().succeeds().prints(WORK);
        assert!(!empty.path().exists());
    }
    let store = Store::warmed_by(&program, &[]);
    let before = store.state();
    let run = |mode| store.run(&program).options([mode]).args(["round"]).finish().succeeds();
    assert_eq!(
        [run("--cache=off"), run("--cache=read-only")].each_ref().map(images_loaded),
        [0, 1]
    );
    assert_eq!(store.state(), before);
}

#[test]
fn the_store_is_in_the_users_cache_folder() {
    let folder = Store::new().0;
    let script = r#"unset DBT_CACHE_DIR XDG_CACHE_HOME
        HOME=$PWD dbt "$PROGRAM"; ls .cache/dbt/*.profile
        HOME=$PWD XDG_CACHE_HOME=$PWD/xdg dbt "$PROGRAM"; ls xdg/dbt/*.profile
        test "$(stat -c %a xdg/dbt)" = 700"#;
    folder.shell(script).env("PROGRAM", subject().finish()).finish().succeeds();
}

#[test]
fn stored_code_keeps_the_registers_of_a_landing_pad() {
    let (program, store) = (
        Build::file("store/landing_pad.cpp").flags(["-fnon-call-exceptions"]).finish(),
        Store::new(),
    );
    (0..3).for_each(|_| drop(store.run(&program).finish().succeeds().prints("2\n42\n")));
}

#[test]
fn a_relative_store_stays_where_it_is_across_an_exec() {
    let source = "#include <unistd.h>
        int main(int count, char **words) {
            return count > 1 && !chdir(words[1]) && execl(words[0], words[0], NULL);
        }";
    let store = Store::new();
    fs::create_dir(store.0.join("below")).unwrap();
    let run =
        Run::dbt(Build::text("descend.c", source).finish()).args(["below"]).folder(store.0.path());
    run.env("DBT_CACHE_DIR", "store").finish().succeeds();
    assert!(store.path().exists() && !store.0.join("below/store").exists());
}

/// perf looks in a map only for addresses in anonymous memory.
#[test]
fn the_perf_map_names_stored_code_where_perf_will_look() {
    let (program, store) = (subject().finish(), Store::new());
    let run =
        || store.run(&program).options(["--perf-map"]).args(["system", "cat /proc/$PPID/maps"]);
    let [_, (warm, map)] = [(); 2].map(|()| {
        let running = run().start();
        let path = format!("/tmp/perf-{}.map", running.pid);
        let finished = (running.finish().succeeds(), fs::read_to_string(&path).unwrap());
        fs::remove_file(path).map(|()| finished).unwrap()
    });
    assert!(images_loaded(&warm) == 1 && !warm.stdout.contains(".code"), "{warm}");
    assert!(map.lines().any(|line| line.contains(" compare+0x0 ") && !line.ends_with("[first]")));
}
