//! Each `--cpu` runs just the instructions that it advertises.

use crate::harness::{Build, Run};

fn probe() -> Run {
    // Only the assembler is told of the newer instructions, so that the compiler uses none.
    let source = include_str!("guests/instructions/features.c");
    let source = format!("__asm__(\".arch armv8.4-a+crypto+sha3+fp16\");\n{source}");
    Run::dbt(Build::text("instructions/features.c", source).finish())
}

#[test]
fn the_default_is_a_neoverse_n1_and_two_cortexes_match_it() {
    let cpu = |name| vec!["--cpu", name];
    for (options, midr) in
        [(vec![], "414fd0c1"), (cpu("cortex-a55"), "412fd050"), (cpu("cortex-a76"), "414fd0b1")]
    {
        probe().options(options).finish().succeeds().prints(&format!(
        "runs: aes pmull sha1 sha256 crc32 ldadd swp cas casp ldlar ldapr cvap half halves rdm dot\n\
             ids 61 0 ff ff ff ff ff ff 0 0 0 0 0 0 0 0\n\
             isar5 11120, isar6 10, mvfr0 200, mvfr1 13211100\n\
             hwcap 119ffb, hwcap2 0, midr {midr}\n\
             pfr0 110011, isar0 100010211120, isar1 100001\n\
             fpcr 7c80000, zfr0 0, counter right\n"
    ));
    }
}

#[test]
fn the_armv8_0_models_refuse_newer_instructions() {
    for (model, midr) in
        [("cortex-a53", "410fd034"), ("cortex-a57", "411fd070"), ("cortex-a72", "410fd083")]
    {
        probe().options(["--cpu", model]).finish().succeeds().prints(&format!(
            "runs: aes pmull sha1 sha256 crc32\n\
             ids 61 0 ff ff ff ff ff ff 0 0 0 0 0 0 0 0\n\
             isar5 11120, isar6 0, mvfr0 200, mvfr1 12111100\n\
             hwcap 8fb, hwcap2 0, midr {midr}\n\
             pfr0 11, isar0 11120, isar1 0\n\
             fpcr 7c00000, zfr0 0, counter right\n"
        ));
    }
}
