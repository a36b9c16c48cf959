//! SVE, pointer authentication and the other extensions since ARMv8.2.

use crate::binfmt::with_private_registry;
use crate::harness::{Build, Folder, Run};

/// Compares random words with QEMU's `max`, at one vector length in bytes.
fn agrees_with_qemu(vector_bytes: &str, adjust: impl Fn(Run) -> Run) {
    let program = Build::file("newer/encodings.c").flags(["-fno-strict-aliasing"]).finish();
    let output = |run: Run| run.args([vector_bytes, "4000"]).jailed().finish().succeeds().stdout;
    let expected = output(Run::qemu(&program).options(["-cpu", "max,sme=off"]));
    let ours = output(adjust(Run::dbt(&program).options(["--cpu", "max"])));
    let defined = expected.lines().filter(|line| !line.ends_with("undefined")).count();
    assert!(defined > 1500 && ours.lines().count() == expected.lines().count());
    let wrong: Vec<_> = ours.lines().zip(expected.lines()).filter(|(a, b)| a != b).collect();
    assert!(
        wrong.is_empty(),
        "{} words differ, such as {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(20)]
    );
}

#[test]
fn random_words_at_128_bits() {
    agrees_with_qemu("16", |run| run);
}

#[test]
fn random_words_at_512_bits_optimized_for_the_least_host() {
    agrees_with_qemu("64", |run| {
        run.options(["--tiers", "optimized"]).env("DBT_HOST_FEATURES", "baseline")
    });
}

/// Hot loops have a fast copy, which must hand over to the general one at the right turn.
fn loops_agree_with_qemu(vector_bytes: &str, host_features: &str) {
    let program = Build::file("newer/loops.c").flags(["-O3", "-march=armv9-a"]).finish();
    let expected = Run::qemu(&program).options(["-cpu", "max"]).args([vector_bytes]).finish();
    let run = Run::dbt(&program).options(["--cpu", "max", "--hot-threshold", "20"]);
    let outcome = run.env("DBT_HOST_FEATURES", host_features).args([vector_bytes]).finish();
    outcome.succeeds().prints(&expected.succeeds().stdout);
}

#[test]
fn loops_at_128_bits_for_the_least_host() {
    loops_agree_with_qemu("16", "baseline");
}

#[test]
fn loops_at_512_bits() {
    loops_agree_with_qemu("64", "native");
}

#[test]
fn lengths_frames_faults_signatures_and_landing_pads() {
    let program = Build::file("newer/system.c").finish();
    for host_features in ["native", "baseline"] {
        let run = Run::dbt(&program).options(["--cpu", "max"]);
        let outcome = run.env("DBT_HOST_FEATURES", host_features).finish().succeeds();
        outcome.prints("ok\n").stderr_has("authentication failed").stderr_has("no landing pad");
    }
}

#[test]
fn an_access_that_faults_partway_can_be_restarted() {
    let program = Build::file("newer/restarts.c").finish();
    for (tiers, host_features) in [("first", "baseline"), ("optimized", "native")] {
        let run = Run::dbt(&program).options(["--cpu", "max", "--tiers", tiers]);
        run.env("DBT_HOST_FEATURES", host_features).finish().succeeds().prints("ok\n");
    }
}

#[test]
fn pairs_are_atomic_once_memory_is_shared() {
    let program = Build::file("newer/pairs.c").flags(["-O2"]).finish();
    for writer in ["thread", "process"] {
        Run::dbt(&program).options(["--cpu", "neoverse-n2"]).args([writer]).finish().succeeds();
    }
}

fn describing_program() -> std::path::PathBuf {
    const SOURCE: &str = r#"
        #include <arm_sve.h>
        #include <stdio.h>
        #include <sys/auxv.h>
        #include <sys/prctl.h>
        int main(void) {
            unsigned long first = svcntb(), zfr0;
            __asm__ volatile("mrs %0, id_aa64zfr0_el1" : "=r"(zfr0));
            printf("%lx %lx %lx, %lu", getauxval(AT_HWCAP), getauxval(AT_HWCAP2), zfr0, first);
            printf(" to %d\n", prctl(PR_SVE_SET_VL, 256));
        }"#;
    Build::text("newer/describe.c", SOURCE)
        .flags(["-march=armv9-a", "-mbranch-protection=standard"])
        .finish()
}

#[test]
fn each_model_has_its_features_and_lengths() {
    for (options, expected) in [
        ("--cpu neoverse-v1", "dffffffb 1f201 100000100000, 32 to 32\n"),
        ("--cpu neoverse-n2", "fffffffb 3f3ff 110100110021, 16 to 16\n"),
        ("--cpu neoverse-v2 --sve-bits 1024", "fffffffb 3f3ff 110100110021, 128 to 128\n"),
        ("--cpu max", "fffffffb 18048003ffff 110110100110021, 64 to 256\n"),
        ("--cpu max --sve-max-bits 256", "fffffffb 18048003ffff 110110100110021, 32 to 32\n"),
    ] {
        Run::dbt(describing_program())
            .options(options.split(' '))
            .finish()
            .succeeds()
            .prints(expected);
    }
}

#[test]
fn the_default_refuses_sve_and_names_a_model_that_has_it() {
    let outcome = Run::dbt(describing_program()).finish();
    outcome.stderr_has("SIGILL").stderr_has("(needs SVE: try --cpu neoverse-v1)");
}

#[test]
fn under_its_name_qemus_spellings_set_the_lengths() {
    let folder = tempfile::tempdir().unwrap();
    let qemu = folder.path().join("qemu-aarch64");
    std::os::unix::fs::symlink(crate::harness::dbt_binary(), &qemu).unwrap();
    for (options, expected) in [
        ("", "16 to 16"),
        ("-cpu max,sve256=on,pauth-impdef=on", "32 to 32"),
        ("-cpu max,sve-max-vq=8", "64 to 128"),
        ("-cpu max,sve-default-vector-length=16", "16 to 256"),
    ] {
        let run =
            Run::native(&qemu).args(options.split_terminator(' ')).args([describing_program()]);
        run.env("DBT_CACHE", "off").finish().succeeds().stdout_has(expected);
    }
}

#[test]
fn through_binfmt_armv9_needs_no_setting() {
    let script = r#"dbt binfmt install >/dev/null; "$PROGRAM"; QEMU_CPU=neoverse-v1 "$PROGRAM""#;
    let folder = Folder::new();
    if let Some(run) = with_private_registry(&folder, script) {
        let outcome = run.env("PROGRAM", describing_program()).finish();
        outcome.succeeds().stdout_has("16 to 16\ndffffffb");
    }
}
