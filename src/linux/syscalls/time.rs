//! Clocks and sleeps.

use crate::linux::sys::kernel::{self, ClockQuery, Errno, RESTART, SysResult, Time};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

pub fn clock_gettime(_: &mut Task, request: Request) -> SysResult {
    let now = kernel::read_clock(ClockQuery::Time(request.int(0)))?;
    user::write(request.address(1), &now).map(|()| 0)
}

pub fn clock_getres(_: &mut Task, request: Request) -> SysResult {
    let resolution = kernel::read_clock(ClockQuery::Resolution(request.int(0)))?;
    user::write_optional(request.address(1), &resolution).map(|()| 0)
}

pub fn gettimeofday(_: &mut Task, request: Request) -> SysResult {
    if request.args[1] != 0 {
        return request.forward();
    }
    let now = kernel::read_clock(ClockQuery::TimeOfDay)?;
    user::write_optional(request.address(0), &now).map(|()| 0)
}

pub fn nanosleep(task: &mut Task, request: Request) -> SysResult {
    sleep(task, request, 0)
}

pub fn clock_nanosleep(task: &mut Task, request: Request) -> SysResult {
    if request.int(1) & libc::TIMER_ABSTIME != 0 {
        request.forward()
    } else {
        sleep(task, request, 2)
    }
}

/// A sleep that only dbt's own signals interrupt goes on for the time that is left. The duration is
/// argument `index`.
fn sleep(task: &mut Task, request: Request, index: usize) -> SysResult {
    let mut left = Time::default();
    let mut result = request.with(index + 1, &mut left).forward();
    while result == Err(Errno::EINTR) && task.signals.next_held().is_none() {
        let duration = left;
        result = request.with(index, &duration).with(index + 1, &mut left).forward();
        if result == Err(RESTART) && task.signals.next_held().is_some() {
            result = Err(Errno::EINTR);
        }
    }
    if result == Err(Errno::EINTR) {
        user::write_optional(request.address(index + 1), &left)?;
    }
    result
}
