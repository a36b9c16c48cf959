//! `--page-size`.

use crate::command_line::SHOW;
use crate::harness::{Build, End, Folder, Run, guest};

const PAGES: &str = "cli/pages.c";

/// The host's own size checks the guest program's expectations against a real kernel.
#[test]
fn memory_behaves_as_on_a_kernel_with_that_size() {
    let native = Run::native(Build::file(PAGES).native().finish());
    let host = Run::native("getconf").args(["PAGESIZE"]).finish().stdout;
    native.args([host.trim()]).finish().prints("ok\n").succeeds();
    for program in [guest(PAGES), Build::file(PAGES).dynamic().finish()] {
        for bytes in ["16384", "65536"] {
            let run = Run::dbt(&program).options(["--page-size", bytes]).args([bytes]);
            run.finish().prints("ok\n").succeeds();
        }
    }
}

#[test]
fn the_size_reaches_children_and_works_with_the_store() {
    let (program, folder) = (Build::file(PAGES).dynamic().finish(), Folder::new());
    let run = || {
        let run = Run::dbt(guest(SHOW)).env("DBT_PAGE_SIZE", "64K").options(["--stats"]);
        let run = run.env("DBT_CACHE_DIR", folder.join("store")).args(["exec"]).args([&program]);
        run.args(["65536"]).finish().prints("ok\n").succeeds()
    };
    let [cold, _, warm] = [run(), run(), run()];
    assert!(warm.stat("regions translated") < cold.stat("regions translated") / 10, "{warm}");
}

#[test]
fn a_program_that_is_linked_for_small_pages_is_refused() {
    let program = Build::file(SHOW).dynamic().flags(["-Wl,-z,max-page-size=4096"]).finish();
    let outcome = Run::dbt(&program).options(["--page-size", "16K"]).finish().ends(End::Exit(126));
    outcome.stderr_has("aligned for pages of 4 KiB, not 16 KiB").stderr_has("max-page-size");
    let odd = Run::dbt(&program).options(["--page-size", "8K"]).finish();
    odd.ends(End::Exit(2)).stderr_has("4K, 16K or 64K");
}
