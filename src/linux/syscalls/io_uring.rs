//! io_uring, as Linux 6.12 has it.
//!
//! The rings are the host's own, and nearly all entries mean the same on both machines. The others
//! hold open flags, an `epoll_event` or a path in the sysroot. `io_uring_enter` rewrites those in
//! place, submits them, and puts the guest's bytes back. The kernel has copied all that an entry
//! points to by then.
//!
//! A kernel thread that polled the queue would take entries before dbt saw them. So a ring that
//! asks for one gets none, and always says that its thread needs waking.

use std::ffi::CString;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::paths;
use super::signals::wait_with_mask;
use crate::address::GuestAddr;
use crate::linux::abi::host::{HostEpollEvent, open_flags_to_host};
use crate::linux::abi::{EpollEvent, OpenHow};
use crate::linux::memory::rings::{Ring, RingId, RingParameters};
use crate::linux::sys::kernel::{self, Argument, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

const SETUP_IOPOLL: u32 = 1 << 0;
const SETUP_SQPOLL: u32 = 1 << 1;
const SETUP_SQ_AFF: u32 = 1 << 2;
const SETUP_SQE128: u32 = 1 << 10;
const SETUP_SINGLE_ISSUER: u32 = 1 << 12;
const SETUP_NO_MMAP: u32 = 1 << 14;
const SETUP_REGISTERED_FD_ONLY: u32 = 1 << 15;
const SETUP_NO_SQARRAY: u32 = 1 << 16;
/// dbt knows a ring by its descriptor, so a ring must have one.
const SETUP_FLAGS: u32 = (2 * SETUP_NO_SQARRAY - 1) & !SETUP_REGISTERED_FD_ONLY;

/// It came with Linux 5.17, by which time each ring had an inode of its own.
const FEATURE_CQE_SKIP: u32 = 1 << 11;
const FEATURE_REG_REG_RING: u32 = 1 << 13;

const ENTER_GETEVENTS: u32 = 1 << 0;
const ENTER_EXT_ARG: u32 = 1 << 3;

const REGISTER_PROBE: u32 = 8;
const REGISTER_RING_FDS: u32 = 20;
const LAST_REGISTER_OPCODE: u32 = 30;

const OP_OPENAT: u8 = 18;
const OP_STATX: u8 = 21;
const OP_OPENAT2: u8 = 28;
const OP_EPOLL_CTL: u8 = 29;
const LAST_OP: u8 = 57;

const ENTRY_BYTES: u64 = 64;

/// The first half of `struct io_uring_sqe`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Submission {
    opcode: u8,
    flags_and_priority: [u8; 3],
    descriptor: i32,
    second_address: u64,
    address: u64,
    length: u32,
    operation_flags: u32,
}

/// An entry as the host is to see it, with the memory that it then points to.
struct Rewrite {
    place: GuestAddr,
    original: Submission,
    rewritten: Submission,
    _path: Option<CString>,
    _structure: Vec<u8>,
}

fn ring_id(descriptor: i32) -> SysResult<RingId> {
    kernel::status(descriptor.max(-1), c"").map(|status| (status.st_dev, status.st_ino))
}

pub fn setup(task: &mut Task, request: Request) -> SysResult {
    let mut parameters: RingParameters = user::read(request.address(1))?;
    let asked = parameters.flags;
    let is_polled = asked & SETUP_SQPOLL != 0;
    if asked & !SETUP_FLAGS != 0 || (is_polled && asked & SETUP_IOPOLL != 0) {
        return Err(Errno::EINVAL);
    }
    if is_polled {
        parameters.flags &= !(SETUP_SQPOLL | SETUP_SQ_AFF | SETUP_SINGLE_ISSUER);
    }
    let descriptor = request.with(1, &mut parameters).forward()? as i32;
    parameters.flags = asked;
    parameters.features &= !FEATURE_REG_REG_RING;
    let register = || {
        if parameters.features & FEATURE_CQE_SKIP == 0 {
            return Err(Errno::ENOSYS);
        }
        let placed = [parameters.completions, parameters.submissions];
        let placed =
            (asked & SETUP_NO_MMAP != 0).then(|| placed.map(|at| GuestAddr(at.user_address)));
        let ring = Ring { parameters, is_polled, queues: None, entries: None };
        task.process.space().rings.add(ring_id(descriptor)?, ring, placed);
        user::write(request.address(1), &parameters)
    };
    register().inspect_err(|_| kernel::close(descriptor)).map(|()| descriptor as u64)
}

pub fn register(_: &mut Task, request: Request) -> SysResult {
    const PROBE_HEADER_BYTES: u64 = 16;
    const PROBE_OP_BYTES: u64 = 8;
    match request.int(1) as u32 {
        REGISTER_PROBE => {
            let (probe, known) = (request.address(2), LAST_OP + 1);
            request.forward()?;
            let [last, count]: [u8; 2] = user::read(probe)?;
            for op in u64::from(known)..count.into() {
                user::write(probe + PROBE_HEADER_BYTES + op * PROBE_OP_BYTES, &0u64)?;
            }
            user::write(probe, &[last.min(LAST_OP), count.min(known)]).map(|()| 0)
        }
        opcode if opcode == REGISTER_RING_FDS || opcode > LAST_REGISTER_OPCODE => {
            Err(Errno::EINVAL)
        }
        _ => request.forward(),
    }
}

pub fn enter(task: &mut Task, request: Request) -> SysResult {
    let id = ring_id(request.int(0))?;
    let ring = task.process.space().rings.get(id).ok_or(Errno::EOPNOTSUPP)?;
    let asked = request.int(1) as u32;
    let most = if ring.is_polled { ring.parameters.submission_entries } else { asked };
    let (count, rewrites) = pending_entries(task, &ring, most).unwrap_or((most, Vec::new()));
    if rewrites.is_empty() && !ring.is_polled && count == asked {
        return submit_and_wait(task, request);
    }

    // The guest may reuse a submitted entry at once, so its bytes go back before any waiting.
    rewrites.iter().for_each(|rewrite| _ = user::write(rewrite.place, &rewrite.rewritten));
    let submitted = request.with(1, count).with(2, 0).with(3, 0).with(4, 0).with(5, 0).forward();
    for Rewrite { place, original, rewritten, .. } in rewrites {
        if user::read(place) == Ok(rewritten) {
            let _ = user::write(place, &original);
        }
    }
    let submitted = submitted?;
    let result = if ring.is_polled { asked.into() } else { submitted };
    // As in the kernel, a call that submits fewer entries than it was asked to does not wait.
    let expected = if ring.is_polled { count } else { asked };
    if submitted != u64::from(expected) || request.int(3) as u32 & ENTER_GETEVENTS == 0 {
        return Ok(result);
    }
    match submit_and_wait(task, request.with(1, 0)) {
        Err(error) if result == 0 => Err(error),
        _ => Ok(result),
    }
}

fn submit_and_wait(task: &mut Task, request: Request) -> SysResult {
    let flags = request.int(3) as u32;
    if flags & ENTER_GETEVENTS == 0 {
        request.forward()
    } else if flags & ENTER_EXT_ARG == 0 {
        wait_with_mask(task, request.address(4), request.args[5], |mask| {
            request.with(4, mask).forward()
        })
    } else {
        let [mask, sizes, timeout]: [u64; 3] = user::read(request.address(4))?;
        wait_with_mask(task, GuestAddr(mask), u64::from(sizes as u32), |mask| {
            request.with(4, &[mask.register(), sizes, timeout]).forward()
        })
    }
}

/// How many entries are waiting, up to `most`, and the rewrites that they need.
fn pending_entries(task: &Task, ring: &Ring, most: u32) -> SysResult<(u32, Vec<Rewrite>)> {
    let (queues, entries) = ring.queues.zip(ring.entries).ok_or(Errno::EFAULT)?;
    let RingParameters { submission_entries: capacity, flags, submissions, .. } = ring.parameters;
    let word = |offset: u32| user::read::<u32>(queues + offset.into());
    let head = word(submissions.head)?;
    let count = word(submissions.tail)?.wrapping_sub(head).min(capacity).min(most);
    let entry_bytes = if flags & SETUP_SQE128 == 0 { ENTRY_BYTES } else { 2 * ENTRY_BYTES };
    let mut rewrites = Vec::new();
    for slot in (0..count).map(|position| head.wrapping_add(position) % capacity) {
        let index =
            if flags & SETUP_NO_SQARRAY == 0 { word(submissions.array + 4 * slot)? } else { slot };
        if index < capacity {
            rewrites.extend(rewrite(task, entries + u64::from(index) * entry_bytes));
        }
    }
    Ok((count, rewrites))
}

/// `None` if the entry is right as it is, or if it has a bad pointer for the kernel to report.
fn rewrite(task: &Task, place: GuestAddr) -> Option<Rewrite> {
    let original: Submission = user::read(place).ok()?;
    let (mut rewritten, mut structure) = (original, Vec::new());
    let path_follows = match original.opcode {
        OP_OPENAT => {
            rewritten.operation_flags = open_flags_to_host(original.operation_flags.into()) as u32;
            Some(paths::last_link(rewritten.operation_flags as i32, libc::O_NOFOLLOW))
        }
        OP_OPENAT2 => {
            let (from, size) = (task.pointer(original.second_address), size_of::<OpenHow>());
            let mut how: OpenHow =
                user::read_extensible(from, original.length.into(), size as u64).ok()?;
            how.flags = open_flags_to_host(how.flags);
            structure = how.as_bytes().to_vec();
            (rewritten.second_address, rewritten.length) =
                ((&structure[..]).register(), size as u32);
            (how.resolve == 0).then(|| paths::last_link(how.flags as i32, libc::O_NOFOLLOW))
        }
        OP_STATX => {
            Some(paths::last_link(original.operation_flags as i32, libc::AT_SYMLINK_NOFOLLOW))
        }
        OP_EPOLL_CTL => {
            let event: EpollEvent = user::read(task.pointer(original.address)).ok()?;
            structure = HostEpollEvent::from(event).as_bytes().to_vec();
            rewritten.address = (&structure[..]).register();
            None
        }
        ..=LAST_OP => return None,
        // A newer operation may have a layout that differs. This one fails with EINVAL.
        _ => {
            rewritten.opcode = u8::MAX;
            None
        }
    };
    let path = path_follows.and_then(|last| {
        task.process.redirect(&user::read_path(task.pointer(original.address)).ok()?, last)
    });
    rewritten.address = path.as_deref().map_or(rewritten.address, |path| path.register());
    (rewritten != original).then_some(Rewrite {
        place,
        original,
        rewritten,
        _path: path,
        _structure: structure,
    })
}
