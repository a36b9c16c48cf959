//! What happens past each limit in the manual. `engine.rs` has the kernel's own limits.

use std::fs;

use crate::harness::{Build, End, Folder, Run, SYSROOT, repository};

#[test]
fn more_libraries_than_descriptors_are_built_over_several_runs() {
    const LIBRARIES: u64 = 30;
    let source = fs::read_to_string(repository("benches/workloads/scale.c")).unwrap();
    let build = || Build::text("scale.c", &source);
    let mut library = fs::read(build().shared_library().flags(["-DLIBRARY"]).finish()).unwrap();
    let mark = library.windows(8).position(|bytes| bytes == b"COPY0000").unwrap();
    let (program, folder) = (build().dynamic().finish(), Folder::new());
    for number in 0..LIBRARIES {
        library[mark] = number as u8;
        fs::write(folder.join(format!("{number}.so")), &library).unwrap();
    }
    let store = folder.join("store");
    let images_loaded = || {
        let run = Run::dbt(&program).under(["prlimit", "--nofile=30"]).folder(folder.path());
        let run = run.options(["-L", SYSROOT, "--stats", "--cache-build", "auto"]);
        let run = run.args(["libraries", &LIBRARIES.to_string()]).env("DBT_CACHE_DIR", &store);
        let outcome = run.finish().succeeds();
        // This waits for the builder.
        Run::subcommand(["cache", "status"]).env("DBT_CACHE_DIR", &store).finish().succeeds();
        outcome.stat("images loaded from the store")
    };
    let loaded = [(); 3].map(|()| images_loaded());
    assert!(loaded[0] == 0 && loaded[1] > LIBRARIES / 2 && loaded[2] > LIBRARIES, "{loaded:?}");
}

#[test]
fn a_text_of_512_mib_runs_but_is_not_stored() {
    const FIRST_SEGMENT: usize = 64;
    const SIZES_IN_SEGMENT: [usize; 2] = [32, 40];
    const BYTES: u64 = 512 << 20;
    let source = ".globl _start; _start: mov x0, #7; mov x8, #93; svc #0";
    let mut bytes = fs::read(Build::text("small.S", source).flags(["-nostdlib"]).finish()).unwrap();
    for field in SIZES_IN_SEGMENT {
        bytes[FIRST_SEGMENT + field..][..8].copy_from_slice(&BYTES.to_le_bytes());
    }
    let folder = Folder::new();
    let script = format!("cat >large; truncate -s {BYTES} large; chmod +x large");
    folder.shell(&script).stdin(bytes).finish().succeeds();
    let (program, store) = (folder.join("large"), folder.join("store"));
    for _ in 0..2 {
        let run = Run::dbt(&program).options(["--stats"]).env("DBT_CACHE_DIR", &store);
        assert_eq!(run.finish().ends(End::Exit(7)).stat("images loaded from the store"), 0);
    }
    let warm = Run::subcommand(["cache", "warm"]).args([&program]).env("DBT_CACHE_DIR", &store);
    warm.finish().ends(End::Exit(1)).stderr_has("code of under 512 MiB");
}
