//! Lowers plain accesses to guest memory and to the thread's state.
//!
//! The IR has no pairs and no writeback. Where the allocator has left the parts of such an
//! instruction side by side, they are joined again. A joined access that faults has changed no base
//! register, so the safepoint of its first part holds for all of it.

use super::integer::extension_option;
use super::{Emitter, Lacking, Lowered, Placed};
use crate::host::arm64::assembler::emit;
use crate::host::arm64::registers::{Gpr, SCRATCH, VECTOR_SCRATCH, Vreg};
use crate::host::arm64::word::{Word, fits, word};
use crate::host::context::Context;
use crate::ir::{Class, Constant, Fence, Op, Opcode, Shift, Size, Type};
use crate::regalloc::Location;

/// How an access uses its offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Indexing {
    Offset,
    Pre,
    Post,
}

/// What an access does to its register, in the order of the `opc` field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Store,
    Load,
    LoadSigned64,
    LoadSigned32,
}

/// What an access does, wherever it does it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    direction: Direction,
    class: Class,
    size: Size,
}

impl Transfer {
    /// `prfm` has the encoding of a load that would extend a whole register.
    const PREFETCH: Self =
        Self { direction: Direction::LoadSigned64, class: Class::Int, size: Size::D64 };

    pub fn load(class: Class, size: Size) -> Self {
        Self { direction: Direction::Load, class, size }
    }

    pub fn store(class: Class, size: Size) -> Self {
        Self { direction: Direction::Store, class, size }
    }

    fn of(op: &Op) -> Self {
        let size = op.ty.width();
        match op.opcode {
            Opcode::Store => Self::store(op.args[2].class(), size),
            Opcode::LoadSigned64 if size < Size::D64 => {
                Self { direction: Direction::LoadSigned64, class: Class::Int, size }
            }
            Opcode::LoadSigned32 if size < Size::S32 => {
                Self { direction: Direction::LoadSigned32, class: Class::Int, size }
            }
            _ => Self::load(op.result.class(), size),
        }
    }

    /// Turns an instruction that stores a byte into one that makes this transfer. The size of a
    /// whole vector does not fit `size`, and takes a bit of `opc`.
    fn single(self, word: Word) -> Word {
        let opc = self.direction as u32 | u32::from(self.size == Size::Q128) << 1;
        word.access_size(self.size.log2()).v(self.class == Class::Vector).shift(opc)
    }

    fn scaled(self, offset: i64) -> Option<i64> {
        (offset % i64::from(self.size.bytes()) == 0).then_some(offset >> self.size.log2())
    }

    pub fn at_offset(self, offset: i64) -> Option<Word> {
        match self.scaled(offset) {
            Some(units @ 0..4096) => Some(self.single(word!(strb w0, [x0, 0])).imm12(units as u32)),
            _ => self.unscaled(Indexing::Offset, offset),
        }
    }

    fn unscaled(self, indexing: Indexing, offset: i64) -> Option<Word> {
        let word = match indexing {
            Indexing::Offset => word!(sturb w0, [x0, 0]),
            Indexing::Pre => word!(strb w0, [x0, 0]!),
            Indexing::Post => word!(strb w0, [x0], 0),
        };
        fits(offset, 9).then(|| self.single(word).imm9(offset as i32))
    }

    fn pair(self, indexing: Indexing, offset: i64) -> Option<Word> {
        let opc = match (self.class, self.size, self.direction) {
            (_, Size::B8 | Size::H16, _) => return None,
            (Class::Vector, size, _) => size.log2() - Size::S32.log2(),
            (Class::Int, Size::S32, direction) => (direction == Direction::LoadSigned64).into(),
            (Class::Int, ..) => 0b10,
        };
        let word = match indexing {
            Indexing::Offset => word!(stp w0, w0, [x0, 0]),
            Indexing::Pre => word!(stp w0, w0, [x0, 0]!),
            Indexing::Post => word!(stp w0, w0, [x0], 0),
        };
        let word = word
            .access_size(opc)
            .v(self.class == Class::Vector)
            .shift((self.direction != Direction::Store).into());
        self.scaled(offset).filter(|units| fits(*units, 7)).map(|units| word.imm7(units as i32))
    }
}

impl Placed {
    /// What an `ADDRESSED` operation loads or stores.
    fn data(&self) -> Location {
        if self.op.opcode == Opcode::Store { self.args[2] } else { self.result }
    }

    /// The offset from a base register, if the address is of that kind.
    fn offset(&self) -> Option<i64> {
        matches!(self.args, [Location::Reg(_), Location::None, _])
            .then(|| self.op.detail::<i32>().into())
    }
}

impl Emitter<'_> {
    pub(super) fn lower_memory(&mut self, placed: &Placed) -> Lowered {
        let Placed { op, result, args } = *placed;
        match op.opcode {
            Opcode::Fence => match op.detail() {
                Fence::Loads => emit!(self.asm; dmb ishld),
                Fence::Stores => emit!(self.asm; dmb ishst),
                Fence::Full | Fence::Releases => emit!(self.asm; dmb ish),
            },
            Opcode::LoadState => {
                self.load_from_context(
                    Gpr::at(result).into(),
                    op.ty.width(),
                    Context::field_offset(op.detail()),
                );
            }
            Opcode::StoreState => {
                self.store_in_context(
                    Context::field_offset(op.detail()),
                    op.args[0].class(),
                    op.ty.width(),
                    args[0],
                );
            }
            Opcode::LoadGranule => {
                let offset = Context::granule_offset(op.detail);
                self.load_from_context(Vreg::at(result).into(), Size::Q128, offset);
            }
            Opcode::StoreGranule => {
                let offset = Context::granule_offset(op.detail);
                self.store_in_context(offset, Class::Vector, Size::Q128, args[0]);
            }
            Opcode::LoadMasked | Opcode::StoreMasked => self.lower_masked(placed),
            Opcode::StoreZeros => {
                let (base, zero) = (self.register(args[0], SCRATCH[0]), VECTOR_SCRATCH[0]);
                emit!(self.asm; eor V(zero).B16, V(zero).B16, V(zero).B16);
                for offset in (0..op.detail as i32).step_by(2 * Size::Q128.bytes() as usize) {
                    self.safepoint(&op);
                    emit!(self.asm; stp Q(zero), Q(zero), [XSP(base), offset]);
                }
            }
            Opcode::ReadClock | Opcode::Execute => return Err(Lacking),
            _ => self.lower_atomic(placed),
        }
        Ok(())
    }

    /// Lowers an `ADDRESSED` operation, and returns how many of the `following` ones it has taken
    /// with it.
    pub(super) fn access(&mut self, first: &Placed, following: [Option<Placed>; 2]) -> usize {
        if first.op.opcode == Opcode::Prefetch {
            let word = self.address(Transfer::PREFETCH, first);
            self.asm.put(word);
            return 0;
        }
        let transfer = Transfer::of(&first.op);
        let second = following[0].filter(|second| self.completes_pair(first, second));
        let parts = [Some(*first), second];
        let encode = |indexing, offset| match second {
            Some(_) => transfer.pair(indexing, offset),
            None => transfer.unscaled(indexing, offset),
        };
        let base = first.args[0];
        let moved =
            following[usize::from(second.is_some())].and_then(|next| self.step_of(base, &next));
        let with_writeback = match (first.offset(), moved) {
            _ if parts.iter().flatten().any(|part| part.data() == base) => None,
            (Some(0), Some(step)) => encode(Indexing::Post, step),
            (Some(offset), Some(step)) if offset == step => encode(Indexing::Pre, step),
            _ => None,
        };
        let joined = with_writeback
            .or_else(|| second.and_then(|_| encode(Indexing::Offset, first.offset()?)));
        let mut word = match joined {
            Some(word) => word.rn(Gpr::at(base)),
            None => self.address(transfer, first),
        };
        if let Some(second) = second {
            word = word.ra(self.data_register(&second, SCRATCH[2]));
        }
        word = word.rd(self.data_register(first, SCRATCH[1]));
        self.safepoint(&first.op);
        self.asm.put(word);
        usize::from(second.is_some()) + usize::from(with_writeback.is_some())
    }

    fn completes_pair(&self, first: &Placed, second: &Placed) -> bool {
        let (transfer, pc) =
            (Transfer::of(&first.op), |part: &Placed| self.region.sites[part.op.site()].pc);
        let Some(offset) = first.offset().filter(|_| second.op.opcode == first.op.opcode) else {
            return false;
        };
        Transfer::of(&second.op) == transfer
            && pc(first) == pc(second)
            && second.args[0] == first.args[0]
            && second.offset() == Some(offset + i64::from(transfer.size.bytes()))
            && transfer.pair(Indexing::Offset, offset).is_some()
            && (first.result == Location::None
                || ![first.args[0], second.result].contains(&first.result))
    }

    /// The number that an operation adds to `base` in place, if that is what it does.
    fn step_of(&self, base: Location, placed: &Placed) -> Option<i64> {
        let Placed { op, result, args: [first, second, _] } = *placed;
        let adds = op.opcode == Opcode::Add
            && op.ty == Type::I64
            && !op.is_modified()
            && [result, first] == [base; 2];
        self.int_at(second).filter(|_| adds).map(u64::cast_signed)
    }

    fn data_register(&mut self, placed: &Placed, scratch: Gpr) -> u8 {
        match placed.data() {
            Location::Reg(reg) => reg.number(),
            constant => self.source(constant, scratch).0,
        }
    }

    /// The access, with all but its data register filled in. The address then needs only the first
    /// scratch register.
    fn address(&mut self, transfer: Transfer, placed: &Placed) -> Word {
        let Placed { op, args: [base, index, _], .. } = *placed;
        if index != Location::None {
            return self.indexed_address(transfer, placed);
        }
        let offset = i64::from(op.detail::<i32>());
        let (base, offset) = match self.constant_at(base) {
            Some(Constant::Address(address)) => {
                (SCRATCH[0], self.load_page(SCRATCH[0], address.offset(offset)).into())
            }
            Some(constant) => {
                let address = (constant.bits() as u64).wrapping_add_signed(offset);
                let low = Some(address as u16)
                    .filter(|low| transfer.at_offset((*low).into()).is_some())
                    .unwrap_or(0);
                self.load_int(SCRATCH[0], address - u64::from(low));
                (SCRATCH[0], low.into())
            }
            None => (Gpr::at(base), offset),
        };
        transfer.at_offset(offset).map(|word| word.rn(base)).unwrap_or_else(|| {
            self.load_int(SCRATCH[1], offset as u64);
            emit!(self.asm; add X(SCRATCH[0]), X(base), X(SCRATCH[1]));
            transfer.single(word!(strb w0, [x0, 0])).rn(SCRATCH[0])
        })
    }

    fn indexed_address(&mut self, transfer: Transfer, placed: &Placed) -> Word {
        let Placed { op, args: [base, index, _], .. } = *placed;
        let modifier = op.modifier();
        let is_encodable = matches!(modifier.shift, Shift::Lsl | Shift::Uxtw | Shift::Sxtw)
            && [0, transfer.size.log2()].contains(&modifier.amount.into());
        if !is_encodable || !matches!(index, Location::Reg(_)) {
            let sum = Op { opcode: Opcode::Add, ty: Type::I64, ..op };
            self.add_subtract(&Placed { op: sum, ..*placed }, SCRATCH[0], false);
            return transfer.single(word!(strb w0, [x0, 0])).rn(SCRATCH[0]);
        }
        let (from, signed) = modifier.shift.extension().unwrap_or((Size::D64, false));
        let word =
            transfer.single(word!(strb w0, [x0, w0, uxtw])).option(extension_option(from, signed));
        word.scaled(modifier.amount != 0).rm(Gpr::at(index)).rn(self.register(base, SCRATCH[0]))
    }
}
