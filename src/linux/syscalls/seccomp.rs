//! `seccomp`, and the listener through which a supervisor answers for a filtered call.
//!
//! The listener is the host's own. dbt installs a host filter that notifies it of a range of
//! syscall numbers that no kernel has, and a thread asks its supervisor by making such a call.
//! The supervisor's dbt then puts the guest's number and architecture in the notification.

use libc::*;

use crate::address::GuestAddr;
use crate::linux::abi::AUDIT_ARCH_AARCH64;
use crate::linux::seccomp::bpf::{self, Encoded};
use crate::linux::seccomp::{Filter, Verdict, voucher};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::{inbox, user};
use crate::linux::task::Task;

/// The host number under which the guest's syscall 0 is put to a supervisor.
const FIRST_NOTIFYING_NUMBER: u32 = 0x0db7_0000;
const NOTIFYING_NUMBERS: u32 = 0x1_0000;
/// The result that stands for `SECCOMP_USER_NOTIF_FLAG_CONTINUE`.
const CONTINUE: u64 = 0xdb7c_0000_0000_0db7;

pub const IOCTL_NOTIF_RECV: u32 = 0xc050_2100;
pub const IOCTL_NOTIF_SEND: u32 = 0xc018_2101;

pub fn seccomp(task: &mut Task, request: Request) -> SysResult {
    let (flags, argument) = (u64::from(request.int(1) as u32), request.address(2));
    match request.int(0) as u32 {
        SECCOMP_SET_MODE_STRICT if flags == 0 && argument.0 == 0 => {
            task.seccomp.make_strict().map(|()| 0)
        }
        SECCOMP_SET_MODE_FILTER => add_filter(task, flags, argument),
        SECCOMP_GET_ACTION_AVAIL if flags == 0 => {
            let action: u32 = user::read(argument)?;
            let is_known = action & SECCOMP_RET_DATA == 0 && Verdict::decode(action).is_some();
            if is_known { Ok(0) } else { Err(Errno::EOPNOTSUPP) }
        }
        SECCOMP_GET_NOTIF_SIZES => request.forward(),
        _ => Err(Errno::EINVAL),
    }
}

/// `prctl(PR_SET_SECCOMP)`.
pub fn set_mode(task: &mut Task, mode: u64, filter: GuestAddr) -> SysResult {
    match u32::try_from(mode) {
        Ok(SECCOMP_MODE_STRICT) => task.seccomp.make_strict().map(|()| 0),
        Ok(SECCOMP_MODE_FILTER) => add_filter(task, 0, filter),
        _ => Err(Errno::EINVAL),
    }
}

fn add_filter(task: &mut Task, flags: u64, description: GuestAddr) -> SysResult {
    const KNOWN_FLAGS: u64 = 2 * SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV - 1;
    let has = |flag| flags & flag != 0;
    let (syncs, listens) = (has(SECCOMP_FILTER_FLAG_TSYNC), has(SECCOMP_FILTER_FLAG_NEW_LISTENER));
    let is_ambiguous = syncs && listens && !has(SECCOMP_FILTER_FLAG_TSYNC_ESRCH);
    let lacks_listener = has(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) && !listens;
    if has(!KNOWN_FLAGS) || is_ambiguous || lacks_listener {
        return Err(Errno::EINVAL);
    }
    let [length, code]: [u64; 2] = user::read(description)?;
    let length = usize::from(length as u16);
    if !(1..=bpf::MAX_INSTRUCTIONS).contains(&length) {
        return Err(Errno::EINVAL);
    }
    let may_gain_privileges = !kernel::are_new_privileges_forbidden();
    if may_gain_privileges && !kernel::is_administrator() {
        return Err(Errno::EACCES);
    }
    if code == 0 {
        return Err(Errno::EINVAL);
    }
    let filter = Filter::new(user::read_array(task.pointer(code), length)?)?;
    if syncs && let Some(tid) = task.seccomp.diverging_thread() {
        return if has(SECCOMP_FILTER_FLAG_TSYNC_ESRCH) {
            Err(Errno::ESRCH)
        } else {
            Ok(tid as u64)
        };
    }
    let listener = listens.then(|| new_listener(flags)).transpose()?;
    if may_gain_privileges {
        voucher::issue(&filter, syncs);
    }
    task.seccomp.add(filter)?;
    if syncs {
        task.seccomp.sync();
    }
    Ok(listener.map_or(0, |listener| std::os::fd::IntoRawFd::into_raw_fd(listener) as u64))
}

fn new_listener(flags: u64) -> SysResult<std::os::fd::OwnedFd> {
    let filter = [
        Encoded::new(BPF_LD | BPF_ABS, 0, [0, 0]),
        Encoded::new(BPF_ALU | BPF_AND, !(NOTIFYING_NUMBERS - 1), [0, 0]),
        Encoded::new(BPF_JMP | BPF_JEQ, FIRST_NOTIFYING_NUMBER, [0, 1]),
        Encoded::new(BPF_RET, SECCOMP_RET_USER_NOTIF, [0, 0]),
        Encoded::new(BPF_RET, SECCOMP_RET_ALLOW, [0, 0]),
    ];
    kernel::add_listening_filter(flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter)
}

/// Waits for the supervisor's answer. `None` means that the call is to go ahead.
pub fn ask_supervisor(number: i32, args: &[u64; 6]) -> Option<SysResult> {
    let answer = match u32::try_from(number) {
        Ok(number @ ..NOTIFYING_NUMBERS) => {
            inbox::call_unassigned(FIRST_NOTIFYING_NUMBER + number, args)
        }
        _ => Err(Errno::ENOSYS),
    };
    (answer != Ok(CONTINUE)).then_some(answer)
}

/// `SECCOMP_IOCTL_NOTIF_RECV`.
pub fn receive_notification(request: Request) -> SysResult {
    const DATA_OFFSET: u64 = std::mem::offset_of!(seccomp_notif, data) as u64;
    let result = request.forward()?;
    let data = request.address(2) + DATA_OFFSET;
    let number = user::read::<u32>(data)?.wrapping_sub(FIRST_NOTIFYING_NUMBER);
    if number < NOTIFYING_NUMBERS {
        // The instruction pointer that follows is dbt's, and the guest's is not known here.
        user::write(data, &[number, AUDIT_ARCH_AARCH64, 0, 0])?;
    }
    Ok(result)
}

/// `SECCOMP_IOCTL_NOTIF_SEND`.
pub fn send_answer(request: Request) -> SysResult {
    let [id, value, error_and_flags]: [u64; 3] = user::read(request.address(2))?;
    if value == 0 && error_and_flags == SECCOMP_USER_NOTIF_FLAG_CONTINUE << 32 {
        request.with(2, &[id, CONTINUE, 0]).forward()
    } else {
        request.forward()
    }
}
