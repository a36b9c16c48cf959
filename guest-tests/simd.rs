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
