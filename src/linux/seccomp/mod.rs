//! seccomp: strict mode, and filters over the guest's own syscall numbers and arguments.
//!
//! The host's kernel cannot run a guest's filter, because it sees dbt's calls under the host's
//! numbers. So each thread keeps its filters here, and the syscall gate asks for their verdict.
//! A guest can write to dbt's memory, so this is faithful but is no security boundary.
//!
//! One thread may install a filter in all (`SECCOMP_FILTER_FLAG_TSYNC`). It leaves the filter with
//! the thread group, and every other thread picks it up before its next syscall.

pub mod bpf;
pub mod voucher;

use std::collections::BTreeMap;
use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use libc::*;
use syscalls::aarch64::Sysno;

use self::bpf::{Encoded, Program};

use super::abi::AUDIT_ARCH_AARCH64;
use super::sys::kernel::{self, Errno, SysResult};
use super::sys::lock;
use crate::address::GuestAddr;

/// The kernel's limit on all the filters of one thread, each of which also pays a fixed charge.
const MAX_TOTAL_INSTRUCTIONS: usize = 1 << 15;
const CHARGE_PER_FILTER: usize = 4;
const MAX_ERRNO: u16 = 4095;

/// What is to become of a syscall.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// Ask the tracer.
    Trace(u16),
    /// Ask the supervisor that holds the filter's listener.
    Notify,
    /// Skip the call, and return this errno. It may be zero.
    Fail(u16),
    Trap(u16),
    KillThread,
    KillProcess,
    /// The call is forbidden in strict mode.
    KillStrictly,
}

impl Verdict {
    /// `None` for an action that the kernel does not know.
    pub fn decode(returned: u32) -> Option<Self> {
        let data = returned as u16;
        Some(match returned & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => Self::Allow,
            SECCOMP_RET_TRACE => Self::Trace(data),
            SECCOMP_RET_USER_NOTIF => Self::Notify,
            SECCOMP_RET_ERRNO => Self::Fail(data.min(MAX_ERRNO)),
            SECCOMP_RET_TRAP => Self::Trap(data),
            SECCOMP_RET_KILL_THREAD => Self::KillThread,
            SECCOMP_RET_KILL_PROCESS => Self::KillProcess,
            _ => return None,
        })
    }
}

pub struct Filter {
    pub code: Vec<Encoded>,
    program: Program,
}

impl Filter {
    pub fn new(code: Vec<Encoded>) -> SysResult<Self> {
        Ok(Self { program: Program::decode(&code).ok_or(Errno::EINVAL)?, code })
    }
}

/// The restrictions of one thread. They only ever grow.
#[derive(Clone, Default)]
struct Rules {
    is_strict: bool,
    /// The oldest first.
    filters: Vec<Arc<Filter>>,
}

impl Rules {
    fn is_extended_by(&self, other: &Self) -> bool {
        !self.is_strict
            && self.filters.len() <= other.filters.len()
            && iter::zip(&self.filters, &other.filters).all(|(own, other)| Arc::ptr_eq(own, other))
    }
}

#[derive(Default)]
struct ThreadGroup {
    /// How many times a thread has given its filters to all.
    syncs: AtomicU64,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// The rules of the latest sync, and whether their thread had `no_new_privs`.
    synced: (Rules, bool),
    /// By thread id, the rules that have grown since.
    ahead: BTreeMap<i32, Rules>,
}

/// One thread's seccomp state.
#[derive(Clone, Default)]
pub struct Seccomp {
    rules: Rules,
    group: Arc<ThreadGroup>,
    syncs_seen: u64,
}

impl Seccomp {
    /// For a program that starts with these filters.
    pub fn inherit(filters: impl IntoIterator<Item = Arc<Filter>>) -> Self {
        let rules = Rules { is_strict: false, filters: filters.into_iter().collect() };
        let members = Members { synced: (rules.clone(), false), ..Members::default() };
        let group = Arc::new(ThreadGroup { syncs: 0.into(), members: members.into() });
        Self { rules, group, syncs_seen: 0 }
    }

    /// For a child process, which is a thread group of its own.
    pub fn separate(&self) -> Self {
        Self::inherit(self.rules.filters.iter().cloned())
    }

    /// A new thread, which has a copy of its parent's state, calls this with its id.
    pub fn thread_started(&mut self, tid: i32) {
        if self.is_active() {
            lock(&self.group.members).ahead.insert(tid, self.rules.clone());
        }
    }

    pub fn thread_exiting(&mut self) {
        if self.is_active() {
            lock(&self.group.members).ahead.remove(&kernel::tid());
        }
    }

    /// Whether [`Self::judge`] could refuse a call.
    #[inline]
    pub fn is_active(&mut self) -> bool {
        if self.group.syncs.load(Ordering::Acquire) != self.syncs_seen {
            let group = self.group.clone();
            self.catch_up(&lock(&group.members));
        }
        self.rules.is_strict || !self.rules.filters.is_empty()
    }

    #[cold]
    fn catch_up(&mut self, members: &Members) {
        let syncs = self.group.syncs.load(Ordering::Acquire);
        if std::mem::replace(&mut self.syncs_seen, syncs) != syncs {
            let (rules, no_new_privs) = &members.synced;
            self.rules = rules.clone();
            if *no_new_privs {
                kernel::forbid_new_privileges();
            }
        }
    }

    pub fn filters(&self) -> &[Arc<Filter>] {
        &self.rules.filters
    }

    /// As `PR_GET_SECCOMP` gives it.
    pub fn mode(&self) -> u32 {
        match &self.rules {
            Rules { is_strict: true, .. } => SECCOMP_MODE_STRICT,
            Rules { filters, .. } if filters.is_empty() => SECCOMP_MODE_DISABLED,
            _ => SECCOMP_MODE_FILTER,
        }
    }

    pub fn make_strict(&mut self) -> SysResult<()> {
        self.change(|rules| {
            rules.is_strict = rules.filters.is_empty();
            if rules.is_strict { Ok(()) } else { Err(Errno::EINVAL) }
        })
    }

    pub fn add(&mut self, filter: Filter) -> SysResult<()> {
        self.change(|rules| {
            let others = rules.filters.iter().map(|older| older.code.len() + CHARGE_PER_FILTER);
            if others.sum::<usize>() + filter.code.len() > MAX_TOTAL_INSTRUCTIONS {
                return Err(Errno::ENOMEM);
            }
            rules.filters.push(Arc::new(filter));
            Ok(())
        })
    }

    fn change(&mut self, edit: impl FnOnce(&mut Rules) -> SysResult<()>) -> SysResult<()> {
        let group = self.group.clone();
        let mut members = lock(&group.members);
        self.catch_up(&members);
        edit(&mut self.rules)?;
        members.ahead.insert(kernel::tid(), self.rules.clone());
        Ok(())
    }

    /// A thread whose rules are not a prefix of this one's, and which therefore prevents a sync.
    pub fn diverging_thread(&self) -> Option<i32> {
        let members = lock(&self.group.members);
        members
            .ahead
            .iter()
            .find(|(_, rules)| !rules.is_extended_by(&self.rules))
            .map(|(&id, _)| id)
    }

    /// Gives this thread's filters to every thread of its group.
    pub fn sync(&mut self) {
        let synced = (self.rules.clone(), kernel::are_new_privileges_forbidden());
        let mut members = lock(&self.group.members);
        *members = Members { synced, ahead: BTreeMap::new() };
        self.syncs_seen = self.group.syncs.fetch_add(1, Ordering::Release) + 1;
    }

    /// Runs every filter. The most severe action wins, and among equals the newest filter's.
    pub fn judge(&self, number: i32, args: &[u64; 6], pc: GuestAddr) -> Verdict {
        if self.rules.is_strict {
            let allowed = [Sysno::read, Sysno::write, Sysno::exit, Sysno::rt_sigreturn];
            let is_allowed = allowed.iter().any(|call| call.id() == number);
            return if is_allowed { Verdict::Allow } else { Verdict::KillStrictly };
        }
        let mut data = [u64::from(number as u32) | u64::from(AUDIT_ARCH_AARCH64) << 32; 8];
        data[1] = pc.0;
        data[2..].copy_from_slice(args);
        let input: [u32; bpf::INPUT_WORDS] = zerocopy::transmute!(data);
        let results = self.rules.filters.iter().rev().map(|filter| filter.program.run(&input));
        let chosen = results.min_by_key(|&result| (result & SECCOMP_RET_ACTION_FULL) as i32);
        Verdict::decode(chosen.unwrap_or(SECCOMP_RET_ALLOW)).unwrap_or(Verdict::KillProcess)
    }
}
