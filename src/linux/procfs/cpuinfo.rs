//! /proc/cpuinfo.

use std::fs;

use crate::guest::model::CpuModel;

/// One entry for each CPU that the host has online.
pub fn text(cpu: &CpuModel) -> String {
    let features = cpu.feature_names().collect::<Vec<_>>().join(" ");
    let field = |shift: u32, bits: u32| cpu.midr() >> shift & ((1 << bits) - 1);
    let (implementer, variant, part, revision) =
        (field(24, 8), field(20, 4), field(4, 12), field(0, 4));
    let host = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let entry = |processor| {
        format!(
            "{processor}\nBogoMIPS\t: 2000.00\nFeatures\t: {features}\n\
             CPU implementer\t: {implementer:#04x}\nCPU architecture: 8\n\
             CPU variant\t: {variant:#x}\nCPU part\t: {part:#05x}\nCPU revision\t: {revision}\n\n"
        )
    };
    host.lines().filter(|line| line.starts_with("processor\t")).map(entry).collect()
}
