//! Lowers integer arithmetic and logic.

use super::operands::{Source, gpr, immediate, numbers};
use super::{Emitter, Needs, Placed};
use crate::host::x64::encode::integer::*;
use crate::host::x64::encode::{Base, Gpr, Mem, Rm};
use crate::host::x64::registers::SCRATCH;
use crate::ir::{Effects, Modifier, Op, Opcode, Region, Shift, Size, Value};
use crate::regalloc::{Constraints, Location, Operands, RegMask};

const FIRST_TWO: Operands = Operands::FIRST.union(Operands::SECOND);

/// The largest left shift that an address can make.
pub const MOST_SCALE: u8 = 3;

/// Whether `lea` and the extending moves can apply a modifier.
fn scales(modifier: Modifier) -> bool {
    !matches!(modifier.shift, Shift::Lsr | Shift::Asr | Shift::Ror) && modifier.amount <= MOST_SCALE
}

/// If a mask is the same as a zero extension, the size that it extends from.
fn extension_for(mask: u64) -> Option<Size> {
    [Size::B8, Size::H16, Size::S32].into_iter().find(|narrow| narrow.mask() == mask)
}

#[inline(always)]
pub fn needs(region: &Region, op: &Op) -> Option<Needs> {
    use Opcode::*;
    let reuses = if op.has(Effects::COMMUTES) { FIRST_TWO } else { Operands::FIRST };
    let mut constraints =
        Constraints { constants: numbers(op), memory: FIRST_TWO, reuses, ..Constraints::PLAIN };
    let rdx = RegMask::of(Gpr::RDX.into());
    let mut clobbers_flags = true;
    match op.opcode {
        Move => clobbers_flags = false,
        Add => (constraints.reuses, clobbers_flags) = (Operands::empty(), !scales(op.modifier())),
        Modify => clobbers_flags = !scales(op.modifier()) && op.modifier().shift != Shift::Ror,
        ShiftBy => {
            (constraints.memory, constraints.reuses) = (Operands::FIRST, Operands::empty());
            (constraints.constants, clobbers_flags) =
                (Operands::FIRST & constraints.constants, op.detail::<Shift>() == Shift::Ror);
        }
        MulAdd | MulSub => {
            (constraints.memory, constraints.reuses) = (Operands::all(), Operands::THIRD)
        }
        MulHighSigned | MulHighUnsigned => constraints.kills = rdx,
        DivSigned | DivUnsigned => {
            (constraints.kills, constraints.allowed) = (rdx, !rdx);
            (constraints.memory, constraints.reuses) = (Operands::FIRST, Operands::empty());
            constraints.constants &= Operands::FIRST;
        }
        Funnel => {
            (constraints.memory, constraints.constants, constraints.reuses) =
                (Operands::SECOND, Operands::empty(), Operands::SECOND)
        }
        ReverseBytes => clobbers_flags = op.detail::<Size>() == Size::H16,
        And => clobbers_flags = region.int(op.args[1]).and_then(extension_for).is_none(),
        OrNot if op.args[0] == Value::ZERO => clobbers_flags = !scales(op.modifier()),
        Crc32c => clobbers_flags = false,
        Crc32 => return None,
        _ => {}
    }
    Some(Needs { constraints, clobbers_flags })
}

impl Emitter<'_> {
    pub(super) fn lower_integer(&mut self, placed: &Placed) {
        use Opcode::*;
        let Placed { op, args: [first, second, _], .. } = *placed;
        let (size, result) = (op.ty.width(), gpr(placed.result));
        match op.opcode {
            Add => self.add(placed),
            Sub if self.int_at(first) == Some(0) => {
                self.modify(size, result, second, op.modifier());
                self.asm.unary(NEG, size, result);
            }
            // This spares a copy of the operand that the result overwrites.
            Sub if second == placed.result && first != second && !op.is_modified() => {
                let first = self.int_source(size, first);
                self.asm.unary(NEG, size, result);
                self.alu(Alu::Add, size, result, first);
            }
            Sub => self.two_address(Alu::Sub, placed),
            And => match self.int_at(second) {
                Some(mask) => self.mask(size, result, first, mask),
                None => self.two_address(Alu::And, placed),
            },
            Or => self.two_address(Alu::Or, placed),
            Xor => self.two_address(Alu::Xor, placed),
            AndNot => {
                let inverted = self.modified_register(size, second, op.modifier());
                let first = self.rm(first);
                self.asm.bmi(ANDN, size, result, first, inverted);
            }
            OrNot if self.int_at(first) == Some(0) => {
                self.modify(size, result, second, op.modifier());
                self.asm.unary(NOT, size, result);
            }
            OrNot => {
                self.modify(size, SCRATCH, second, op.modifier());
                self.asm.unary(NOT, size, SCRATCH);
                self.load(size, result, first);
                self.asm.alu(Alu::Or, size, result, SCRATCH);
            }
            XorNot => {
                self.two_address(Alu::Xor, placed);
                self.asm.unary(NOT, size, result);
            }
            Modify => self.modify(size, result, first, op.modifier()),
            Mul => self.multiply(size, result, first, second),
            MulAdd | MulSub => {
                self.multiply(size, SCRATCH, first, second);
                self.load(size, result, placed.args[2]);
                self.asm.alu(
                    if op.opcode == MulAdd { Alu::Add } else { Alu::Sub },
                    size,
                    result,
                    SCRATCH,
                );
            }
            MulHighSigned | MulHighUnsigned => {
                self.load(size, SCRATCH, second);
                let first = self.rm(first);
                self.asm.unary(
                    if op.opcode == MulHighSigned { IMUL_WIDE } else { MUL_WIDE },
                    size,
                    first,
                );
                self.load(size, result, Location::Reg(Gpr::RDX.into()));
            }
            DivSigned | DivUnsigned => self.divide(placed),
            _ => self.lower_bits(placed),
        }
    }

    /// Emits `result = first op modified second`, and sets the flags as that instruction does.
    /// Nothing before the instruction changes the carry, so it can be `adc` or `sbb`.
    pub(super) fn two_address(&mut self, alu: Alu, placed: &Placed) {
        let Placed { op, result, args: [first, second, _] } = *placed;
        let (size, reg) = (op.ty.width(), gpr(result));
        let commutes = !matches!(alu, Alu::Sub | Alu::Sbb);
        if commutes && first != result && (op.is_modified() || second == result) {
            if op.is_modified() {
                self.modify(size, reg, second, op.modifier());
            }
            let first = self.int_source(size, first);
            return self.alu(alu, size, reg, first);
        }
        let second = if op.is_modified() || second == result && first != result {
            self.modify(size, SCRATCH, second, op.modifier());
            SCRATCH.into()
        } else {
            self.int_source(size, second)
        };
        self.load(size, reg, first);
        self.alu(alu, size, reg, second);
    }

    /// Uses `lea` if that saves a move or the flags are in use.
    fn add(&mut self, placed: &Placed) {
        let Placed { op, result, args: [first, second, _] } = *placed;
        let (size, modifier, reg) = (op.ty.width(), op.modifier(), gpr(result));
        let is_short = !op.is_modified()
            && (first == result || second == result || first.is_memory() || second.is_memory());
        if !scales(modifier) || is_short && !op.keeps_flags() {
            return self.two_address(Alu::Add, placed);
        }
        let sum = match (self.int_at(second).and_then(|bits| immediate(size, bits)), first) {
            (Some(offset), _) => Mem::at(self.in_register(size, first, reg), offset),
            _ => {
                let mut index = self.index_register(size, second, modifier);
                let is_loaded = !matches!(first, Location::Reg(_));
                if is_loaded && index == reg {
                    self.asm.op(MOV, size, SCRATCH, index);
                    index = SCRATCH;
                }
                Mem::at(self.in_register(size, first, reg), 0).indexed(index, modifier.amount)
            }
        };
        self.asm.op(LEA, size, reg, sum);
    }

    /// An operand with its extension but not its shift, in its own register or in rax.
    pub(super) fn index_register(
        &mut self,
        size: Size,
        location: Location,
        modifier: Modifier,
    ) -> Gpr {
        match modifier.shift.extension() {
            Some((from, signed)) => {
                let source = self.rm(location);
                self.extend(from, signed, size, SCRATCH, source);
                SCRATCH
            }
            None => self.in_register(size, location, SCRATCH),
        }
    }

    pub(super) fn modified_register(
        &mut self,
        size: Size,
        location: Location,
        modifier: Modifier,
    ) -> Gpr {
        if modifier == Modifier::NONE {
            return self.in_register(size, location, SCRATCH);
        }
        self.modify(size, SCRATCH, location, modifier);
        SCRATCH
    }

    /// Applies a modifier. It leaves the flags alone for a rotation, and for any modifier that
    /// [`scales`].
    pub(super) fn modify(&mut self, size: Size, result: Gpr, from: Location, modifier: Modifier) {
        let Modifier { shift, amount } = modifier;
        let mut from = from;
        if let Some((narrow, signed)) = shift.extension() {
            let source = self.rm(from);
            self.extend(narrow, signed, size, result, source);
            from = Location::Reg(result.into());
        }
        match (shift, amount) {
            (Shift::Ror, _) => {
                let source = self.rm(from);
                self.asm.rorx(size, result, source, amount);
            }
            (_, 0) => self.load(size, result, from),
            _ if scales(modifier) => {
                let index = self.in_register(size, from, result);
                let doubled = Mem::at(index, 0).indexed(index, 0);
                self.asm.op(
                    LEA,
                    size,
                    result,
                    if amount == 1 {
                        doubled
                    } else {
                        Mem::based(Base::None).indexed(index, amount)
                    },
                );
            }
            _ => {
                let form = match shift {
                    Shift::Lsr => SHR,
                    Shift::Asr => SAR,
                    _ => SHL,
                };
                self.load(size, result, from);
                self.asm.unary_imm8(form, size, result, amount);
            }
        }
    }

    pub(super) fn mask(&mut self, size: Size, result: Gpr, from: Location, mask: u64) {
        if let Some(narrow) = extension_for(mask) {
            let source = self.rm(from);
            return self.extend(narrow, false, size, result, source);
        }
        let size = if mask <= Size::S32.mask() { Size::S32 } else { size };
        let mask = self.constant_source(size, mask);
        self.load(size, result, from);
        self.alu(Alu::And, size, result, mask);
    }

    fn multiply(&mut self, size: Size, result: Gpr, first: Location, second: Location) {
        let (first, second) =
            if second == Location::Reg(result.into()) { (second, first) } else { (first, second) };
        match self.int_source(size, second) {
            Source::Immediate(factor) => {
                let first = self.rm(first);
                self.asm.imul_imm(size, result, first, factor);
            }
            Source::Rm(second) => {
                self.load(size, result, first);
                self.asm.op(IMUL, size, result, second);
            }
        }
    }

    /// x86 traps on a divisor of 0, and on -1 with the lowest dividend. For both divisors Arm's
    /// quotient equals the product, so cold code multiplies.
    fn divide(&mut self, placed: &Placed) {
        let Placed { op, args: [dividend, divisor, _], .. } = *placed;
        let (size, divisor, signed) = (op.ty.width(), gpr(divisor), op.opcode == Opcode::DivSigned);
        let done = self.asm.label();
        let may_trap =
            self.region.int(op.args[1]).is_none_or(|bits| matches!(size.sign_extend(bits), 0 | -1));
        self.load(size, SCRATCH, dividend);
        if may_trap {
            let trapping = self.cold(|cold| {
                cold.asm.op(IMUL, size, SCRATCH, divisor);
                cold.asm.jump(done);
            });
            if signed {
                self.asm.op(LEA, size, Gpr::RDX, Mem::at(divisor, 1));
                self.asm.alu_imm(Alu::Cmp, size, Gpr::RDX, 1);
            } else {
                self.asm.op(TEST, size, divisor, divisor);
            }
            self.asm.jump_if(Cc::Be, trapping);
        }
        if signed {
            self.asm.fixed(if size == Size::D64 { CQO } else { CDQ });
        } else {
            self.asm.alu(Alu::Xor, Size::S32, Gpr::RDX, Gpr::RDX);
        }
        self.asm.unary(if signed { IDIV } else { DIV }, size, divisor);
        self.asm.bind(done);
        self.asm.op(MOV, size, gpr(placed.result), Rm::from(SCRATCH));
    }
}
