//! The table of operations. Each is declared once, with its parameters, operands, result and
//! effects.
//!
//! The opcodes, the typed builder, the verifier's signatures, the printer and the parser are all
//! generated from this table, so they cannot disagree.

use std::fmt;

use super::detail::*;
use super::float::*;
use super::lanes::*;
use super::types::Size;
use super::value::Class;
use crate::softfloat::Rounding;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Effects: u16 {
        const READS_FLAGS = 1 << 0;
        /// Sets all of NZCV.
        const WRITES_FLAGS = 1 << 1;
        /// The guest's state can be rebuilt here, for a fault or a signal. `aux` is the site's
        /// index.
        const SAFEPOINT = 1 << 2;
        /// Must run even if its result is unused: it changes memory, the FPSR or other state.
        const KEEP = 1 << 3;
        /// The first two operands can be exchanged, if no modifier applies.
        const COMMUTES = 1 << 4;
        /// Ends a block.
        const CONTROL = 1 << 5;
        /// Control leaves the region, so the registers must be as the convention has them.
        const LEAVES = 1 << 6;
        /// The first two operands are a base and an optional index. The parameter is then the
        /// index's [`Modifier`], or without an index a signed offset.
        const ADDRESSED = 1 << 7;
        const WRITES_MEMORY = 1 << 8;
    }
}

/// What an operand or result may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Int,
    Vector,
    /// An operand of either class. A result of this kind has the class of the first operand.
    Any,
    OptionalInt,
}

impl Operand {
    pub fn class(self) -> Option<Class> {
        match self {
            Self::Int | Self::OptionalInt => Some(Class::Int),
            Self::Vector => Some(Class::Vector),
            Self::Any => None,
        }
    }
}

pub struct Signature {
    pub operands: &'static [Operand],
    pub result: Option<Operand>,
    pub write_detail: fn(u32, &mut dyn fmt::Write) -> fmt::Result,
}

fn write_detail<D: Detail>(bits: u32, out: &mut dyn fmt::Write) -> fmt::Result {
    if size_of::<D>() == 0 { Ok(()) } else { write!(out, " {:?}", D::unpack(bits)) }
}

macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$($parameter:ident: $kind:ty),+>)? ($($operand:ident),*)
            $(-> $result:ident)? $(: $($effect:ident)|+)?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Opcode { $($(#[$doc])* $name),* }

        impl Opcode {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn effects(self) -> Effects {
                const EFFECTS: &[u16] = &[$(0 $($(| Effects::$effect.bits())+)?),*];
                Effects::from_bits_retain(EFFECTS[self as usize])
            }

            pub fn result(self) -> Option<Operand> {
                const RESULTS: &[Option<Operand>] = &[$(operations!(@result $($result)?)),*];
                RESULTS[self as usize]
            }

            /// Reads back the parameters that [`Signature::write_detail`] wrote.
            #[cfg(test)]
            pub fn parse_detail(self, words: &mut super::testing::parse::Words) -> Option<u32> {
                use super::testing::parse::Parse;
                match self {
                    $(Self::$name => {
                        <operations!(@detail $($($kind),+)?)>::parse(words).map(Detail::pack)
                    }),*
                }
            }

            pub fn signature(self) -> Signature {
                match self {
                    $(Self::$name => Signature {
                        operands: operations!(@operands $($operand),*),
                        result: self.result(),
                        write_detail: write_detail::<operations!(@detail $($($kind),+)?)>,
                    }),*
                }
            }
        }

        /// Each row of the table as a typed [`Operation`](super::typed::Operation).
        // The rows that only passes make are never named here.
        #[allow(non_snake_case, non_upper_case_globals, dead_code, unused_parens)]
        pub mod op {
            use super::*;
            use crate::ir::typed::{Address, Any, Control, Int, Operation, Vector};

            $(operations! {
                @typed $(#[$doc])* $name [$($($parameter: $kind),+)?]
                Operation<($($operand),*), operations!(@output $($result)? : $($($effect)+)?)>
            })*
        }
    };
    (@result) => { None };
    (@result $result:ident) => { Some(Operand::$result) };
    (@operands Address $(, $value:ident)?) => {
        &[Operand::Int, Operand::OptionalInt $(, Operand::$value)?]
    };
    (@operands $($operand:ident),*) => { &[$(Operand::$operand),*] };
    // Parameters are packed as nested pairs.
    (@detail) => { () };
    (@detail $last:ty) => { $last };
    (@detail $first:ty, $($rest:ty),+) => { ($first, operations!(@detail $($rest),+)) };
    (@nested $last:ident) => { $last };
    (@nested $first:ident, $($rest:ident),+) => { ($first, operations!(@nested $($rest),+)) };
    (@output : CONTROL $($effect:ident)*) => { Control };
    (@output : $($effect:ident)*) => { () };
    (@output $result:ident : $($effect:ident)*) => { $result };
    (@typed $(#[$doc:meta])* $name:ident [] $operation:ty) => {
        $(#[$doc])*
        pub const $name: $operation = Operation::new(Opcode::$name, 0);
    };
    (@typed $(#[$doc:meta])* $name:ident [$($parameter:ident: $kind:ty),+] $operation:ty) => {
        $(#[$doc])*
        #[inline]
        pub fn $name($($parameter: $kind),+) -> $operation {
            Operation::new(Opcode::$name, operations!(@nested $($parameter),+).pack())
        }
    };
}

/// The part of the table that an opcode is declared in. Evaluation and lowering are divided the
/// same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Integer,
    Flags,
    Memory,
    Control,
    Vector,
    Float,
}

impl Opcode {
    pub fn has(self, effect: Effects) -> bool {
        self.effects().intersects(effect)
    }

    pub fn family(self) -> Family {
        match self {
            _ if self < Self::Compare => Family::Integer,
            _ if self < Self::Load => Family::Flags,
            _ if self < Self::Poll => Family::Memory,
            _ if self < Self::IntToVector => Family::Control,
            _ if self < Self::FloatCompare => Family::Vector,
            _ => Family::Float,
        }
    }
}

// A row is `Name<parameters>(operands) -> result: effects`. An operation reads only as many bits of
// an operand as its type has, and clears the rest of its result.
operations! {
    // Integer operations, of 32 or 64 bits. A modifier applies to the second operand.

    /// Copies a whole register, whatever the type.
    Move(Any) -> Any;
    Add<modifier: Modifier>(Int, Int) -> Int: COMMUTES;
    Sub<modifier: Modifier>(Int, Int) -> Int;
    And<modifier: Modifier>(Int, Int) -> Int: COMMUTES;
    Or<modifier: Modifier>(Int, Int) -> Int: COMMUTES;
    Xor<modifier: Modifier>(Int, Int) -> Int: COMMUTES;
    AndNot<modifier: Modifier>(Int, Int) -> Int;
    OrNot<modifier: Modifier>(Int, Int) -> Int;
    XorNot<modifier: Modifier>(Int, Int) -> Int;
    /// Applies the modifier alone: a shift by a constant, or an extension.
    Modify<modifier: Modifier>(Int) -> Int;
    /// Shifts or rotates by the second operand, modulo the width.
    ShiftBy<shift: Shift>(Int, Int) -> Int;
    Mul(Int, Int) -> Int: COMMUTES;
    /// The third operand plus the product of the first two.
    MulAdd(Int, Int, Int) -> Int: COMMUTES;
    MulSub(Int, Int, Int) -> Int: COMMUTES;
    MulHighSigned(Int, Int) -> Int: COMMUTES;
    MulHighUnsigned(Int, Int) -> Int: COMMUTES;
    /// Division by zero gives zero, and overflow wraps.
    DivSigned(Int, Int) -> Int;
    DivUnsigned(Int, Int) -> Int;
    ExtractUnsigned<field: BitField>(Int) -> Int;
    ExtractSigned<field: BitField>(Int) -> Int;
    /// The first operand, with the field replaced by the low bits of the second.
    Insert<field: BitField>(Int, Int) -> Int;
    /// The first operand joined above the second, shifted right by at least one bit.
    Funnel<amount: u8>(Int, Int) -> Int;
    LeadingZeros(Int) -> Int;
    TrailingZeros(Int) -> Int;
    ReverseBits(Int) -> Int;
    /// Reverses the bytes within each unit of this size.
    ReverseBytes<unit: Size>(Int) -> Int;
    /// Adds this many bytes of the second operand to the checksum in the first.
    Crc32<size: Size>(Int, Int) -> Int;
    Crc32c<size: Size>(Int, Int) -> Int;

    // Flags. In an operation that reads them, `aux` is their form.

    Compare<modifier: Modifier>(Int, Int): WRITES_FLAGS;
    CompareNegated<modifier: Modifier>(Int, Int): WRITES_FLAGS;
    Test<modifier: Modifier>(Int, Int): WRITES_FLAGS | COMMUTES;
    AddFlags<modifier: Modifier>(Int, Int) -> Int: WRITES_FLAGS | COMMUTES;
    SubFlags<modifier: Modifier>(Int, Int) -> Int: WRITES_FLAGS;
    AndFlags<modifier: Modifier>(Int, Int) -> Int: WRITES_FLAGS | COMMUTES;
    AddCarry(Int, Int) -> Int: READS_FLAGS | COMMUTES;
    SubCarry(Int, Int) -> Int: READS_FLAGS;
    AddCarryFlags(Int, Int) -> Int: READS_FLAGS | WRITES_FLAGS | COMMUTES;
    SubCarryFlags(Int, Int) -> Int: READS_FLAGS | WRITES_FLAGS;
    /// Compares if the condition holds, and otherwise sets NZCV to the four bits given.
    CompareIf<condition: Condition, otherwise: u8>(Int, Int): READS_FLAGS | WRITES_FLAGS;
    CompareNegatedIf<condition: Condition, otherwise: u8>(Int, Int): READS_FLAGS | WRITES_FLAGS;
    /// The first operand if the condition holds, and otherwise the alternative form of the second.
    Select<condition: Condition, alternative: Alternative>(Int, Int) -> Int: READS_FLAGS;
    /// NZCV is in bits 31 to 28.
    ReadFlags() -> Int: READS_FLAGS;
    WriteFlags(Int): WRITES_FLAGS;
    /// Copies the host's flags to their home in memory. Only the flags pass makes this operation,
    /// and the next three.
    SaveFlags(): KEEP;
    /// Stores a constant NZCV in the flags' home, and leaves the host's flags alone.
    SaveKnownFlags<nzcv: u8>(): KEEP;
    RestoreFlags(): KEEP;
    /// Turns flags in the form of an addition into the form of a subtraction.
    InvertCarry(): KEEP;

    // Memory and state. The type is the size of the access. Unless `ADDRESSED`, the first operand
    // is the address.

    Load(Address) -> Int: SAFEPOINT | ADDRESSED;
    LoadSigned32(Address) -> Int: SAFEPOINT | ADDRESSED;
    LoadSigned64(Address) -> Int: SAFEPOINT | ADDRESSED;
    LoadVector(Address) -> Vector: SAFEPOINT | ADDRESSED;
    /// Loads one lane, and copies it to every lane of every granule.
    LoadRepeated(Address) -> Vector: SAFEPOINT | ADDRESSED;
    Store(Address, Any): SAFEPOINT | ADDRESSED | WRITES_MEMORY;
    /// Takes a base and a mask, each lane of which is all ones or zero. The type gives the lanes.
    /// A lane whose mask is zero is not accessed, so it cannot fault, and it loads as zero.
    LoadMasked<offset: i32>(Int, Vector) -> Vector: SAFEPOINT;
    /// As `LoadMasked`, with the value last. If it faults, it may have stored some of the lanes.
    StoreMasked<offset: i32>(Int, Vector, Vector): SAFEPOINT | WRITES_MEMORY;
    /// Clears this many bytes, a multiple of 32, at an address that is a multiple of that.
    StoreZeros<bytes: u8>(Int): SAFEPOINT | WRITES_MEMORY;
    /// Asks for a cache line. It never faults.
    Prefetch(Address): KEEP | ADDRESSED;
    /// Faults unless the address is a multiple of the type's size.
    CheckAlignment<for_write: bool>(Int): SAFEPOINT;
    /// Faults unless the operand is zero.
    CheckZero(Int): SAFEPOINT;
    /// Takes a pointer and a modifier, multiplies their sum by the key, and XORs bits 48 to 54 of
    /// that into the pointer. It is one operation so that it needs no register for its steps.
    SignPointer<key: StateField>(Int, Int) -> Int;
    /// As `SignPointer`, but faults if the key is not zero and bits 48 to 55 of the result differ.
    AuthenticatePointer<key: StateField>(Int, Int) -> Int: SAFEPOINT;
    /// Faults if either operand has such a lane. It is always speculative.
    CheckLanes<suspect: Suspect>(Vector, Vector): SAFEPOINT;
    LoadOrdered<order: MemoryOrder>(Int) -> Int: SAFEPOINT;
    StoreOrdered<order: MemoryOrder>(Int, Int): SAFEPOINT | WRITES_MEMORY;
    /// Combines memory with the second operand atomically, and gives the old value.
    Atomic<kind: AtomicKind, order: MemoryOrder>(Int, Int) -> Int: SAFEPOINT | WRITES_MEMORY;
    /// Takes the address, the expected value and the new value, and gives the old value.
    CompareSwap<order: MemoryOrder>(Int, Int, Int) -> Int: SAFEPOINT | WRITES_MEMORY;
    CompareSwap128<order: MemoryOrder>(Int, Vector, Vector) -> Vector: SAFEPOINT | WRITES_MEMORY;
    /// Stores and gives 0 if the exclusive monitor holds this address, and memory still holds the
    /// value that was loaded. Otherwise gives 1. Either way it clears the monitor. The value is a
    /// vector if it has 128 bits, and an integer otherwise.
    StoreExclusive<order: MemoryOrder>(Int, Any) -> Int: SAFEPOINT | WRITES_MEMORY;
    Fence<fence: Fence>(): KEEP;
    LoadState<field: StateField>() -> Int;
    StoreState<field: StateField>(Any): KEEP;
    /// A granule is 128 bits of the thread's state that is always kept in memory: a piece of a
    /// predicate, or of a scalable vector beyond its V register. A store takes effect at once.
    LoadGranule<index: u32>() -> Vector;
    StoreGranule<index: u32>(Vector): KEEP;
    /// Calls the guest's own routine of this number, which may read and write the granules and
    /// the FPSR, and nothing else.
    Execute<routine: u32>(Int, Int, Int) -> Int: KEEP;
    /// Nanoseconds of the host's clock with this id, or -1 if only a syscall could read that.
    ReadClock(Int) -> Int: KEEP;

    // Control. A conditional branch goes to the block's first successor if its test holds.

    /// A place where a signal can be delivered. Every cycle of translated code passes one.
    Poll(): SAFEPOINT;
    /// A poll that ends an `isb`. If it stops, the thread goes on at the next instruction.
    Synchronize(): SAFEPOINT;
    /// Counts a run in one of the region's counters.
    Count<counter: Counter>(): KEEP;
    /// Counts a run of the region, and traps with `Trap::Hot` once its budget is spent. Comes first
    /// in a region.
    CountEntry(): KEEP;
    Jump(): CONTROL;
    BranchIf<condition: Condition>(): CONTROL | READS_FLAGS;
    BranchIfZero(Int): CONTROL;
    BranchIfEqual(Int, Int): CONTROL;
    BranchIfBitClear<bit: u8>(Int): CONTROL;
    /// Goes to the successor whose number is the operand, or to the last if there is none.
    Switch(Int): CONTROL;
    /// Goes to a guest address. A constant one can be linked.
    Exit(Int): CONTROL | LEAVES;
    /// Like `Exit`, but a return to the second operand, a constant, goes on at the block's
    /// successor.
    Call(Int, Int): CONTROL | LEAVES;
    /// Goes to the address in x30.
    Return(): CONTROL | LEAVES;
    /// Hands control to the engine, with this pc.
    Trap<trap: Trap>(Int): CONTROL | LEAVES;

    // Integer vector operations. The type gives the lanes.

    /// Moves the low 32 or 64 bits between the register classes.
    IntToVector(Int) -> Vector;
    /// Extracts a lane, zero-extended. Only the type's lane size matters.
    ExtractLane<lane: u8>(Vector) -> Int;
    /// The top bit of each of the 16 bytes, whatever the type.
    SignBits(Vector) -> Int;
    /// Replaces a lane, and keeps all the rest of the register. Only the type's lane size matters.
    InsertLane<lane: u8>(Vector, Int) -> Vector;
    /// Keeps as many low bits as the type has, and clears the rest.
    ClearUpper(Vector) -> Vector;
    Broadcast(Int) -> Vector;
    /// Copies one lane, from anywhere in the operand, to every lane of the type.
    BroadcastLane<lane: u8>(Vector) -> Vector;
    /// The first operand, with lane `to` replaced by lane `from` of the second operand.
    CopyLane<to: u8, from: u8>(Vector, Vector) -> Vector;
    Permute<permutation: Permutation>(Vector, Vector) -> Vector;
    /// The second operand joined above the first, shifted right by this many bytes.
    VectorFunnel<bytes: u8>(Vector, Vector) -> Vector;
    /// Reverses the lanes within each unit of this size.
    ReverseLanes<unit: Size>(Vector) -> Vector;
    /// Picks from the 16 bytes of the first operand by the bytes of the second. An index past them
    /// gives zero.
    TableLookup(Vector, Vector) -> Vector;
    /// Turns the indices of a `TableLookup` of this type into those of a `ShuffleBytes`: it adds
    /// 0x70 to each without wrapping, and sets all the bits above the type.
    ShuffleIndices(Vector) -> Vector;
    /// As `TableLookup`, but an index gives zero if its top bit is set, and otherwise only its low
    /// four bits count.
    ShuffleBytes(Vector, Vector) -> Vector;

    // Only these move bits between granules. Their types are wide.

    /// The first operand, with a granule replaced by the first of the second operand.
    InsertGranule<granule: u8>(Vector, Vector) -> Vector;
    /// The type is the operand's. `first` is a multiple of `count`.
    ExtractGranules<first: u8, count: u8>(Vector) -> Vector;
    /// The low half of the result has granules of the first operand, and the high half of the
    /// second. Two bits of `indices` choose each.
    PickGranules<indices: u8>(Vector, Vector) -> Vector;
    /// Copies the first granule to all.
    RepeatGranule(Vector) -> Vector;
    /// Copies the first lane to every lane of every granule.
    RepeatLane(Vector) -> Vector;
    /// Doubles the size of every lane. The type is the result's.
    WidenAll<sign: Sign>(Vector) -> Vector;

    VectorAnd(Vector, Vector) -> Vector;
    VectorOr(Vector, Vector) -> Vector;
    VectorXor(Vector, Vector) -> Vector;
    VectorAndNot(Vector, Vector) -> Vector;
    VectorOrNot(Vector, Vector) -> Vector;
    VectorNot(Vector) -> Vector;
    /// The second operand's bits where the first has ones, and elsewhere the third's.
    BitSelect(Vector, Vector, Vector) -> Vector;
    CountBits<count: BitCount>(Vector) -> Vector;
    /// Reverses the bits within each byte.
    VectorReverseBits(Vector) -> Vector;

    VectorAdd(Vector, Vector) -> Vector;
    VectorSub(Vector, Vector) -> Vector;
    VectorMul(Vector, Vector) -> Vector;
    VectorAbs(Vector) -> Vector;
    VectorMin<sign: Sign>(Vector, Vector) -> Vector;
    VectorMax<sign: Sign>(Vector, Vector) -> Vector;
    AbsoluteDifference<sign: Sign>(Vector, Vector) -> Vector;
    Halve<sign: Sign, halving: Halving>(Vector, Vector) -> Vector;
    /// All ones in each lane where the comparison holds.
    VectorCompare<comparison: Comparison>(Vector, Vector) -> Vector;
    /// Combines adjacent lanes: the first operand's give the low half of the result.
    Pairwise<reduction: Reduction>(Vector, Vector) -> Vector;
    /// Combines all lanes into one.
    Reduce<reduction: Reduction>(Vector) -> Vector;
    /// Adds all lanes into one of twice their size.
    ReduceLong<sign: Sign>(Vector) -> Vector;

    /// The amount is less than the size of a lane.
    VectorShiftLeft<amount: u8>(Vector) -> Vector;
    /// The amount is at least one, and less than the size of a lane.
    VectorRotateLeft<amount: u8>(Vector) -> Vector;
    /// The amount of a right shift is at least one, and at most the size of a lane.
    VectorShiftRight<sign: Sign, amount: u8>(Vector) -> Vector;
    RoundingShiftRight<sign: Sign, amount: u8>(Vector) -> Vector;
    /// Shifts each lane left by the signed low byte of the second operand's lane. A negative amount
    /// shifts right, and rounds if `rounds` is set.
    VectorShiftBy<sign: Sign, rounds: bool>(Vector, Vector) -> Vector;

    // These change the size of the lanes. The type is the result's.

    Widen<sign: Sign, half: Half>(Vector) -> Vector;
    Narrow(Vector) -> Vector;
    MulLong<sign: Sign, half: Half>(Vector, Vector) -> Vector;
    /// Multiplies by one lane, anywhere in the second operand.
    MulLongByLane<sign: Sign, half: Half, lane: u8>(Vector, Vector) -> Vector;
    /// Multiplies the even lanes of the two operands.
    MulEvenLanes<sign: Sign>(Vector, Vector) -> Vector;
    /// Multiplies signed lanes, and adds each adjacent pair of products.
    DotPairs(Vector, Vector) -> Vector;
    AddPairsLong<sign: Sign>(Vector) -> Vector;
    /// Adds to each lane of the third operand the products of the four pairs of bytes in the same
    /// place.
    DotProduct<sign: Sign>(Vector, Vector, Vector) -> Vector;

    // These clamp each lane of the result, and set QC if any changed.

    SaturatingAdd<sign: Sign>(Vector, Vector) -> Vector: KEEP;
    SaturatingSub<sign: Sign>(Vector, Vector) -> Vector: KEEP;
    SaturatingAbs(Vector) -> Vector: KEEP;
    SaturatingShiftLeft<saturation: Saturation, amount: u8>(Vector) -> Vector: KEEP;
    SaturatingShiftBy<sign: Sign, rounds: bool>(Vector, Vector) -> Vector: KEEP;
    SaturatingNarrow<saturation: Saturation>(Vector) -> Vector: KEEP;
    /// The high half of twice the signed product.
    DoublingMulHigh<rounds: bool>(Vector, Vector) -> Vector: KEEP;
    /// The third operand plus the rounded high half of twice the signed product, which `negates`
    /// negates first.
    DoublingMulAddHigh<negates: bool>(Vector, Vector, Vector) -> Vector: KEEP;

    // Cryptography, as Arm's instructions have it.

    PolynomialMul(Vector, Vector) -> Vector;
    /// The type is the result's: lanes of 16 bits, or one of 128.
    PolynomialMulLong<half: Half>(Vector, Vector) -> Vector;
    /// Adds the key, shifts the rows and substitutes the bytes. With `mixes`, it then mixes the
    /// columns.
    AesRound<cipher: Cipher, mixes: bool>(Vector, Vector) -> Vector;
    AesMixColumns<cipher: Cipher>(Vector) -> Vector;
    /// Four rounds, on abcd, e and the scheduled words with their constants added.
    Sha1Rounds<function: Sha1Function>(Vector, Vector, Vector) -> Vector;
    Sha1Schedule(Vector, Vector) -> Vector;
    /// Four rounds, on abcd, efgh and the scheduled words with their constants added.
    Sha256Rounds<part: Sha256Part>(Vector, Vector, Vector) -> Vector;
    Sha256Schedule0(Vector, Vector) -> Vector;
    Sha256Schedule1(Vector, Vector, Vector) -> Vector;

    // Floating point, under the region's mode. The type gives the lanes.

    /// With `signals`, a quiet NaN raises the invalid operation exception too.
    FloatCompare<signals: bool>(Vector, Vector): WRITES_FLAGS | KEEP;
    /// Compares if the condition holds, and otherwise sets NZCV to the four bits given. Then as
    /// `FloatCompare`.
    FloatCompareIf<condition: Condition, otherwise: u8, signals: bool>(Vector, Vector):
        READS_FLAGS | WRITES_FLAGS | KEEP;
    /// The first operand if the condition holds, and otherwise the second.
    FloatSelect<condition: Condition>(Vector, Vector) -> Vector: READS_FLAGS;
    FloatNeg(Vector) -> Vector;
    FloatAbs(Vector) -> Vector;
    /// No floating-point operation commutes, since the order of the operands chooses between two
    /// NaNs.
    FloatAdd(Vector, Vector) -> Vector: KEEP;
    FloatSub(Vector, Vector) -> Vector: KEEP;
    FloatMul(Vector, Vector) -> Vector: KEEP;
    /// A multiplication in which infinity times zero is two, as in `fmulx`.
    FloatMulExtended(Vector, Vector) -> Vector: KEEP;
    FloatDiv(Vector, Vector) -> Vector: KEEP;
    FloatSqrt(Vector) -> Vector: KEEP;
    /// The third operand plus the product of the first two, rounded once. A product is negated in
    /// its first factor.
    FloatMulAdd<negated: Negated>(Vector, Vector, Vector) -> Vector: KEEP;
    FloatExtremum<extremum: Extremum>(Vector, Vector) -> Vector: KEEP;
    /// All ones in each lane where the relation holds.
    FloatMask<relation: Relation>(Vector, Vector) -> Vector: KEEP;
    FloatEstimate<inverse: Inverse>(Vector) -> Vector: KEEP;
    /// An estimate on lanes of 32-bit fixed point, as in `urecpe`.
    UnsignedEstimate<inverse: Inverse>(Vector) -> Vector;
    FloatStep<inverse: Inverse>(Vector, Vector) -> Vector: KEEP;
    FloatReciprocalExponent(Vector) -> Vector: KEEP;
    /// Rounds to an integer. `exact` asks for the inexact exception, and goes only with the mode's
    /// own rounding.
    FloatRound<rounding: Rounding, exact: bool>(Vector) -> Vector: KEEP;
    /// Converts each lane to the size `to`. The rounding is the mode's own, or to odd.
    FloatConvert<to: Size, rounding: Rounding>(Vector) -> Vector: KEEP;
    FloatToInt<conversion: Conversion>(Vector) -> Int: KEEP;
    IntToFloat<conversion: Conversion>(Int) -> Vector: KEEP;
    /// `FloatToLanes` and `LanesToFloat` keep the size of the lanes.
    FloatToLanes<conversion: Conversion>(Vector) -> Vector: KEEP;
    LanesToFloat<conversion: Conversion>(Vector) -> Vector: KEEP;
    /// `ReadFpsr` and `WriteFpsr` have 32 bits.
    ReadFpsr() -> Int: KEEP;
    WriteFpsr(Int): KEEP;
}
