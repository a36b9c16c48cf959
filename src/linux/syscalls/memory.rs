//! `mmap` and its family, and System V memory and semaphores.

use std::mem;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::Request;
use crate::address::GuestRange;
use crate::linux::abi::host::{HostSemaphoreSet, OWN_MAP_FLAGS};
use crate::linux::abi::{PROT_SEM, SemaphoreSet, TASK_SIZE};
use crate::linux::kernel::{Errno, SysResult, page_size, syscall};
use crate::linux::memory::{Mapping, pages};
use crate::linux::process::process;
use crate::linux::thread::Thread;
use crate::linux::user;

const ACCESS: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;

/// Under the personality `READ_IMPLIES_EXEC`, readable memory is executable too.
fn implied_protection(thread: &Thread, protection: i32) -> i32 {
    let is_implied = thread.read_implies_exec && protection & PROT_READ != 0;
    if is_implied { protection | PROT_EXEC } else { protection }
}

pub fn brk(thread: &mut Thread, request: Request) -> SysResult {
    let protection = implied_protection(thread, PROT_READ | PROT_WRITE);
    Ok(process().space().set_break(request.address(0), protection).0)
}

/// Makes a change with the protection that is implied, or as it was asked for if that is refused.
/// A file on a `noexec` mount never becomes executable.
fn with_implied<T>(
    thread: &Thread,
    asked: i32,
    mut change: impl FnMut(i32) -> SysResult<T>,
) -> SysResult<T> {
    let implied = implied_protection(thread, asked);
    match change(implied) {
        Err(Errno::EPERM | Errno::EACCES) if implied != asked => change(asked),
        result => result,
    }
}

pub fn mmap(thread: &mut Thread, request: Request) -> SysResult {
    let mut mapping = Mapping {
        address: request.address(0),
        length: request.args[1],
        protection: request.int(2) & ACCESS,
        flags: request.int(3) & !OWN_MAP_FLAGS,
        file: request.int(4),
        offset: request.args[5],
    };
    let mut space = process().space();
    if starts_image(&mapping) {
        mapping.address = space.place_image(mapping.length).unwrap_or_default();
    }
    with_implied(thread, mapping.protection, |protection| {
        space.map(Mapping { protection, ..mapping })
    })
    .map(|start| start.0)
}

/// A dynamic linker makes room for a whole library at once: by mapping its file, or, if it must align it, with an
/// inaccessible reservation that, unlike a stack or an arena, is not a whole number of pages. A wrong guess costs only speed.
fn starts_image(mapping: &Mapping) -> bool {
    let is_free = mapping.address.0 == 0 && mapping.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0;
    let is_code = mapping.protection & PROT_EXEC != 0 || mapping.flags & libc::MAP_DENYWRITE != 0;
    let is_file = mapping.flags & (MAP_ANONYMOUS | libc::MAP_TYPE) == MAP_PRIVATE;
    let is_reservation = mapping.flags == MAP_PRIVATE | MAP_ANONYMOUS && mapping.protection == 0;
    is_free
        && if is_file {
            is_code
        } else {
            is_reservation && !mapping.length.is_multiple_of(page_size())
        }
}

/// The pages that the first two arguments name.
fn named_pages(request: &Request, if_wrapping: Errno) -> SysResult<GuestRange> {
    pages(request.address(0), 0).ok_or(Errno::EINVAL)?;
    pages(request.address(0), request.args[1]).ok_or(if_wrapping)
}

pub fn munmap(_: &mut Thread, request: Request) -> SysResult {
    let (range, mut space) = (named_pages(&request, Errno::EINVAL)?, process().space());
    if range.is_empty() || range.end.0 > TASK_SIZE {
        return Err(Errno::EINVAL);
    }
    space.unmap(range).map(|()| 0)
}

pub fn mprotect(thread: &mut Thread, request: Request) -> SysResult {
    let range = named_pages(&request, Errno::ENOMEM)?;
    // That leaves out PROT_BTI and PROT_MTE, which none of our CPUs has.
    if request.args[2] & !((ACCESS | PROT_SEM | libc::PROT_GROWSDOWN | libc::PROT_GROWSUP) as u64)
        != 0
    {
        return Err(Errno::EINVAL);
    }
    let mut space = process().space();
    with_implied(thread, request.int(2), |protection| space.protect(range.clone(), protection))
        .map(|()| 0)
}

pub fn mremap(_: &mut Thread, request: Request) -> SysResult {
    let old = named_pages(&request, Errno::EINVAL)?;
    let length = request.args[2]
        .checked_next_multiple_of(page_size())
        .filter(|&length| length > 0)
        .ok_or(Errno::EINVAL)?;
    process().space().remap(old, length, request.int(3), request.address(4)).map(|start| start.0)
}

/// Like the kernel, it advises what is mapped even if there are holes.
pub fn madvise(_: &mut Thread, request: Request) -> SysResult {
    const MADV_GUARD_INSTALL: i32 = 102;
    let range = named_pages(&request, Errno::EINVAL)?;
    let discards = [
        libc::MADV_DONTNEED,
        libc::MADV_DONTNEED_LOCKED,
        libc::MADV_FREE,
        libc::MADV_REMOVE,
        MADV_GUARD_INSTALL,
    ];
    let owned = || process().space().owned().parts(&range).collect::<Vec<_>>();
    // The address space is not locked meanwhile, as populating or discarding much memory takes long.
    let parts = if range.is_empty() { vec![range.clone()] } else { owned() };
    for part in &parts {
        // SAFETY: the part is the guest's.
        unsafe { syscall!(madvise, part.start, part.end - part.start, request.int(2)) }?;
    }
    if discards.contains(&request.int(2)) {
        process().space().contents_changed(&range);
    }
    if parts == [range] { Ok(0) } else { Err(Errno::ENOMEM) }
}

/// For a call on a range that must be mapped, and that changes neither where things are nor what they hold.
pub fn if_mapped(_: &mut Thread, request: Request) -> SysResult {
    let range = request.address(0)..request.address(0) + request.args[1];
    let is_foreign = range.start < range.end && !process().space().owned().covers(&range);
    if is_foreign && pages(range.start, 0).is_some() {
        Err(Errno::ENOMEM)
    } else {
        request.forward()
    }
}

pub fn remap_file_pages(_: &mut Thread, request: Request) -> SysResult {
    let (range, space) =
        (request.address(0)..request.address(0) + request.args[1], process().space());
    if range.is_empty() || !space.owned().covers(&range) {
        return Err(Errno::EINVAL);
    }
    request.forward().inspect(|_| space.contents_changed(&range))
}

pub fn shmat(thread: &mut Thread, request: Request) -> SysResult {
    // SAFETY: all zeros is a `shmid_ds`, and the kernel writes no more than one.
    let length = unsafe {
        let mut segment: libc::shmid_ds = mem::zeroed();
        syscall!(shmctl, request.int(0), libc::IPC_STAT, &mut segment)?;
        segment.shm_segsz as u64
    };
    let flags = request.int(2) | if thread.read_implies_exec { libc::SHM_EXEC } else { 0 };
    process().space().attach(request.int(0), request.address(1), length, flags).map(|start| start.0)
}

pub fn shmdt(_: &mut Thread, request: Request) -> SysResult {
    process().space().detach(request.address(0)).map(|()| 0)
}

pub fn semctl(_: &mut Thread, request: Request) -> SysResult {
    let mut host = HostSemaphoreSet::default();
    match request.int(2) {
        libc::IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY => {
            let id = request.with(3, &mut host).forward()?;
            user::write(request.address(3), &SemaphoreSet::from(host)).map(|()| id)
        }
        libc::IPC_SET => {
            let permissions = user::read::<SemaphoreSet>(request.address(3))?.sem_perm;
            host[..permissions.len()].copy_from_slice(&permissions);
            request.with(3, &host).forward()
        }
        _ => request.forward(),
    }
}

/// A JIT asks for a core-serializing barrier to make its other threads run the code that it has just changed.
pub fn membarrier(_: &mut Thread, request: Request) -> SysResult {
    if request.int(0) == libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE {
        process().engine.synchronize_threads();
    }
    request.forward()
}
