//! `dbt cache` and `dbt bench`.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;

use super::{Store, WORK, images_loaded, subject, translated};
use crate::harness::{Build, End, Run, repository};

fn size(store: &Store) -> u64 {
    let files = ["code", "profile", "notes"].into_iter().flat_map(|kind| store.files(kind));
    files.map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn warm_translates_what_has_never_run() {
    let (program, store) = (subject().flags(["-s"]).finish(), Store::new());
    let cold = translated(&Store::new().run(&program).finish());
    fs::create_dir_all(store.0.join("root/bin")).unwrap();
    fs::copy(&program, store.0.join("root/bin/stripped")).unwrap();
    fs::write(store.0.join("root/notes"), "not a program").unwrap();
    symlink("/usr", store.0.join("root/usr")).unwrap();
    store.shell("dbt cache warm root").finish().succeeds().stdout_has("in 1 files");
    let first = store.run(&program).finish().succeeds().prints(WORK);
    assert!(
        images_loaded(&first) == 1 && translated(&first) < cold / 10,
        "{cold} when cold\n{first}"
    );
    store.command(["cache", "list"]).finish().succeeds().stdout_has("root/bin/stripped");
}

#[test]
fn warm_follows_a_program_to_its_libraries() {
    let store = Store::new();
    let library = Build::text("own.c", "int own(void) { return 7; }").shared_library().finish();
    fs::create_dir(store.0.join("lib")).unwrap();
    fs::copy(library, store.0.join("lib/libown.so")).unwrap();
    let flags = ["-L", store.0.join("lib").to_str().unwrap(), "-lown", "-Wl,-rpath,$ORIGIN/lib"]
        .map(String::from);
    let program = Build::text("user.c", "int own(void); int main(void) { return own(); }")
        .dynamic()
        .flags(flags);
    fs::copy(program.finish(), store.0.join("user")).unwrap();
    store.shell("dbt cache warm user lib/libown.so").finish().succeeds().stdout_has("in 4 files");
    let with_libm =
        Build::text("sine.c", "#include <math.h>\ndouble sine(double x) { return sin(x); }")
            .shared_library();
    store
        .command(["cache", "warm"])
        .args([with_libm.finish()])
        .finish()
        .succeeds()
        .stdout_has("in 4 files");
    store
        .shell("dbt cache clear && dbt cache warm user")
        .finish()
        .succeeds()
        .stdout_has("in 4 files");
    assert_eq!(images_loaded(&store.run(&store.0.join("user")).finish().ends(End::Exit(7))), 4);
}

#[test]
fn a_file_with_its_program_headers_at_the_end_is_stored() {
    const TABLE_OFFSET: Range<usize> = 32..40;
    let (store, mut bytes) = (Store::new(), fs::read(repository("roms/hello")).unwrap());
    let table = u64::from_le_bytes(bytes[TABLE_OFFSET].try_into().unwrap()) as usize;
    let moved = (bytes.len() + 4096).next_multiple_of(8);
    let rest = bytes[table..].to_vec();
    bytes.resize(moved, 0);
    bytes.extend(rest);
    bytes[TABLE_OFFSET].copy_from_slice(&moved.to_le_bytes());
    fs::write(store.0.join("moved"), bytes).unwrap();
    store.shell("chmod +x moved; dbt cache warm moved").finish().succeeds();
    assert_eq!(images_loaded(&store.run(&store.0.join("moved")).finish().succeeds()), 1);
}

#[test]
fn warm_reads_nothing_in_the_proc_of_a_root() {
    let script = r#"mkdir -p root/proc; cp "$HELLO" root
        mount --rbind /proc/$$ root/proc; mount --bind "$HELLO" root/proc/comm
        dbt cache warm root"#;
    let store = Store::new();
    let run = store.confined(script).env("HELLO", repository("roms/hello"));
    run.finish().succeeds().stdout_has("in 1 files");
}

#[test]
fn warm_names_what_it_cannot_translate() {
    let store = Store::new();
    let warm =
        |path: &Path| store.command(["cache", "warm"]).args([path]).finish().ends(End::Exit(1));
    warm(Path::new("missing")).stderr_has("\"missing\": No such file");
    warm(&repository("README.md")).stderr_has("is not an AArch64 program");
    warm(&repository("docs")).stderr_has("holds no AArch64 program");
}

#[test]
fn verify_finds_and_removes_damage() {
    let program = subject().finish();
    let store = Store::warmed_by(&program, &[]);
    let verify = || store.command(["cache", "verify"]).finish();
    verify().succeeds().prints("2 files are whole\n");
    store
        .shell("for file in store/*.code store/*.profile; do echo >>$file; done")
        .finish()
        .succeeds();
    verify().ends(End::Exit(1)).stdout_has(".code: damaged").stdout_has(".profile: damaged");
    verify().succeeds();
    store.recovers(&program);
}

#[test]
fn clear_removes_only_what_dbt_made() {
    let store = Store::warmed_by(&subject().finish(), &[]);
    let script =
        "touch store/notes store/cafe.profile store/main.code; dbt cache clear >&2; ls store";
    store.shell(script).finish().succeeds().prints("cafe.profile\nmain.code\nnotes\n");
    Store::new().command(["cache", "clear"]).finish().succeeds().stdout_has("removed 0 files");
}

#[test]
fn prune_drops_the_least_recently_used() {
    let [kept, dropped] = [subject().finish(), subject().flags(["-DANSWER=42"]).finish()];
    let store = Store::warmed_by(&kept, &[]);
    let limit = format!("--cache-size={}", size(&store) * 3 / 2);
    store.shell("touch -h -d '3 days ago' store/*").finish().succeeds();
    (0..2).for_each(|_| drop(store.run(&dropped).finish()));
    store.shell("find store -mtime -1 -exec touch -h -d '2 days ago' {} +").finish().succeeds();
    store.run(&kept).finish();
    store.command(["cache", "prune", &limit]).finish().succeeds();
    assert_eq!(store.files("code").len(), 1);
    assert_eq!(translated(&store.run(&kept).finish()), 0);
}

#[test]
fn runs_keep_the_store_within_its_size() {
    const LIMIT: u64 = 450 << 10;
    let store = Store::new();
    for program in
        [subject(), subject().flags(["-DANSWER=42"]), subject().static_pie()].map(Build::finish)
    {
        (0..2).for_each(|_| {
            drop(store.run(&program).env("DBT_CACHE_SIZE", LIMIT.to_string()).finish().succeeds())
        });
        assert!((1..=LIMIT).contains(&size(&store)));
    }
    assert!(store.files("code").len() < 3);
}

fn bench(store: &Store, native: &Path, program: &Path) -> Run {
    store.command(["bench", "--runs=2", "--native"]).args([native, program])
}

fn returning(status: u8) -> Build {
    Build::text("status.c", format!("int main(void) {{ return {status}; }}"))
}

#[test]
fn bench_times_every_runner_and_leaves_the_store_alone() {
    let (store, program) = (Store::new(), returning(3).finish());
    let outcome = bench(&store, &returning(3).native().finish(), &program).finish().succeeds();
    outcome.stdout_has("median ms").stdout_has("\nqemu ").stdout_has("Every run printed the same");

    let outcome = store
        .command(["bench", "--json", "--runs=1", "--no-qemu"])
        .args([&program])
        .finish()
        .succeeds();
    let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let runners = results["runners"].as_object().unwrap();
    assert!(runners.keys().eq(["cold", "second", "warm"]));
    assert!(results["outputs_agree"] == true && results["exit_code"] == 3, "{results}");
    assert!(
        runners["cold"]["regions_translated"].as_u64() > Some(0)
            && runners["warm"]["regions_translated"] == 0
    );
    assert!(results["build_ms"].is_number() && !store.path().exists());
}

/// The size of the environment moves the guest's stack, and with it the paths that libc takes.
#[test]
fn bench_is_warm_whatever_the_size_of_the_environment() {
    let (store, program) = (Store::new(), returning(3).finish());
    for padding in ["", "12345678"] {
        let run = store.command(["bench", "--json", "--runs=1", "--no-qemu"]).args([&program]);
        let outcome = run.env("PADDING", padding).finish().succeeds();
        let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(results["runners"]["warm"]["regions_translated"], 0, "{results}");
    }
}

#[test]
fn bench_fails_when_outputs_differ() {
    let outcome =
        bench(&Store::new(), &returning(0).native().finish(), &returning(3).finish()).finish();
    outcome
        .ends(End::Exit(1))
        .stderr_has("differs from the first run's in: qemu, cold, second, warm");
}

#[test]
fn bench_finds_the_libraries_for_qemu_and_counts_with_stderr_closed() {
    let program =
        Build::text("quiet.c", "#include <unistd.h>\nint main(void) { return close(2); }")
            .dynamic()
            .finish();
    let outcome =
        Store::new().command(["bench", "--json", "--runs=1"]).args([program]).finish().succeeds();
    let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(results["runners"]["cold"]["regions_translated"].as_u64() > Some(0), "{results}");
}

#[test]
fn bench_fails_if_the_program_does_not_start() {
    let outcome =
        Store::new().command(["bench", "--no-qemu"]).args([repository("README.md")]).finish();
    outcome.ends(End::Exit(1)).prints("").stderr_has("README.md");
}
