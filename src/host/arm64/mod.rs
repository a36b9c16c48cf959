//! The arm64 back end. Its floor is ARMv8.0.
//!
//! The guest's NZCV is always the host's own, so nothing here may change the flags unless the guest
//! does. That goes for polls, lookups and the shared routines too, which test with `cbnz` and
//! `tbnz`.

mod assembler;
mod features;
mod lower;
mod registers;
#[cfg(target_arch = "aarch64")]
pub mod runtime;
mod word;

use capstone::arch::BuildsCapstone;
use capstone::arch::arm64::ArchMode;
use capstone::{Capstone, CsResult};

use self::assembler::Span;
pub use self::features::Features;
use self::lower::{Buffers, Emitter};
use super::FeatureError;
use super::code::Code;
use crate::address::GuestAddr;
use crate::ir::{BlockId, Class, Idioms, Op, Region, Value};
use crate::regalloc::{Allocation, Constraints, Convention, HostReg, Machine, Policy};

pub struct Backend {
    features: Features,
    convention: Convention,
    buffers: Buffers,
}

impl Machine for Backend {
    fn convention(&self) -> &Convention {
        &self.convention
    }

    fn constraints(&self, region: &Region, op: &Op) -> Constraints {
        lower::constraints(region, op)
    }

    fn stores_constant(&self, _: &Region, _: Value) -> bool {
        true
    }
}

impl super::Backend for Backend {
    const NAME: &str = "arm64";
    const HOLDS_GUEST_FLAGS: bool = true;

    fn new(features: Option<&str>, policy: Policy) -> Result<Self, FeatureError> {
        let features =
            Features::available() & features.map_or(Ok(Features::all()), Features::parse)?;
        let convention = registers::convention(policy != Policy::BlockLocal);
        Ok(Self { features, convention, buffers: Buffers::default() })
    }

    fn feature_bits(&self) -> u32 {
        self.features.bits()
    }

    fn idioms(&self) -> Idioms {
        if self.features.contains(Features::SHA2) { Idioms::empty() } else { Idioms::PLAIN_SHA256 }
    }

    fn clobbers_flags(&self, _: &Region, _: &Op) -> bool {
        false
    }

    fn fill_hole(field: &mut [u8], address: GuestAddr) {
        assembler::fill_hole(field, address);
    }

    fn pad(code: &mut Vec<u8>, bytes: usize) {
        assembler::append_nops(code, bytes);
    }

    fn register_name(reg: HostReg) -> String {
        format!("{}{}", if reg.class() == Class::Int { 'x' } else { 'v' }, reg.number())
    }

    fn disassembler() -> CsResult<Capstone> {
        Capstone::new().arm64().mode(ArchMode::Arm).build()
    }

    fn emit(
        &mut self,
        region: &Region,
        allocation: &Allocation,
        layout: &[BlockId],
        code: &mut Code,
    ) {
        let fits = [Span::Short, Span::Long].into_iter().any(|span| {
            let emitter =
                Emitter::new(&mut self.buffers, region, self.features, &self.convention, span);
            emitter.emit_region(allocation, layout, code).is_ok()
        });
        assert!(fits, "a plain branch reaches across any region");
    }
}
