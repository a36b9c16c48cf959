//! Signal numbers, sets and `siginfo_t`. They are alike on the guest and both hosts.

use std::ops::{BitAnd, BitOr, Sub};

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::AUDIT_ARCH_AARCH64;
use crate::address::GuestAddr;
use crate::engine::ENGINE_SIGNALS;

pub const LAST_SIGNAL: i32 = 64;

/// The name of a signal, such as `SIGSEGV`. Real-time signals have none.
pub fn signal_name(signal: i32) -> Option<&'static str> {
    const NAMES: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL \
        SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP \
        SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS";
    NAMES.split(' ').nth(usize::try_from(signal).ok()?.checked_sub(1)?)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SigSet(u64);

impl SigSet {
    /// What syscalls take as the size of a set.
    pub const BYTES: u64 = size_of::<Self>() as u64;

    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);
    pub const ENGINE: Self = Self::of(&ENGINE_SIGNALS);
    pub const UNBLOCKABLE: Self = Self::of(&[SIGKILL, SIGSTOP]);
    /// The signals whose default action does not end the process.
    pub const HARMLESS: Self =
        Self::of(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);

    /// The signals whose default action dumps core.
    pub const DUMPING: Self = {
        use libc::{
            SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ,
        };
        Self::of(&[
            SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ,
        ])
    };
    /// The signals whose default action stops the process.
    pub const STOPPING: Self = Self::of(&[SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self::EMPTY,
            [signal, rest @ ..] => Self(1 << (*signal - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: i32) -> bool {
        (1..=LAST_SIGNAL).contains(&signal) && self & Self::of(&[signal]) != Self::EMPTY
    }

    pub fn lowest(self) -> Option<i32> {
        (self != Self::EMPTY).then(|| self.0.trailing_zeros() as i32 + 1)
    }

    pub fn signals(self) -> impl Iterator<Item = i32> {
        (1..=LAST_SIGNAL).filter(move |&signal| self.contains(signal))
    }
}

impl BitOr for SigSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SigSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for SigSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SigInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    fields: [u64; 14],
}

impl SigInfo {
    pub const fn new(signal: i32, code: i32, address: GuestAddr) -> Self {
        let mut fields = [0; 14];
        fields[0] = address.0;
        Self { signal, errno: 0, code, padding: 0, fields }
    }

    /// A signal that this process sends itself.
    pub fn from_process(signal: i32, code: i32) -> Self {
        let user = rustix::process::getuid().as_raw();
        Self::new(signal, code, GuestAddr(u64::from(std::process::id()) | u64::from(user) << 32))
    }

    /// The SIGSYS of `SECCOMP_RET_TRAP`.
    pub fn trapped_syscall(number: i32, pc: GuestAddr, data: u16) -> Self {
        const SYS_SECCOMP: i32 = 1;
        let mut info = Self { errno: data.into(), ..Self::new(libc::SIGSYS, SYS_SECCOMP, pc) };
        info.fields[1] = u64::from(number as u32) | u64::from(AUDIT_ARCH_AARCH64) << 32;
        info
    }

    /// `si_pid`.
    pub fn pid(&self) -> i32 {
        self.fields[0] as i32
    }

    /// `si_status`, for a child.
    pub fn status(&self) -> i32 {
        self.fields[1] as i32
    }

    pub fn set_status(&mut self, status: i32) {
        self.fields[1] = u64::from(status as u32);
    }

    /// The start of the structure, as far as `waitid` fills it.
    pub fn child_fields(&self) -> [i32; 7] {
        let user = (self.fields[0] >> 32) as i32;
        [self.signal, self.errno, self.code, 0, self.pid(), user, self.status()]
    }

    /// `si_addr`, for a fault.
    pub fn address(&self) -> GuestAddr {
        GuestAddr(self.fields[0])
    }

    /// Whether this is the SIGABRT that `abort` sends to its own thread.
    pub fn is_own_abort(&self) -> bool {
        let sender = self.fields[0] as u32;
        self.signal == libc::SIGABRT && self.code == libc::SI_TKILL && sender == std::process::id()
    }

    /// `si_fd`, if a descriptor raised this real-time signal.
    pub fn descriptor(&self) -> Option<i32> {
        const POLL_CODES: std::ops::RangeInclusive<i32> = 1..=6;
        POLL_CODES.contains(&self.code).then_some(self.fields[1] as i32)
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SigSet,
}

impl Action {
    pub fn is_default(&self) -> bool {
        self.handler == libc::SIG_DFL as u64
    }

    pub fn is_ignored(&self) -> bool {
        self.handler == libc::SIG_IGN as u64
    }

    pub fn has_handler(&self) -> bool {
        !self.is_default() && !self.is_ignored()
    }

    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }
}
