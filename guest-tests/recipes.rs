//! The manual's recipes for build tools, run word for word on the projects in
//! `guest-tests/recipes`.

use crate::harness::{Folder, installed, kept, repository};

fn project(name: &str) -> Folder {
    Folder::copy_of(&repository("guest-tests/recipes").join(name))
}

#[test]
fn cargo_runs_tests_through_a_runner() {
    let project = project("cargo");
    // Under its usual name, the manifest would be a second package to `cargo install --git`.
    std::fs::rename(project.join("manifest.toml"), project.join("Cargo.toml")).unwrap();
    let mut run = project.documented(
        "export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc\n\
         export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=dbt\n\
         cargo test --target aarch64-unknown-linux-gnu",
    );
    let cross_compiler = installed("rust/bin/rustc");
    if cross_compiler.exists() {
        run = run.env("RUSTC", cross_compiler);
    }
    run.env("CARGO_TARGET_DIR", project.join("target"))
        .finish()
        .succeeds()
        .stdout_has("ok. 4 passed");
}

#[test]
fn go_runs_tests_through_exec() {
    let project = project("go");
    let run = project.documented("GOARCH=arm64 go test -exec dbt ./...").env("GOCACHE", kept("go"));
    run.env("GOFLAGS", "-v -count=1 -vet=off")
        .timeout(300)
        .finish()
        .succeeds()
        .stdout_has("PASS: TestStartsItself");
}

#[test]
fn cmake_runs_checks_and_tests_through_an_emulator() {
    let project = project("c");
    let run = project.documented(
        "cmake -B build -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \\\n    \
             -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CROSSCOMPILING_EMULATOR=dbt\n\
         cmake --build build\n\
         ctest --test-dir build",
    );
    run.finish().succeeds().stdout_has("0 tests failed out of 3");
}

#[test]
fn meson_runs_tests_through_a_wrapper() {
    let script = "\
cat >arm64.ini <<END
[binaries]
c = 'aarch64-linux-gnu-gcc'
exe_wrapper = 'dbt'

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
meson setup --cross-file arm64.ini build
meson test -C build";
    let outcome = project("c").documented(script).finish().succeeds();
    let words = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("Ok: 2 Expected Fail: 1"), "{outcome}");
}
