//! Clocks, which libc reads with no syscall, and sleeps.

use std::ptr;

use super::Request;
use crate::linux::kernel::{Errno, RESTART, SysResult};
use crate::linux::thread::Thread;
use crate::linux::user;

type Time = [i64; 2];

fn read_clock(read: impl FnOnce(*mut Time) -> i32) -> SysResult<Time> {
    let mut time = Time::default();
    if read(&mut time) == 0 { Ok(time) } else { Err(Errno::last()) }
}

pub fn clock_gettime(_: &mut Thread, request: Request) -> SysResult {
    // SAFETY: a `Time` is a `timespec`.
    let now = read_clock(|time| unsafe { libc::clock_gettime(request.int(0), time.cast()) })?;
    user::write(request.address(1), &now).map(|()| 0)
}

pub fn clock_getres(_: &mut Thread, request: Request) -> SysResult {
    // SAFETY: a `Time` is a `timespec`.
    let resolution = read_clock(|time| unsafe { libc::clock_getres(request.int(0), time.cast()) })?;
    user::write_optional(request.address(1), &resolution).map(|()| 0)
}

pub fn gettimeofday(_: &mut Thread, request: Request) -> SysResult {
    if request.args[1] != 0 {
        return request.forward();
    }
    // SAFETY: a `Time` is a `timeval`.
    let now = read_clock(|time| unsafe { libc::gettimeofday(time.cast(), ptr::null_mut()) })?;
    user::write_optional(request.address(0), &now).map(|()| 0)
}

pub fn nanosleep(thread: &mut Thread, request: Request) -> SysResult {
    sleep(thread, request, 0)
}

pub fn clock_nanosleep(thread: &mut Thread, request: Request) -> SysResult {
    if request.int(1) & libc::TIMER_ABSTIME != 0 {
        request.forward()
    } else {
        sleep(thread, request, 2)
    }
}

/// A sleep that only dbt's own signals interrupt goes on for the time that is left. The duration is argument `index`.
fn sleep(thread: &mut Thread, request: Request, index: usize) -> SysResult {
    let mut left = Time::default();
    let mut result = request.with(index + 1, &mut left).forward();
    while result == Err(Errno::EINTR) && thread.signals.next_held().is_none() {
        let duration = left;
        result = request.with(index, &duration).with(index + 1, &mut left).forward();
        if result == Err(RESTART) && thread.signals.next_held().is_some() {
            result = Err(Errno::EINTR);
        }
    }
    if result == Err(Errno::EINTR) {
        user::write_optional(request.address(index + 1), &left)?;
    }
    result
}
