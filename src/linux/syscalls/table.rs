//! Every syscall of arm64 Linux 6.12: its name, what it takes and gives, and its handler. A row
//! with no handler goes to the host's kernel as it is.

use syscalls::aarch64::Sysno;

use super::{
    Handler, clone, exec, files, io_uring, locking, memory, paths, poll, prctl, process, ptrace,
    seccomp, signals, time, userfaults,
};
use crate::linux::abi::host::numbers;
use crate::linux::observe::{Arg, Returns, Signature};
use crate::linux::sys::kernel::{self, Errno, SysResult};
use crate::linux::sys::request::Request;
use crate::linux::task::Task;

pub struct Row {
    pub signature: Signature,
    /// The host's number for the call.
    pub host: kernel::Sysno,
    pub handler: Handler,
}

fn forward(_: &mut Task, request: Request) -> SysResult {
    request.forward()
}

/// Fails as on a kernel that was built without the feature.
fn absent(_: &mut Task, _: Request) -> SysResult {
    Err(Errno::ENOSYS)
}

macro_rules! table {
    ($($name:ident($($arg:ident),*) $(-> $returns:ident)? $(=> $handler:expr)?;)*) => {
        pub fn row(number: i32) -> Option<&'static Row> {
            match Sysno::new(number as u32 as usize)? {
                $(Sysno::$name => Some(&Row {
                    signature: Signature {
                        name: stringify!($name),
                        args: &[$(Arg::$arg),*],
                        returns: table!(@first $(Returns::$returns,)? Returns::Number),
                    },
                    host: numbers::$name,
                    handler: table!(@first $($handler,)? forward),
                }),)*
                _ => None,
            }
        }
    };
    (@first $chosen:expr $(, $default:expr)?) => {
        $chosen
    };
}

table! {
    // Reading and writing
    read(Fd, Out, Size);
    write(Fd, In, Size) => files::write;
    readv(Fd, Iov, Int);
    writev(Fd, Iov, Int) => files::write;
    pread64(Fd, Out, Size, Long);
    pwrite64(Fd, In, Size, Long) => files::write_at;
    preadv(Fd, Iov, Int, Long);
    pwritev(Fd, Iov, Int, Long) => files::write_at;
    preadv2(Fd, Iov, Int, Long, Long, Hex);
    pwritev2(Fd, Iov, Int, Long, Long, Hex) => files::write_at;
    lseek(Fd, Long, Int);
    sendfile(Fd, Fd, Ptr, Size);
    splice(Fd, Ptr, Fd, Ptr, Size, Hex);
    tee(Fd, Fd, Size, Hex);
    vmsplice(Fd, Iov, Size, Hex);
    copy_file_range(Fd, Ptr, Fd, Ptr, Size, Hex);
    getdents64(Fd, Ptr, Size);
    ioctl(Fd, Hex, Ptr) => files::ioctl;

    // Descriptors
    openat(Dir, Path, OpenFlags, Mode) => files::openat;
    openat2(Dir, Path, Ptr, Size) => files::openat2;
    open_by_handle_at(Dir, Ptr, OpenFlags) => files::with_open_flags::<2>;
    close(Fd) => files::close;
    close_range(Fd, Fd, Hex) => files::close_range;
    dup(Fd);
    dup3(Fd, Fd, Hex) => files::dup3;
    fcntl(Fd, Int, Ptr) => files::fcntl;
    pipe2(Ptr, Hex) => files::with_open_flags::<1>;
    memfd_create(Str, Hex);
    memfd_secret(Hex);
    eventfd2(Int, Hex);
    flock(Fd, Int);
    fstat(Fd, Ptr) => files::fstat;
    fstatfs(Fd, Ptr);
    ftruncate(Fd, Long);
    fallocate(Fd, Hex, Long, Long);
    fadvise64(Fd, Long, Long, Int);
    readahead(Fd, Long, Size);
    cachestat(Fd, Ptr, Ptr, Hex);
    fchdir(Fd);
    fchmod(Fd, Mode);
    fchown(Fd, Int, Int);
    fsync(Fd);
    fdatasync(Fd);
    sync_file_range(Fd, Long, Long, Hex);
    syncfs(Fd);
    sync();

    // Paths
    fstatat(Dir, Path, Ptr, Hex) => files::fstatat;
    statx(Dir, Path, Hex, Hex, Ptr) => paths::by_flags::<2>;
    statfs(Path, Ptr) => paths::follow;
    faccessat(Dir, Path, Mode) => paths::follow;
    faccessat2(Dir, Path, Mode, Hex) => paths::by_flags::<3>;
    readlinkat(Dir, Path, Out, Size) => paths::readlinkat;
    getcwd(Out, Size);
    chdir(Path) => paths::follow;
    chroot(Path) => paths::change_root;
    truncate(Path, Long) => files::truncate;
    mknodat(Dir, Path, Mode, Hex) => paths::keep_link;
    mkdirat(Dir, Path, Mode) => paths::keep_link;
    unlinkat(Dir, Path, Hex) => paths::keep_link;
    symlinkat(Str, Dir, Path) => paths::keep_link;
    linkat(Dir, Path, Dir, Path, Hex) => paths::follow_if_asked::<4>;
    renameat(Dir, Path, Dir, Path) => paths::keep_link;
    renameat2(Dir, Path, Dir, Path, Hex) => paths::keep_link;
    fchmodat(Dir, Path, Mode) => paths::follow;
    fchmodat2(Dir, Path, Mode, Hex) => paths::by_flags::<3>;
    fchownat(Dir, Path, Int, Int, Hex) => paths::by_flags::<4>;
    utimensat(Dir, Path, Ptr, Hex) => paths::by_flags::<3>;
    name_to_handle_at(Dir, Path, Ptr, Ptr, Hex) => paths::follow_if_asked::<4>;
    umask(Mode);

    // Extended attributes
    setxattr(Path, Str, In, Size, Hex) => paths::follow;
    lsetxattr(Path, Str, In, Size, Hex) => paths::keep_link;
    fsetxattr(Fd, Str, In, Size, Hex);
    getxattr(Path, Str, Ptr, Size) => paths::follow;
    lgetxattr(Path, Str, Ptr, Size) => paths::keep_link;
    fgetxattr(Fd, Str, Ptr, Size);
    listxattr(Path, Ptr, Size) => paths::follow;
    llistxattr(Path, Ptr, Size) => paths::keep_link;
    flistxattr(Fd, Ptr, Size);
    removexattr(Path, Str) => paths::follow;
    lremovexattr(Path, Str) => paths::keep_link;
    fremovexattr(Fd, Str);

    // Waiting for descriptors and files
    ppoll(Ptr, Int, Ptr, Ptr, Size) => poll::ppoll;
    pselect6(Int, Ptr, Ptr, Ptr, Ptr, Ptr) => poll::with_packed_mask;
    epoll_create1(Hex);
    epoll_ctl(Fd, Int, Fd, Ptr) => poll::epoll_ctl;
    epoll_pwait(Fd, Ptr, Int, Int, Ptr, Size) => poll::epoll_pwait;
    epoll_pwait2(Fd, Ptr, Int, Ptr, Ptr, Size) => poll::epoll_pwait;
    inotify_init1(Hex);
    inotify_add_watch(Fd, Path, Hex) => paths::follow_unless::<2, { libc::IN_DONT_FOLLOW }>;
    inotify_rm_watch(Fd, Int);
    fanotify_init(Hex, OpenFlags) => files::with_open_flags::<1>;
    fanotify_mark(Fd, Hex, Hex, Dir, Path) => paths::follow_unless::<1, { libc::FAN_MARK_DONT_FOLLOW }>;
    io_uring_setup(Int, Ptr) => io_uring::setup;
    io_uring_enter(Fd, Int, Int, Hex, Ptr, Size) => io_uring::enter;
    io_uring_register(Fd, Int, Ptr, Int) => io_uring::register;
    io_setup(Int, Ptr);
    io_destroy(Hex);
    io_submit(Hex, Long, Ptr);
    io_cancel(Hex, Ptr, Ptr);
    io_getevents(Hex, Long, Long, Ptr, Ptr);
    io_pgetevents(Hex, Long, Long, Ptr, Ptr, Ptr) => poll::with_packed_mask;

    // Sockets
    socket(Int, Hex, Int);
    socketpair(Int, Hex, Int, Ptr);
    bind(Fd, Ptr, Int);
    listen(Fd, Int);
    accept(Fd, Ptr, Ptr);
    accept4(Fd, Ptr, Ptr, Hex);
    connect(Fd, Ptr, Int);
    getsockname(Fd, Ptr, Ptr);
    getpeername(Fd, Ptr, Ptr);
    setsockopt(Fd, Int, Int, Ptr, Int);
    getsockopt(Fd, Int, Int, Ptr, Ptr);
    sendto(Fd, In, Size, Hex, Ptr, Int);
    recvfrom(Fd, Out, Size, Hex, Ptr, Ptr);
    sendmsg(Fd, Ptr, Hex);
    recvmsg(Fd, Ptr, Hex);
    sendmmsg(Fd, Ptr, Int, Hex);
    recvmmsg(Fd, Ptr, Int, Hex, Ptr);
    shutdown(Fd, Int);

    // Memory. The kernel takes no tag on an address that would create a mapping.
    brk(Hex) -> Address => memory::brk;
    mmap(Hex, Size, Prot, MapFlags, Fd, Hex) -> Address => memory::mmap;
    munmap(Addr, Size) => memory::munmap;
    mremap(Addr, Size, Size, Hex, Hex) -> Address => memory::mremap;
    mprotect(Addr, Size, Prot) => memory::mprotect;
    madvise(Addr, Size, Int) => memory::madvise;
    remap_file_pages(Hex, Size, Prot, Size, Hex) => memory::remap_file_pages;
    msync(Addr, Size, Hex) => memory::msync;
    mincore(Addr, Size, Ptr) => memory::mincore;
    mseal(Addr, Size, Hex) => memory::if_mapped;
    mlock(Addr, Size) => memory::if_mapped;
    mlock2(Addr, Size, Hex) => memory::if_mapped;
    munlock(Addr, Size) => memory::if_mapped;
    mlockall(Hex) => locking::mlockall;
    munlockall() => locking::munlockall;
    mbind(Addr, Size, Int, Ptr, Size, Hex);
    get_mempolicy(Ptr, Ptr, Size, Addr, Hex);
    set_mempolicy(Int, Ptr, Size);
    set_mempolicy_home_node(Addr, Size, Int, Hex);
    migrate_pages(Int, Size, Ptr, Ptr);
    move_pages(Int, Size, Ptr, Ptr, Ptr, Hex);
    membarrier(Int, Hex, Int) => memory::membarrier;
    process_vm_readv(Int, Iov, Size, Ptr, Size, Hex);
    process_vm_writev(Int, Iov, Size, Ptr, Size, Hex);
    process_madvise(Fd, Ptr, Size, Int, Hex);
    process_mrelease(Fd, Hex);
    userfaultfd(Hex) => userfaults::userfaultfd;

    // Signals
    rt_sigaction(Signal, Ptr, Ptr, Size) => signals::rt_sigaction;
    rt_sigprocmask(Int, Ptr, Ptr, Size) => signals::rt_sigprocmask;
    rt_sigpending(Ptr, Size) => signals::rt_sigpending;
    rt_sigsuspend(Ptr, Size) => signals::rt_sigsuspend;
    rt_sigtimedwait(Ptr, Ptr, Ptr, Size) => signals::rt_sigtimedwait;
    rt_sigreturn() -> Nothing => signals::rt_sigreturn;
    sigaltstack(Ptr, Ptr) => signals::sigaltstack;
    signalfd4(Fd, Ptr, Size, Hex) => signals::signalfd4;
    kill(Int, Signal) => signals::send::<1>;
    tgkill(Int, Int, Signal) => signals::send::<2>;
    tkill(Int, Signal) => signals::send::<1>;
    rt_sigqueueinfo(Int, Signal, Ptr);
    rt_tgsigqueueinfo(Int, Int, Signal, Ptr);
    pidfd_send_signal(Fd, Signal, Ptr, Hex);

    // Processes and threads
    clone(CloneFlags, Hex, Ptr, Hex, Ptr) => clone::clone;
    clone3(Ptr, Size) => clone::clone3;
    execve(Path, Strs, Strs) => exec::execve;
    execveat(Dir, Path, Strs, Strs, Hex) => exec::execveat;
    exit(Int) -> Nothing => process::exit;
    exit_group(Int) -> Nothing => process::exit_group;
    wait4(Int, Ptr, Hex, Ptr) => ptrace::stops::wait4;
    waitid(Int, Int, Ptr, Hex, Ptr) => ptrace::stops::waitid;
    pidfd_open(Int, Hex);
    pidfd_getfd(Fd, Fd, Hex);
    set_tid_address(Ptr);
    set_robust_list(Ptr, Size);
    get_robust_list(Int, Ptr, Ptr);
    futex(Ptr, Hex, Int, Ptr, Ptr, Hex);
    futex_waitv(Ptr, Int, Hex, Ptr, Int);
    futex_wake(Ptr, Hex, Int, Hex);
    futex_wait(Ptr, Hex, Hex, Hex, Ptr, Int);
    futex_requeue(Ptr, Hex, Int, Int);
    getpid();
    getppid();
    gettid();
    getpgid(Int);
    setpgid(Int, Int);
    getsid(Int);
    setsid();
    prctl(Int, Ptr, Hex, Hex, Hex) => prctl::prctl;
    ptrace(Int, Int, Hex, Hex) => ptrace::ptrace;
    personality(Hex) => process::personality;
    unshare(CloneFlags) => clone::unshare;
    setns(Fd, CloneFlags) => clone::setns;
    kcmp(Int, Int, Int, Hex, Hex);
    getrlimit(Int, Ptr);
    setrlimit(Int, Ptr) => process::set_limit::<0>;
    prlimit64(Int, Int, Ptr, Ptr) => process::set_limit::<1>;
    getrusage(Int, Ptr);
    times(Ptr);

    // Scheduling
    sched_yield();
    sched_setparam(Int, Ptr);
    sched_getparam(Int, Ptr);
    sched_setscheduler(Int, Int, Ptr);
    sched_getscheduler(Int);
    sched_setattr(Int, Ptr, Hex);
    sched_getattr(Int, Ptr, Size, Hex);
    sched_setaffinity(Int, Size, Ptr);
    sched_getaffinity(Int, Size, Ptr);
    sched_get_priority_max(Int);
    sched_get_priority_min(Int);
    sched_rr_get_interval(Int, Ptr);
    setpriority(Int, Int, Int);
    getpriority(Int, Int);
    ioprio_set(Int, Int, Hex);
    ioprio_get(Int, Int);
    getcpu(Ptr, Ptr);

    // Credentials. They are the thread's own, as in the kernel, and the guest's libc spreads them.
    getuid();
    geteuid();
    getgid();
    getegid();
    getresuid(Ptr, Ptr, Ptr);
    getresgid(Ptr, Ptr, Ptr);
    getgroups(Int, Ptr);
    setuid(Int);
    setgid(Int);
    setreuid(Int, Int);
    setregid(Int, Int);
    setresuid(Int, Int, Int);
    setresgid(Int, Int, Int);
    setfsuid(Int);
    setfsgid(Int);
    setgroups(Int, Ptr);
    capget(Ptr, Ptr);
    capset(Ptr, Ptr);
    add_key(Str, Str, In, Size, Int);
    request_key(Str, Str, Str, Int);
    keyctl(Int, Hex, Hex, Hex, Hex);
    landlock_create_ruleset(Ptr, Size, Hex);
    landlock_add_rule(Fd, Int, Ptr, Hex);
    landlock_restrict_self(Fd, Hex) => process::landlock_restrict_self;
    seccomp(Int, Hex, Ptr) => seccomp::seccomp;
    lsm_get_self_attr(Int, Ptr, Ptr, Hex);
    lsm_set_self_attr(Int, Ptr, Size, Hex);
    lsm_list_modules(Ptr, Ptr, Hex);

    // Time
    clock_gettime(Int, Ptr) => time::clock_gettime;
    clock_getres(Int, Ptr) => time::clock_getres;
    gettimeofday(Ptr, Ptr) => time::gettimeofday;
    nanosleep(Ptr, Ptr) => time::nanosleep;
    clock_nanosleep(Int, Hex, Ptr, Ptr) => time::clock_nanosleep;
    clock_settime(Int, Ptr);
    settimeofday(Ptr, Ptr);
    adjtimex(Ptr);
    clock_adjtime(Int, Ptr);
    getitimer(Int, Ptr);
    setitimer(Int, Ptr, Ptr);
    timer_create(Int, Ptr, Ptr);
    timer_settime(Int, Hex, Ptr, Ptr);
    timer_gettime(Int, Ptr);
    timer_getoverrun(Int);
    timer_delete(Int);
    timerfd_create(Int, Hex);
    timerfd_settime(Fd, Hex, Ptr, Ptr);
    timerfd_gettime(Fd, Ptr);

    // System V and POSIX IPC
    shmget(Hex, Size, Mode);
    shmctl(Int, Int, Ptr);
    shmat(Int, Hex, Hex) -> Address => memory::shmat;
    shmdt(Hex) => memory::shmdt;
    semget(Hex, Int, Mode);
    semctl(Int, Int, Int, Ptr) => memory::semctl;
    semop(Int, Ptr, Size);
    semtimedop(Int, Ptr, Size, Ptr);
    msgget(Hex, Mode);
    msgctl(Int, Int, Ptr);
    msgsnd(Int, Ptr, Size, Hex);
    msgrcv(Int, Ptr, Size, Long, Hex);
    mq_open(Str, OpenFlags, Mode, Ptr) => files::with_open_flags::<1>;
    mq_unlink(Str);
    mq_timedsend(Fd, In, Size, Int, Ptr);
    mq_timedreceive(Fd, Out, Size, Ptr, Ptr);
    mq_notify(Fd, Ptr);
    mq_getsetattr(Fd, Ptr, Ptr);

    // The machine. Paths here are always the host's.
    uname(Ptr) => process::uname;
    sysinfo(Ptr);
    getrandom(Out, Size, Hex);
    sethostname(In, Size);
    setdomainname(In, Size);
    syslog(Int, Ptr, Int);
    acct(Str);
    reboot(Hex, Hex, Hex, Ptr);
    vhangup();
    swapon(Str, Hex);
    swapoff(Str);
    bpf(Int, Ptr, Size);
    delete_module(Str, Hex);
    mount(Str, Str, Str, Hex, Ptr) => paths::change_root;
    umount2(Str, Hex) => paths::change_root;
    pivot_root(Str, Str) => paths::change_root;
    open_tree(Dir, Str, Hex);
    move_mount(Dir, Str, Dir, Str, Hex);
    mount_setattr(Dir, Str, Hex, Ptr, Size);
    fsopen(Str, Hex);
    fsconfig(Fd, Int, Str, Ptr, Int);
    fsmount(Fd, Hex, Hex);
    fspick(Dir, Str, Hex);
    statmount(Ptr, Ptr, Size, Hex);
    listmount(Ptr, Ptr, Size, Hex);
    quotactl(Hex, Str, Int, Ptr);
    quotactl_fd(Fd, Hex, Int, Ptr);

    // These would show the host's registers, syscall numbers or layouts, or need the kernel to know
    // the guest's pc.
    rseq(Ptr, Size, Hex, Hex) => absent;
    perf_event_open(Ptr, Int, Int, Fd, Hex) => absent;
    pkey_alloc(Hex, Hex) => absent;
    pkey_free(Int) => absent;
    pkey_mprotect(Addr, Size, Prot, Int) => absent;
    map_shadow_stack(Hex, Size, Hex) -> Address => absent;
    init_module(Ptr, Size, Str) => absent;
    finit_module(Fd, Str, Hex) => absent;
    kexec_load(Hex, Size, Ptr, Hex) => absent;
    kexec_file_load(Fd, Fd, Size, Str, Hex) => absent;
    restart_syscall() => absent;

    // Linux itself has dropped these.
    lookup_dcookie(Hex, Ptr, Size) => absent;
    nfsservctl(Int, Ptr, Ptr) => absent;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_syscall_is_missing() {
        // The numbers between these two are for 32-bit machines.
        let is_ours = |id| {
            id <= Sysno::kexec_file_load.id()
                || (Sysno::pidfd_send_signal.id()..=Sysno::mseal.id()).contains(&id)
        };
        let missing: Vec<_> =
            Sysno::iter().filter(|call| is_ours(call.id()) && row(call.id()).is_none()).collect();
        assert_eq!(missing, []);
    }
}
