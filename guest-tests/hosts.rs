//! Either back end runs on either machine. `guest-tests/run-arm64` tests the code of the arm64 one.

use crate::harness::{Build, Run};

const SAMPLE: &str = "ldp x2, x3, [x0], #16; smaddl x1, w2, w3, x1; ubfiz x4, x1, #3, #5";

/// What `dbt dump` makes of a function with this body.
fn host_code(options: &str, body: &str) -> String {
    let source = format!(
        r#"__asm__(".arch armv9-a+sha2; .globl sample; .type sample, %function; sample:"
                   "{body}; ret; .size sample, . - sample");
           int main(void) {{ return 0; }}"#
    );
    let program = Build::text("hosts/sample.c", &source).finish();
    let outcome = Run::subcommand(["dump"])
        .args(options.split(' '))
        .args([program])
        .args(["sample"])
        .finish();
    outcome
        .stdout
        .split_once("== Host code")
        .unwrap_or_else(|| panic!("{}", outcome.stderr))
        .1
        .to_owned()
}

#[track_caller]
fn assert_has(code: &str, instructions: &[&str]) {
    for instruction in instructions {
        assert!(code.contains(instruction), "no {instruction} in {code}");
    }
}

#[test]
fn the_arm64_host_joins_what_the_lifter_split() {
    let joined = ["ldp x2, x3, [x0], #0x10", "smaddl x1, w2, w3, x1", "ubfiz x4, x1, #3, #5"];
    assert_has(&host_code("--host arm64", SAMPLE), &joined);
}

#[test]
fn the_arm64_host_does_not_take_a_null_address_for_its_own_sp() {
    let code = host_code("--host arm64", "dc zva, xzr");
    assert_has(&code, &["mov w16, #0", "stp q30, q30, [x16]"]);
}

#[test]
fn the_arm64_host_needs_no_helper_for_sves_negated_sums_or_even_products() {
    let body = "ptrue p0.b; fnmla z0.s, p0/m, z1.s, z2.s; smullb z3.d, z4.s, z5.s";
    let code = host_code("--host arm64 --cpu neoverse-v2", body);
    assert_has(&code, &["fneg v30.4s, v0.4s", "fmls v30.4s, v1.4s, v2.4s", "mov v0.16b, v30.16b"]);
    assert_has(&code, &["xtn v30.2s", "xtn v31.2s", "smull v3.2d, v30.2s, v31.2s"]);
}

#[test]
fn an_arm64_host_without_sha2_computes_the_rounds_inline() {
    let code = host_code("--host arm64 --host-features baseline", "sha256h q0, q1, v2.4s");
    assert_has(&code, &["ror #25"]);
}

#[test]
fn the_x64_host_makes_x86_code() {
    let code = host_code("--host x64", SAMPLE);
    assert_has(&code, &["imul r"]);
}
