//! Has the cross compiler check our constants and layouts against the arm64 kernel's headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::abi::signal::{Action, SigInfo};
use super::abi::{self, *};

use super::registers::{self, GeneralRegisters, VectorRegisters};
use super::signals::frame::{self, AltStack, EsrRecord, FpsimdRecord, Frame};

const PRELUDE: &str = "
#include <stddef.h>
#include <asm/fcntl.h>
#include <asm/mman.h>
#include <asm/ptrace.h>
#include <asm/sembuf.h>
#include <asm/sigcontext.h>
#include <asm/siginfo.h>
#include <asm/stat.h>
#include <linux/audit.h>
#include <linux/elf.h>
#include <linux/eventpoll.h>
#include <linux/mman.h>
#include <linux/openat2.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/signal.h>
#include <linux/uio.h>
#include <linux/utsname.h>
#include <asm/ucontext.h>
struct rt_sigframe { siginfo_t info; struct ucontext uc; };
";

macro_rules! constants {
    ($($module:ident::{$($name:ident),*}),*) => {
        [$($((stringify!($name).to_owned(), $module::$name as u64),)*)*]
    };
}

macro_rules! fields {
    ($ours:ty, $theirs:literal, $($field:ident $(as $path:literal)?),*) => {
        vec![$((
            format!("offsetof(struct {}, {})", $theirs, [$($path,)? stringify!($field)][0]),
            offset_of!($ours, $field) as u64,
        )),*]
    };
}

fn assert_in_c(facts: impl IntoIterator<Item = (String, u64)>) {
    let mut source = PRELUDE.to_owned();
    for (expression, value) in facts {
        let value = value as u32;
        writeln!(
            source,
            "_Static_assert((unsigned)({expression}) == {value}u, \"{expression}: {value}\");"
        )
        .unwrap();
    }
    let mut command = Command::new("aarch64-linux-gnu-gcc");
    let mut compiler = command
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("a cross compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}

#[test]
fn constants_are_the_kernels() {
    assert_in_c(constants!(
        abi::{O_DIRECTORY, O_NOFOLLOW, O_DIRECT, O_LARGEFILE, PROT_SEM, SA_RESTORER, SS_AUTODISARM},
        abi::{MINSIGSTKSZ, SEGV_MAPERR, SEGV_ACCERR, ILL_ILLOPC},
        prctl::{PR_SVE_SET_VL, PR_SVE_GET_VL, PR_SME_SET_VL, PR_SME_GET_VL},
        prctl::{PR_PAC_RESET_KEYS, PR_PAC_SET_ENABLED_KEYS, PR_PAC_GET_ENABLED_KEYS},
        prctl::{PR_SET_SYSCALL_USER_DISPATCH},
        prctl::{PR_SET_TAGGED_ADDR_CTRL, PR_GET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE},
        abi::{AUDIT_ARCH_AARCH64},
        registers::{NT_PRSTATUS, NT_PRFPREG, NT_ARM_TLS, NT_ARM_HW_BREAK, NT_ARM_HW_WATCH},
        registers::{NT_ARM_SYSTEM_CALL, NT_ARM_SVE, NT_ARM_PAC_MASK},
        frame::{FPSIMD_MAGIC, ESR_MAGIC, EXTRA_MAGIC}
    ));
    assert_in_c([("CLONE_CLEAR_SIGHAND >> 32".into(), CLONE_CLEAR_SIGHAND >> 32)]);
}

#[test]
fn constants_that_pass_unchanged_are_the_same_on_the_host() {
    assert_in_c(constants!(
        libc::{O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND},
        libc::{O_NONBLOCK, O_DSYNC, O_SYNC, O_NOATIME, O_CLOEXEC, O_PATH},
        libc::{F_GETFL, F_SETFL, F_GETLK, F_SETLKW, F_SETOWN, F_OFD_SETLK},
        libc::{MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_ANONYMOUS},
        libc::{MAP_GROWSDOWN, MAP_DENYWRITE, MAP_LOCKED, MAP_NORESERVE},
        libc::{MAP_POPULATE, MAP_STACK, MAP_HUGETLB, MAP_SYNC},
        libc::{MAP_TYPE, PROT_GROWSDOWN, MCL_FUTURE, MADV_FREE},
        libc::{SIGBUS, SIGUSR1, SIGCHLD, SIGSTOP, SIGURG},
        libc::{SIGIO, SIGSYS, SI_SIGIO, SI_KERNEL, SS_ONSTACK, SS_DISABLE},
        libc::{SA_NOCLDSTOP, SA_NOCLDWAIT, SA_SIGINFO},
        libc::{SA_ONSTACK, SA_RESTART, SA_NODEFER, SA_RESETHAND}
    ));
}

#[test]
fn sizes_are_the_kernels() {
    let sizes = [
        ("struct stat", size_of::<Stat>()),
        ("struct epoll_event", size_of::<EpollEvent>()),
        ("struct semid64_ds", size_of::<SemaphoreSet>()),
        ("struct iovec", size_of::<IoVector>()),
        ("struct open_how", size_of::<OpenHow>()),
        ("struct clone_args", size_of::<CloneArgs>()),
        ("struct sigaction", size_of::<Action>()),
        ("stack_t", size_of::<AltStack>()),
        ("siginfo_t", size_of::<SigInfo>()),
        ("struct rt_sigframe", size_of::<Frame>() + frame::RECORDS_BYTES as usize),
        ("struct fpsimd_context", size_of::<FpsimdRecord>()),
        ("struct esr_context", size_of::<EsrRecord>()),
        ("struct user_pt_regs", size_of::<GeneralRegisters>()),
        ("struct user_fpsimd_state", size_of::<VectorRegisters>()),
        ("struct new_utsname", size_of::<SystemNames>()),
        ("struct flock", size_of::<libc::flock>()),
    ];
    assert_in_c(sizes.map(|(name, size)| (format!("sizeof({name})"), size as u64)));
}

#[test]
#[rustfmt::skip]
fn fields_are_where_the_kernel_has_them() {
    assert_in_c([
        fields!(Stat, "stat", st_dev, st_ino, st_mode, st_nlink),
        fields!(Stat, "stat", st_uid, st_gid, st_rdev, st_size, st_blksize),
        fields!(Stat, "stat", st_blocks, st_atime, st_mtime, st_ctime),
        fields!(EpollEvent, "epoll_event", events, data),
        fields!(SemaphoreSet, "semid64_ds", sem_otime, sem_ctime, sem_nsems),
        fields!(OpenHow, "open_how", flags, mode, resolve),
        fields!(CloneArgs, "clone_args", pidfd, child_tid, parent_tid, exit_signal),
        fields!(CloneArgs, "clone_args", stack, stack_size, tls, cgroup),
        fields!(Action, "sigaction", flags as "sa_flags"),
        fields!(Action, "sigaction", restorer as "sa_restorer", mask as "sa_mask"),
        fields!(Frame, "rt_sigframe", uc_flags as "uc"),
        fields!(Frame, "rt_sigframe", uc_stack as "uc.uc_stack", uc_sigmask as "uc.uc_sigmask"),
        fields!(Frame, "rt_sigframe", fault_address as "uc.uc_mcontext"),
        fields!(Frame, "rt_sigframe", general as "uc.uc_mcontext.regs"),
        fields!(GeneralRegisters, "user_pt_regs", x as "regs", sp, pc, pstate),
        fields!(FpsimdRecord, "fpsimd_context", fpsr, fpcr, vregs),
        fields!(EsrRecord, "esr_context", esr),
    ].concat());
}
