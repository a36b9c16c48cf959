//! The files in /sys that identify the CPU. An x86-64 host lacks most of them, so they are
//! recognised by their paths.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, RawFd};

use crate::guest::model::CpuModel;
use crate::linux::files::descriptor_path;
use crate::linux::sys::kernel;
use crate::linux::sys::user::c_string;

const CPUS: &str = "/sys/devices/system/cpu";

/// The contents of the file at `path`, if it is one of these.
pub fn cpu_file(cpu: &CpuModel, folder: RawFd, path: &CStr) -> Option<String> {
    // The kernel resolves the part before the known names, so any way to that folder will do.
    let parent_of = |names: &str| {
        let parent = path.to_bytes().strip_suffix(names.as_bytes())?;
        let parent = c_string([parent, b"."].concat());
        descriptor_path(kernel::open(folder, &parent, libc::O_PATH).ok()?.as_raw_fd())
            .ok()?
            .into_string()
            .ok()
    };
    let is_register = |names| {
        let is_cpu =
            |parent: String| parent.strip_prefix(CPUS)?.strip_prefix("/cpu")?.parse::<u32>().ok();
        parent_of(names).and_then(is_cpu).is_some()
    };
    if is_register("regs/identification/midr_el1") {
        Some(format!("{:#018x}\n", cpu.midr()))
    } else if is_register("regs/identification/revidr_el1") {
        Some(format!("{:#018x}\n", 0))
    } else if parent_of("modalias").is_some_and(|parent| parent == CPUS) {
        let bits = (0..u128::BITS)
            .filter(|bit| cpu.hwcaps()[(bit / u64::BITS) as usize] >> (bit % u64::BITS) & 1 != 0);
        let features: String = bits.map(|bit| format!(",{bit:04X}")).collect();
        Some(format!("cpu:type:aarch64:feature:{features}\n"))
    } else {
        None
    }
}
