//! The host's clocks.

use std::time::Duration;

use libc::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME,
    CLOCK_TAI, clockid_t, timespec,
};

#[inline]
fn nanoseconds(clock: clockid_t) -> Option<u64> {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    let is_read = unsafe { libc::clock_gettime(clock, &raw mut now) } == 0;
    is_read.then_some(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}

/// Reads a clock for the guest, if it is one of those that a vDSO serves.
#[inline]
pub(super) fn vdso_nanoseconds(clock: clockid_t) -> Option<u64> {
    match clock {
        CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW..=CLOCK_BOOTTIME | CLOCK_TAI => {
            nanoseconds(clock)
        }
        _ => None,
    }
}

pub fn time_since_boot() -> Duration {
    Duration::from_nanos(nanoseconds(CLOCK_BOOTTIME).unwrap_or(0))
}

/// The CPU time that this process has used.
pub fn cpu_time() -> Duration {
    Duration::from_nanos(nanoseconds(CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0))
}
