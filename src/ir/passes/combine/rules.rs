//! The rules. Each has a case in `golden/combine.ir`, which also runs it in the interpreter. The
//! long ones of SHA-256 are tried only on random regions.

use super::numbering::{ByteMap, as_shuffle};
use super::{Combiner, Idioms, Rewrite, is_pure, is_whole};
use crate::ir::lanes::{Half, Permutation, Sign};
use crate::ir::{Class, Detail, Family, Op, Opcode, Size, Type, Value, eval};

/// A row is `opcodes => rule`, and perhaps `if` the host has an idiom. The first that applies wins.
macro_rules! rules {
    ($($opcodes:pat => $rule:ident $(if $idiom:ident)?;)*) => {
        impl Combiner<'_> {
            pub(super) fn rewrite(&mut self, op: &Op) -> Option<Rewrite> {
                use Opcode::*;
                None$(.or_else(|| {
                    let applies =
                        matches!(op.opcode, $opcodes) $(&& self.idioms.contains(Idioms::$idiom))?;
                    applies.then(|| self.$rule(op))?
                }))*
            }
        }
    };
}

rules! {
    _ => fold_constants;
    BitSelect => select_by_known_mask;
    VectorAnd => drop_needless_mask;
    LoadMasked | StoreMasked => access_all_lanes;
    Permute => narrow_two_at_once;
    VectorOr | VectorXor | VectorAdd => rotate_by_bytes if BYTE_SHUFFLE;
    VectorOr | VectorXor | VectorAdd => rotate if VECTOR_ROTATE;
    _ => join_shuffles if BYTE_SHUFFLE;
    TableLookup => split_table_lookup if BYTE_SHUFFLE;
    MulLong | MulLongByLane => split_long_multiply if EVEN_LANE_MULTIPLY;
    DivSigned | DivUnsigned => divide_by_multiplying if SLOW_DIVISION;
    Crc32 => checksum_by_multiplying if CARRYLESS_CRC32;
    Sha256Rounds => sha256_rounds if PLAIN_SHA256;
    Sha256Schedule0 => sha256_schedule0 if PLAIN_SHA256;
    Sha256Schedule1 => sha256_schedule1 if PLAIN_SHA256;
}

/// In a [`ByteMap`].
const ZERO_BYTE: u8 = u8::MAX;

/// An operation on whole vectors, above whose width no operand has anything.
pub(super) fn whole<const N: usize>(
    opcode: Opcode,
    lane: Size,
    args: [Value; N],
    detail: impl Detail,
) -> Op {
    Op { aux: 0b111, ..Op::new(opcode, Type::vector(lane, Size::Q128), args, detail) }
}

/// The byte map that takes each lane from the one that `source` names, or makes it zero.
fn lane_map(lane: Size, source: impl Fn(u32) -> Option<u32>) -> ByteMap {
    std::array::from_fn(|byte| {
        let (index, within) = (byte as u32 / lane.bytes(), byte as u32 % lane.bytes());
        source(index).map_or(ZERO_BYTE, |source| (source * lane.bytes() + within) as u8)
    })
}

impl Combiner<'_> {
    fn defined_by(&mut self, opcode: Opcode, value: Value) -> Option<Op> {
        self.values.definition(value).filter(|definition| definition.opcode == opcode)
    }

    fn shuffle(&mut self, source: Value, bytes: ByteMap) -> Op {
        let indices = self.region.add_vector(u128::from_le_bytes(bytes));
        whole(Opcode::TableLookup, Size::B8, [source, indices], ())
    }

    /// The builder folds too, but cannot see a constant that passed through a granule.
    fn fold_constants(&mut self, op: &Op) -> Option<Rewrite> {
        let gives_vector = op.opcode.result()?.class() == Some(Class::Vector);
        (gives_vector && is_pure(op) && op.opcode.family() == Family::Vector).then_some(())?;
        let bits = |arg: Value| if arg.is_none() { Some(0) } else { self.region.number(arg) };
        let args = [bits(op.args[0])?, bits(op.args[1])?, bits(op.args[2])?];
        Some(Rewrite::Value(self.region.add_vector(eval::evaluate(op, args, 0, &mut 0))))
    }

    /// A predicate that is all true or all false selects one operand.
    fn select_by_known_mask(&mut self, op: &Op) -> Option<Rewrite> {
        match self.region.number(op.args[0]).filter(|_| is_whole(op))? {
            u128::MAX => Some(Rewrite::Value(op.args[1])),
            0 => Some(Rewrite::Value(op.args[2])),
            _ => None,
        }
    }

    /// A mask that keeps every bit which can be set does nothing, as in `sli` after `ushr`.
    fn drop_needless_mask(&mut self, op: &Op) -> Option<Rewrite> {
        let masked = usize::from(op.args[0].is_constant());
        let mask = self.region.number(op.args[1 - masked]).filter(|_| is_whole(op))?;
        let is_shift =
            |op: &Op| matches!(op.opcode, Opcode::VectorShiftLeft | Opcode::VectorShiftRight);
        let possible = match self.values.definition(op.args[masked]).filter(is_shift) {
            Some(shift) => eval::evaluate(&shift, [u128::MAX, 0, 0], 0, &mut 0),
            None => u128::MAX,
        };
        (possible & !mask == 0).then_some(Rewrite::Value(op.args[masked]))
    }

    /// A masked access with every lane on is a plain one.
    fn access_all_lanes(&mut self, op: &Op) -> Option<Rewrite> {
        let [base, mask, value] = op.args;
        let opcode = if value.is_none() { Opcode::LoadVector } else { Opcode::Store };
        let (ty, args) = (Type::scalar(op.ty.width()), [base, Value::NONE, value]);
        (self.region.number(mask)?.trailing_ones() >= op.ty.bits()).then_some(Rewrite::Op(Op {
            opcode,
            ty,
            args,
            ..*op
        }))
    }

    /// `xtn` and then `xtn2` take the even lanes of two vectors.
    fn narrow_two_at_once(&mut self, op: &Op) -> Option<Rewrite> {
        let halves = Type::vector(Size::D64, Size::Q128);
        (op.ty == halves && op.detail::<Permutation>() == Permutation::Zip1).then_some(())?;
        let low = self.defined_by(Opcode::Narrow, op.args[0])?;
        let high = self.defined_by(Opcode::Narrow, op.args[1])?;
        let wide = [low.args[0], high.args[0]];
        (low.ty == high.ty && low.ty.width() == Size::D64)
            .then(|| Rewrite::Op(whole(Opcode::Permute, low.ty.lane(), wide, Permutation::Unzip1)))
    }

    /// The left shift, if an operation joins two opposite shifts of one value into a rotation.
    fn rotation(&mut self, op: &Op) -> Option<Op> {
        let (left, right) = [(0, 1), (1, 0)].into_iter().find_map(|(left, right)| {
            let left = self.defined_by(Opcode::VectorShiftLeft, op.args[left])?;
            Some((left, self.defined_by(Opcode::VectorShiftRight, op.args[right])?))
        })?;
        let rest = (left.ty.lane().bits() - left.detail) as u8;
        let fit = left.ty == right.ty && right.detail::<(Sign, u8)>() == (Sign::Unsigned, rest);
        (fit && is_whole(op)
            && is_whole(&left)
            && self.values.are_equal(left.args[0], right.args[0]))
        .then_some(left)
    }

    fn rotate_by_bytes(&mut self, op: &Op) -> Option<Rewrite> {
        let left = self.rotation(op).filter(|left| left.detail % 8 == 0)?;
        let (lane, by) = (left.ty.lane().bytes(), left.detail / 8);
        let bytes = lane_map(Size::B8, |byte| Some(byte / lane * lane + (byte + lane - by) % lane));
        Some(Rewrite::Op(self.shuffle(left.args[0], bytes)))
    }

    fn rotate(&mut self, op: &Op) -> Option<Rewrite> {
        let left = self.rotation(op).filter(|left| left.ty.lane() >= Size::S32)?;
        Some(Rewrite::Op(Op { opcode: Opcode::VectorRotateLeft, ..left }))
    }

    /// A shuffle of a shuffle is one shuffle.
    fn join_shuffles(&mut self, op: &Op) -> Option<Rewrite> {
        let (middle, outer) = as_shuffle(self.region, op)?;
        let (source, inner) = as_shuffle(self.region, &self.values.definition(middle)?)?;
        let bytes = outer.map(|byte| inner.get(usize::from(byte)).copied().unwrap_or(ZERO_BYTE));
        Some(Rewrite::Op(self.shuffle(source, bytes)))
    }

    /// Prepares the indices in a step of their own, since a loop seldom changes them.
    fn split_table_lookup(&mut self, op: &Op) -> Option<Rewrite> {
        let [table, indices, _] = op.args;
        (!indices.is_constant()).then(|| {
            let indices = self.step(Op::new(Opcode::ShuffleIndices, op.ty, [indices], ()));
            Rewrite::Op(whole(Opcode::ShuffleBytes, Size::B8, [table, indices], ()))
        })
    }

    /// Spreads the operands over the even lanes in steps of their own, which others can share.
    fn split_long_multiply(&mut self, op: &Op) -> Option<Rewrite> {
        let ([first, second, _], wide, narrow) = (op.args, op.ty.lane(), op.ty.lane().halved());
        let (sign, (half, lane)): (Sign, (Half, u8)) = op.detail();
        let is_by_lane = op.opcode == Opcode::MulLongByLane;
        if !is_whole(op) || wide == Size::S32 && !is_by_lane {
            return None;
        }
        let extension = if wide == Size::H16 { sign } else { Sign::Unsigned };
        let widen = |operand| whole(Opcode::Widen, wide, [operand], (extension, half));
        let second = match is_by_lane {
            true => {
                let bytes = lane_map(narrow, |index| (index % 2 == 0).then_some(lane.into()));
                self.shuffle(second, bytes)
            }
            false => widen(second),
        };
        let factors = [self.step(widen(first)), self.step(second)];
        Some(Rewrite::Op(match (wide, sign) {
            (Size::D64, _) => whole(Opcode::MulEvenLanes, wide, factors, sign),
            // The odd lanes are zero, so each sum of two products is one product.
            (Size::S32, Sign::Signed) => whole(Opcode::DotPairs, wide, factors, ()),
            _ => whole(Opcode::VectorMul, wide, factors, ()),
        }))
    }
}
