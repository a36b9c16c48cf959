//! What the kernel keeps for a thread on a CPU with SVE, pointer authentication or branch targets.

use super::{Task, faults};
use crate::guest::branch::BranchKind;
use crate::guest::decode::Word;
use crate::guest::model::{CpuModel, Feature};
use crate::guest::scalable::{self, GRANULE_BYTES, VectorLength};
use crate::guest::state::CpuState;
use crate::host::context::random;
use crate::linux::sys::kernel::{Errno, SysResult};
use crate::linux::sys::user;

const VL_INHERIT: u64 = 1 << 17;
const SET_VL_ON_EXEC: u64 = 1 << 18;
/// As `prctl` has them. The generic key cannot be disabled.
const ALL_KEYS: u64 = 0b11111;
const POINTER_KEYS: u64 = 0b1111;

/// A new thread or process gets a copy.
#[derive(Clone, Copy, Default)]
pub struct Extensions {
    /// What `PR_SVE_SET_VL` is to be asked for the next program, if anything.
    pub length_after_exec: Option<u64>,
    inherits_length: bool,
    /// The keys that are disabled, and so zero in the registers.
    disabled_keys: [u64; 5],
}

fn new_key() -> u64 {
    CpuState::key_from(random().unwrap_or_default())
}

/// Sets what a new program finds in the registers of these extensions.
pub fn prepare(state: &mut CpuState, cpu: &CpuModel) {
    if cpu.has(Feature::Ssbs) {
        state.pstate |= CpuState::SSBS;
    }
    if cpu.has(Feature::PAuth) {
        state.keys.fill_with(new_key);
    }
}

impl Task {
    /// Must come before another thread or process can reach any of the guest's memory. Under
    /// FEAT_LSE2 that one could otherwise see a pair torn.
    pub fn expect_observers(&self) {
        if self.process.cpu.has(Feature::Lse2) {
            self.process.engine.require_atomic_pairs();
        }
    }

    /// `None` on a CPU without SVE.
    pub fn vector_length(&self) -> Option<VectorLength> {
        let cpu = self.process.cpu;
        cpu.has(Feature::Sve).then(|| cpu.vector_length_in(self.vcpu.state().mode()))
    }

    /// Zeroes the predicates and all of the vectors beyond the V registers, as a syscall does.
    pub fn discard_scalable_state(&mut self) {
        if let Some(length) = self.vector_length() {
            scalable::clear(self.vcpu.registers().1, length);
        }
    }

    /// `PR_SVE_GET_VL`.
    pub fn describe_length(&self) -> SysResult {
        let bytes = self.vector_length().ok_or(Errno::EINVAL)?.bytes() as u64;
        Ok(bytes | if self.extensions.inherits_length { VL_INHERIT } else { 0 })
    }

    /// `PR_SVE_SET_VL`, which gives the longest length that is no longer than the one asked for.
    pub fn set_length(&mut self, request: u64) -> SysResult {
        const LONGEST_REQUEST: usize = 8192;
        let (cpu, bytes) = (self.process.cpu, (request & !(VL_INHERIT | SET_VL_ON_EXEC)) as usize);
        let is_valid =
            (1..=LONGEST_REQUEST).contains(&bytes) && bytes.is_multiple_of(GRANULE_BYTES);
        if !cpu.has(Feature::Sve) || !is_valid {
            return Err(Errno::EINVAL);
        }
        let length = VectorLength::at_most(bytes).min(cpu.longest_vectors);
        self.extensions.inherits_length = request & VL_INHERIT != 0;
        let answer = length.bytes() as u64 | request & VL_INHERIT;
        self.extensions.length_after_exec =
            (request & (VL_INHERIT | SET_VL_ON_EXEC) != 0).then_some(answer);
        if request & SET_VL_ON_EXEC == 0 {
            self.vcpu.state_mut().vector_length =
                Some(length).filter(|length| *length != cpu.starting_length());
            self.discard_scalable_state();
        }
        Ok(answer)
    }

    /// Runs `change` on the enabled and the disabled value of each key in a mask.
    fn change_keys(
        &mut self,
        mask: u64,
        allowed: u64,
        change: impl Fn(usize, &mut u64, &mut u64),
    ) -> SysResult {
        if !self.process.cpu.has(Feature::PAuth) || mask & !allowed != 0 {
            return Err(Errno::EINVAL);
        }
        let keys = self.vcpu.state_mut().keys.iter_mut().zip(&mut self.extensions.disabled_keys);
        for (index, (enabled, disabled)) in
            keys.enumerate().filter(|(index, _)| mask >> index & 1 != 0)
        {
            change(index, enabled, disabled);
        }
        Ok(0)
    }

    /// `PR_PAC_RESET_KEYS`.
    pub fn reset_keys(&mut self, mask: u64) -> SysResult {
        self.change_keys(
            if mask == 0 { ALL_KEYS } else { mask },
            ALL_KEYS,
            |_, enabled, disabled| {
                *if *enabled != 0 { enabled } else { disabled } = new_key();
            },
        )
    }

    /// `PR_PAC_SET_ENABLED_KEYS`.
    pub fn enable_keys(&mut self, mask: u64, wanted: u64) -> SysResult {
        if wanted & !mask != 0 {
            return Err(Errno::EINVAL);
        }
        self.change_keys(mask, POINTER_KEYS, |index, enabled, disabled| {
            if (*enabled != 0) != (wanted >> index & 1 != 0) {
                std::mem::swap(enabled, disabled);
            }
        })
    }

    /// `PR_PAC_GET_ENABLED_KEYS`.
    pub fn enabled_keys(&self) -> SysResult {
        let enabled =
            self.vcpu.state().keys.iter().rfold(0, |mask, key| mask << 1 | u64::from(*key != 0));
        self.process.cpu.has(Feature::PAuth).then_some(enabled & POINTER_KEYS).ok_or(Errno::EINVAL)
    }

    /// Lets an indirect branch arrive, or raises SIGILL if it has not reached a landing pad in a
    /// guarded page. The engine stops for this only if the thread's lookup table lacks the target.
    pub fn check_landing(&mut self, mut kind: BranchKind) {
        let (pc, space) = (self.vcpu.state().pc, self.process.space());
        let is_guarded = space.is_guarded(pc);
        let is_lenient = kind == BranchKind::Jump && !space.is_guarded(self.vcpu.branch_source());
        drop(space);
        if is_lenient {
            kind = BranchKind::Veneer;
        }
        // A target that cannot be read faults when it is fetched.
        if !is_guarded || user::read(pc).map_or(true, |word| kind.may_land_on(Word(word))) {
            self.vcpu.accept_branch();
        } else {
            self.vcpu.state_mut().set_branch_kind(Some(kind));
            faults::undefined(self);
        }
    }
}
