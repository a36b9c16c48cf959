//! Signals as gdb numbers them.

const LAST_SIGNAL: i32 = 64;

const UNKNOWN: u8 = 143;
const SIG33: u8 = 45;
const SIG64: u8 = 78;

/// gdb's numbers for Linux's signals from 1 to 32. It has no SIGSTKFLT.
#[rustfmt::skip]
const LOW_SIGNALS: [u8; 32] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, UNKNOWN,
    20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12, 77,
];

pub fn to_gdb(linux: i32) -> u8 {
    match linux {
        1..=32 => LOW_SIGNALS[linux as usize - 1],
        33..LAST_SIGNAL => SIG33 + (linux - 33) as u8,
        LAST_SIGNAL => SIG64,
        _ => UNKNOWN,
    }
}

pub fn to_linux(gdb: u8) -> Option<i32> {
    (1..=LAST_SIGNAL).find(|&linux| to_gdb(linux) == gdb)
}
