//! The memory that translated code works in: one thread's guest state, spill slots and lookup
//! table.
//!
//! Translated code reaches everything here by its offset from one register, and reaches the shared
//! routines through [`Context::routines`]. So it holds no host address, and runs wherever it is
//! mapped.

#![allow(unsafe_code)]

mod clock;
mod evaluate;
mod overflow;
mod weak;

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub use self::clock::{cpu_time, time_since_boot};
pub use self::evaluate::{evaluate, operation_word, random};
pub use self::overflow::Overflow;
pub use self::weak::HostMemory;
use crate::guest::scalable::Granules;
use crate::guest::state::CpuState;
use crate::ir::{Class, GuestReg, Opcode, StateField, granules};
use crate::regalloc::{HostReg, Location, Tally};

/// A cached translation of a branch target.
#[derive(Default)]
#[repr(C)]
pub struct LookupEntry {
    /// The guest address, XORed with its mode's key bits.
    pub key: AtomicU64,
    pub code: AtomicUsize,
}

/// How much of [`Context::lookup`] is in use.
#[derive(Default)]
#[repr(C)]
pub struct LookupSize {
    /// The bits of a key that choose its entry. Instructions are 4 bytes apart.
    pub index_bits: AtomicUsize,
    /// How many keys have been pushed out since it last grew.
    pub losses: AtomicUsize,
}

/// The hand-written code that all regions share.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Routines {
    /// Returns to the engine with the trap in [`Context::trap`], and the pc in the branch target
    /// register.
    pub trap: usize,
    /// Goes on at the key in the branch target register, after an inline lookup has missed.
    pub missed: usize,
    /// Goes on at the address in the branch target register, for a direct branch that is not
    /// linked.
    pub unlinked: usize,
    /// Goes on at x30, after a return that was not to the latest call.
    pub mismatched: usize,
    /// Takes up the control bits in [`Context::subject`] as the mode, empties the return stack, and
    /// goes on at the address in the branch target register.
    pub switch_mode: usize,
    /// Calls [`evaluate()`], and keeps just the callee-saved registers.
    pub evaluate: usize,
    /// Calls [`evaluate()`], and keeps every register and the flags.
    pub evaluate_preserving: usize,
    /// Where the oldest entry of the return stack leads. It stays there, and goes on as
    /// `mismatched` does.
    pub underflow: usize,
    /// A poll calls this. It saves the host's registers in [`Context::stopped`], and returns to the
    /// engine.
    pub stop: usize,
    /// Does the same after a fault, whose handler has already saved the pc.
    pub faulted: usize,
    /// The way in from the engine.
    pub enter: usize,
}

/// What happened in a thread's translated code, for `--stats`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Events {
    pub dispatches: u64,
    pub lookup_misses: u64,
    pub return_mismatches: u64,
    pub evaluations: u64,
    /// The sums of each [`Tally`].
    pub tallies: [u64; Tally::NAMES.len()],
}

impl std::ops::AddAssign for Events {
    fn add_assign(&mut self, other: Self) {
        self.dispatches += other.dispatches;
        self.lookup_misses += other.lookup_misses;
        self.return_mismatches += other.return_mismatches;
        self.evaluations += other.evaluations;
        self.tallies.iter_mut().zip(other.tallies).for_each(|(sum, part)| *sum += part);
    }
}

/// The host's registers at the safepoint from which a thread last left.
#[repr(C)]
pub struct HostRegisters {
    pub pc: usize,
    pub flags: u64,
    pub registers: [u128; HostReg::COUNT],
}

/// Room for the widest value. The granules follow the slots, and so are aligned for it too.
#[repr(C, align(64))]
pub struct Slot([u128; granules::TOGETHER]);

/// All zeros is a valid value, so that untouched pages cost nothing.
#[repr(C)]
pub struct Context {
    /// A poll stops the thread if its return stack has grown below this. Raising it above every
    /// stack asks the thread to stop, so one comparison serves both ends.
    pub poll_limit: AtomicUsize,
    /// The home of NZCV while translated code runs, in the host's own form.
    pub flags: u64,
    pub cpu: CpuState,
    /// The same limit for the poll after an `isb`, which can be made to stop every time.
    pub barrier_limit: AtomicUsize,
    pub compared: [u64; 2],
    pub subject: u64,
    /// A packed `Trap`.
    pub trap: u64,
    /// The top of the stack of host return addresses, while translated code is not running.
    pub return_stack: usize,
    /// What that is when the stack has only its oldest entry.
    pub empty_return_stack: usize,
    /// The engine's stack pointer, while translated code is running.
    pub host_stack: usize,
    /// The key bits of the current mode.
    pub key_bits: u64,
    /// Room for a host's floating-point control registers and for its lowerings' own use.
    pub scratch: [u64; 8],
    /// On x86: whether a store-release may still be in the store buffer, so that the next
    /// load-acquire needs a fence.
    pub pending_release: u32,
    pub routines: Routines,
    pub events: Events,
    pub lookup_size: LookupSize,
    pub overflow: Overflow,
    /// Present under `--weak-memory`.
    pub weak: Option<Box<crate::weak::Thread>>,
    /// The operands of an operation that is evaluated out of line. Its result replaces the first.
    pub arguments: [u128; 3],
    pub slots: [Slot; Location::SLOTS],
    /// The predicates, and the parts of the scalable vectors that lie beyond the V registers.
    pub granules: Granules,
    pub stopped: HostRegisters,
    /// The table that is tried inline. A key that loses its place goes to [`Self::overflow`].
    pub lookup: [LookupEntry; Self::LOOKUP_ENTRIES],
}

impl Context {
    /// A limit above every stack, at which the next poll stops.
    pub const STOP: usize = isize::MAX as usize;
    pub const GRANULES: usize = size_of::<Granules>() / size_of::<u128>();
    pub const LOOKUP_ENTRIES: usize = 1 << 14;

    pub fn home_offset(reg: GuestReg) -> usize {
        match reg.class() {
            Class::Int => offset_of!(Self, cpu.x) + reg.number() * size_of::<u64>(),
            Class::Vector => offset_of!(Self, cpu.v) + reg.number() * size_of::<u128>(),
        }
    }

    /// The limit that a `Poll` or a `Synchronize` tests.
    pub fn limit_offset(poll: Opcode) -> usize {
        match poll {
            Opcode::Synchronize => offset_of!(Self, barrier_limit),
            Opcode::Poll => offset_of!(Self, poll_limit),
            other => unreachable!("{other:?} is no poll"),
        }
    }

    /// Where a stopped thread's host register is saved.
    pub fn stopped_offset(reg: HostReg) -> usize {
        offset_of!(Self, stopped.registers) + reg.index() * size_of::<u128>()
    }

    pub fn tally_offset(counter: usize) -> usize {
        offset_of!(Self, events.tallies) + counter * size_of::<u64>()
    }

    pub fn slot_offset(slot: u8) -> usize {
        offset_of!(Self, slots) + usize::from(slot) * size_of::<Slot>()
    }

    pub fn granule_offset(index: u32) -> usize {
        assert!((index as usize) < Self::GRANULES, "there is no granule {index}");
        offset_of!(Self, granules) + index as usize * size_of::<u128>()
    }

    pub fn argument_offset(index: usize) -> usize {
        offset_of!(Self, arguments) + index * size_of::<u128>()
    }

    pub fn field_offset(field: StateField) -> usize {
        let key = |index: usize| offset_of!(Self, cpu.keys) + index * size_of::<u64>();
        match field {
            StateField::Tpidr => offset_of!(Self, cpu.tpidr),
            StateField::Fpcr => offset_of!(Self, cpu.fpcr),
            StateField::ExclusiveAddress => offset_of!(Self, cpu.exclusive_address),
            StateField::ExclusiveValue => offset_of!(Self, cpu.exclusive_value),
            StateField::Pstate => offset_of!(Self, cpu.pstate),
            StateField::KeyIA => key(0),
            StateField::KeyIB => key(1),
            StateField::KeyDA => key(2),
            StateField::KeyDB => key(3),
            StateField::KeyGA => key(4),
            StateField::Subject => offset_of!(Self, subject),
            StateField::FirstCompared => offset_of!(Self, compared),
            StateField::SecondCompared => offset_of!(Self, compared) + size_of::<u64>(),
        }
    }
}
