//! dbt's own calls to the host's kernel. They bypass libc's wrappers, which would hide signals and
//! flags that a guest is entitled to.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::{io, mem};

pub use syscalls::{Errno, Sysno};
use zerocopy::FromZeros;

use crate::address::GuestAddr;
use crate::host::sys;
use crate::linux::abi::{OpenHow, SystemNames, host};

pub type SysResult<T = u64> = Result<T, Errno>;

/// A signal arrived before the call began. The guest makes the call again after its handler.
pub const RESTART: Errno = Errno::ERESTARTNOINTR;

/// A value that a syscall takes in a register.
pub trait Argument {
    fn register(self) -> u64;
}

macro_rules! integer_arguments {
    ($($integer:ty),*) => {$(
        impl Argument for $integer {
            fn register(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integer_arguments!(i32, u32, i64, u64, usize);

impl Argument for GuestAddr {
    fn register(self) -> u64 {
        self.0
    }
}

impl<T: ?Sized> Argument for &T {
    fn register(self) -> u64 {
        std::ptr::from_ref(self).expose_provenance() as u64
    }
}

impl<T: ?Sized> Argument for &mut T {
    fn register(self) -> u64 {
        std::ptr::from_mut(self).expose_provenance() as u64
    }
}

impl<T: Argument> Argument for Option<T> {
    fn register(self) -> u64 {
        self.map_or(0, T::register)
    }
}

pub fn registers<const N: usize>(given: [u64; N]) -> [u64; 6] {
    std::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

/// `syscall!(name, arguments...)` makes a host syscall, even if a signal is held for the guest. It
/// is unsafe, as [`call`] is.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {{
        use $crate::linux::sys::kernel;
        // In one expression, a temporary that an argument borrows lives until the call is over.
        kernel::call(
            kernel::Sysno::$name,
            &kernel::registers([$(kernel::Argument::register($argument)),*]),
        )
    }};
}
pub(in crate::linux) use syscall;

/// # Safety
/// The call must leave dbt's own memory and descriptors as Rust expects them.
pub unsafe fn call(number: Sysno, args: &[u64; 6]) -> SysResult {
    static NEVER: AtomicBool = AtomicBool::new(false);
    loop {
        // SAFETY: the caller guarantees it. The loop is needed because a signal handler can still
        // cancel the call at its last instruction.
        match decode(unsafe { sys::cancellable_syscall(&NEVER, number.id() as u64, args) }) {
            Err(RESTART) => {}
            result => return result,
        }
    }
}

pub fn decode(returned: i64) -> SysResult {
    const MAX_ERRNO: i64 = 4095;
    if (-MAX_ERRNO..0).contains(&returned) {
        Err(Errno::new(-returned as i32))
    } else {
        Ok(returned as u64)
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::EIO)
}

pub fn page_size() -> u64 {
    // SAFETY: it has no preconditions, and reads a variable of libc's.
    unsafe { getpagesize() as u64 }
}

unsafe extern "C" {
    fn getpagesize() -> i32;
}

/// Sleeps until a child or tracee has ended or has one of `events`. The guest's own `wait` can
/// still collect that state.
pub fn watch_child(pid: i32, events: i32) {
    let options = events | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: it is given no memory. Any other error means that the child is gone.
    while unsafe { syscall!(waitid, libc::P_PID, pid, 0, options, 0) } == Err(Errno::EINTR) {}
}

pub fn pid() -> i32 {
    std::process::id() as i32
}

pub fn tid() -> i32 {
    // SAFETY: gettid has no preconditions.
    unsafe { libc::gettid() }
}

/// Opens a file for dbt's own brief use.
pub fn open(folder: RawFd, path: &CStr, flags: i32) -> SysResult<OwnedFd> {
    // SAFETY: the path is a C string, and nothing else owns the new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(syscall!(openat, folder, path, flags | libc::O_CLOEXEC)? as RawFd))
    }
}

pub fn read_link(folder: RawFd, path: &CStr) -> SysResult<Vec<u8>> {
    let mut target = Vec::<u8>::with_capacity(libc::PATH_MAX as usize);
    // SAFETY: the kernel writes no more than the capacity, and says how much.
    unsafe {
        let length =
            syscall!(readlinkat, folder, path, target.spare_capacity_mut(), target.capacity())?;
        target.set_len(length as usize);
    }
    Ok(target)
}

/// Checks a permission as an `open` or `execve` would. An empty path names `folder` itself.
pub fn access(folder: RawFd, path: &CStr, mode: i32) -> SysResult<()> {
    let flags = libc::AT_EACCESS | libc::AT_EMPTY_PATH;
    // SAFETY: the path is a C string.
    match unsafe { syscall!(faccessat2, folder, path, mode, flags) } {
        // Linux has had the call since 5.8, and an old container filter answers EPERM.
        Err(Errno::ENOSYS | Errno::EPERM) => access_by_mode(folder, path, mode),
        result => result.map(drop),
    }
}

fn access_by_mode(folder: RawFd, path: &CStr, mode: i32) -> SysResult<()> {
    use rustix::{fs, process};
    let opened = (!path.is_empty()).then(|| open(folder, path, libc::O_PATH)).transpose()?;
    let file = opened.as_ref().map_or(folder, AsRawFd::as_raw_fd);
    // With equal ids the old call gives the same answer, and it knows of access control lists.
    if process::getuid() == process::geteuid() && process::getgid() == process::getegid() {
        let link = format!("/proc/thread-self/fd/{file}\0");
        // SAFETY: the path is a C string.
        match unsafe { syscall!(faccessat, libc::AT_FDCWD, link.as_bytes(), mode) } {
            Err(Errno::ENOENT) => {}
            result => return result.map(drop),
        }
    }
    // SAFETY: the descriptor is open while this function runs.
    let file = unsafe { BorrowedFd::borrow_raw(file) };
    let failed = |error: rustix::io::Errno| Errno::new(error.raw_os_error());
    let (status, mount) = (fs::fstat(file).map_err(failed)?, fs::fstatvfs(file).map_err(failed)?);
    let mut groups = process::getgroups().map_err(failed)?.into_iter().chain([process::getegid()]);
    let mut granted = match process::geteuid().as_raw() {
        0 => 0o6 | u32::from(status.st_mode & 0o111 != 0),
        user if user == status.st_uid => status.st_mode >> 6,
        _ if groups.any(|group| group.as_raw() == status.st_gid) => status.st_mode >> 3,
        _ => status.st_mode,
    } as i32;
    if mount.f_flag.contains(fs::StatVfsMountFlags::NOEXEC) {
        granted &= !libc::X_OK;
    }
    if mode & !granted == 0 { Ok(()) } else { Err(Errno::EACCES) }
}

/// Makes a syscall whose arguments are all plain numbers, and that cannot affect dbt's memory.
macro_rules! plain_syscall {
    ($($call:tt)*) => {
        // SAFETY: the call is given no pointer of dbt's.
        unsafe { syscall!($($call)*) }
    };
}

/// Zero asks for no signal.
pub fn signal_at_parents_death(signal: i32) {
    let _ = plain_syscall!(prctl, libc::PR_SET_PDEATHSIG, signal);
}

/// Zero if the parent is outside this process's pid namespace.
pub fn parent_pid() -> i32 {
    plain_syscall!(getppid).unwrap_or_default() as i32
}

/// Each is zero if it is outside this process's pid namespace.
pub fn group_and_session() -> [i32; 2] {
    [plain_syscall!(getpgid, 0), plain_syscall!(getsid, 0)].map(|id| id.unwrap_or_default() as i32)
}

/// False if there is no such thread. Signal 0 only asks.
pub fn send_signal(process: i32, tid: i32, signal: i32) -> bool {
    plain_syscall!(tgkill, process, tid, signal).is_ok()
}

/// Sends a signal to the calling thread.
pub fn raise(signal: i32) {
    send_signal(pid(), tid(), signal);
}

/// Has the kernel clear this word of the guest's, and wake its futex, when the calling thread ends.
/// libc does not miss its own word, because nothing joins one of dbt's threads.
pub fn clear_at_thread_exit(word: GuestAddr) {
    let _ = plain_syscall!(set_tid_address, word);
}

/// Gives the calling thread its own copy of what `flags` name.
pub fn unshare(flags: i32) {
    let _ = plain_syscall!(unshare, flags);
}

/// The `CLONE_NEW` flag of the namespace that a descriptor refers to.
pub fn namespace_kind(descriptor: RawFd) -> SysResult<i32> {
    plain_syscall!(ioctl, descriptor, libc::NS_GET_NSTYPE).map(|kind| kind as i32)
}

/// Fails if the process may lock no memory at all.
pub fn check_memory_locking() -> SysResult<()> {
    plain_syscall!(mlock, 0, 0).map(drop)
}

pub fn stays_open_across_exec(descriptor: RawFd) -> bool {
    plain_syscall!(fcntl, descriptor, libc::F_GETFD) == Ok(0)
}

/// Sets whether input on a descriptor sends `signal` to this process.
pub fn signal_on_input(descriptor: BorrowedFd, signal: i32, enabled: bool) -> SysResult<()> {
    /// From `asm-generic/fcntl.h`.
    const F_SETSIG: i32 = 10;
    let flags = if enabled { libc::O_ASYNC } else { 0 };
    for (command, value) in [(F_SETSIG, signal), (libc::F_SETOWN, pid()), (libc::F_SETFL, flags)] {
        plain_syscall!(fcntl, descriptor.as_raw_fd(), command, value)?;
    }
    Ok(())
}

/// Closes a descriptor that no Rust object will use again, such as one that was opened for the
/// guest.
pub fn close(descriptor: RawFd) {
    let _ = plain_syscall!(close, descriptor);
}

/// Sets a descriptor's `FD_CLOEXEC`.
pub fn close_at_exec(descriptor: RawFd, closes: bool) {
    let _ = plain_syscall!(fcntl, descriptor, libc::F_SETFD, i32::from(closes));
}

/// Makes one of the guest's descriptors refer to `file`. Of `flags`, only `O_CLOEXEC` counts.
pub fn replace(descriptor: RawFd, file: &OwnedFd, flags: i32) -> SysResult<()> {
    plain_syscall!(dup3, file.as_raw_fd(), descriptor, flags & libc::O_CLOEXEC).map(drop)
}

/// dbt's own copy of one of the guest's descriptors.
pub fn duplicate(descriptor: RawFd) -> SysResult<OwnedFd> {
    // SAFETY: nothing else owns the new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(syscall!(fcntl, descriptor, libc::F_DUPFD_CLOEXEC, 0)? as RawFd))
    }
}

pub fn blank_status() -> libc::stat {
    // SAFETY: the structure holds only integers.
    unsafe { mem::zeroed() }
}

/// The status of the file at `path`, or of `folder` itself if the path is empty.
pub fn status(folder: RawFd, path: &CStr) -> SysResult<libc::stat> {
    status_with(folder, path, libc::AT_EMPTY_PATH)
}

/// The status of `path` itself, even if it is a symbolic link.
pub fn link_status(path: &CStr) -> SysResult<libc::stat> {
    status_with(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW)
}

fn status_with(folder: RawFd, path: &CStr, flags: i32) -> SysResult<libc::stat> {
    let mut status = blank_status();
    let args = registers([folder as u64, path.register(), (&mut status).register(), flags as u64]);
    // SAFETY: the path is a C string, and the kernel writes one `stat`.
    unsafe { call(host::numbers::fstatat, &args) }.map(|_| status)
}

/// The `_SUPER_MAGIC` number of a file's file system.
pub fn file_system(descriptor: RawFd) -> SysResult<i64> {
    // SAFETY: `statfs` holds only integers, and the kernel writes one.
    unsafe {
        let mut system: libc::statfs = mem::zeroed();
        syscall!(fstatfs, descriptor, &mut system).map(|_| system.f_type)
    }
}

/// `fcntl` with one of the `F_OFD_` commands, for one byte. Returns the lock as the kernel leaves
/// it.
pub fn lock_byte(
    descriptor: RawFd,
    command: i32,
    kind: i32,
    offset: i64,
) -> SysResult<libc::flock> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let mut lock = libc::flock { l_type, l_whence, l_start: offset, l_len: 1, l_pid: 0 };
    // SAFETY: the kernel writes no more than one `flock`.
    unsafe { syscall!(fcntl, descriptor, command, &mut lock) }.map(|_| lock)
}

pub fn position(descriptor: RawFd) -> SysResult {
    plain_syscall!(lseek, descriptor, 0, libc::SEEK_CUR)
}

pub fn truncate(descriptor: RawFd) -> SysResult<()> {
    plain_syscall!(ftruncate, descriptor, 0).map(drop)
}

/// Asks whether `execve` would refuse this file because it is open for writing, or because a
/// security module forbids it. The call has a bad `argv`, so it runs nothing. Linux 5.9 to 6.7 read
/// `argv` before they open the file, and so tell nothing.
pub fn probe_exec(descriptor: RawFd) -> SysResult<()> {
    const BAD_POINTER: u64 = 1;
    // SAFETY: the path is a C string, and the call cannot succeed.
    match unsafe {
        syscall!(execveat, descriptor, c"", BAD_POINTER, BAD_POINTER, libc::AT_EMPTY_PATH)
    } {
        Err(refusal @ (Errno::EACCES | Errno::ETXTBSY)) => Err(refusal),
        _ => Ok(()),
    }
}

/// Succeeds if `path` exists and none of its names is a symbolic link. Linux 5.6 has the call.
pub fn check_no_links(path: &CStr) -> SysResult<()> {
    let flags = (libc::O_PATH | libc::O_CLOEXEC) as u64;
    let how = OpenHow { flags, mode: 0, resolve: libc::RESOLVE_NO_SYMLINKS };
    // SAFETY: the path is a C string, and `how` has the kernel's layout.
    let found = unsafe { syscall!(openat2, libc::AT_FDCWD, path, &how, size_of_val(&how)) }?;
    close(found as RawFd);
    Ok(())
}

pub fn forbid_new_privileges() {
    let _ = plain_syscall!(prctl, libc::PR_SET_NO_NEW_PRIVS, 1);
}

pub fn are_new_privileges_forbidden() -> bool {
    plain_syscall!(prctl, libc::PR_GET_NO_NEW_PRIVS) == Ok(1)
}

/// Whether the calling thread has `CAP_SYS_ADMIN`.
pub fn is_administrator() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_SYS_ADMIN: u32 = 21;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: this version has two groups of three sets, of which the effective one is the first.
    unsafe { syscall!(capget, &mut header, &mut sets) }.is_ok() && sets[0] >> CAP_SYS_ADMIN & 1 != 0
}

/// Installs a seccomp filter on the host.
pub fn add_filter<T: zerocopy::IntoBytes>(flags: u64, code: &[T]) -> SysResult {
    let program = [(size_of_val(code) / size_of::<libc::sock_filter>()) as u64, code.register()];
    // SAFETY: the kernel only reads the program.
    unsafe { syscall!(seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) }
}

/// As [`add_filter`], and returns the filter's listener.
pub fn add_listening_filter<T: zerocopy::IntoBytes>(flags: u64, code: &[T]) -> SysResult<OwnedFd> {
    let listener = add_filter(flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER, code)?;
    // SAFETY: nothing else owns the new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// The length of a System V memory segment.
pub fn segment_length(id: i32) -> SysResult<u64> {
    // SAFETY: `shmid_ds` holds only integers, and the kernel writes one.
    unsafe {
        let mut segment: libc::shmid_ds = mem::zeroed();
        syscall!(shmctl, id, libc::IPC_STAT, &mut segment).map(|_| segment.shm_segsz as u64)
    }
}

/// The program break as the kernel knows it. It belongs to dbt's libc, and the guest has another.
pub fn host_break() -> u64 {
    // SAFETY: this only reads the break.
    unsafe { libc::sbrk(0) as u64 }
}

/// What `uname -r` prints on the host.
pub fn release() -> Option<String> {
    let mut names = SystemNames::new_zeroed();
    // SAFETY: the kernel writes one `utsname`.
    unsafe { syscall!(uname, &mut names) }.ok()?;
    Some(CStr::from_bytes_until_nul(&names.release).ok()?.to_str().ok()?.into())
}

pub fn name_thread(name: &CStr) {
    // SAFETY: the name is a C string.
    let _ = unsafe { syscall!(prctl, libc::PR_SET_NAME, name) };
}

/// A `timespec` or a `timeval`.
pub type Time = [i64; 2];

#[derive(Clone, Copy)]
pub enum ClockQuery {
    Time(i32),
    Resolution(i32),
    TimeOfDay,
}

/// Asks the host's vDSO, so there is usually no syscall.
#[inline]
pub fn read_clock(query: ClockQuery) -> SysResult<Time> {
    let mut time = Time::default();
    let place = &raw mut time;
    // SAFETY: each call writes two words.
    let result = unsafe {
        match query {
            ClockQuery::Time(clock) => libc::clock_gettime(clock, place.cast()),
            ClockQuery::Resolution(clock) => libc::clock_getres(clock, place.cast()),
            ClockQuery::TimeOfDay => libc::gettimeofday(place.cast(), std::ptr::null_mut()),
        }
    };
    if result == 0 { Ok(time) } else { Err(Errno::last()) }
}

/// Ends the calling thread alone. Its stack is not freed.
pub fn exit_thread(status: i32) -> ! {
    loop {
        let _ = plain_syscall!(exit, status);
    }
}

pub fn exit_group(status: i32) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Whether a read of the descriptor would return at once.
pub fn is_readable(descriptor: RawFd) -> bool {
    let mut request = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: `request` is the one entry that the call is told of.
    unsafe { libc::poll(&mut request, 1, 0) > 0 }
}
