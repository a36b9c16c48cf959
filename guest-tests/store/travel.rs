//! Stores that are copied, shared, exported and refused.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Store, WORK, images_loaded, is_root, subject, translated};
use crate::harness::{Build, End, Outcome, repository};

/// Runs a script in which `$PROGRAM` has been warmed into `store`.
fn with_warm_store(script: &str) -> Outcome {
    let script = format!("dbt \"$PROGRAM\" >/dev/null\n{script}");
    Store::new().confined(&script).env("PROGRAM", subject().finish()).finish().succeeds()
}

#[test]
fn a_store_survives_any_way_of_copying_it() {
    let outcome = with_warm_store(
        r#"umask 002
        for copy in 'cp -rL ../store .' 'tar -C .. -c store | tar -x --touch' \
            '(cd ..; python3 -m zipfile -c a.zip store); python3 -m zipfile -e ../a.zip .' \
            'dbt cache export all && DBT_CACHE_DIR=store dbt cache import all' \
            'DBT_CACHE_DIR=store dbt cache import ../store'
        do
            mkdir elsewhere
            (cd elsewhere; eval "$copy" >/dev/null; cp "$PROGRAM" moved
            DBT_CACHE_DIR=store DBT_STATS=1 dbt ./moved)
            rm -r elsewhere
        done"#,
    );
    assert!(!outcome.stderr.contains("not using"), "{outcome}");
    assert_eq!(images_loaded(&outcome.prints(&WORK.repeat(5))), 5);
}

#[test]
fn importing_twice_changes_nothing_and_damage_is_named() {
    let store = Store::warmed_by(&subject().finish(), &[]);
    store.shell("dbt cache export all").finish().succeeds().stdout_has("exported 2 files");
    let before = store.state();
    store.shell("dbt cache import all").finish().succeeds();
    assert_eq!(store.state(), before);

    let refused = |script| store.shell(script).finish().ends(End::Exit(1));
    refused("head -c -1 all >cut; dbt cache import cut").stderr_has("or is cut short");
    refused("dbt cache import missing").stderr_has("missing: No such file");
    refused("dbt cache export store").stderr_has("not a regular file");
    refused("printf DAMAGE | dd of=all bs=1 seek=60000 conv=notrunc; dbt cache import all")
        .stderr_has(".code: damaged, and left out");
    for command in ["chmod o+w store/*.profile; dbt cache export new", "dbt cache import all"] {
        refused(command).stderr_has("the store's ").stderr_has(".profile: other users can write");
    }
}

#[test]
fn an_export_to_a_link_replaces_the_file_and_leaves_the_link() {
    let script = "touch file; ln -s file link; dbt cache export link; test -L link; test -s file";
    Store::new().shell(script).finish().succeeds();
}

#[test]
fn what_comes_from_a_private_program_stays_private_as_it_travels() {
    let script = r#"umask 022
        for mode in 755 700; do
            mkdir $mode; cd $mode; install -m $mode "$0" app
            DBT_CACHE_DIR=first dbt ./app >/dev/null
            DBT_CACHE_DIR=first dbt cache export all >/dev/null
            DBT_CACHE_DIR=second dbt cache import all >/dev/null
            DBT_CACHE_DIR=third dbt cache import first >/dev/null
            stat -c %a all */*.code */*.profile | uniq; cd ..
        done"#;
    let store = Store::new();
    store.shell(script).args([repository("roms/hello")]).finish().succeeds().prints("644\n600\n");
}

#[test]
fn a_store_that_others_can_write_is_refused_once() {
    for (change, mode) in [("o+w store", "757"), ("o+w store/*.code", "646")] {
        let outcome = with_warm_store(&format!(
            r#"chmod 755 store; chmod 644 store/*; chmod {change}
            for run in 1 2 3; do DBT_STATS=1 dbt "$PROGRAM" >/dev/null; done
            if dbt cache status; then exit 1; fi"#
        ));
        let reason = format!("other users can write to it (mode {mode})");
        assert_eq!(outcome.stderr.matches(&reason).count(), 1, "{outcome}");
        assert_eq!(images_loaded(&outcome.stdout_has(&reason)), 0);
    }
}

#[test]
fn roots_store_serves_other_users_and_theirs_serve_nobody_else() {
    if !is_root("running as several users") {
        return;
    }
    let script = r#"mount -t tmpfs none /dev/shm; chmod 755 .; umask 022
        cp "$PROGRAM" app; cp "$DBT" dbt
        as() { user=$1; shift; setpriv --reuid=$user --regid=$user --clear-groups "$@"; }
        loaded() { as $1 $RUNNER ./dbt --stats app 2>&1 | grep -o 'not using.*\|images lo.*'; }
        dbt ./app >/dev/null; before=$(ls -l store)
        loaded 4321; test "$before" = "$(ls -l store)"
        as 4321 $RUNNER ./dbt cache status | grep -o 'in use, read-only'
        chown 4321 store/*.code; loaded 0
        chown -R 4321 store; loaded 0; loaded 4322
        chown -R 4321:0 store; chmod g+w store; loaded 4321"#;
    let store = Store::new();
    let run = store.shell(r#"exec unshare --mount sh -ec "$0""#).args([script]);
    let runner = std::env::var("DBT_TEST_RUNNER").unwrap_or_default();
    let run = run.env("DBT", crate::harness::dbt_binary()).env("RUNNER", runner);
    let outcome = run.env("PROGRAM", subject().finish()).finish().succeeds();
    let lines = Vec::from_iter(outcome.stdout.lines());
    let expected = ["1", "read-only", "own", "0", "0", "own", "0", "private", "0"];
    assert_eq!(lines.len(), expected.len(), "{outcome}");
    assert!(lines.iter().zip(expected).all(|(line, end)| line.ends_with(end)), "{outcome}");
}

/// The folder is what release 0.1 left after three runs of `roms/hello`, but for its two links.
#[test]
fn a_store_of_the_first_release_opens_whole() {
    let (store, program) = (Store::new(), repository("roms/hello"));
    let original = repository("guest-tests/store/release-0.1");
    store.shell(r#"cp -r "$0" store; chmod -R go-w store"#).args([original]).finish().succeeds();
    let seal = store.only_file("code").with_extension("seal");
    for link in [seal, store.path().join(format!("{:032x}.seen", 7))] {
        symlink(format!("{:032x}", 9), link).unwrap();
    }
    store.command(["cache", "verify"]).finish().succeeds().prints("2 files are whole\n");
    let listed = store.command(["cache", "list"]).finish().succeeds().stdout_has("hello\n1 images");
    // The release lists these numbers of blocks and of regions.
    let row = Vec::from_iter(listed.stdout.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[2..4], ["9", "5"], "{listed}");
    let script = "DBT_CACHE_DIR=copy dbt cache import store; cmp store/*.code copy/*.code";
    store.shell(script).finish().succeeds().stdout_has("imported 2 files");
    let profile = store.only_file("profile");
    let before = fs::read(&profile).unwrap();
    let runs = [(); 2].map(|()| store.run(&program).finish().succeeds());
    assert!(translated(&runs[1]) == 0 && store.only_file("profile") == profile);
    assert!(fs::read(&profile).unwrap().starts_with(&before));
    store.shell("dbt cache clear >&2; ls store").finish().succeeds().prints("");
}

#[test]
fn warm_finds_the_libraries_of_a_root_as_its_linker_would() {
    let (store, sysroot) = (Store::new(), Path::new(crate::harness::SYSROOT));
    let library = Build::text("own.c", "int own(void) { return 7; }").shared_library().finish();
    let script = r#"mkdir -p root/etc/ld.so.conf.d root/opt/own root/opt/bin root/bin root/lib
        cp "$0" root/opt/own/libown.so
        cp "$1"/lib/libc.so.6 "$1"/lib/ld-linux-aarch64.so.1 root/lib
        echo 'include /etc/ld.so.conf.d/*.conf' >root/etc/ld.so.conf
        echo '/opt/own # a comment' >root/etc/ld.so.conf.d/own.conf
        ln -s /opt/bin/user root/bin/user"#;
    store.shell(script).args([&library, sysroot]).finish().succeeds();
    let flags = [format!("-L{}", store.0.join("root/opt/own").display()), "-lown".into()];
    let user = Build::text("user.c", "int own(void); int main(void) { return own(); }");
    fs::copy(user.dynamic().flags(flags).finish(), store.0.join("root/opt/bin/user")).unwrap();
    // No file is translated if it may not be written, which is enough to see what was found.
    for named in ["/bin/user", "root/bin/user", "root/opt/bin"] {
        let script = format!("ulimit -f 0; dbt cache warm -L root {named}");
        let outcome = store.shell(&script).finish().ends(End::Exit(1));
        outcome.stderr_has("libown.so").stderr_has("libc.so.6").stderr_has("4 files were not");
    }
}
