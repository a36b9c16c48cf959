//! Arithmetic in single and double precision.
//!
//! A scalar instruction copies the rest of its result from its first source. So it costs nothing to
//! clear the rest of the register, as Arm does, if that source is known to be clear. NaNs are put
//! right in software, which makes addition and multiplication commute here, so either operand will
//! do.

use super::lanes::upper_source;
use super::{FIRST, SECOND};
use crate::host::x64::encode::vector::float::*;
use crate::host::x64::encode::vector::forms::VPUNPCKLQDQ;
use crate::host::x64::encode::{Rm, Xmm};
use crate::host::x64::lower::operands::xmm;
use crate::host::x64::lower::{Emitter, Placed};
use crate::ir::float::Negated;
use crate::ir::{Opcode, Size};
use crate::regalloc::Location;
use crate::softfloat::{Fpcr, Rounding};

const ADDEND: usize = 2;

pub fn instruction(opcode: Opcode) -> Shaped {
    match opcode {
        Opcode::FloatAdd => VADD,
        Opcode::FloatSub => VSUB,
        Opcode::FloatMul => VMUL,
        Opcode::FloatDiv => VDIV,
        _ => VSQRT,
    }
}

/// How much it costs to make an operand the instruction's first source, which gives the result its
/// upper lanes. An operand that is not clean needs a copy, and that hurts most if a loop carries
/// the value round.
fn cost_as_first(placed: &Placed, index: usize) -> u8 {
    match placed.args[index] {
        _ if placed.clean_register(index).is_some() => 0,
        location if location == placed.result => 3,
        Location::Reg(_) => 2,
        _ => 1,
    }
}

impl Emitter<'_> {
    pub(super) fn float_arithmetic(&mut self, placed: &Placed) {
        if !self.run.is_open() && self.agrees_on_nans(placed) {
            return self.float_binary(placed);
        }
        if !self.control().contains(Fpcr::FLUSH_TO_ZERO) {
            return self.arithmetic_in_run(placed);
        }
        self.guarded(placed, |this, rare| {
            this.jump_if_flush_could_show(placed, rare);
            this.arithmetic_in_run(placed);
        });
    }

    /// Whether the host's result needs no check. With one operand a finite constant other than
    /// zero, no new NaN can arise, and both machines pass a NaN on alike.
    fn agrees_on_nans(&self, placed: &Placed) -> bool {
        let (op, format) = (&placed.op, placed.op.ty.lane().format());
        let is_ordinary = |bits: u128| {
            (0..op.ty.lanes()).all(|lane| {
                let number = (bits >> (lane * op.ty.lane().bits())) as u64;
                (1..format.infinity(false)).contains(&(number & format.magnitude_mask()))
            })
        };
        !matches!(op.opcode, Opcode::FloatMulAdd | Opcode::FloatSqrt)
            && (op.ty.is_scalar() || op.ty.width() == Size::Q128)
            && !self.control().intersects(Fpcr::FLUSH_TO_ZERO | Fpcr::DEFAULT_NAN)
            && op.args.iter().any(|arg| self.region.number(*arg).is_some_and(is_ordinary))
    }

    fn arithmetic_in_run(&mut self, placed: &Placed) {
        let (op, result) = (&placed.op, xmm(placed.result));
        self.in_run(placed, |this, copy| {
            match op.opcode {
                Opcode::FloatMulAdd => this.multiply_add(placed, copy),
                Opcode::FloatSqrt => this.square_root(placed),
                _ => this.float_binary(placed),
            }
            // The idle lanes of a 64-bit vector work on zeros, and these cases can make those
            // negative.
            let negates = op.opcode == Opcode::FloatMulAdd && op.detail::<Negated>().addend();
            let is_short = op.ty.width() == Size::D64 && !op.ty.is_scalar();
            if is_short && (negates || this.control().rounding() == Rounding::Down) {
                this.copy_low(Size::D64, result, result);
            }
        });
    }

    pub(super) fn float_binary(&mut self, placed: &Placed) {
        let (opcode, ty) = (placed.op.opcode, placed.op.ty);
        let commutes = matches!(opcode, Opcode::FloatAdd | Opcode::FloatMul);
        let left = usize::from(commutes && cost_as_first(placed, 1) < cost_as_first(placed, 0));
        let first = self.clean(placed, left, FIRST);
        let mut second = self.source(placed, 1 - left, SECOND);
        if opcode == Opcode::FloatDiv && !ty.is_scalar() && ty.width() == Size::D64 {
            let ones = self.power_of_two(ty, 0);
            self.asm.vector_move(SECOND, second);
            self.asm.vector(VPUNPCKLQDQ, SECOND, SECOND, ones);
            second = SECOND.into();
        }
        self.asm.vector(instruction(opcode).of(ty), xmm(placed.result), first, second);
    }

    pub(super) fn square_root(&mut self, placed: &Placed) {
        let (ty, operand) = (placed.op.ty, self.clean(placed, 0, FIRST));
        self.asm.vector(VSQRT.of(ty), xmm(placed.result), upper_source(ty, operand), operand);
    }

    /// The instruction overwrites one of its three operands, and there is a form for each.
    pub(super) fn multiply_add(&mut self, placed: &Placed, overwritten: Option<Rm>) {
        let (ty, result) = (placed.op.ty, xmm(placed.result));
        if !ty.is_scalar() && ty.width() == Size::D64 {
            let (first, second) = (self.clean(placed, 0, FIRST), self.source(placed, 1, SECOND));
            return self.short_multiply_add(placed, first, second);
        }
        let in_place = (0..3).find(|index| placed.clean_register(*index) == Some(result));
        let cheapest =
            || [ADDEND, 0, 1].into_iter().min_by_key(|index| cost_as_first(placed, *index));
        let seed = in_place.or_else(cheapest).unwrap_or(ADDEND);
        let mut args = placed.args;
        if let Some(Rm::Reg(copy)) = overwritten.filter(|_| in_place.is_none()) {
            args =
                args.map(
                    |arg| if arg == placed.result { Location::Reg(Xmm(copy).into()) } else { arg },
                );
        }
        let target =
            if in_place.is_none() && args.contains(&placed.result) { FIRST } else { result };
        self.copy_clean(placed, seed, target);
        let [mut second, mut third] = if seed == ADDEND { [0, 1] } else { [ADDEND, 1 - seed] };
        if args[second].is_memory() {
            std::mem::swap(&mut second, &mut third);
        }
        let addend = match (seed, second) {
            (ADDEND, _) => Addend::First,
            (_, ADDEND) => Addend::Second,
            _ => Addend::Third,
        };
        let (form, third) =
            (Shaped::fused(placed.op.detail(), addend).of(ty), self.rm(args[third]));
        self.asm.vector(form, target, xmm(args[second]), third);
        self.asm.vector_move(result, target);
    }

    /// A fused multiply-add on a 64-bit vector. The factors are already zero above it.
    fn short_multiply_add(&mut self, placed: &Placed, mut first: Xmm, mut second: Rm) {
        let result = xmm(placed.result);
        if first == result {
            self.asm.vector_move(FIRST, first);
            first = FIRST;
        }
        if second == result.into() {
            self.asm.vector_move(SECOND, second);
            second = SECOND.into();
        }
        self.copy_clean(placed, ADDEND, result);
        self.asm.vector(
            Shaped::fused(placed.op.detail(), Addend::First).of(placed.op.ty),
            result,
            first,
            second,
        );
    }
}
