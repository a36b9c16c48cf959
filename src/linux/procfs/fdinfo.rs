//! /proc/PID/fdinfo, which shows open flags as the host numbers them.

use crate::linux::abi::host::open_flags_to_guest;

pub fn with_guest_flags(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.flat_map(|line| translate(line).map_or_else(|| line.to_vec(), Into::into)).collect()
}

/// `None` for a line that holds no open flags.
fn translate(line: &[u8]) -> Option<String> {
    let line = str::from_utf8(line).ok()?.trim_end();
    let flags = |digits, radix| u64::from_str_radix(digits, radix).ok().map(open_flags_to_guest);
    if let Some(octal) = line.strip_prefix("flags:\t") {
        return Some(format!("flags:\t0{:o}\n", flags(octal, 8)?));
    }
    let (group, hex) = line.strip_prefix("fanotify ")?.split_once(" event-flags:")?;
    Some(format!("fanotify {group} event-flags:{:x}\n", flags(hex, 16)?))
}
