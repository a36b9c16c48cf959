//! dbt's one host signal handler, and the inbox in which it leaves signals for its thread.
//!
//! A guest's handler can start only where the guest's state is exact. So the host's handler *holds*
//! the signal here and asks its thread to stop. It returns with all signals blocked, and the kernel
//! keeps the others queued, in their order, until this one has been delivered. The engine's signals
//! can never be blocked on the host. Each of them has its own place here, in which it waits for as
//! long as the guest blocks it.
//!
//! dbt interrupts a thread for a debugger, a tracer or a core file with [`OWN_SIGNAL`], one of the
//! engine's, and marks it in its `si_code`. The kernel queues every instance of that signal, so
//! none of dbt's can swallow one of the guest's, or be swallowed by it.
//!
//! A signal that comes just before a blocking call must not wait for that call to end. So such a
//! call tests a flag in its last instructions, and a handler that lands between the test and the
//! kernel cancels the call itself.

use std::cell::Cell;
use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering, compiler_fence};

use super::kernel::{self, Argument, Errno, SysResult, Sysno, Time, syscall};
use crate::address::GuestAddr;
use crate::engine::{self, ENGINE_SIGNALS};
use crate::host::sys::{self, OWN_SIGNAL};
use crate::linux::abi::SA_RESTORER;
use crate::linux::abi::signal::{Action, SigInfo, SigSet};
use crate::store;

/// With this `si_code`, dbt's own signal only stops its thread.
const PAUSE_CODE: i32 = -0x6462;

/// With this code it comes from a guest tracer, and asks the thread to stop for it.
const SUMMONS_CODE: i32 = -0x6463;
/// A traced thread sends it to itself with this code, for its tracer to intercept.
const STOP_CODE: i32 = -0x6464;

const NOTHING: SigInfo = SigInfo::new(0, 0, GuestAddr(0));

/// The held signals of one thread. The thread's signal handler fills empty places, and the thread
/// empties them.
#[derive(Clone)]
pub struct Held {
    ordinary: Cell<SigInfo>,
    engine: [Cell<SigInfo>; ENGINE_SIGNALS.len()],
}

impl Held {
    pub const fn empty() -> Self {
        Self {
            ordinary: Cell::new(NOTHING),
            engine: [const { Cell::new(NOTHING) }; ENGINE_SIGNALS.len()],
        }
    }

    fn place(&self, signal: i32) -> &Cell<SigInfo> {
        ENGINE_SIGNALS
            .iter()
            .position(|&own| own == signal)
            .map_or(&self.ordinary, |index| &self.engine[index])
    }
}

/// The descriptor whose input pauses a thread, or -1.
static PAUSING_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

thread_local! {
    static HELD: Held = const { Held::empty() };
    static SUMMONED: AtomicBool = const { AtomicBool::new(false) };
    /// Set when a stop for the tracer has come back to the thread, which therefore has no tracer.
    static STOP_BOUNCED: AtomicBool = const { AtomicBool::new(false) };
    static ATTENTION: AtomicBool = const { AtomicBool::new(false) };
}

/// Runs `access` on the inbox. The fences keep the compiler from moving it past the handler's
/// writes.
fn with_held<T>(access: impl FnOnce(&Held) -> T) -> T {
    compiler_fence(Ordering::SeqCst);
    let result = HELD.with(access);
    compiler_fence(Ordering::SeqCst);
    result
}

/// Whether a signal may have become due since the last call. This is one load if none has.
pub fn take_attention() -> bool {
    ATTENTION.with(|flag| flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Acquire))
}

/// Whether a signal has been caught since the last [`take_attention`].
pub fn needs_attention() -> bool {
    ATTENTION.with(|flag| flag.load(Ordering::Acquire))
}

pub fn call_attention() {
    ATTENTION.with(|flag| flag.store(true, Ordering::Release));
}

/// The signal that was caught under the guest's own mask, if there is one.
pub fn ordinary() -> Option<i32> {
    with_held(|held| Some(held.ordinary.get().signal).filter(|&signal| signal != 0))
}

/// The engine's signals that were sent to the guest.
pub fn engine_signals() -> SigSet {
    let signals = with_held(|held| held.engine.each_ref().map(|place| place.get().signal));
    signals
        .into_iter()
        .filter(|&signal| signal != 0)
        .fold(SigSet::EMPTY, |set, signal| set | SigSet::of(&[signal]))
}

pub fn take(signal: i32) -> SigInfo {
    with_held(|held| held.place(signal).replace(NOTHING))
}

/// Swaps the inbox for another, as a new process needs an empty one. Every signal must be blocked.
pub fn exchange(other: Held) -> Held {
    with_held(|held| {
        held.ordinary.swap(&other.ordinary);
        held.engine.iter().zip(&other.engine).for_each(|(ours, theirs)| ours.swap(theirs));
    });
    other
}

/// Makes a host syscall, or fails with [`kernel::RESTART`] if a signal is held or comes before it
/// starts.
///
/// # Safety
/// As for [`kernel::call`].
#[inline]
pub(super) unsafe fn call_unless_signalled(number: Sysno, args: &[u64; 6]) -> SysResult {
    // SAFETY: the caller's.
    kernel::decode(
        ATTENTION.with(|flag| unsafe { sys::cancellable_syscall(flag, number.id() as u64, args) }),
    )
}

/// Sleeps until a descriptor has input. False if a signal comes first.
pub fn await_input(descriptor: RawFd) -> bool {
    let mut request = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    let args = kernel::registers([(&mut request).register(), 1]);
    // SAFETY: `request` is the one entry that the call is told of.
    let result = unsafe { call_unless_signalled(Sysno::ppoll, &args) };
    !matches!(result, Err(kernel::RESTART | Errno::EINTR))
}

pub fn set_host_mask(mask: SigSet) {
    // SAFETY: the set has the kernel's layout, so the call cannot fail.
    let _ = unsafe { syscall!(rt_sigprocmask, libc::SIG_SETMASK, &mask, 0, SigSet::BYTES) };
}

/// Fails with [`RESTART`] if a signal is due under the old mask.
pub fn set_host_mask_unless_signalled(mask: SigSet) -> SysResult<()> {
    let args = kernel::registers([libc::SIG_SETMASK as u64, (&mask).register(), 0, SigSet::BYTES]);
    // SAFETY: the set has the kernel's layout.
    unsafe { call_unless_signalled(Sysno::rt_sigprocmask, &args) }.map(drop)
}

/// Returns the host's mask as it was before.
pub fn unblock_engine_signals() -> SigSet {
    let mut old = SigSet::EMPTY;
    // SAFETY: both sets have the kernel's layout.
    let _ = unsafe {
        syscall!(rt_sigprocmask, libc::SIG_UNBLOCK, &SigSet::ENGINE, &mut old, SigSet::BYTES)
    };
    old
}

/// What the host's kernel is to do with a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    /// Hold it in the inbox.
    Catch,
}

/// Sets the host's action for a signal, with these `SA_` flags, and returns the action before.
pub fn install(signal: i32, disposition: Disposition, flags: u64) -> Action {
    let plain = |handler: usize| Action { handler: handler as u64, flags, ..Action::default() };
    exchange_action(
        signal,
        Some(&match disposition {
            Disposition::Default => plain(libc::SIG_DFL),
            Disposition::Ignore => plain(libc::SIG_IGN),
            Disposition::Catch => Action {
                handler: handler as *const () as u64,
                flags: flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER,
                restorer: sys::signal_return as *const () as u64,
                mask: SigSet::ALL,
            },
        }),
    )
}

pub fn host_action(signal: i32) -> Action {
    exchange_action(signal, None)
}

/// The call fails only to change SIGKILL and SIGSTOP, whose actions stay as they are.
fn exchange_action(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    // SAFETY: both actions have the kernel's layout, and the only handler is the one below.
    let _ = unsafe { syscall!(rt_sigaction, signal, new, &mut old, SigSet::BYTES) };
    old
}

/// Sets whether input on a tool's descriptor acts as [`pause`].
pub fn pause_on_input(descriptor: BorrowedFd, enabled: bool) -> SysResult<()> {
    PAUSING_DESCRIPTOR.store(descriptor.as_raw_fd(), Ordering::Relaxed);
    kernel::signal_on_input(descriptor, OWN_SIGNAL, enabled)
}

fn queue(process: i32, tid: i32, info: &SigInfo) {
    // SAFETY: `info` is a whole `siginfo_t`. A thread that has ended needs no signal.
    let _ = unsafe { syscall!(rt_tgsigqueueinfo, process, tid, info.signal, info) };
}

/// Gives the held ordinary signal back to the kernel, if there is one. Every signal must be
/// blocked.
pub fn requeue_ordinary() {
    if let Some(signal) = ordinary() {
        queue(kernel::pid(), kernel::tid(), &take(signal));
    }
}

/// Drops one pending instance of a signal that the host blocks.
pub fn discard_pending(signal: i32) {
    // SAFETY: the set and the timeout have the kernel's layout.
    let _ = unsafe {
        syscall!(rt_sigtimedwait, &SigSet::of(&[signal]), 0, &Time::default(), SigSet::BYTES)
    };
}

/// Stops a thread as a signal would, but gives it none.
pub fn pause(tid: i32) {
    queue(kernel::pid(), tid, &SigInfo::new(OWN_SIGNAL, PAUSE_CODE, GuestAddr(0)));
}

/// Asks a thread of another dbt to stop for its tracer.
pub fn summon(process: i32, tid: i32) {
    queue(process, tid, &SigInfo::new(OWN_SIGNAL, SUMMONS_CODE, GuestAddr(0)));
}

pub fn is_summons(info: &SigInfo) -> bool {
    (info.signal, info.code) == (OWN_SIGNAL, SUMMONS_CODE)
}

/// Makes this thread stop for its tracer, which may have sent a summons that was lost.
pub fn summon_self() {
    SUMMONED.with(|flag| flag.store(true, Ordering::Release));
    call_attention();
}

/// Whether this thread has been summoned since the last call.
pub fn take_summons() -> bool {
    SUMMONED.with(|flag| flag.swap(false, Ordering::Acquire))
}

/// Stops at a signal whose address is that of `record`, which the tracer may rewrite. False if no
/// tracer has intercepted the signal.
pub fn stop_for_tracer(record: &mut impl zerocopy::FromBytes) -> bool {
    queue(
        kernel::pid(),
        kernel::tid(),
        &SigInfo::new(OWN_SIGNAL, STOP_CODE, GuestAddr(record.register())),
    );
    !STOP_BOUNCED.with(|flag| flag.swap(false, Ordering::Acquire))
}

pub fn is_stop_for_tracer(info: &SigInfo) -> bool {
    (info.signal, info.code) == (OWN_SIGNAL, STOP_CODE)
}

/// Makes a call with a number that no kernel has, and that only a seccomp filter can answer.
pub fn call_unassigned(number: u32, args: &[u64; 6]) -> SysResult {
    const FIRST_UNASSIGNED: u32 = 1 << 16;
    /// x86-64 takes numbers with this bit for those of its x32 ABI.
    const X32_BIT: u32 = 1 << 30;
    assert!((FIRST_UNASSIGNED..X32_BIT).contains(&number));
    // SAFETY: the kernel has no such call.
    kernel::decode(
        ATTENTION.with(|flag| unsafe { sys::cancellable_syscall(flag, number.into(), args) }),
    )
}

/// # Safety
/// Only the kernel calls it, as an `SA_SIGINFO` handler with every signal blocked.
unsafe extern "C" fn handler(
    signal: i32,
    raw_info: *mut libc::siginfo_t,
    raw_context: *mut c_void,
) {
    let is_engines = SigSet::ENGINE.contains(signal);
    // SAFETY: the kernel passes valid pointers, and nothing else uses them meanwhile.
    let (info, context) =
        unsafe { (*raw_info.cast::<SigInfo>(), &mut *raw_context.cast::<libc::ucontext_t>()) };
    let pc = sys::context_pc(context);
    if let Some(routine) = engine::claim_fault(signal, info.code, info.address(), pc) {
        return sys::set_context_pc(context, routine);
    }
    // A guest can send itself what looks like a fault. That arrives as its call returns.
    if engine::is_fault(signal, info.code) && pc != sys::cancellable_code().end {
        return own_fault(&info, context);
    }
    if is_stop_for_tracer(&info) {
        return STOP_BOUNCED.with(|flag| flag.store(true, Ordering::Release));
    }
    if is_summons(&info) {
        SUMMONED.with(|flag| flag.store(true, Ordering::Release));
    } else if !is_pause(&info) && !store::claim_lease_signal(signal, info.code) {
        with_held(|held| {
            let place = held.place(signal);
            if place.get().signal == 0 {
                place.set(info);
            }
        });
    }
    if !is_engines {
        // SAFETY: the kernel's mask is the first word of libc's.
        unsafe {
            (&raw mut context.uc_sigmask).cast::<SigSet>().write(SigSet::ALL - SigSet::ENGINE)
        };
    }
    call_attention();
    if sys::cancellable_code().contains(&pc) {
        sys::set_context_pc(context, sys::syscall_cancelled());
    } else if let Some(routine) = engine::abandon_access(pc) {
        sys::set_context_pc(context, routine);
    }
    engine::interrupt();
}

fn is_pause(info: &SigInfo) -> bool {
    let is_tools = |descriptor| PAUSING_DESCRIPTOR.load(Ordering::Relaxed) == descriptor;
    info.signal == OWN_SIGNAL
        && (info.code == PAUSE_CODE || info.descriptor().is_some_and(is_tools))
}

/// Handles a fault in dbt's own code. It comes of a guest's bad pointer, or else of a bug.
fn own_fault(info: &SigInfo, context: &mut libc::ucontext_t) {
    use std::io::Write;

    let pc = sys::context_pc(context);
    if sys::copy_code().contains(&pc) {
        return sys::set_context_pc(context, sys::copy_failed());
    }
    let mut line = std::io::Cursor::new([0; 128]);
    let (signal, address) = (info.signal, info.address());
    let _ = writeln!(
        line,
        "dbt: internal error: signal {signal} at host pc {:#x}, address {address}",
        pc.0
    );
    // SAFETY: the line is that long. With the default action back, the fault ends the process when
    // it comes again.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::signal(signal, libc::SIG_DFL);
    }
}
