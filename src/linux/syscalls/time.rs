//! Clocks and sleeps.

use crate::linux::sys::kernel::{self, ClockQuery, Errno, RESTART, SysResult, Time};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::{PausedSleep, Task};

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

/// A relative sleep, whose duration is argument `index`. If it is interrupted with no signal for the
/// guest, the call is made again and sleeps only for the time that was left.
fn sleep(task: &mut Task, request: Request, index: usize) -> SysResult {
    let paused = task.paused_sleep.take().filter(|paused| paused.args == request.args);
    let call = paused.as_ref().map_or(request, |paused| request.with(index, &paused.left));
    let mut left = Time::default();
    match (call.with(index + 1, &mut left).forward(), paused) {
        (Err(Errno::EINTR), _) => {}
        (Err(RESTART), Some(paused)) => left = paused.left,
        (result, _) => return result,
    }
    if task.signals.next_held().is_some() {
        return user::write_optional(request.address(index + 1), &left).and(Err(Errno::EINTR));
    }
    task.paused_sleep = Some(PausedSleep { args: request.args, left });
    Err(RESTART)
}
