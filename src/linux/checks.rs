//! The Linux layer's part in `--strict` and `--weak-memory`.

use syscalls::aarch64::Sysno;

use super::abi::signal::SigInfo;
use super::observe::Rule;
use super::signals::frame::Syndrome;
use super::sys::user;
use super::syscalls::gate;
use super::task::{Task, deliver, faults};
use crate::address::GuestAddr;
use crate::engine::{Fault, FaultKind};
use crate::guest::decode::{Word, decode};
use crate::guest::model::Feature;

/// ESR_EL1 for a misaligned sp.
const SP_ALIGNMENT: u64 = 0x26 << 26 | 1 << 25;
const STACK_ALIGNMENT: u64 = 16;

/// Serves a syscall under `--weak-memory`. The caller's own stores are already in memory. These
/// calls also put a barrier on the other threads, as their TLB upkeep or interrupts do on Arm.
#[cold]
pub fn serve_weakly(task: &mut Task) {
    use Sysno::*;
    let (engine, state) = (task.process.engine, task.vcpu.state());
    let _hold = match Sysno::new(state.x[8] as u32 as usize) {
        Some(mmap) if state.x[3] as i32 & libc::MAP_FIXED == 0 => None,
        Some(
            mmap | munmap | mprotect | pkey_mprotect | mremap | madvise | process_madvise | brk
            | shmat | shmdt | remap_file_pages | membarrier | execve | execveat | exit_group,
        ) => engine.hold_stores(),
        // A vfork lasts as long as its child, so this keeps no hold.
        Some(clone | clone3) => engine.hold_stores().and(None),
        // A delayed store could wait for the guest's own fault handler, so none is delayed again.
        Some(userfaultfd) => {
            std::mem::forget(engine.hold_stores());
            None
        }
        _ => None,
    };
    gate::serve(task);
}

/// Handles a fault under `--strict`. A guest may expect the signal, so the rule is named only if
/// the process goes on to fail, as it does after the handlers of Go, Rust and Java.
#[cold]
pub fn fault_strictly(task: &mut Task, fault: Fault) {
    let (state, cpu) = (task.vcpu.state(), task.process.cpu);
    let (pc, sp) = (state.pc, GuestAddr(state.sp));
    let needs_aligned_sp =
        || user::read::<u32>(pc).is_ok_and(|word| decode(Word(word), cpu).needs_aligned_sp());
    match fault.kind {
        FaultKind::Unflushed if task.process.engine.confirm_unflushed(pc) => {
            task.process.report_rule(pc, Rule::FlushedCode);
        }
        FaultKind::Unflushed => {}
        FaultKind::Misaligned { .. } if sp.0 % STACK_ALIGNMENT != 0 && needs_aligned_sp() => {
            remember(task, pc, Rule::AlignedSp(sp));
            let info = SigInfo::new(libc::SIGBUS, libc::BUS_ADRALN, sp);
            deliver::force(task, info, Syndrome { address: GuestAddr(0), esr: SP_ALIGNMENT });
        }
        FaultKind::Misaligned { .. } => {
            let has_lse2 = cpu.has(Feature::Lse2);
            remember(task, pc, Rule::AlignedAtomic { address: fault.address, has_lse2 });
            faults::fault(task, fault);
        }
        FaultKind::MisalignedPc => {
            remember(task, pc, Rule::AlignedPc);
            faults::fault(task, fault);
        }
        _ => faults::fault(task, fault),
    }
}

fn remember(task: &Task, pc: GuestAddr, rule: Rule) {
    // A thread that holds the lock is giving an answer as good.
    if let Ok(mut broken) = task.process.broken_rule.try_lock() {
        *broken = Some((pc, rule));
    }
}
