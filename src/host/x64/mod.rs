//! The x86-64 back end. Its floor is x86-64-v3.

pub mod encode;
mod features;
mod flags_word;
mod fpenv;
mod lower;
mod registers;
#[cfg(target_arch = "x86_64")]
pub mod runtime;

use capstone::arch::BuildsCapstone;
use capstone::arch::x86::ArchMode;
use capstone::{Capstone, CsResult};

pub use self::features::Features;
use self::lower::{Buffers, Emitter};
use super::FeatureError;
use super::code::Code;
use crate::address::GuestAddr;
use crate::ir::{BlockId, Class, Idioms, Op, Region, Value, WideHost};
use crate::regalloc::{Allocation, Constraints, Convention, HostReg, Machine, Policy};

pub struct Backend {
    features: Features,
    convention: Convention,
    buffers: Buffers,
}

impl Backend {
    /// For any CPU that has these, whether or not this one does.
    pub fn with_features(features: Features, policy: Policy) -> Self {
        let convention = registers::convention(features, policy != Policy::BlockLocal);
        Self { features, convention, buffers: Buffers::default() }
    }
}

impl Machine for Backend {
    fn convention(&self) -> &Convention {
        &self.convention
    }

    fn constraints(&self, region: &Region, op: &Op) -> Constraints {
        lower::needs(self.features, region, op).constraints
    }

    fn stores_constant(&self, region: &Region, constant: Value) -> bool {
        // An integer can always go through the scratch register, but that may hold a branch's
        // target.
        region.int(constant).is_some_and(|bits| i32::try_from(bits.cast_signed()).is_ok())
    }
}

impl super::Backend for Backend {
    const NAME: &str = "x64";

    fn new(features: Option<&str>, policy: Policy) -> Result<Self, FeatureError> {
        let features =
            Features::available()? & features.map_or(Ok(Features::all()), Features::parse)?;
        Ok(Self::with_features(features, policy))
    }

    fn feature_bits(&self) -> u32 {
        self.features.bits()
    }

    fn idioms(&self) -> Idioms {
        let mut idioms = Idioms::all();
        idioms.set(Idioms::VECTOR_ROTATE, self.features.contains(Features::AVX512));
        idioms.set(Idioms::PLAIN_SHA256, !self.features.contains(Features::SHA));
        idioms.set(Idioms::CARRYLESS_CRC32, self.features.contains(Features::PCLMUL));
        idioms
    }

    fn wide_host(&self) -> Option<&dyn WideHost> {
        Some(&self.features)
    }

    fn clobbers_flags(&self, region: &Region, op: &Op) -> bool {
        lower::needs(self.features, region, op).clobbers_flags
    }

    #[inline]
    fn fill_hole(field: &mut [u8], address: GuestAddr) {
        field[..size_of::<u64>()].copy_from_slice(&address.0.to_le_bytes());
    }

    fn pad(code: &mut Vec<u8>, bytes: usize) {
        encode::integer::append_nop(code, bytes);
    }

    fn register_name(reg: HostReg) -> String {
        const FIRST_EIGHT: [&str; 8] = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"];
        match (reg.class(), reg.number()) {
            (Class::Int, number @ ..8) => FIRST_EIGHT[usize::from(number)].into(),
            (Class::Int, number) => format!("r{number}"),
            (Class::Vector, number) => format!("xmm{number}"),
        }
    }

    fn disassembler() -> CsResult<Capstone> {
        Capstone::new().x86().mode(ArchMode::Mode64).build()
    }

    fn emit(
        &mut self,
        region: &Region,
        allocation: &Allocation,
        layout: &[BlockId],
        code: &mut Code,
    ) {
        // Hot code is worth writing twice, for shorter jumps.
        for is_draft in [true, false].into_iter().filter(|is_draft| region.is_hot || !is_draft) {
            let mut emitter =
                Emitter::new(&mut self.buffers, region, self.features, &self.convention, is_draft);
            emitter.emit_blocks(allocation, layout);
            if !is_draft {
                emitter.finish(code);
            }
        }
    }
}
