//! `mmap` and its family, and System V memory and semaphores.

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::userfaults;
use crate::address::GuestRange;
use crate::guest::model::Feature;
use crate::linux::abi::host::{HostSemaphoreSet, OWN_MAP_FLAGS};
use crate::linux::abi::{MADV_GUARD_INSTALL, PROT_SEM, SemaphoreSet, TASK_SIZE};
use crate::linux::memory::{Mapping, PROT_BTI, has_large_pages, host_page_end, page_size, pages};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::sys::user;
use crate::linux::task::Task;

const ACCESS: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;

/// The bits of a protection that the CPU has. None that dbt models has `PROT_MTE`.
fn known_protections(task: &Task) -> i32 {
    if task.process.cpu.has(Feature::Bti) { ACCESS | PROT_BTI } else { ACCESS }
}

/// Under the personality `READ_IMPLIES_EXEC`, readable memory is executable too.
fn implied_protection(task: &Task, protection: i32) -> i32 {
    let is_implied = task.read_implies_exec && protection & PROT_READ != 0;
    if is_implied { protection | PROT_EXEC } else { protection }
}

pub fn brk(task: &mut Task, request: Request) -> SysResult {
    let protection = implied_protection(task, PROT_READ | PROT_WRITE);
    Ok(task.process.space().set_break(request.address(0), protection).0)
}

/// Makes a change with the protection that is implied, or as it was asked for if that is refused.
/// A file on a `noexec` mount never becomes executable.
fn with_implied<T>(
    task: &Task,
    asked: i32,
    mut change: impl FnMut(i32) -> SysResult<T>,
) -> SysResult<T> {
    let implied = implied_protection(task, asked);
    match change(implied) {
        Err(Errno::EPERM | Errno::EACCES) if implied != asked => change(asked),
        result => result,
    }
}

pub fn mmap(task: &mut Task, request: Request) -> SysResult {
    let mut mapping = Mapping {
        address: request.address(0),
        length: request.args[1],
        protection: request.int(2) & known_protections(task),
        flags: request.int(3) & !OWN_MAP_FLAGS,
        file: request.int(4),
        offset: request.args[5],
    };
    if mapping.flags & libc::MAP_SHARED != 0 {
        task.expect_observers();
    }
    let mut space = task.process.space();
    if starts_image(&mapping) {
        mapping.address = space.place_image(mapping.length).unwrap_or_default();
    }
    with_implied(task, mapping.protection, |protection| {
        space.map(Mapping { protection, ..mapping })
    })
    .map(|start| start.0)
}

/// Guesses whether a dynamic linker is making room for a library. It does that in one call: by
/// mapping the file or, if it must align the library, with an inaccessible reservation. Unlike a
/// stack or an arena, that reservation is not a whole number of pages. A wrong guess costs only
/// speed.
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

pub fn munmap(task: &mut Task, request: Request) -> SysResult {
    let (range, mut space) = (named_pages(&request, Errno::EINVAL)?, task.process.space());
    if range.is_empty() || range.end.0 > TASK_SIZE {
        return Err(Errno::EINVAL);
    }
    space.unmap(range).map(|()| 0)
}

pub fn mprotect(task: &mut Task, request: Request) -> SysResult {
    let range = named_pages(&request, Errno::ENOMEM)?;
    if range.is_empty() {
        return request.forward();
    }
    if request.args[2]
        & !((known_protections(task) | PROT_SEM | libc::PROT_GROWSDOWN | libc::PROT_GROWSUP) as u64)
        != 0
    {
        return Err(Errno::EINVAL);
    }
    if implied_protection(task, request.int(2)) & PROT_EXEC != 0 {
        userfaults::check_executable(task, &range)?;
    }
    let mut space = task.process.space();
    with_implied(task, request.int(2), |protection| space.protect(range.clone(), protection))
        .map(|()| 0)
}

pub fn mremap(task: &mut Task, request: Request) -> SysResult {
    let old = named_pages(&request, Errno::EINVAL)?;
    let length = request.args[2]
        .checked_next_multiple_of(page_size())
        .filter(|&length| length > 0)
        .ok_or(Errno::EINVAL)?;
    let (flags, target) = (request.int(3), request.address(4));
    let moving = libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
    let allowed = if flags & libc::MREMAP_MAYMOVE == 0 { 0 } else { libc::MREMAP_MAYMOVE | moving };
    let is_too_high =
        flags & libc::MREMAP_FIXED != 0 && target.0.saturating_add(length) > TASK_SIZE;
    if flags & !allowed != 0 || is_too_high {
        return Err(Errno::EINVAL);
    }
    task.process.space().remap(old, length, flags, target).map(|start| start.0)
}

/// Fails a call on a range that is not mapped. The kernel judges the other arguments and the
/// caller's rights first, which the host does here for an empty range.
fn refuse_unmapped(request: Request) -> SysResult {
    request.with(1, 0u64).forward().and(Err(Errno::ENOMEM))
}

/// As in the kernel, a range with holes is advised wherever it is mapped, and the call then fails.
pub fn madvise(task: &mut Task, request: Request) -> SysResult {
    let range = named_pages(&request, Errno::EINVAL)?;
    let discards = [
        libc::MADV_DONTNEED,
        libc::MADV_DONTNEED_LOCKED,
        libc::MADV_FREE,
        libc::MADV_REMOVE,
        MADV_GUARD_INSTALL,
    ];
    let owned = || task.process.space().owned().parts(&range).collect::<Vec<_>>();
    // The address space is not locked meanwhile, as populating or discarding much memory takes
    // long.
    let parts = if range.is_empty() { vec![range.clone()] } else { owned() };
    for part in &parts {
        request.with(0, part.start).with(1, part.end - part.start).forward()?;
    }
    if discards.contains(&request.int(2)) {
        task.process.space().contents_changed(&range);
    }
    if parts == [range] { Ok(0) } else { refuse_unmapped(request) }
}

/// For a call on a range that must be mapped, and that changes neither where things are nor what
/// they hold.
pub fn if_mapped(task: &mut Task, request: Request) -> SysResult {
    let start = request.address(0);
    // The host touches nothing if the range wraps around, and each call has its own answer.
    let range = start..host_page_end(start + request.args[1]);
    let is_foreign = range.start < range.end && !task.process.space().owned().covers(&range);
    if is_foreign && pages(start, 0).is_some() {
        refuse_unmapped(request)
    } else {
        request.forward()
    }
}

pub fn msync(task: &mut Task, request: Request) -> SysResult {
    pages(request.address(0), 0).ok_or(Errno::EINVAL)?;
    // The kernel's rounding wraps around to zero.
    let length = request.args[1].checked_next_multiple_of(page_size()).unwrap_or(0);
    if_mapped(task, request.with(1, length))
}

/// A large page counts as resident if any of it is.
pub fn mincore(task: &mut Task, request: Request) -> SysResult {
    if !has_large_pages() {
        return if_mapped(task, request);
    }
    let range = named_pages(&request, Errno::ENOMEM)?;
    let mut parts = vec![0u8; (page_size() / kernel::page_size()) as usize];
    for (index, page) in (0..).zip((range.start.0..range.end.0).step_by(page_size() as usize)) {
        if_mapped(task, request.with(0, page).with(1, page_size()).with(2, &mut parts[..]))?;
        user::write(request.address(2) + index, &u8::from(parts.iter().any(|part| part & 1 != 0)))?;
    }
    Ok(0)
}

pub fn remap_file_pages(task: &mut Task, request: Request) -> SysResult {
    let (range, space) =
        (request.address(0)..request.address(0) + request.args[1], task.process.space());
    if range.is_empty() || !space.owned().covers(&range) {
        return Err(Errno::EINVAL);
    }
    request.forward().inspect(|_| space.contents_changed(&range))
}

pub fn shmat(task: &mut Task, request: Request) -> SysResult {
    let flags = request.int(2) | if task.read_implies_exec { libc::SHM_EXEC } else { 0 };
    task.expect_observers();
    task.process.space().attach(request.int(0), request.address(1), flags).map(|start| start.0)
}

pub fn shmdt(task: &mut Task, request: Request) -> SysResult {
    task.process.space().detach(request.address(0)).map(|()| 0)
}

pub fn semctl(_: &mut Task, request: Request) -> SysResult {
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

/// A JIT asks for a core-serializing barrier to make its other threads run the code that it has
/// just changed. On arm64 the other barriers do that too, since any interrupt synchronizes a core.
pub fn membarrier(task: &mut Task, request: Request) -> SysResult {
    if request.int(0) == libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE {
        task.process.engine.synchronize_threads();
    } else {
        task.process.engine.wait_for_stragglers();
    }
    request.forward()
}
