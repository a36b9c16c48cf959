//! One operation of the IR, in 16 bytes: an opcode, a type, a parameter, a result and three
//! operands.

use super::detail::{AtomicKind, Detail, MemoryOrder, Modifier};
use super::opcode::{Effects, Family, Opcode};
use super::region::FlagsForm;
use super::types::Type;
use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Op {
    pub opcode: Opcode,
    pub ty: Type,
    /// What the builder or a pass has learnt about the operation. Its meaning depends on the
    /// opcode, so read it through [`Self::site`], [`Self::flags_form`], [`Self::keeps_flags`],
    /// [`Self::is_clean`] or [`Self::is_unchecked`].
    pub aux: u16,
    /// The packed [`Detail`].
    pub detail: u32,
    pub result: Value,
    pub args: [Value; 3],
}

const _: () = assert!(size_of::<Op>() == 16);

/// In `aux`, above the bits of the three operands.
const UNCHECKED: u16 = 1 << 3;
/// In `aux`, above the index of a site.
const SPECULATIVE: u16 = 1 << 15;

impl Op {
    pub fn new<const N: usize>(
        opcode: Opcode,
        ty: Type,
        operands: [Value; N],
        detail: impl Detail,
    ) -> Self {
        let args = std::array::from_fn(|index| operands.get(index).copied().unwrap_or(Value::NONE));
        Self { opcode, ty, aux: 0, detail: detail.pack(), result: Value::NONE, args }
    }

    pub fn copy(to: Value, from: Value) -> Self {
        Self::new(Opcode::Move, Type::I64, [from], ()).with_result(to)
    }

    pub fn with_result(self, result: Value) -> Self {
        Self { result, ..self }
    }

    pub fn has(&self, effect: Effects) -> bool {
        self.opcode.has(effect)
    }

    pub fn detail<D: Detail>(&self) -> D {
        D::unpack(self.detail)
    }

    pub fn modifier(&self) -> Modifier {
        self.detail()
    }

    /// What an `Atomic` does to memory.
    pub fn atomic_kind(&self) -> AtomicKind {
        self.detail::<(AtomicKind, MemoryOrder)>().0
    }

    /// The order of an access to guest memory, or `None` for any other operation.
    pub fn memory_order(&self) -> Option<MemoryOrder> {
        use Opcode::*;
        match self.opcode {
            Atomic => Some(self.detail::<(AtomicKind, MemoryOrder)>().1),
            LoadOrdered | StoreOrdered | CompareSwap | CompareSwap128 | StoreExclusive => {
                Some(self.detail())
            }
            LoadMasked | StoreMasked | StoreZeros => Some(MemoryOrder::Relaxed),
            _ => self
                .opcode
                .effects()
                .contains(Effects::ADDRESSED | Effects::SAFEPOINT)
                .then_some(MemoryOrder::Relaxed),
        }
    }

    /// The index of the granule that this loads or stores, if it is such an operation.
    pub fn granule(&self) -> Option<u32> {
        matches!(self.opcode, Opcode::LoadGranule | Opcode::StoreGranule).then_some(self.detail)
    }

    pub fn is_modified(&self) -> bool {
        self.detail != Modifier::NONE.pack()
    }

    pub fn site(&self) -> usize {
        (self.aux & !SPECULATIVE).into()
    }

    /// Whether a fault here shows only that the code must run again from its site, unpacked.
    pub fn is_speculative(&self) -> bool {
        self.has(Effects::SAFEPOINT) && self.aux & SPECULATIVE != 0
    }

    pub fn at_site(self, site: usize, is_speculative: bool) -> Self {
        Self { aux: site as u16 | if is_speculative { SPECULATIVE } else { 0 }, ..self }
    }

    pub fn flags_form(&self) -> FlagsForm {
        FlagsForm::unpack(self.aux.into())
    }

    /// Whether the host's flags hold the guest's across this integer operation, so that its code
    /// must not change them.
    pub fn keeps_flags(&self) -> bool {
        self.aux != 0
    }

    /// Whether operand `index` is known to be zero above the type's width.
    pub fn is_clean(&self, index: usize) -> bool {
        !self.has(Effects::SAFEPOINT | Effects::READS_FLAGS) && self.aux >> index & 1 != 0
    }

    /// Whether this is floating point that may be the host's own. It may then give any NaN where
    /// Arm gives one, the lowest integer for a conversion out of range, and anything at all for the
    /// minimum or maximum of a NaN.
    pub fn is_unchecked(&self) -> bool {
        self.opcode.family() == Family::Float && self.aux & UNCHECKED != 0
    }

    pub fn unchecked_if(self, is_unchecked: bool) -> Self {
        Self { aux: self.aux | if is_unchecked { UNCHECKED } else { 0 }, ..self }
    }
}
