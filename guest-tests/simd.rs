//! Every Advanced SIMD encoding, against QEMU.

use crate::harness::{Build, Run};

fn agrees_with_qemu(cpu: &str) {
    let program = Build::file("simd/encodings.c").flags(["-fno-strict-aliasing"]).finish();
    let expected = Run::qemu(&program).options(["-cpu", cpu]).jailed().finish().succeeds().stdout;
    let outcome = Run::dbt(&program).options(["--cpu", cpu]).jailed().finish().succeeds().stdout;
    let defined = expected.lines().filter(|line| !line.ends_with("undefined")).count();
    assert!(defined > 10_000 && outcome.lines().count() == expected.lines().count());
    let wrong: Vec<_> =
        outcome.lines().zip(expected.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert!(
        wrong.is_empty(),
        "{} words differ from QEMU's, such as {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(20)]
    );
}

#[test]
fn every_encoding_on_a_neoverse_n1() {
    agrees_with_qemu("neoverse-n1");
}

#[test]
fn an_older_cpu_refuses_the_newer_encodings() {
    agrees_with_qemu("cortex-a53");
}

/// The first tier packs nothing, and other tests compare it with QEMU.
fn packed_loops_agree_with_the_first_tier(vector_bytes: &str, host_features: &str) {
    let program = Build::file("simd/kernels.c").flags(["-fno-strict-aliasing"]).finish();
    let [expected, packed] = ["first", "optimized"].map(|tier| {
        let run = Run::dbt(&program).options(["--cpu", "max", "--tiers", tier]);
        let run = run.env("DBT_HOST_FEATURES", host_features).args(["60", vector_bytes]);
        run.jailed().finish().succeeds()
    });
    assert!(expected.stdout.matches(" 1 faults").count() > 2);
    packed.prints(&expected.stdout);
}

#[test]
fn packed_kernels() {
    packed_loops_agree_with_the_first_tier("0", "native");
}

#[test]
fn packed_vectors_of_512_bits() {
    packed_loops_agree_with_the_first_tier("64", "native");
}

#[test]
fn packed_vectors_of_256_bits_on_the_least_host() {
    packed_loops_agree_with_the_first_tier("32", "baseline");
}
