//! Either back end runs on either machine. `guest-tests/run-arm64` tests the code of the arm64 one.

use crate::harness::{Build, Run};

const SOURCE: &str = r#"
    __asm__(".globl sample; .type sample, %function; sample:"
            "ldp x2, x3, [x0], #16; smaddl x1, w2, w3, x1; ubfiz x4, x1, #3, #5; ret; .size sample, . - sample");
    int main(void) { return 0; }
"#;

fn host_code(host: &str) -> String {
    let program = Build::text("hosts/sample.c", SOURCE).finish();
    let outcome =
        Run::subcommand(["dump", "--host", host]).args([program]).args(["sample"]).finish();
    outcome
        .stdout
        .split_once("== Host code")
        .unwrap_or_else(|| panic!("{}", outcome.stderr))
        .1
        .to_owned()
}

#[test]
fn the_arm64_host_joins_what_the_lifter_split() {
    let code = host_code("arm64");
    for instruction in ["ldp x2, x3, [x0], #0x10", "smaddl x1, w2, w3, x1", "ubfiz x4, x1, #3, #5"]
    {
        assert!(code.contains(instruction), "no {instruction} in {code}");
    }
}

#[test]
fn the_x64_host_makes_x86_code() {
    let code = host_code("x64");
    assert!(code.contains("imul r"), "{code}");
}
